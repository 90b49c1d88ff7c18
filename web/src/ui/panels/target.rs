//! Choosing a target and its options, and what is in the way of each target.

use tensorlathe_core::{Format, ImageLayout};
use tensorlathe_view::{Finding, Listing};
use tensorlathe_web::Ask;
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use crate::bridge::{self, Client, Opening, Raw, Worker};
use crate::edits::{Edit, Target};
use crate::widgets::{findings, select, switch};
use crate::workspace::Action;

const TARGETS: [(Format, &str); 4] = [
    (Format::Tflite, "TFLite"),
    (Format::Onnx, "ONNX"),
    (Format::GraphDef, "GraphDef"),
    (Format::StableHlo, "StableHLO"),
];

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Opening,
    pub target: Target,
    pub on_choose: Callback<Target>,
    pub act: Callback<Action>,
    /// What stands beside the choice of target.
    pub children: Html,
}

async fn obstacles(client: Client, opening: Opening) -> Result<Vec<Listing<Finding>>, String> {
    client.ask::<Raw>("open", &opening).await?;
    client.ask::<Raw>("show", &()).await?;
    let mut found = vec![];
    for (target, _) in TARGETS {
        found.push(client.ask("view", &(0, Ask::Obstacles(target))).await?);
    }
    Ok(found)
}

#[component]
pub fn TargetChoice(Props { opening, target, on_choose, act, children }: &Props) -> Html {
    let found = use_state(|| None);
    let target = *target;
    let setter = found.setter();
    // This takes about as long as a conversion, so it has a worker of its own.
    use_effect_with(opening.clone(), move |opening| {
        let worker = Worker::start();
        let opening = opening.clone();
        let client = worker.0.clone();
        setter.set(None);
        spawn_local(async move {
            obstacles(client.clone(), opening).await.into_iter().for_each(|all| setter.set(Some(all)));
            drop(Worker(client));
        });
        move || drop(worker)
    });
    let choice = |(at, (to, name)): (usize, (Format, &'static str))| {
        let next = Target { to, layout: target.layout, opset: None, fuse_lstm: false };
        html! {
            <label>
                <input type="radio" name="target" checked={target.to == to}
                    onchange={on_choose.reform(move |_| next)} />{name}
                {for found.iter().map(|all| all[at].total).filter(|&count| count > 0).map(|count| html! {
                    <sup>{count}</sup>
                })}
            </label>
        }
    };
    let own = found.iter().flatten().zip(TARGETS).find(|(_, (to, _))| *to == target.to);
    html! {
        <>
            <div class="row">
                <div class="choices" role="radiogroup" aria-label="Target">
                    {for TARGETS.into_iter().enumerate().map(choice)}
                </div>
                {children.clone()}
            </div>
            <div class="obstacles">{match own {
                None => html! { <p class="quiet">{"Looking for ops that will not convert…"}</p> },
                Some((own, (_, name))) if own.total == 0 => html! {
                    <p class="quiet">{format!("Every op converts to {name}.")}</p>
                },
                Some((own, (_, name))) => html! {
                    <details open=true>
                        <summary>
                            {own.total}{if own.total == 1 { " node" } else { " nodes" }}{" will not convert to "}{name}
                        </summary>
                        <div class="scroll">{findings(own, "obstacle", &act.reform(|item| Action::Jump(0, item)))}</div>
                    </details>
                },
            }}</div>
            {options(target, on_choose, act)}
        </>
    }
}

fn options(target: Target, on_choose: &Callback<Target>, act: &Callback<Action>) -> Html {
    let opsets = [("Default".into(), None)].into_iter().chain((13..=29).map(|opset| (opset.to_string(), Some(opset))));
    let layouts = [("As it is", None), ("NCHW", Some(ImageLayout::Nchw)), ("NHWC", Some(ImageLayout::Nhwc))];
    let layouts = layouts.map(|(name, own)| (name.into(), own)).into();
    let on_layout = on_choose.reform(move |layout| Target { layout, ..target });
    let on_opset = on_choose.reform(move |opset| Target { opset, ..target });
    let on_fusing = on_choose.reform(move |fuse_lstm| Target { fuse_lstm, ..target });
    let on_decomposition = bridge::on_pick_text(act.reform(|(name, text)| Action::Edit(Edit::Decompose(name, text))));
    html! {
        <details class="options">
            <summary>{"Options"}</summary>
            {select("Image layout", layouts, &target.layout, on_layout)}
            if target.to == Format::Onnx {
                {select("Opset", opsets.collect(), &target.opset, on_opset)}
            } else if target.to == Format::Tflite {
                {switch("Fused LSTM, which keeps its state between runs", target.fuse_lstm, on_fusing)}
            }
            <label class="link">
                {"Add decompositions of custom ops…"}<input type="file" onchange={on_decomposition} />
            </label>
        </details>
    }
}
