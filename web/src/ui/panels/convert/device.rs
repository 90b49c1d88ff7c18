//! Choosing the runtime that a result is for, and what that runtime would not take.

use tensorlathe_core::{Fit, Misfit, Profile, TargetOption};
use tensorlathe_web::Readings;
use tensorlathe_web::questions::FIRST_SIDE;
use tensorlathe_web::requests::{Convert, GetFit, Open};
use yew::prelude::*;

use super::settings::Settings;
use super::target::use_job_at_once;
use super::view::Flow;
use crate::bridge::{Client, Reporter, Shared, Task};
use crate::panels::colours::use_colours;
use crate::state::{Action, targets};
use crate::widgets::{MOST_ROWS, error_lines, named, select};

const RUNTIMES: [(&str, Option<Profile>); 5] = [
    ("Any runtime", None),
    ("TFLite Micro", Some(Profile::Micro)),
    ("Ethos-U", Some(Profile::EthosU)),
    ("XNNPACK", Some(Profile::Xnnpack)),
    ("GPU delegate", Some(Profile::GpuDelegate)),
];

impl Flow<'_> {
    /// There is nothing to choose for a target that has no profiles.
    pub(super) fn device_step(&self) -> Html {
        let props = self.props;
        let target = &self.settings.target;
        let listing = targets::listing_of(&props.overview, target.to);
        if !listing.is_some_and(|listing| listing.options.contains(&TargetOption::Profile)) {
            return html! {};
        }
        // Only these options change the ops.
        let forms = Convert {
            profile: target.profile,
            layout: target.layout,
            fuse_lstm: target.fuse_lstm,
            ..Convert::new(target.to)
        };
        let prediction = Prediction { opening: props.opening.clone(), target: forms };
        let of_result = self.job.output.as_ref().and_then(|outcome| outcome.written.fit.clone());
        html! {
            <>
                {select("Runs on", named(&RUNTIMES), &target.profile, self.setter(Settings::set_profile))}
                if target.profile.is_some() {
                    <DeviceFit {prediction} {of_result} is_shown={props.is_shown} act={props.act.clone()} />
                }
            </>
        }
    }
}

/// Judges the model before it is converted.
#[derive(Clone, PartialEq)]
struct Prediction {
    opening: Open,
    target: Convert,
}

impl Task for Prediction {
    type Output = Fit;

    async fn run(self, client: Client, _: Reporter<Fit>) -> Result<Fit, String> {
        client.ask(&self.opening).await?;
        client.ask(&GetFit { target: self.target }).await
    }
}

#[derive(PartialEq, Properties)]
struct Props {
    prediction: Prediction,
    /// Once there is a result, which may be quantized, its verdicts take the place of those that were predicted.
    of_result: Option<Shared<Fit>>,
    is_shown: bool,
    act: Callback<Action>,
}

fn colours_of(fit: &Fit) -> Option<Readings> {
    let mut misfits = Vec::new();
    for Misfit { node, merged, is_refused, .. } in &fit.nodes {
        misfits.extend(merged.iter().chain([node]).map(|name| (name.clone(), *is_refused)));
    }
    Some(Readings::Misfits(misfits))
}

#[component]
fn DeviceFit(Props { prediction, of_result, is_shown, act }: &Props) -> Html {
    let job = use_job_at_once(prediction.clone(), *is_shown);
    let fit = of_result.clone().or_else(|| job.output.clone());
    use_colours(fit.clone(), colours_of, act);
    let contents = match (&fit, &job.error) {
        (Some(fit), _) => findings(fit, act),
        (None, Some(error)) => error_lines(error),
        (None, None) => html! { <p class="quiet">{"Looking for ops that it will not take…"}</p> },
    };
    html! { <div class="obstacles" role="group" aria-label="On the device">{contents}</div> }
}

/// The figures, as a note whose colour tells how grave they are.
fn summary(fit: &Fit) -> Html {
    let tone = match fit {
        Fit { refused: 1.., .. } => "error",
        _ if fit.taken < fit.ops => "warning",
        _ => "passed",
    };
    html! { <p class={classes!("note", tone)}>{&fit.summary}</p> }
}

fn findings(fit: &Fit, act: &Callback<Action>) -> Html {
    let paragraph = |Misfit { node, op, is_refused, cause, .. }: &Misfit| {
        let name = node.clone();
        let on_visit = act.reform(move |_| Action::Visit { side: FIRST_SIDE, name: name.clone() });
        let fate = if *is_refused { "is refused" } else { "is left to the CPU" };
        html! {
            <p class="obstacle">
                <button class="link brief" title={node.clone()} onclick={on_visit}>{node}</button>
                {format!("{op} {fate}: {cause}.")}
            </p>
        }
    };
    // What keeps the file from running comes first.
    let (refused, left): (Vec<&Misfit>, Vec<&Misfit>) = fit.nodes.iter().partition(|misfit| misfit.is_refused);
    html! {
        <>
            {summary(fit)}
            if !fit.nodes.is_empty() {
                <div class="scroll">
                    {for refused.into_iter().chain(left).take(MOST_ROWS).map(paragraph)}
                    if fit.nodes.len() > MOST_ROWS {
                        <p class="quiet">{format!("And {} more.", fit.nodes.len() - MOST_ROWS)}</p>
                    }
                </div>
            }
            for note in fit.notes.iter().chain([&fit.basis]) { <p class="quiet">{note}</p> }
        </>
    }
}
