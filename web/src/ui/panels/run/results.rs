//! What a run gave, and what was found out about it.

use tensorlathe_debug::{Look, MAPS_SHOWN, Method, Output, Reading};
use tensorlathe_web::{Answer, Question};
use yew::prelude::*;

use crate::panels::{verdict, weight};
use crate::widgets::{pager, pair, short};
use crate::workspace::Action;

const SENSITIVITIES_SHOWN: usize = 12;

/// `chosen` is the class to explain.
fn reading(own: &Reading, chosen: Option<usize>, on_choose: &Callback<usize>) -> Html {
    match own {
        Reading::Classes(classes) => {
            let most = classes[0].2.max(f64::MIN_POSITIVE);
            let least = classes[classes.len() - 1].2.min(0.0);
            let row = |&(at, ref label, score): &(usize, Option<String>, f64)| {
                let width = format!("{:.0}%", 100.0 * (score - least) / (most - least));
                html! {
                    <li>
                        <button aria-pressed={(chosen == Some(at)).to_string()} onclick={on_choose.reform(move |_| at)}>
                            <svg aria-hidden="true"><rect {width} height="100%" /></svg>
                            <span>{label.clone().unwrap_or(format!("class {at}"))}</span>{" "}<code>{short(score)}</code>
                        </button>
                    </li>
                }
            };
            html! { <ol class="classes" aria-label="Top classes">{for classes.iter().map(row)}</ol> }
        }
        Reading::Picture(url, caption) => html! {
            <figure class="picture"><img src={url.clone()} alt="" /><figcaption class="quiet">{caption}</figcaption></figure>
        },
        Reading::Plot(spans) => {
            let [low, high] =
                spans.iter().fold([f64::MAX, f64::MIN], |all, own| [all[0].min(own[0]), all[1].max(own[1])]);
            let points =
                spans.iter().enumerate().flat_map(|(at, own)| own.map(|y| (at, (high - y) / (high - low).max(1e-30))));
            let points: String = points.map(|(x, y)| format!("{x},{y:.3} ")).collect();
            let caption = format!("From {} to {}", short(low), short(high));
            html! {
                <figure>
                    <svg class="plot" role="img" aria-label="Plot" preserveAspectRatio="none"
                        viewBox={format!("0 -0.02 {} 1.04", spans.len().max(2) - 1)}><polyline {points} /></svg>
                    <figcaption class="quiet">{caption}</figcaption>
                </figure>
            }
        }
        Reading::Table(rows) => html! {
            <dl class="values" tabindex="0" aria-label="First values">{for rows.iter().map(|(index, value)| pair(index, value))}</dl>
        },
    }
}

pub fn output(own: &Output, chosen: Option<usize>, on_choose: Callback<usize>, ask: &Callback<Question>) -> Html {
    let value = own.value;
    html! {
        <div class="weight">
            <div class="row">
                <b class="gap">{&own.name}{" "}<code class="quiet">{&own.type_text}</code></b>
                <button class="link" onclick={ask.reform(move |_| Question::Look(value, [0; 2]))}>{"Values"}</button>
                <button class="link" onclick={ask.reform(move |_| Question::Npy(value))}>{"Save"}</button>
            </div>
            if !own.is_finite { <p class="note warning">{"It holds NaN or infinity."}</p> }
            {reading(&own.reading, chosen, &on_choose)}
        </div>
    }
}

fn look(own: &Look, value: usize, ask: &Callback<Question>) -> Html {
    let [map, start] = [own.maps.start, own.values.start];
    let picture = |(at, url): (usize, &String)| {
        let name = format!("Channel {}", map + at);
        html! { <details><summary title={name.clone()}><img src={url.clone()} alt={name} /></summary></details> }
    };
    html! {
        <>
            <p><b>{&own.name}</b>{" "}<code class="quiet">{&own.type_text}</code></p>
            <div class="maps">{for own.maps.entries.iter().enumerate().map(picture)}</div>
            {pager(&own.maps, MAPS_SHOWN, ask.reform(move |map| Question::Look(value, [map, start])))}
            {weight::contents(&own.statistics, &own.values, ask.reform(move |start| Question::Look(value, [map, start])))}
            <button onclick={ask.reform(move |_| Question::Npy(value))}>{"Download .npy"}</button>
        </>
    }
}

pub fn method_name(method: Method) -> &'static str {
    ["Saliency", "Integrated gradients", "Grad-CAM"][method as usize]
}

/// `names` are those of the two sides of a parting.
pub fn answer(own: &Answer, names: [&str; 2], ask: &Callback<Question>, act: &Callback<Action>) -> Html {
    let node = |side: usize, name: &String| {
        let action = Action::Visit(side, name.clone());
        html! { <button class="link" onclick={act.reform(move |_| action.clone())}>{name}</button> }
    };
    match own {
        Answer::Look(value, own) => look(own, *value, ask),
        Answer::Explained(method, own, warning) => html! {
            <>
                <b>{method_name(*method)}</b>
                {reading(own, None, &Callback::noop())}
                if let Some(warning) = warning { <p class="note warning">{format!("In this model, {warning}.")}</p> }
            </>
        },
        Answer::Starts(starts) if starts.is_empty() => {
            html! { <p class="note passed">{"On the CPU, every tensor is finite."}</p> }
        }
        Answer::Starts(starts) => starts
            .iter()
            .map(|own| html! { <p class="note error">{format!("On the CPU, {own}. ")}{node(0, &own.node)}</p> })
            .collect(),
        Answer::Diverged(_, divergence) if divergence.first_nodes == [None, None] => {
            html! { <p class="note passed">{"The two runs agree."}</p> }
        }
        Answer::Diverged(is_other, divergence) => html! {
            <div class="note error">
                <b>{"The runs part ways"}</b>
                for side in 0..=usize::from(*is_other) {
                    if let Some(name) = &divergence.first_nodes[side] { <p>{format!("In {}, at ", names[side])}{node(side, name)}</p> }
                }
            </div>
        },
        Answer::Differences(differences) => {
            let agree = differences.iter().all(|own| own.passed);
            html! {
                <>
                    <p class={classes!("note", if agree { "passed" } else { "error" })}>
                        {if agree { "The outputs agree with the saved ones." } else { "The outputs differ from the saved ones." }}
                    </p>
                    {verdict::differences("Against the saved outputs".into(), differences)}
                </>
            }
        }
        Answer::Sensitivities(all) => html! {
            <table class="costs">
                <caption>{"The output's signal to noise, if one node's result had 8 bits"}</caption>
                <tr><th scope="col">{"Node"}</th><th scope="col">{"dB"}</th></tr>
                for (name, ratio) in all.iter().take(SENSITIVITIES_SHOWN) {
                    <tr><td>{node(0, name)}</td><td>{format!("{ratio:.1}")}</td></tr>
                }
            </table>
        },
        Answer::Ran(_) | Answer::File(..) => html! {},
    }
}
