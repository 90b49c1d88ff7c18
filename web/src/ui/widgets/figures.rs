//! Numbers as text, and as a histogram.

use tensorlathe_view::Measure;
use yew::prelude::*;

/// The height of a histogram's tallest bar, in the units of its `viewBox`.
const HISTOGRAM_HEIGHT: f64 = 40.0;

/// A number to three digits, with the one of `units` that stands for its thousands.
fn scaled(number: f64, units: [&str; 5]) -> String {
    // Each limit is where rounding would give a fourth digit.
    let thousands = (1..units.len()).take_while(|&power| number >= 0.9995 * 1e3f64.powi(power as i32)).count();
    let number = number / 1e3f64.powi(thousands as i32);
    let decimals = if thousands == 0 || number >= 99.95 {
        0
    } else if number >= 9.995 {
        1
    } else {
        2
    };
    format!("{number:.decimals$}{}", units[thousands])
}

pub fn bytes(count: f64) -> String {
    scaled(count, [" B", " kB", " MB", " GB", " TB"])
}

/// A cost, in the units of its measure.
pub fn figure(measure: Measure, cost: f64) -> String {
    match measure {
        Measure::Bytes | Measure::PeakMemory => bytes(cost),
        Measure::Parameters | Measure::MultiplyAdds => scaled(cost, ["", " k", " M", " G", " T"]),
    }
}

pub fn measure_name(measure: Measure) -> &'static str {
    match measure {
        Measure::Parameters => "Parameters",
        Measure::Bytes => "Bytes",
        Measure::MultiplyAdds => "Multiply-adds",
        Measure::PeakMemory => "Peak memory",
    }
}

/// A number to four significant digits. One that is very small or very large has an exponent.
pub fn short(number: f64) -> String {
    let rounded: f64 = format!("{number:.3e}").parse().unwrap_or(number);
    let is_moderate = number == 0.0 || (1e-3..1e6).contains(&number.abs());
    if is_moderate { rounded.to_string() } else { format!("{rounded:e}") }
}

/// Bars over the span from `least` to `most`, with the part of it that is `marked` shaded.
pub fn histogram(heights: Vec<f64>, [least, most]: [f64; 2], marked: Option<[f64; 2]>) -> Html {
    let tallest = heights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let mut bars = String::new();
    for (bin, height) in heights.iter().enumerate() {
        // A bin that holds anything shows.
        let drawn_height = (height / tallest * HISTOGRAM_HEIGHT).max(height.min(1.0));
        bars += &format!("M{bin} {HISTOGRAM_HEIGHT}h0.85v-{drawn_height:.1}h-0.85z");
    }
    let bin_count = heights.len() as f64;
    let x_of = |value: f64| ((value - least) / (most - least).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0) * bin_count;
    html! {
        <svg class="histogram" role="img" viewBox={format!("0 0 {bin_count} {HISTOGRAM_HEIGHT}")}
            preserveAspectRatio="none" aria-label={format!("Histogram from {} to {}", short(least), short(most))}>
            if let Some([left, right]) = marked.map(|span| span.map(x_of)) {
                <rect x={left.to_string()} width={(right - left).to_string()} height={HISTOGRAM_HEIGHT.to_string()} />
            }
            <path d={bars} />
        </svg>
    }
}
