//! Choosing a target and its options, and what is in the way of each target.

use std::rc::Rc;

use tensorlathe_core::{Format, ImageLayout, TargetListing, TargetOption};
use tensorlathe_view::{Finding, Listing, Part};
use tensorlathe_web::questions::{FIRST_SIDE, GetObstacles};
use tensorlathe_web::requests::{Convert, Open, Overview, Show};
use yew::prelude::*;

use crate::bridge::files::{self, TextFile};
use crate::bridge::{Client, Job, Reporter, Session, Task, use_job};
use crate::state::{Action, Edit, targets};
use crate::widgets::{Choice, findings, named, radio_row, select, switch};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub overview: Rc<Overview>,
    /// Whether the tab is open. Obstacles are sought only then.
    pub is_shown: bool,
    pub must_quantize: bool,
    pub conversion: Convert,
    pub on_choose: Callback<Convert>,
    pub act: Callback<Action>,
}

/// Finds the nodes that will not convert to a target, which takes about as long as a conversion. Only if there are any
/// does it go on to the other targets, since each has code of its own to download.
#[derive(Clone, PartialEq)]
struct ObstacleSearch {
    opening: Open,
    target: Format,
}

impl Task for ObstacleSearch {
    type Output = Vec<(Format, Listing<Finding>)>;

    async fn run(self, client: Client, _: Reporter<Self::Output>) -> Result<Self::Output, String> {
        let Self { opening, target } = self;
        client.ask(&opening).await?;
        let overview = client.ask(&Show).await?;
        let session = Session { client, side: FIRST_SIDE, edition: 0 };
        let others = targets::for_graphs(&overview).map(|other| other.format).filter(|&other| other != target);
        let mut obstacles = vec![];
        for format in [target].into_iter().chain(others) {
            let listing = session.ask(GetObstacles { target: format }).await?;
            let is_clear = format == target && listing.total == 0;
            obstacles.push((format, listing));
            if is_clear {
                break;
            }
        }
        Ok(obstacles)
    }
}

/// A job that starts by itself, once it is wanted.
#[hook]
pub fn use_job_at_once<T>(search: T, is_wanted: bool) -> Job<T>
where
    T: Task,
{
    let job = use_job(Some(&search));
    let is_started = job.is_running || job.output.is_some() || job.error.is_some();
    let start = job.start.clone();
    use_effect_with((is_wanted && !is_started).then_some(search), move |search| {
        if let Some(search) = search {
            start.emit(search.clone());
        }
    });
    job
}

#[component]
pub fn TargetChoice(props: &Props) -> Html {
    let Props { opening, overview, conversion, on_choose, act, .. } = props;
    // A network has no op that its targets lack, and looking would read its weights.
    let is_of_graph = !targets::is_for_language(overview, conversion.to);
    let search = ObstacleSearch { opening: opening.clone(), target: conversion.to };
    let search = use_job_at_once(search, props.is_shown && is_of_graph);
    let obstacles_to = |target: &TargetListing| {
        let (_, listing) = search.output.as_ref()?.iter().find(|(format, _)| *format == target.format)?;
        Some(listing)
    };
    let choice = |target: &TargetListing| {
        // The layout is the one option that all targets take.
        let chosen = Convert { layout: conversion.layout, ..Convert::new(target.format) };
        let obstacle_count = obstacles_to(target).map_or(0, |listing| listing.total);
        let can_quantize = target.can_quantize || targets::is_for_language(overview, target.format);
        Choice {
            label: html! { <>{label_of(target)}if obstacle_count > 0 { <sup>{obstacle_count}</sup> }</> },
            is_chosen: conversion.to == target.format,
            on_choose: (can_quantize || !props.must_quantize).then(|| on_choose.reform(move |_| chosen)),
        }
    };
    let Some(target) = targets::listing_of(overview, conversion.to) else { return html! {} };
    html! {
        <>
            {radio_row("Target", targets::offered(overview).map(choice).collect())}
            if is_of_graph {
                <div class="obstacles">
                    if let Some(error) = &search.error {
                        <p class="quiet">{format!("It is not known whether every op converts: {error}")}</p>
                    } else {
                        {obstacle_list(obstacles_to(target), label_of(target), act)}
                    }
                </div>
                {options(target, *conversion, on_choose, act)}
            }
        </>
    }
}

pub fn label_of(target: &TargetListing) -> &str {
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
    let keep = |part: Part| act.reform(move |_| Action::Extract(part.clone()));
    let ways_out = |item| {
        html! {
            <span class="actions">
                <button onclick={keep(Part::Before(item))}>{"Keep the part before it"}</button>
                <button onclick={keep(Part::After(item))}>{"Keep the part after it"}</button>
            </span>
        }
    };
    html! {
        <details open=true>
            <summary>{format!("{} {noun} will not convert to {target_label}", obstacles.total)}</summary>
            <div class="scroll">{findings(obstacles, "obstacle", &on_jump, &ways_out)}</div>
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
            let on_fusing =
                on_choose.reform(move |is_fused: bool| Convert { fuse_lstm: is_fused.then_some(true), ..conversion });
            let is_fused = conversion.fuse_lstm == Some(true);
            Some(switch("Fused LSTM, which keeps its state between runs", is_fused, on_fusing))
        }
        TargetOption::Profile
        | TargetOption::Dialect(_)
        | TargetOption::ExternalData
        | TargetOption::Metadata
        | TargetOption::Signatures
        | TargetOption::Ios { .. }
        | TargetOption::Bounds
        | TargetOption::Precision => None,
    }
}
