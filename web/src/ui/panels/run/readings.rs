//! A run's outputs, each in the form that suits it: classes, a picture, boxes, sound, a plot or a table.

use tensorlathe_debug::{Class, Detection, Output, Ranking, Reading};
use tensorlathe_web::trial::TrialQuestion;
use yew::prelude::*;

use crate::widgets::{brief, pair, short};

/// `chosen_element` is that of the class to explain, and `on_choose` is given another.
pub fn output(
    output: &Output,
    chosen_element: Option<usize>,
    on_choose: Callback<usize>,
    ask: &Callback<TrialQuestion>,
) -> Html {
    let tensor = output.value;
    html! {
        <div class="weight">
            <div class="row">
                <b class="gap">{brief(&output.name)}</b>
                <code class="quiet">{&output.type_text}</code>
                <button class="link" onclick={ask.reform(move |_| TrialQuestion::look_at(tensor))}>{"Values"}</button>
                <button class="link" onclick={ask.reform(move |_| TrialQuestion::Npy { tensor, turn: 0 })}>{"Save"}</button>
            </div>
            if !output.is_finite { <p class="note warning">{"It holds NaN or infinity."}</p> }
            <div class="readings">
                {for output.readings.iter().map(|shown| reading(shown, chosen_element, &on_choose))}
            </div>
        </div>
    }
}

pub fn reading(reading: &Reading, chosen_element: Option<usize>, on_choose: &Callback<usize>) -> Html {
    match reading {
        Reading::Classes(rankings) => {
            rankings.iter().map(|ranking| class_bars(ranking, chosen_element, on_choose)).collect()
        }
        Reading::Picture { url, caption } => html! {
            <figure class="picture">
                <img src={url.clone()} alt="" />
                <figcaption class="quiet">{caption}</figcaption>
            </figure>
        },
        Reading::Boxes { url, detections, caption } => boxes(url, detections, caption),
        Reading::Sound { url, caption } => html! {
            <figure class="sound">
                <audio controls=true src={url.clone()} aria-label={caption.clone()} />
                <figcaption class="quiet">{caption}</figcaption>
            </figure>
        },
        Reading::Plot(spans) => plot(spans),
        Reading::Table(rows) => html! {
            <dl class="values" tabindex="0" aria-label="First values">
                {for rows.iter().map(|(index, value)| pair(index, value))}
            </dl>
        },
    }
}

pub fn name_of(class: &Class) -> String {
    class.label.clone().unwrap_or_else(|| format!("class {}", class.index))
}

/// The classes come with the best first. Their bars start at 0, or at the worst score if that is negative.
fn class_bars(Ranking { of, classes }: &Ranking, chosen_element: Option<usize>, on_choose: &Callback<usize>) -> Html {
    let score_of = |class: Option<&Class>| class.map_or(0.0, |class| class.score);
    let most = score_of(classes.first()).max(f64::MIN_POSITIVE);
    let least = score_of(classes.last()).min(0.0);
    let bar = |class: &Class| {
        let &Class { element, score, .. } = class;
        let width = format!("{:.0}%", 100.0 * (score - least) / (most - least));
        let is_chosen = chosen_element == Some(element);
        html! {
            <li>
                <button aria-pressed={is_chosen.to_string()} onclick={on_choose.reform(move |_| element)}>
                    <svg aria-hidden="true"><rect {width} height="100%" /></svg>
                    <span>{name_of(class)}</span>{" "}<code>{short(score)}</code>
                </button>
            </li>
        }
    };
    let label = of.as_ref().map_or("Top classes".into(), |picture| format!("Top classes of {picture}"));
    html! {
        <div class="ranking">
            if let Some(picture) = of { <p class="quiet">{picture}</p> }
            <ol class="classes" aria-label={label}>{for classes.iter().map(bar)}</ol>
        </div>
    }
}

/// The picture with numbered boxes over it, and a list of what they hold.
fn boxes(url: &str, detections: &[Detection], caption: &str) -> Html {
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    let outline = |(index, &Detection { left, top, right, bottom, .. }): (usize, &Detection)| {
        html! {
            <g>
                <rect x={percent(left)} y={percent(top)} width={percent(right - left)} height={percent(bottom - top)} />
                <text x={percent(left)} y={percent(top)} dx="3" dy="13">{index + 1}</text>
            </g>
        }
    };
    html! {
        <figure class="boxes">
            <div><img src={url.to_string()} alt="" /><svg aria-hidden="true">{for detections.iter().enumerate().map(outline)}</svg></div>
            <ol aria-label="Detections">
                for Detection { label, score, .. } in detections {
                    <li>{label}{" "}<code class="quiet">{for score.map(short)}</code></li>
                }
            </ol>
            <figcaption class="quiet">{caption}</figcaption>
        </figure>
    }
}

/// Each span is the least and the greatest value in one stretch of a vector. The line goes through both.
fn plot(spans: &[[f64; 2]]) -> Html {
    let least = spans.iter().map(|&[low, _]| low).fold(f64::MAX, f64::min);
    let most = spans.iter().map(|&[_, high]| high).fold(f64::MIN, f64::max);
    let mut points = String::new();
    for (x, span) in spans.iter().enumerate() {
        for value in span {
            let y = (most - value) / (most - least).max(1e-30);
            points += &format!("{x},{y:.3} ");
        }
    }
    let view_box = format!("0 -0.02 {} 1.04", spans.len().max(2) - 1);
    html! {
        <figure>
            <svg class="plot" role="img" aria-label="Plot" preserveAspectRatio="none" viewBox={view_box}>
                <polyline {points} />
            </svg>
            <figcaption class="quiet">{format!("From {} to {}", short(least), short(most))}</figcaption>
        </figure>
    }
}
