//! Choosing a target and its options, and what is in the way of each target.

use std::rc::Rc;

use tensorlathe_core::{Format, ImageLayout, TargetListing, TargetOption};
use tensorlathe_view::{Finding, Listing};
use tensorlathe_web::questions::{FIRST_SIDE, GetObstacles};
use tensorlathe_web::requests::{Convert, Open, Overview, Show};
use wasm_bindgen_futures::{JsFuture, spawn_local};
use yew::prelude::*;

use crate::bridge::files::{self, TextFile};
use crate::bridge::{Client, Session, Worker, time_for_background_downloads};
use crate::state::{Action, Edit, targets};
use crate::widgets::{findings, named, select, switch};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub overview: Rc<Overview>,
    pub conversion: Convert,
    pub on_choose: Callback<Convert>,
    pub act: Callback<Action>,
    /// What stands beside the choice of target.
    pub children: Html,
}

/// The nodes that will not convert to each target that is offered.
type Obstacles = Vec<(Format, Listing<Finding>)>;

async fn find_obstacles(client: Client, opening: Open) -> Result<Obstacles, String> {
    client.ask(&opening).await?;
    let overview = client.ask(&Show).await?;
    let session = Session { client, side: FIRST_SIDE, edition: 0 };
    let mut obstacles = vec![];
    for target in targets::offered(&overview) {
        obstacles.push((target.format, session.ask(GetObstacles { target: target.format }).await?));
    }
    Ok(obstacles)
}

/// Whether to look for obstacles, and a way to ask for that.
///
/// Looking takes the code of every target, which someone who only inspects a model should not have to wait for. So it
/// starts when the user turns to the targets, or else later in the background.
#[hook]
fn use_is_search_wanted() -> (bool, Callback<()>) {
    let is_wanted = use_state_eq(|| false);
    let setter = is_wanted.setter();
    let want = Callback::from(move |()| setter.set(true));
    let when_settled = want.clone();
    use_effect_with((), move |()| {
        spawn_local(async move {
            if JsFuture::from(time_for_background_downloads()).await.is_ok() {
                when_settled.emit(());
            }
        });
    });
    (*is_wanted, want)
}

/// The list is empty until they are found. That takes about as long as a conversion, so it has a worker of its own.
#[hook]
fn use_obstacles(opening: Option<&Open>) -> UseStateHandle<Obstacles> {
    let obstacles = use_state(Obstacles::new);
    let setter = obstacles.setter();
    use_effect_with(opening.cloned(), move |opening| {
        setter.set(vec![]);
        let worker = opening.clone().map(|opening| {
            let worker = Worker::start();
            let client = worker.client();
            spawn_local(async move {
                if let Ok(obstacles) = find_obstacles(client.clone(), opening).await {
                    setter.set(obstacles);
                }
                client.close();
            });
            worker
        });
        move || drop(worker)
    });
    obstacles
}

#[component]
pub fn TargetChoice(Props { opening, overview, conversion, on_choose, act, children }: &Props) -> Html {
    let (is_searching, want_search) = use_is_search_wanted();
    let obstacles = use_obstacles(is_searching.then_some(opening));
    let obstacles_to = |target: &TargetListing| {
        obstacles.iter().find(|(format, _)| *format == target.format).map(|(_, listing)| listing)
    };
    let radio_button = |target: &TargetListing| {
        // The layout is the one option that all targets take.
        let chosen = Convert { layout: conversion.layout, ..Convert::new(target.format) };
        let obstacle_count = obstacles_to(target).map_or(0, |listing| listing.total);
        html! {
            <label>
                <input type="radio" name="target" checked={conversion.to == target.format}
                    onchange={on_choose.reform(move |_| chosen)} />{label_of(target)}
                if obstacle_count > 0 { <sup>{obstacle_count}</sup> }
            </label>
        }
    };
    let Some(target) = targets::listing_of(overview, conversion.to) else { return html! {} };
    html! {
        <>
            <div class="row">
                <div class="choices" role="radiogroup" aria-label="Target"
                    onpointerenter={want_search.reform(drop)} onfocusin={want_search.reform(drop)}>
                    {for targets::offered(overview).map(radio_button)}
                </div>
                {children.clone()}
            </div>
            <div class="obstacles">
                if is_searching {
                    {obstacle_list(obstacles_to(target), label_of(target), act)}
                } else {
                    <p><button class="link" onclick={want_search.reform(drop)}>{"Will every op convert?"}</button></p>
                }
            </div>
            {options(target, *conversion, on_choose, act)}
        </>
    }
}

fn label_of(target: &TargetListing) -> &str {
    target.label.as_deref().unwrap_or_default()
}

fn obstacle_list(obstacles: Option<&Listing<Finding>>, target_label: &str, act: &Callback<Action>) -> Html {
    let Some(obstacles) = obstacles else {
        return html! { <p class="quiet">{"Looking for ops that will not convert…"}</p> };
    };
    if obstacles.total == 0 {
        return html! { <p class="quiet">{format!("Every op converts to {target_label}.")}</p> };
    }
    let noun = if obstacles.total == 1 { "node" } else { "nodes" };
    let on_jump = act.reform(|item| Action::Jump { side: FIRST_SIDE, item });
    html! {
        <details open=true>
            <summary>{format!("{} {noun} will not convert to {target_label}", obstacles.total)}</summary>
            <div class="scroll">{findings(obstacles, "obstacle", &on_jump)}</div>
        </details>
    }
}

fn options(target: &TargetListing, conversion: Convert, on_choose: &Callback<Convert>, act: &Callback<Action>) -> Html {
    let layouts = named(&[("As it is", None), ("NCHW", Some(ImageLayout::Nchw)), ("NHWC", Some(ImageLayout::Nhwc))]);
    let on_layout = on_choose.reform(move |layout| Convert { layout, ..conversion });
    let on_decompositions =
        act.reform(|TextFile { name, text }| Action::Edit(Edit::Decompose { file_name: name, text }));
    html! {
        <details class="options">
            <summary>{"Options"}</summary>
            {select("Image layout", layouts, &conversion.layout, on_layout)}
            {for target.options.iter().filter_map(|option| control(option, conversion, on_choose))}
            <label class="link">
                {"Add decompositions of custom ops…"}
                <input type="file" onchange={files::on_pick_text(on_decompositions)} />
            </label>
        </details>
    }
}

/// The control for one of a target's options, if the page has one.
fn control(option: &TargetOption, conversion: Convert, on_choose: &Callback<Convert>) -> Option<Html> {
    match *option {
        TargetOption::Opset { first, last } => {
            let mut opsets = vec![("Default".to_string(), None)];
            opsets.extend((first..=last).map(|opset| (opset.to_string(), Some(opset))));
            let on_opset = on_choose.reform(move |opset| Convert { opset, ..conversion });
            Some(select("Opset", opsets, &conversion.opset, on_opset))
        }
        TargetOption::FusedLstm => {
            let on_fusing = on_choose.reform(move |is_fused| Convert { fuse_lstm: Some(is_fused), ..conversion });
            let is_fused = conversion.fuse_lstm == Some(true);
            Some(switch("Fused LSTM, which keeps its state between runs", is_fused, on_fusing))
        }
        TargetOption::Dialect(_) | TargetOption::ExternalData => None,
    }
}
