//! The graph as a list in running order, which a keyboard or a screen reader can walk.

use tensorlathe_view::{Link, PAGE};
use tensorlathe_web::questions::GetMembers;
use web_sys::HtmlElement;
use yew::prelude::*;

use crate::bridge::{Session, use_answer};
use crate::state::Action;
use crate::widgets::{entry, pager};

/// Group 0 is the whole model.
const TOP_OF_THE_MODEL: GetMembers = GetMembers { group: 0, start: 0 };

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub act: Callback<Action>,
}

#[component]
pub fn NodeList(Props { session, act }: &Props) -> Html {
    let page = use_state(|| TOP_OF_THE_MODEL);
    let path_bar = use_node_ref();
    let answer = use_answer(session, Some(*page));
    let Some(Some((members, path))) = answer.as_deref() else { return html! {} };

    let group = page.group;
    let on_page = Callback::from({
        let path_bar = path_bar.clone();
        move |next_page| {
            // The button that was pressed goes away, so the focus moves to the top of the new list.
            if let Some(path_bar) = path_bar.cast::<HtmlElement>() {
                path_bar.focus().ok();
            }
            page.set(next_page);
        }
    });
    let on_listing = |group: usize| on_page.reform(move |_| GetMembers { group, start: 0 });
    let side = session.side;
    let on_jump = act.reform(move |item| Action::Jump { side, item });
    let member = |link: &Link| {
        html! {
            <li>
                {entry(link, &on_jump)}
                if link.has_children {
                    <button class="bare" aria-label={format!("List {}", link.name)} onclick={on_listing(link.item)}>
                        {"›"}
                    </button>
                }
            </li>
        }
    };
    html! {
        <section aria-label="Nodes">
            <nav class="path" ref={path_bar} tabindex="-1" aria-label="Groups around the list">
                for link in path { <button class="link" onclick={on_listing(link.item)}>{&link.title}</button> }
            </nav>
            <ol class="entries" start={(members.start + 1).to_string()}>{for members.entries.iter().map(member)}</ol>
            {pager(members, PAGE, on_page.reform(move |start| GetMembers { group, start }))}
        </section>
    }
}
