//! The graph as a list in running order, which a keyboard or a screen reader can walk.

use tensorlathe_view::{Link, Listing, PAGE};
use tensorlathe_web::Ask;
use yew::prelude::*;

use crate::session::{Session, use_answer};
use crate::widgets::{entry, pager};
use crate::workspace::Action;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub act: Callback<Action>,
}

#[component]
pub fn NodeList(Props { session, act }: &Props) -> Html {
    let place = use_state(|| (0, 0));
    let heading = use_node_ref();
    let (group, start) = *place;
    let side = session.side;
    let answer = use_answer::<(Listing<Link>, Vec<Link>)>(session, Some(Ask::Members(group, start)));
    let setter = place.setter();
    let top = heading.clone();
    // The button that was pressed goes away, so the focus moves to the top of the new list.
    let go = Callback::from(move |place| {
        top.cast::<web_sys::HtmlElement>().map(|top| top.focus());
        setter.set(place);
    });
    let Some((members, path)) = answer.as_deref() else { return html! {} };
    let on_jump = act.reform(move |item| Action::Jump(side, item));
    let member = |link: &Link| {
        let item = link.item;
        html! {
            <li>
                {entry(link, &on_jump)}
                if link.has_children {
                    <button class="bare" aria-label={format!("List {}", link.name)}
                        onclick={go.reform(move |_| (item, 0))}>
                        {"›"}
                    </button>
                }
            </li>
        }
    };
    let step = |&Link { item, ref title, .. }: &Link| {
        html! {
            <button class="link" onclick={go.reform(move |_| (item, 0))}>{title}</button>
        }
    };
    html! {
        <section aria-label="Nodes">
            <nav class="path" ref={heading} tabindex="-1" aria-label="Groups around the list">
                {for path.iter().map(step)}
            </nav>
            <ol class="entries" start={(members.start + 1).to_string()}>{for members.entries.iter().map(member)}</ol>
            {pager(members, PAGE, go.reform(move |start| (group, start)))}
        </section>
    }
}
