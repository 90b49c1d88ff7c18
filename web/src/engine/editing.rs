//! Keeps the open model in step with a list of edits of its file.

use js_sys::Array;
use serde_json::{Value, json};
use tensorlathe_core::{Error, Files, Model, OpenOptions, Result};
use tensorlathe_edit::{Edit, Edited, among, read_list, take_edits};
use tensorlathe_ir::Blob;
use tensorlathe_web::FileEntries;
use tensorlathe_web::edit_requests::{Amend, Amended, Change};
use tensorlathe_web::requests::FileEdits;

use crate::call::{Args, Reply};
use crate::editing_changes::changed;
use crate::files::{self, Entry};
use crate::open::replace_model;
use crate::state::State;

/// Two files are compared in runs of this many bytes.
const COMPARED_BYTES: u64 = 4 << 20;

/// Checks edits that are given as JSON.
pub fn parse(list: &[Value]) -> Result<Vec<Edit>> {
    read_list(&json!({ "version": 1, "edits": list }).to_string())
}

/// The edits, and then those that the options stand for, which are taken out of them.
pub fn whole_list(edits: Option<&FileEdits>, options: &mut OpenOptions) -> Result<Vec<Value>> {
    let texts = edits.iter().flat_map(|edits| &edits.list);
    let mut list: Vec<Value> =
        texts.map(|text| serde_json::from_str(text).map_err(Error::new)).collect::<Result<_>>()?;
    list.extend(take_edits(options).iter().map(|edit| json!(edit)));
    Ok(list)
}

pub fn given_files(entries: Option<&FileEntries>) -> Result<Files> {
    entries.map_or_else(|| Ok(Files::default()), |entries| files::gather(entries.clone()))
}

/// A file's tree with the edits of `list`. Those that `earlier` starts with too are not made again.
pub fn tree_with(
    source: &Files,
    signature: Option<&str>,
    list: &[Edit],
    given: &Files,
    earlier: Option<&Edited>,
) -> Result<Edited> {
    let mut tree = earlier.cloned().map_or_else(|| Edited::open(source, signature), Ok)?;
    let done = tree.edits().iter().zip(list).take_while(|(made, wanted)| made == wanted).count();
    tree.keep_first(done);
    tree.apply_all(&list[done..], &among(given))?;
    Ok(tree)
}

fn list_of(edits: Option<&FileEdits>) -> Result<Vec<Edit>> {
    parse(&whole_list(edits, &mut OpenOptions::default())?)
}

fn kept_tree(state: &State) -> Option<&Edited> {
    state.tree.as_ref()?.downcast_ref()
}

/// The tree of the open model.
pub fn present_tree(state: &mut State) -> Result<&Edited> {
    if state.tree.is_none() {
        let given = given_files(state.edits.as_ref().and_then(|edits| edits.files.as_ref()))?;
        let tree =
            tree_with(state.files()?, state.signature.as_deref(), &list_of(state.edits.as_ref())?, &given, None)?;
        state.tree = Some(Box::new(tree));
    }
    kept_tree(state).ok_or_else(|| Error::new("no model is open"))
}

#[inline(never)]
pub fn open_edited(source: &Files, options: &OpenOptions, edits: &FileEdits) -> Result<Model> {
    let given = given_files(edits.files.as_ref())?;
    let tree = tree_with(source, options.signature.as_deref(), &list_of(Some(edits))?, &given, None)?;
    Model::open(&tree.files()?, &tree.naming_sizes(options))
}

/// Gives the open model these edits in place of those that it has. If that fails, nothing changes.
#[inline(never)]
pub fn reopen(state: &mut State, options: &OpenOptions, edits: FileEdits) -> Result<()> {
    let source = state.files()?;
    let given = given_files(edits.files.as_ref())?;
    let tree = tree_with(source, options.signature.as_deref(), &list_of(Some(&edits))?, &given, kept_tree(state))?;
    let is_unedited = edits.list.is_empty();
    let model = if is_unedited {
        Model::open(source, options)?
    } else {
        Model::open(&tree.files()?, &tree.naming_sizes(options))?
    };
    replace_model(state, model);
    state.edits = (!is_unedited).then_some(edits);
    state.tree = Some(Box::new(tree));
    Ok(())
}

#[inline(never)]
pub fn amend(state: &mut State, args: Args<Amend>) -> Result<Reply<Amend>> {
    let Amend { mut options, change } = args.parse()?;
    let before = whole_list(state.edits.as_ref(), &mut options)?;
    let mut files = state.edits.as_ref().and_then(|edits| edits.files.clone());
    if let Change::Add { files: Some(added), .. } | Change::Load(added) = &change {
        files = Some(joined_files(files, added, &parse(&before)?)?);
    }
    let list = changed(before, change, state)?;
    let is_cut = list.iter().any(|edit| edit["edit"] == "cut" && edit["inputs"].get(0).is_some());
    let texts = parse(&list)?.iter().map(|edit| serde_json::to_string(edit).map_err(Error::new)).collect::<Result<_>>();
    let mut edits = FileEdits { list: texts?, files: files.filter(|_| !list.is_empty()), is_cut, fault: None };
    reopen(state, &options, edits.clone())?;

    let report = state.model()?.overview();
    let inputs = [report.inputs, report.optional_inputs].concat();
    let tree = present_tree(state)?;
    edits.fault = tree.check_faults().err().and_then(|error| Some((error.node()?.into(), error.to_string())));
    Reply::with(&Amended { options, edits, inputs, warnings: tree.warnings() })
}

/// An edit knows a file by its name alone, so a new file must not change what an earlier edit does.
fn joined_files(earlier: Option<FileEntries>, added: &FileEntries, edits: &[Edit]) -> Result<FileEntries> {
    let Some(earlier) = earlier else { return Ok(added.clone()) };
    let added_entries = files::entries_of(added.clone())?;
    let mut kept = Array::new();
    for (entry, as_given) in files::entries_of(earlier.clone())?.iter().zip(earlier.entries()) {
        let name = name_of(&entry.path);
        let Some(namesake) = added_entries.iter().find(|added| name_of(&added.path) == name) else {
            kept.push(&as_given);
            continue;
        };
        // A model that is joined names its side files itself.
        let may_use = |file: &&str| {
            name_of(file) == name || !(file.ends_with(".npy") || name.ends_with(".npy") || name.ends_with(".json"))
        };
        if let Some(position) = edits.iter().position(|edit| edit.files().iter().any(may_use))
            && !have_equal_bytes(entry, namesake)
        {
            let number = position + 1;
            let message =
                format!("edit {number} uses another file named {name}; remove that edit, or rename this file");
            return Err(Error::bad_option(message).about_file(name));
        }
    }
    kept.extend(added.entries());
    Ok(FileEntries(kept.into()))
}

fn name_of(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

/// A browser cannot read a file that has changed since it was picked.
fn have_equal_bytes(first: &Entry, second: &Entry) -> bool {
    let size = first.size();
    let are_equal_at = |offset: u64| {
        let length = COMPARED_BYTES.min(size - offset) as usize;
        first
            .read_at(offset, length)
            .is_ok_and(|bytes| second.read_at(offset, length).is_ok_and(|other| other == bytes))
    };
    size == second.size() && (0..size).step_by(COMPARED_BYTES as usize).all(are_equal_at)
}
