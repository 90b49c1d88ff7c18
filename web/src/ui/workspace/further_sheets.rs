//! The sheets of the tabs after Convert. This is the part `sheets` of the UI's wasm.

use tensorlathe_web::questions::FIRST_SIDE;
use yew::prelude::*;

use super::sheets::Props;
use crate::bridge::Session;
use crate::panels::{ComparePanel, CostPanel, Media, NodeList, RunPanel};
use crate::state::Tab;

/// If this were inlined, the panels would be downloaded with its caller.
#[inline(never)]
pub fn further_sheets(props: &Props, first_session: Session, media: Option<Media>) -> Html {
    let is_running = props.open_tab == Tab::Run;
    html! {
        <>
            // It stays mounted while it is hidden, since it holds a run.
            <div class="sheet" hidden={!is_running}>
                <RunPanel opening={props.opening.clone()} overview={props.overviews[FIRST_SIDE].clone()}
                    session={first_session.clone()} is_shown={is_running} has_language_code={props.has_language_code}
                    {media} other={props.other.clone()}
                    looked_at={props.looked_at} dropped={props.dropped_inputs.clone()} act={props.act.clone()} />
            </div>
            {shared_sheet(props, first_session)}
        </>
    }
}

/// The sheet of the panels that are mounted only while their tab is open.
fn shared_sheet(props: &Props, first_session: Session) -> Html {
    let act = props.act.clone();
    let session = props.active_session.clone();
    // The key starts a panel afresh for another model or edition.
    let key = format!("{} {}", session.side, session.edition);
    let panel = match props.open_tab {
        Tab::Model | Tab::Convert | Tab::Save | Tab::Generate | Tab::Run => return html! {},
        Tab::Costs => html! { <CostPanel {session} {act} /> },
        Tab::Nodes => html! { <NodeList {key} {session} {act} /> },
        Tab::Compare => html! { <ComparePanel session={first_session} overviews={props.overviews.clone()} {act} /> },
    };
    html! { <div class="sheet">{panel}</div> }
}
