//! Choosing a second model, and the list of what differs.

use tensorlathe_view::{Difference, PAGE};
use tensorlathe_web::questions::{Comparison, FIRST_SIDE, GetDifferences, SECOND_SIDE};
use yew::prelude::*;

use crate::bridge::{Session, files, use_answer};
use crate::state::Action;
use crate::widgets::pager;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    /// The second model's name, if there is one.
    pub other_name: Option<String>,
    pub act: Callback<Action>,
}

/// The page that the user has turned to. It holds only for its edition, since any other has another list.
#[derive(Default)]
struct Page {
    edition: usize,
    start: usize,
}

#[component]
pub fn ComparePanel(Props { session, other_name, act }: &Props) -> Html {
    let page = use_state(Page::default);
    let edition = session.edition;
    let start = if page.edition == edition { page.start } else { 0 };
    let on_start = Callback::from(move |start| page.set(Page { edition, start }));
    let comparison = use_answer(session, other_name.is_some().then_some(GetDifferences { start }));
    let compared = other_name.as_ref().zip(comparison.as_deref());
    let on_files = act.reform(Action::Compare);
    html! {
        <section aria-label="Compare">
            <label class="target" ondrop={files::on_drop(on_files.clone())}>
                {"Drop or choose a model to compare with"}
                <input type="file" multiple=true onchange={files::on_pick(on_files)} />
            </label>
            if let Some((other_name, Comparison { differences, summary, is_same_format })) = compared {
                <div class="row">
                    <b class="gap">{other_name}</b>
                    <button onclick={act.reform(|_| Action::StopComparing)}>{"Stop comparing"}</button>
                </div>
                <p role="status">{summary}</p>
                if !is_same_format {
                    <p class="quiet">
                        {"The formats differ, so nodes are only linked. The check compares what they compute."}
                    </p>
                }
                <ul class="entries">{for differences.entries.iter().map(|difference| entry(difference, act))}</ul>
                {pager(differences, PAGE, on_start)}
            }
        </section>
    }
}

/// It leads to the node in the first model, or in the second if only that has it.
fn entry(Difference { status, op, name, other_name, changes, items }: &Difference, act: &Callback<Action>) -> Html {
    let side = if items[FIRST_SIDE].is_some() { FIRST_SIDE } else { SECOND_SIDE };
    let item = items[side].unwrap_or_default();
    let status = format!("{status:?}").to_lowercase();
    html! {
        <li>
            <button class="entry" onclick={act.reform(move |_| Action::Jump { side, item })}>
                <b><i class={status.clone()} />{op}</b>{" "}<code>{status}</code>{" "}
                <span>{for name.as_ref().or(other_name.as_ref())}</span>
                for change in changes { <small>{change}</small> }
            </button>
        </li>
    }
}
