//! The Convert tab's sheet, and what it shares with those after it. This is the part `convert` of the UI's wasm, which
//! is fetched when any tab but the first is opened.

use std::rc::Rc;

use tensorlathe_web::FileEntries;
use tensorlathe_web::questions::{FIRST_SIDE, SECOND_SIDE};
use tensorlathe_web::requests::{Open, Overview};
use yew::prelude::*;

use super::further_sheets::further_sheets;
use super::{FURTHER_SHEETS, LANGUAGE_PANELS, Workspace};
use crate::bridge::{Counted, Session, use_scoped};
use crate::panels::language::ResultModel;
use crate::panels::language::entry::{self, GenerateProps};
use crate::panels::{Allowed, ConvertPanel, LanguageHooks, OtherModel, use_media};
use crate::state::{Action, Edition, Tab};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub open_tab: Tab,
    pub opening: Open,
    pub edition: Edition,
    /// The open model's, and then that of the one that it is compared with, if any.
    pub overviews: Vec<Rc<Overview>>,
    pub other: Option<OtherModel>,
    /// That of the side that was last selected on.
    pub active_session: Session,
    /// The first model's selected item.
    pub selected: Option<usize>,
    /// Whether the part `sheets` has come.
    pub has_further_code: bool,
    /// Whether the part `language` has.
    pub has_language_code: bool,
    /// Whether there is a Generate tab.
    pub can_generate: bool,
    pub allowed: Allowed,
    pub looked_at: Counted<usize>,
    pub dropped_inputs: Counted<Option<FileEntries>>,
    pub conversion_requests: Counted<()>,
    pub act: Callback<Action>,
}

impl Workspace {
    /// If this were inlined, the panels would be downloaded with its caller.
    #[inline(never)]
    pub(super) fn later_sheets(&self, ctx: &Context<Self>, open_tab: Tab, act: &Callback<Action>) -> Html {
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
                has_further_code={self.has_part(FURTHER_SHEETS)} has_language_code={self.has_part(LANGUAGE_PANELS)} {allowed}
                can_generate={self.tabs(ctx).iter().any(|(tab, _)| *tab == Tab::Generate)}
                looked_at={self.looked_at} dropped_inputs={self.dropped_inputs.clone()}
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
    let media = use_media(&session.client, opening, *is_media_wanted && props.has_further_code);
    let on_media_wanted = use_callback(is_media_wanted.setter(), {
        let act = act.clone();
        move |(), setter| {
            setter.set(true);
            act.emit(Action::LoadFurtherSheets);
        }
    });
    use_effect_with((is_running, on_media_wanted.clone()), |(is_running, on_media_wanted)| {
        if *is_running {
            on_media_wanted.emit(());
        }
    });
    let (result, on_result) = use_scoped::<_, Option<ResultModel>>(());
    let (uses_result, on_uses_result) = use_scoped::<_, bool>(result.clone());
    let on_try = act.reform({
        let on_uses_result = on_uses_result.clone();
        move |()| {
            on_uses_result.emit(true);
            Action::ShowTab(Tab::Generate)
        }
    });
    let language = LanguageHooks { on_result, on_try: props.can_generate.then_some(on_try) };
    let layers = overview.language.layers;
    let generating = GenerateProps { opening: opening.clone(), layers, result, uses_result, on_uses_result };
    html! {
        <>
            // It stays mounted while it is hidden, since it holds a result and may have a job under way.
            <div class="sheet" hidden={!is_converting}>
                <ConvertPanel opening={opening.clone()} edition={props.edition.clone()} overview={overview.clone()}
                    session={session.clone()} selected={props.selected.filter(|_| is_converting)}
                    is_shown={is_converting} allowed={props.allowed} media={media.clone()} {on_media_wanted}
                    requests={props.conversion_requests} language={props.has_language_code.then_some(language)}
                    act={act.clone()} />
            </div>
            if props.has_language_code && overview.language.is_decoder {
                <div class="sheet" hidden={*open_tab != Tab::Generate}>{entry::generate(generating)}</div>
            }
            if props.has_further_code { {further_sheets(props, session, media)} }
        </>
    }
}
