//! A run's outputs, each in the form that suits it: classes, a picture, a plot or a table.

use tensorlathe_debug::{Output, Reading};
use tensorlathe_web::trial::TrialQuestion;
use yew::prelude::*;

use crate::widgets::{pair, short};

/// `chosen_class` is the one to explain, and `on_choose` is given another.
pub fn output(
    output: &Output,
    chosen_class: Option<usize>,
    on_choose: Callback<usize>,
    ask: &Callback<TrialQuestion>,
) -> Html {
    let tensor = output.value;
    html! {
        <div class="weight">
            <div class="row">
                <b class="gap">{&output.name}{" "}<code class="quiet">{&output.type_text}</code></b>
                <button class="link" onclick={ask.reform(move |_| TrialQuestion::look_at(tensor))}>{"Values"}</button>
                <button class="link" onclick={ask.reform(move |_| TrialQuestion::Npy { tensor })}>{"Save"}</button>
            </div>
            if !output.is_finite { <p class="note warning">{"It holds NaN or infinity."}</p> }
            {reading(&output.reading, chosen_class, &on_choose)}
        </div>
    }
}

pub fn reading(reading: &Reading, chosen_class: Option<usize>, on_choose: &Callback<usize>) -> Html {
    match reading {
        Reading::Classes(classes) => class_bars(classes, chosen_class, on_choose),
        Reading::Picture(url, caption) => html! {
            <figure class="picture">
                <img src={url.clone()} alt="" />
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

/// Its number, its label and its score.
type Class = (usize, Option<String>, f64);

/// The classes come with the best first. Their bars start at 0, or at the worst score if that is negative.
fn class_bars(classes: &[Class], chosen_class: Option<usize>, on_choose: &Callback<usize>) -> Html {
    let score_of = |class: Option<&Class>| class.map_or(0.0, |&(_, _, score)| score);
    let most = score_of(classes.first()).max(f64::MIN_POSITIVE);
    let least = score_of(classes.last()).min(0.0);
    let bar = |&(class, ref label, score): &Class| {
        let width = format!("{:.0}%", 100.0 * (score - least) / (most - least));
        let is_chosen = chosen_class == Some(class);
        html! {
            <li>
                <button aria-pressed={is_chosen.to_string()} onclick={on_choose.reform(move |_| class)}>
                    <svg aria-hidden="true"><rect {width} height="100%" /></svg>
                    <span>{label.clone().unwrap_or(format!("class {class}"))}</span>{" "}<code>{short(score)}</code>
                </button>
            </li>
        }
    };
    html! { <ol class="classes" aria-label="Top classes">{for classes.iter().map(bar)}</ol> }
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
