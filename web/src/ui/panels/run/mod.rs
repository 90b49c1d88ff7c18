//! The Run tab: the user's input, and three views of what the model does with it.
//!
//! `feed` takes the input, and `trial` runs the model on it. `readings` shows the outputs, `debugging` asks further
//! questions and `answers` shows what comes back. `profile` and `placement` are about speed.

mod answers;
mod debugging;
mod feed;
mod placement;
mod profile;
mod readings;
mod trial;

use std::cell::Cell;
use std::rc::Rc;

use tensorlathe_debug::{Output, Summary};
use tensorlathe_view::is_cache_port;
use tensorlathe_web::requests::{Backend, Open, Overview};
use tensorlathe_web::trial::{TrialAnswer, TrialQuestion};
use tensorlathe_web::{FileEntries, Packed};
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use super::language::entry::attention_over_sentence;
use super::media::Media;
use super::model::folded_cache;
use super::threads::thread_choice;
use crate::bridge::{Counted, Session, default_threads, files, use_scoped};
use crate::state::Action;
use crate::widgets::{Choice, named, progress, radio_row, scroll_to, select, warnings};
use debugging::Debugging;
use feed::{Given, Inputs};
use placement::PlacementPanel;
use profile::ProfilePanel;
use trial::{Ran, Stage, use_run};

/// The model that the open one is compared with.
#[derive(Clone, PartialEq)]
pub struct OtherModel {
    pub name: String,
    pub files: FileEntries,
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub overview: Rc<Overview>,
    pub session: Session,
    pub is_shown: bool,
    /// Whether the part `language` has come.
    pub has_language_code: bool,
    pub media: Option<Media>,
    pub other: Option<OtherModel>,
    /// The tensor that the user last asked to see, from outside this panel.
    pub looked_at: Counted<usize>,
    /// The files that were last dropped for this panel.
    pub dropped: Counted<Option<FileEntries>>,
    pub act: Callback<Action>,
}

#[derive(Clone, Copy, PartialEq)]
enum View {
    Outputs,
    Debugging,
    Profile,
}

const VIEWS: [(&str, View); 3] =
    [("Outputs", View::Outputs), ("Debugging", View::Debugging), ("Profile", View::Profile)];

/// The element of an output that is explained.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Explained {
    /// Its position among the outputs.
    output: usize,
    /// By default it is the greatest.
    element: Option<usize>,
}

#[component]
pub fn RunPanel(props: &Props) -> Html {
    let Props { opening, overview, session, media, act, .. } = props;
    let (view, on_view) = use_value(View::Outputs);
    let (backend, on_backend) = use_value(None);
    let (threads, on_threads) = use_value(default_threads());
    let (share, on_progress) = use_value(0.0);
    let (given, on_given) = use_value(Given::default());
    // A run is asked for of one model with its edits. Other inputs or settings then run by themselves.
    let (is_wanted, on_wanted) = use_scoped::<_, bool>(opening.clone());
    let (look, on_look) = use_scoped::<_, Option<TrialQuestion>>(opening.clone());

    let inputs = media.as_ref().map(|media| given.request(media, &overview.report.inputs));
    let stage = use_run(is_wanted.then(|| opening.clone()), inputs.clone(), backend, threads, on_progress);
    let ran = if let Stage::Ended(ran) = &stage { Some(ran.clone()) } else { None };
    let (explained, on_explained) = use_scoped::<_, Explained>(ran.clone());
    let on_has_run = act.reform(Action::HasRun);
    use_effect_with(ran.is_some(), move |&has_run| on_has_run.emit(has_run));

    let on_run = Callback::from({
        let on_wanted = on_wanted.clone();
        move |given| {
            on_given.emit(given);
            on_wanted.emit(true);
        }
    });
    let on_files = on_run.reform({
        let given = given.clone();
        let has_failed = matches!(stage, Stage::Failed(_));
        let input_count = overview.report.inputs.len();
        move |files| given.with_files(&files, has_failed, input_count)
    });
    use_on_arrival(props.dropped.count, props.dropped.value.clone(), &on_files);

    let on_question = Callback::from({
        let on_view = on_view.clone();
        let on_wanted = on_wanted.clone();
        let ran = ran.clone();
        move |question| {
            if let TrialQuestion::Npy { .. } = question {
                return spawn_local(save_tensor(ran.clone(), question));
            }
            on_look.emit(Some(question));
            on_wanted.emit(true);
            on_view.emit(View::Debugging);
        }
    });
    use_on_arrival(props.looked_at.count, Some(TrialQuestion::look_at(props.looked_at.value)), &on_question);

    // The outputs for new files are scrolled into view. Other settings leave the panel where the user is working in it.
    let outputs_place = use_node_ref();
    let has_scrolled = use_memo(given.files().clone(), |_| Cell::new(false));
    use_effect_with(ran.clone(), {
        let outputs_place = outputs_place.clone();
        move |ran| {
            if ran.is_some() && !has_scrolled.replace(true) {
                scroll_to(&outputs_place);
            }
        }
    });

    // Running again draws other random inputs.
    let next_given = if ran.is_some() { given.reseeded() } else { given.clone() };
    let on_cancel = on_wanted.reform(|()| false);
    let running = progress("Running", (share > 0.0).then_some(share), &on_cancel);
    let backends = named(&[("GPU, if any", None), ("CPU", Some(Backend::Cpu))]);
    let shows_attention = ran.is_some() && props.has_language_code && overview.language.is_network();
    let attended = given.sentence().filter(|_| shows_attention);
    let views = VIEWS.map(|(name, choice)| Choice::new(name, choice == view, choice, &on_view));
    html! {
        <>
            <section aria-label="Try it">
                <h2>{"Input"}</h2>
                <Inputs ports={overview.report.inputs.clone()} given={given.clone()} media={media.clone()}
                    takes_text={overview.language.takes_text && may_have_tokenizer(props)}
                    summary={ran.as_ref().map(|ran| ran.summary.clone())} {on_files} on_given={on_run.clone()} />
                if let Stage::Running = stage {
                    {running.clone()}
                } else {
                    <div class="row">
                        <button class="primary" onclick={on_run.reform(move |_| next_given.clone())}>
                            {"Run the model"}
                        </button>
                        {select("On the", backends, &backend, on_backend)}
                    </div>
                    {thread_choice("CPU threads", threads, on_threads)}
                }
                if let Stage::Failed(error) = &stage { <p class="note error" role="alert">{error}</p> }
                if let Some(ran) = &ran { {remarks(&ran.summary)} }
            </section>
            <div class="views">{radio_row("What to show of the run", views.into())}</div>
            if view == View::Outputs {
                <div ref={outputs_place}>{outputs(ran.as_ref(), explained, &on_explained, &on_question)}</div>
                if let Some(sentence) = attended {
                    {attention_over_sentence(opening.clone(), overview.language.layers, sentence.into())}
                }
            }
            // These stay mounted while they are hidden, since they hold results.
            <div hidden={view != View::Debugging}>
                <Debugging {ran} {look} {on_question} {explained} {on_explained} {running}
                    model_name={overview.name.clone()} other={props.other.clone()} act={act.clone()} />
            </div>
            <div hidden={view != View::Profile}>
                <ProfilePanel {threads} opening={opening.clone()} inputs={inputs.filter(|_| given.has_values())}
                    act={act.clone()} />
                if props.is_shown && view == View::Profile {
                    <PlacementPanel session={session.clone()} overview={overview.clone()}
                        options={opening.options.clone()} act={act.clone()} />
                }
            </div>
        </>
    }
}

/// An input that is only called `tokens` may be of anything, and a field for a sentence would then always fail.
fn may_have_tokenizer(Props { opening, overview, .. }: &Props) -> bool {
    overview.language.is_decoder
        || overview.report.inputs.iter().any(|input| input.name.contains("_ids"))
        || opening.files.entries().iter().any(|entry| files::path_of(entry).contains("tokenizer"))
}

/// A state and its setter.
#[hook]
fn use_value<T>(initial: T) -> (T, Callback<T>)
where
    T: Clone + 'static,
{
    let state = use_state(|| initial);
    ((*state).clone(), Callback::from(move |value| state.set(value)))
}

/// Hands `value` on each time that `count` grows. That may also be what opens the panel for the first time.
#[hook]
fn use_on_arrival<T>(count: usize, value: Option<T>, on_arrival: &Callback<T>)
where
    T: 'static,
{
    let on_arrival = on_arrival.clone();
    use_effect_with(count, move |&count| {
        if let Some(value) = value.filter(|_| count > 0) {
            on_arrival.emit(value);
        }
    });
}

async fn save_tensor(ran: Option<Ran>, question: TrialQuestion) {
    let Some(ran) = ran else { return };
    if let Ok(TrialAnswer::File { name, bytes: Packed(bytes) }) = ran.ask(question.into()).await {
        files::save(&name, &bytes);
    }
}

/// Where the model ran, and what was assumed of its inputs.
fn remarks(summary: &Summary) -> Html {
    let device = summary.gpu.as_ref().map_or("CPU".into(), |gpu| format!("GPU ({gpu})"));
    html! {
        <>
            <p class="quiet" role="status">{format!("It ran on the {device}. Click a wire to see its tensor.")}</p>
            for note in &summary.notes { <p class="note warning">{note}</p> }
            {warnings(&summary.warnings)}
        </>
    }
}

fn outputs(
    ran: Option<&Ran>,
    explained: Explained,
    on_explained: &Callback<Explained>,
    on_question: &Callback<TrialQuestion>,
) -> Html {
    let output = |(index, output): (usize, &Output)| {
        let chosen_element = explained.element.filter(|_| explained.output == index);
        let on_choose = on_explained.reform(move |element| Explained { output: index, element: Some(element) });
        readings::output(output, chosen_element, on_choose, on_question)
    };
    let all = ran.iter().flat_map(|ran| ran.summary.outputs.iter().enumerate());
    let (cache, others): (Vec<_>, Vec<_>) = all.partition(|(_, output)| is_cache_port(&output.name));
    html! {
        <section aria-label="Outputs of the run">
            if ran.is_some() {
                {for others.into_iter().map(output)}
                if !cache.is_empty() { {folded_cache(cache.len(), cache.into_iter().map(output).collect())} }
            } else {
                <p class="quiet">{"The outputs show here once the model has run."}</p>
            }
        </section>
    }
}
