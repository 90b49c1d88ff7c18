//! Choosing a second model, and the list of what differs.

use tensorlathe_view::{Difference, PAGE};
use tensorlathe_web::{Ask, Comparison};
use yew::prelude::*;

use crate::bridge;
use crate::session::{Session, use_answer};
use crate::widgets::pager;
use crate::workspace::Action;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    /// The second model's name, if there is one.
    pub other: Option<String>,
    pub act: Callback<Action>,
}

#[component]
pub fn ComparePanel(Props { session, other, act }: &Props) -> Html {
    let page = use_state(|| (0, 0));
    let edition = session.edition;
    let setter = page.setter();
    let start = if page.0 == edition { page.1 } else { 0 };
    let comparison = use_answer::<Comparison>(session, other.as_ref().map(|_| Ask::Differences(start)));
    let on_files = act.reform(|files: js_sys::Promise| Action::Compare(Some(files.into())));
    let dropped = on_files.clone();
    let ondrop = move |event: DragEvent| {
        bridge::dropped(&event).into_iter().for_each(|files| dropped.emit(files));
    };
    let difference = |Difference { status, op, name, other_name, changes, items }: &Difference| {
        let side = usize::from(items[0].is_none());
        let status = format!("{status:?}").to_lowercase();
        let jump = Action::Jump(side, items[side].unwrap_or_default());
        html! {
            <li>
                <button class="entry" onclick={act.reform(move |_| jump.clone())}>
                    <b><i class={status.clone()} />{op}</b>{" "}<code>{status}</code>{" "}
                    <span>{for name.as_ref().or(other_name.as_ref())}</span>
                    for change in changes { <small>{change}</small> }
                </button>
            </li>
        }
    };
    let compared = other.as_ref().zip(comparison.as_deref());
    html! {
        <section aria-label="Compare">
            <label class="target" {ondrop}>
                {"Drop or choose a model to compare with"}
                <input type="file" multiple=true onchange={bridge::on_pick(on_files)} />
            </label>
            if let Some((other, Comparison { differences, summary, is_same_format })) = compared {
                <div class="row">
                    <b class="gap">{other}</b>
                    <button onclick={act.reform(|_| Action::Compare(None))}>{"Stop comparing"}</button>
                </div>
                <p role="status">{summary}</p>
                if !is_same_format {
                    <p class="quiet">
                        {"The formats differ, so nodes are only linked. The check compares what they compute."}
                    </p>
                }
                <ul class="entries">{for differences.entries.iter().map(difference)}</ul>
                {pager(differences, PAGE, Callback::from(move |start| setter.set((edition, start))))}
            }
        </section>
    }
}
