//! The sheets of all tabs but the first. Their code is a part of the UI's wasm that is fetched when one is first opened.

use std::rc::Rc;

use tensorlathe_web::FileEntries;
use tensorlathe_web::questions::{FIRST_SIDE, SECOND_SIDE};
use tensorlathe_web::requests::{Open, Overview};
use yew::prelude::*;

use super::Workspace;
use crate::bridge::{Counted, Session};
use crate::panels::{Allowed, ComparePanel, ConvertPanel, CostPanel, NodeList, OtherModel, RunPanel, use_media};
use crate::state::{Action, Edition, Tab};

#[derive(PartialEq, Properties)]
struct Props {
    open_tab: Tab,
    opening: Open,
    edition: Edition,
    /// The open model's, and then that of the one that it is compared with, if any.
    overviews: Vec<Rc<Overview>>,
    other: Option<OtherModel>,
    /// That of the side that was last selected on.
    active_session: Session,
    /// The first model's selected item.
    selected: Option<usize>,
    allowed: Allowed,
    looked_at: Counted<usize>,
    dropped_inputs: Counted<Option<FileEntries>>,
    conversion_requests: Counted<()>,
    act: Callback<Action>,
}

impl Workspace {
    /// If this were inlined, the panels would be downloaded with its caller.
    #[inline(never)]
    pub(super) fn further_sheets(&self, ctx: &Context<Self>, open_tab: Tab, act: &Callback<Action>) -> Html {
        let host = &ctx.props().host;
        // The two choices were in panels of these names, and a host that names just one still gets just that.
        let allowed = Allowed {
            original: host.shows("convert") || host.shows("model"),
            quantized: host.shows("convert") || host.shows("quantize"),
        };
        let overviews: Vec<_> = self.sides.iter().map(|side| side.shown.overview.clone()).collect();
        let other_name = overviews.get(SECOND_SIDE).map(|overview| overview.name.clone());
        let other = other_name.zip(self.other_files.clone()).map(|(name, files)| OtherModel { name, files });
        html! {
            <Sheets {open_tab} opening={self.opening(ctx)} edition={self.history.now.clone()} {overviews} {other}
                active_session={self.session(ctx, self.active_side)} selected={self.sides[FIRST_SIDE].first_selected()}
                {allowed} looked_at={self.looked_at} dropped_inputs={self.dropped_inputs.clone()}
                conversion_requests={self.conversion_requests} act={act.clone()} />
        }
    }
}

#[component]
fn Sheets(props: &Props) -> Html {
    let Props { open_tab, opening, overviews, act, .. } = props;
    let session = Session { side: FIRST_SIDE, ..props.active_session.clone() };
    let overview = &overviews[FIRST_SIDE];
    let is_converting = *open_tab == Tab::Convert;
    let is_running = *open_tab == Tab::Run;

    let is_media_wanted = use_state_eq(|| false);
    let media = use_media(&session.client, opening, *is_media_wanted);
    let on_media_wanted = use_callback(is_media_wanted.setter(), |(), setter| setter.set(true));
    use_effect_with((is_running, on_media_wanted.clone()), |(is_running, on_media_wanted)| {
        if *is_running {
            on_media_wanted.emit(());
        }
    });
    html! {
        <>
            // These two stay mounted while they are hidden, since they hold results and may have a job under way.
            <div class="sheet" hidden={!is_converting}>
                <ConvertPanel opening={opening.clone()} edition={props.edition.clone()} overview={overview.clone()}
                    session={session.clone()} selected={props.selected.filter(|_| is_converting)}
                    is_shown={is_converting} allowed={props.allowed} media={media.clone()} {on_media_wanted}
                    requests={props.conversion_requests} act={act.clone()} />
            </div>
            <div class="sheet" hidden={!is_running}>
                <RunPanel opening={opening.clone()} overview={overview.clone()} session={session.clone()}
                    is_shown={is_running} {media} other={props.other.clone()} looked_at={props.looked_at}
                    dropped={props.dropped_inputs.clone()} act={act.clone()} />
            </div>
            {props.shared_sheet(session)}
        </>
    }
}

impl Props {
    /// The sheet of the panels that are mounted only while their tab is open.
    fn shared_sheet(&self, first_session: Session) -> Html {
        let act = self.act.clone();
        let session = self.active_session.clone();
        // The key starts a panel afresh for another model or edition.
        let key = format!("{} {}", session.side, session.edition);
        let panel = match self.open_tab {
            Tab::Model | Tab::Convert | Tab::Run => return html! {},
            Tab::Costs => html! { <CostPanel {session} {act} /> },
            Tab::Nodes => html! { <NodeList {key} {session} {act} /> },
            Tab::Compare => html! { <ComparePanel session={first_session} overviews={self.overviews.clone()} {act} /> },
        };
        html! { <div class="sheet">{panel}</div> }
    }
}
