//! Small pieces that several panels use.

use tensorlathe_core::Severity;
use tensorlathe_view::{Finding, Link, Listing, Measure};
use yew::prelude::*;

pub fn severity_class(severity: Severity) -> &'static str {
    if severity == Severity::Error { "error" } else { "warning" }
}

/// A number to three digits, with the one of `units` that stands for its thousands.
fn scaled(number: f64, units: [&str; 5]) -> String {
    let step = (1..units.len()).take_while(|&step| number >= 0.9995 * 1e3f64.powi(step as i32)).count();
    let number = number / 1e3f64.powi(step as i32);
    let decimals = if step == 0 { 0 } else { [99.95, 9.995].into_iter().filter(|&limit| number < limit).count() };
    format!("{number:.decimals$}{}", units[step])
}

pub fn bytes(count: f64) -> String {
    scaled(count, [" B", " kB", " MB", " GB", " TB"])
}

pub fn figure(measure: Measure, number: f64) -> String {
    match measure {
        Measure::Bytes | Measure::PeakMemory => bytes(number),
        _ => scaled(number, ["", " k", " M", " G", " T"]),
    }
}

pub fn measure_name(measure: Measure) -> &'static str {
    ["Parameters", "Bytes", "Multiply-adds", "Peak memory"][measure as usize]
}

pub fn section(title: &'static str, rows: Vec<Html>) -> Html {
    html! { if !rows.is_empty() { <h3>{title}</h3><dl>{for rows}</dl> } }
}

pub fn pair(name: &str, value: &str) -> Html {
    html! { <div><dt>{name}</dt><dd>{value}</dd></div> }
}

/// A node as an entry of a list.
pub fn entry(link: &Link, on_jump: &Callback<usize>) -> Html {
    let item = link.item;
    html! {
        <button class="entry" onclick={on_jump.reform(move |_| item)}>
            <b>{&link.title}</b>{" "}<code>{&link.note}</code>{" "}
            if link.name != link.title { <span>{&link.name}</span> }
        </button>
    }
}

pub fn findings(found: &Listing<Finding>, class: &'static str, on_jump: &Callback<usize>) -> Html {
    let finding = |finding: &Finding| {
        html! {
            <p class={classes!(class, severity_class(finding.severity))}>
                if let Some(item) = finding.item {
                    <button class="link" onclick={on_jump.reform(move |_| item)}>{&finding.node}</button>
                } else {
                    {&finding.node}
                }
                <br />{&finding.message}
            </p>
        }
    };
    html! {
        <>
            {for found.entries.iter().map(finding)}
            if found.total > found.entries.len() {
                <p class="quiet">{format!("And {} more.", found.total - found.entries.len())}</p>
            }
        </>
    }
}

/// Buttons that step through a list, `page` entries at a time.
pub fn pager<T>(listing: &Listing<T>, page: usize, on_start: Callback<usize>) -> Html {
    let start = listing.start;
    let end = listing.start + listing.entries.len();
    html! {
        if listing.total > page {
            <div class="row pager">
                <button disabled={start == 0} onclick={on_start.reform(move |_| start.saturating_sub(page))}>
                    {"Previous"}
                </button>
                <span class="quiet">{format!("{} to {end} of {}", start + 1, listing.total)}</span>
                <button disabled={end >= listing.total} onclick={on_start.reform(move |_| end)}>{"Next"}</button>
            </div>
        }
    }
}

pub fn switch(label: &'static str, checked: bool, on_change: Callback<bool>) -> Html {
    html! {
        <label class="switch">
            <input type="checkbox" {checked} onchange={on_change.reform(move |_| !checked)} />{label}
        </label>
    }
}

/// Hands on a copy of `settings` with one of them changed.
pub fn setter<S: Clone + 'static, T: 'static>(
    settings: &S,
    on_change: &Callback<S>,
    set: fn(&mut S, T),
) -> Callback<T> {
    let settings = settings.clone();
    on_change.reform(move |value| {
        let mut settings = settings.clone();
        set(&mut settings, value);
        settings
    })
}

pub fn named<T: Copy>(choices: &[(&str, T)]) -> Vec<(String, T)> {
    choices.iter().map(|(name, own)| (name.to_string(), *own)).collect()
}

/// A field for numbers with commas between them.
pub fn numbers(
    label: &'static str,
    values: impl IntoIterator<Item = impl ToString>,
    on_change: Callback<Vec<f64>>,
) -> Html {
    let value = values.into_iter().map(|own| own.to_string()).collect::<Vec<_>>().join(", ");
    let onchange = move |event: Event| {
        let field: web_sys::HtmlInputElement = event.target_unchecked_into();
        let text = crate::bridge::typed(&event);
        let words = text.split([',', ' ']).filter(|word| !word.is_empty());
        let found = words.map(|word| word.parse().ok().filter(|x: &f64| x.is_finite())).collect::<Option<Vec<_>>>();
        field.set_custom_validity(if found.is_some() { "" } else { "Give numbers, with commas between them." });
        field.report_validity();
        found.into_iter().for_each(|own| on_change.emit(own));
    };
    html! { <label class="switch">{label}<Field {label} {value} {onchange} /></label> }
}

#[derive(PartialEq, Properties)]
pub struct FieldProps {
    pub label: AttrValue,
    pub value: String,
    #[prop_or_default]
    pub placeholder: Option<String>,
    pub onchange: Callback<Event>,
}

/// A note for each thing that some work dropped, inflated or assumed.
pub fn warnings(warnings: &[String]) -> Html {
    html! { <>for warning in warnings { <p class="caveat">{format!("Warning: {warning}.")}</p> }</> }
}

/// A text field that keeps what is being typed while the page around it changes.
#[component]
pub fn Field(FieldProps { label, value, placeholder, onchange }: &FieldProps) -> Html {
    let field = use_node_ref();
    use_effect_with((field.clone(), value.clone()), |(field, value)| {
        field.cast::<web_sys::HtmlInputElement>().into_iter().for_each(|own| own.set_value(value));
    });
    html! { <input type="text" ref={field} aria-label={label} placeholder={placeholder.clone()} {onchange} /> }
}

/// A drop-down list of named choices.
pub fn select<T: Clone + PartialEq + 'static>(
    label: &'static str,
    choices: Vec<(String, T)>,
    chosen: &T,
    on_choose: Callback<T>,
) -> Html {
    let options: Html = choices.iter().map(|(name, _)| html! { <option>{name}</option> }).collect();
    let at = choices.iter().position(|(_, own)| own == chosen).unwrap_or_default();
    let onchange = on_choose.filter_reform(move |event: Event| {
        let at = event.target_unchecked_into::<web_sys::HtmlSelectElement>().selected_index();
        choices.get(at as usize).map(|(_, own)| own.clone())
    });
    let onchange = Callback::from(move |event| _ = onchange.emit(event));
    html! { <Chooser {label} {options} {at} {onchange} /> }
}

#[derive(PartialEq, Properties)]
struct ChooserProps {
    label: &'static str,
    options: Html,
    at: usize,
    onchange: Callback<Event>,
}

#[component]
fn Chooser(ChooserProps { label, options, at, onchange }: &ChooserProps) -> Html {
    let list = use_node_ref();
    let at = *at as i32;
    let own = list.clone();
    // A list that the user has touched no longer follows its options' attributes.
    use_effect(move || {
        own.cast::<web_sys::HtmlSelectElement>().into_iter().for_each(|list| list.set_selected_index(at))
    });
    html! {
        <label class="switch">
            {*label}<select ref={list} aria-label={*label} {onchange}>{options.clone()}</select>
        </label>
    }
}

/// Four significant digits.
pub fn short(x: f64) -> String {
    let rounded: f64 = format!("{x:.3e}").parse().unwrap_or(x);
    if x == 0.0 || (1e-3..1e6).contains(&x.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

/// Bars over the span from `least` to `most`, with the part of it that is `marked` shaded.
pub fn histogram(heights: Vec<f64>, [least, most]: [f64; 2], marked: Option<[f64; 2]>) -> Html {
    let tallest = heights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bins = heights.len() as f64;
    // A bin that holds anything shows.
    let bar =
        |(at, own): (usize, &f64)| format!("M{at} 40h0.85v-{:.1}h-0.85z", (own / tallest * 40.0).max(own.min(1.0)));
    let place = |x: f64| ((x - least) / (most - least).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0) * bins;
    html! {
        <svg class="histogram" role="img" viewBox={format!("0 0 {bins} 40")} preserveAspectRatio="none"
            aria-label={format!("Histogram from {} to {}", short(least), short(most))}>
            if let Some([from, to]) = marked.map(|own| own.map(place)) {
                <rect x={from.to_string()} width={(to - from).to_string()} height="40" />
            }
            <path d={heights.iter().enumerate().map(bar).collect::<String>()} />
        </svg>
    }
}
