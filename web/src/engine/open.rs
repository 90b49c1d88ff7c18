//! Opens a model, edits it, and reports on it.

use tensorlathe_core::{Model, OpenOptions, Result};
use tensorlathe_view::Inspection;
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{Inspect, Open, OpenedModel, Reedit};

use crate::abilities::abilities_of;
use crate::call::{Args, Reply};
use crate::state::State;
use crate::{checkpoint, editing, files};

pub fn open_model(entries: FileEntries, options: &OpenOptions) -> Result<Model> {
    Model::open(&files::gather(entries)?, options)
}

#[inline(never)]
pub fn open(state: &mut State, args: Args<Open>) -> Result<Reply<Open>> {
    let Open { files, options, edits } = args.parse()?;
    let files = files::gather(files)?;
    state.checkpoint = None;
    let edits = Some(edits).filter(|edits| !edits.list.is_empty());
    let opened = match &edits {
        Some(edits) => Ok(editing::open_edited(&files, &options, edits)?),
        None => Model::open(&files, &options),
    };
    let model = match opened {
        Ok(model) => state.model.insert(model),
        Err(error) => {
            state.checkpoint = Some(checkpoint::open(error, &files, &options)?);
            return Reply::with(&None);
        }
    };
    let report = model.overview();
    let opened =
        OpenedModel { inputs: [report.inputs, report.optional_inputs].concat(), language: abilities_of(model) };
    state.files = Some(files);
    state.edits = edits;
    state.signature = options.signature;
    state.tree = None;
    Reply::with(&Some(opened))
}

#[inline(never)]
pub fn inspect(state: &State, _: Args<Inspect>) -> Result<Reply<Inspect>> {
    Reply::with(&Inspection::of(&state.model()?))
}

#[inline(never)]
pub fn reedit(state: &mut State, args: Args<Reedit>) -> Result<Reply<Reedit>> {
    let model = state.model()?;
    let Reedit { options, edits } = args.parse()?;
    let present_list = state.edits.as_ref().map_or(&[][..], |edits| &edits.list);
    if edits.list == present_list {
        replace_model(state, model.edited(&options)?);
    } else {
        editing::reopen(state, &options, edits)?;
    }
    Reply::with(&())
}

/// What was prepared for the model before goes with it.
pub fn replace_model(state: &mut State, model: Model) {
    state.model = Some(model);
    state.runner = None;
    state.language = None;
}
