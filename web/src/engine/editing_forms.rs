//! Tells the UI what edits have been made, and what its forms can offer.

use tensorlathe_core::{Error, Model, Result, TargetListing};
use tensorlathe_edit::{command_words, kinds, write_list};
use tensorlathe_web::edit_requests::{
    Choices, DescribeEdits, DescribeNode, DescribeOp, EditList, GetChoices, NodeForm, OpForm,
};

use crate::call::{Args, Reply};
use crate::editing::{parse, present_tree, whole_list};
use crate::state::State;

/// A field suggests no more tensors than this, though any can be typed.
const MOST_SUGGESTIONS: usize = 2000;

/// A model that came as bytes, or in an archive, gets its format's usual extension.
fn saved_name(model: &Model) -> String {
    let (stem, extension) = model.name().rsplit_once('.').unwrap_or((model.name(), ""));
    let listing = TargetListing::all().into_iter().find(|listing| listing.format == model.format());
    match listing.filter(|_| matches!(extension, "" | "zip" | "gz" | "tgz" | "tar")) {
        Some(listing) => format!("{stem}.edited.{}", listing.extension),
        None => format!("{stem}.edited.{extension}"),
    }
}

#[inline(never)]
pub fn describe_edits(state: &mut State, args: Args<DescribeEdits>) -> Result<Reply<DescribeEdits>> {
    let DescribeEdits { mut options } = args.parse()?;
    let edits = parse(&whole_list(state.edits.as_ref(), &mut options)?)?;
    let saved_name = saved_name(&state.model()?);
    Reply::with(&EditList {
        sentences: edits.iter().map(ToString::to_string).collect(),
        json: write_list(&edits),
        words: command_words(&edits),
        warnings: present_tree(state)?.warnings(),
        saved_name,
    })
}

#[inline(never)]
pub fn choices(state: &mut State, _: Args<GetChoices>) -> Result<Reply<GetChoices>> {
    let model = state.model()?;
    let names = model.source.graph.values.iter().map(|value| &value.name).filter(|name| !name.is_empty());
    Reply::with(&Choices {
        kinds: kinds(model.format()).into_iter().map(String::from).collect(),
        ops: present_tree(state)?.ops().into_iter().map(|op| op.name).collect(),
        tensors: names.take(MOST_SUGGESTIONS).cloned().collect(),
    })
}

fn form_of(state: &mut State, name: &str) -> Result<Option<OpForm>> {
    let Some(op) = present_tree(state)?.ops().into_iter().find(|op| op.name == name) else { return Ok(None) };
    serde_json::to_value(op).and_then(serde_json::from_value).map_err(Error::new)
}

#[inline(never)]
pub fn describe_op(state: &mut State, args: Args<DescribeOp>) -> Result<Reply<DescribeOp>> {
    Reply::with(&form_of(state, &args.parse()?.name)?)
}

#[inline(never)]
pub fn describe_node(state: &mut State, args: Args<DescribeNode>) -> Result<Reply<DescribeNode>> {
    let model = state.model()?;
    let graph = &model.source.graph;
    let node = graph.nodes.get(args.parse()?.position).ok_or_else(|| Error::new("there is no such node"))?;
    Reply::with(&NodeForm {
        operands: node.inputs.iter().map(|input| input.map(|value| graph[value].name.clone())).collect(),
        attributes: tensorlathe_view::typable_attributes(node),
        op: form_of(state, node.shown_op())?,
    })
}
