//! The plot of size against error, for a mix of precisions that had to fit a size.

use tensorlathe_quantize::{Report, Tradeoff};
use yew::prelude::*;

use crate::widgets::bytes;

/// The sides of the area that is drawn in, in the units of a `viewBox` of 320 by 190.
const LEFT: f64 = 52.0;
const RIGHT: f64 = 308.0;
const TOP: f64 = 20.0;
const BOTTOM: f64 = 166.0;
/// Errors below this power of ten, and none at all, are drawn on the lowest line.
const LEAST_DECADE: f64 = -4.0;

/// Where sizes and errors are drawn. Both scales are logarithmic.
struct Axes {
    /// The least and the greatest size.
    sizes: [f64; 2],
    /// The power of ten of the highest line.
    top_decade: f64,
}

impl Axes {
    fn x(&self, size: u64) -> f64 {
        let [least, most] = self.sizes;
        LEFT + (RIGHT - LEFT) * (size as f64 / least).ln() / (most / least).ln()
    }

    fn y(&self, error: f64) -> f64 {
        let height = (error.log10() - LEAST_DECADE) / (self.top_decade - LEAST_DECADE);
        BOTTOM - (BOTTOM - TOP) * height.clamp(0.0, 1.0)
    }

    /// A line and a label for each power of ten.
    fn error_lines(&self) -> Html {
        let line = |decade: i32| {
            let y = self.y(10f64.powi(decade));
            let prefix = if f64::from(decade) == LEAST_DECADE { "≤" } else { "" };
            let percent = format!("{prefix}{:.*}%", (-2 - decade).max(0) as usize, 10f64.powi(decade + 2));
            html! {
                <>
                    <path class="grid" d={format!("M{LEFT} {y:.1}H{RIGHT}")} />
                    {label(LEFT - 8.0, y + 4.0, "end", percent)}
                </>
            }
        };
        (LEAST_DECADE as i32..=self.top_decade as i32).map(line).collect()
    }

    /// The upright line of the size that was asked for, if that lies among the curve's.
    fn limit(&self, max_bytes: u64) -> Option<Html> {
        let x = Some(self.x(max_bytes)).filter(|&x| x <= RIGHT)?;
        Some(html! {
            <>
                <path class="limit" d={format!("M{x:.1} {}V{BOTTOM}", TOP - 4.0)} />
                {label(x.min(RIGHT - 30.0), TOP - 9.0, "middle", format!("Limit {}", bytes(max_bytes as f64)))}
            </>
        })
    }

    fn dot(&self, point: &Tradeoff) -> Html {
        html! {
            <circle class={classes!(point.is_chosen.then_some("chosen"))} r={if point.is_chosen { "6" } else { "3" }}
                cx={format!("{:.1}", self.x(point.bytes))} cy={format!("{:.1}", self.y(point.error))} />
        }
    }
}

pub fn label(x: f64, y: f64, anchor: &'static str, text: String) -> Html {
    html! { <text x={format!("{x:.1}")} y={format!("{y:.1}")} text-anchor={anchor}>{text}</text> }
}

/// The plot, with its figures as a table below it. There is none unless there were mixes to choose from.
pub fn curve(report: &Report) -> Option<Html> {
    let points = &report.curve;
    let chosen = points.iter().find(|point| point.is_chosen)?;
    let sizes = [points.first()?.bytes as f64, points.last()?.bytes as f64];
    if sizes[0] == sizes[1] {
        return None;
    }
    let greatest_error = points.iter().map(|point| point.error).fold(0.0, f64::max);
    let axes = Axes { sizes, top_decade: greatest_error.log10().ceil().clamp(LEAST_DECADE + 1.0, 1.0) };
    let corners: Vec<String> =
        points.iter().map(|point| format!("{:.1} {:.1}", axes.x(point.bytes), axes.y(point.error))).collect();
    let subject = report.curve_subject();
    let choice = format!("{}, with an error of {}", bytes(chosen.bytes as f64), chosen.percent());
    let description = format!("The error of {subject} at {} sizes. The chosen mix takes {choice}.", points.len());
    Some(html! {
        <>
            <h3>{"Size against error"}</h3>
            <svg class="curve" role="img" viewBox="0 0 320 190" aria-label={description}>
                {axes.error_lines()}
                {label(LEFT - 8.0, BOTTOM + 20.0, "start", bytes(sizes[0]))}
                {label(LEFT.midpoint(RIGHT), BOTTOM + 20.0, "middle", bytes((sizes[0] * sizes[1]).sqrt()))}
                {label(RIGHT + 8.0, BOTTOM + 20.0, "end", bytes(sizes[1]))}
                {for report.max_bytes.and_then(|max_bytes| axes.limit(max_bytes))}
                <path class="line" d={format!("M{}", corners.join("L"))} />
                {for points.iter().filter(|point| !point.is_chosen).chain([chosen]).map(|point| axes.dot(point))}
            </svg>
            <p class="quiet">
                {format!("The ring marks the chosen mix: {choice} in {subject}. Both scales are logarithmic.")}
            </p>
            <details>
                <summary>{"The curve as a table"}</summary>
                <table class="figures">
                    <thead><tr><th scope="col">{"Size"}</th><th scope="col">{"Error"}</th></tr></thead>
                    <tbody>{for points.iter().map(row)}</tbody>
                </table>
            </details>
        </>
    })
}

fn row(point: &Tradeoff) -> Html {
    let mark = if point.is_chosen { " (chosen)" } else { "" };
    html! { <tr><th scope="row">{bytes(point.bytes as f64)}{mark}</th><td>{point.percent()}</td></tr> }
}
