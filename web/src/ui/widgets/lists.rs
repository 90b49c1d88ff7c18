//! Lists of nodes, of findings and of messages, and the buttons that page through a long one.

use tensorlathe_core::Severity;
use tensorlathe_view::{Finding, Link, Listing};
use yew::prelude::*;

/// A panel lists no more rows of one kind than this, since more would make the page slow.
pub const MOST_ROWS: usize = 200;

pub fn severity_class(severity: Severity) -> &'static str {
    if severity == Severity::Error { "error" } else { "warning" }
}

/// A titled description list, or nothing if it has no rows.
pub fn section(title: &'static str, rows: Vec<Html>) -> Html {
    html! { if !rows.is_empty() { <h3>{title}</h3><dl>{for rows}</dl> } }
}

/// A name on one line. If it is cut short, its tooltip has all of it.
pub fn brief(name: &str) -> Html {
    html! { <span class="brief" title={name.to_string()}>{name}</span> }
}

/// A row of a description list.
pub fn pair(name: &str, value: &str) -> Html {
    html! { <div><dt>{name}</dt><dd>{value}</dd></div> }
}

/// A node as an entry of a list. `on_jump` is given its item.
pub fn entry(link: &Link, on_jump: &Callback<usize>) -> Html {
    let item = link.item;
    html! {
        <button class="entry" onclick={on_jump.reform(move |_| item)}>
            <b>{&link.title}</b>{" "}<code>{&link.note}</code>{" "}
            if link.name != link.title { <span>{&link.name}</span> }
        </button>
    }
}

/// A paragraph of this `class` for each finding, with a link to its node, and with what `remedies` offers for that.
pub fn findings(
    listing: &Listing<Finding>,
    class: &'static str,
    on_jump: &Callback<usize>,
    remedies: &dyn Fn(usize) -> Html,
) -> Html {
    let paragraph = |finding: &Finding| {
        html! {
            <p class={classes!(class, severity_class(finding.severity))}>
                if let Some(item) = finding.item {
                    <button class="link brief" title={finding.node.clone()} onclick={on_jump.reform(move |_| item)}>
                        {&finding.node}
                    </button>
                } else {
                    {brief(&finding.node)}
                }
                {&finding.message}
                {for finding.item.map(remedies)}
            </p>
        }
    };
    html! {
        <>
            {for listing.entries.iter().map(paragraph)}
            if listing.total > listing.entries.len() {
                <p class="quiet">{format!("And {} more.", listing.total - listing.entries.len())}</p>
            }
        </>
    }
}

/// A note for each thing that some work dropped, inflated or assumed.
pub fn warnings(warnings: &[String]) -> Html {
    html! { <>for warning in warnings { <p class="caveat">{format!("Warning: {warning}.")}</p> }</> }
}

/// An error, with a paragraph for each of its lines.
pub fn error_lines(error: &str) -> Html {
    html! { <div class="note error" role="alert">for line in error.lines() { <p>{line.trim()}</p> }</div> }
}

/// Buttons that step through a list. `on_start` is given the position of the first entry to show.
pub fn pager<T>(listing: &Listing<T>, page_length: usize, on_start: Callback<usize>) -> Html {
    let start = listing.start;
    let end = listing.start + listing.entries.len();
    html! {
        if listing.total > page_length {
            <div class="row pager">
                <button disabled={start == 0} onclick={on_start.reform(move |_| start.saturating_sub(page_length))}>
                    {"Previous"}
                </button>
                <span class="quiet">{format!("{} to {end} of {}", start + 1, listing.total)}</span>
                <button disabled={end >= listing.total} onclick={on_start.reform(move |_| end)}>{"Next"}</button>
            </div>
        }
    }
}
