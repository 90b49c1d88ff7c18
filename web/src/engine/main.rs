//! The engine: the core and the GPU backend, behind requests from the page. It runs in a worker.
//!
//! The engine's wasm is cut by function into parts, which are fetched when they are first called (see `xtask/src/split`). So each
//! request has a handler of its own, in a module for its job, and the dispatcher here holds none of their code:
//!
//! - A handler is `#[inline(never)]`, and an asynchronous one returns a boxed future.
//! - A handler parses its own arguments and serializes its own answer, so that this code lies in its part too.

mod abilities;
mod call;
mod check;
mod check_text;
mod checkpoint;
mod clock;
mod cluster;
mod convert;
mod convert_language;
mod editing;
mod editing_changes;
mod editing_forms;
mod editing_save;
mod files;
mod fit;
mod generate;
mod gpu;
mod inspector;
mod open;
mod quantize;
mod run;
mod scaling;
mod sentences;
mod snippets;
mod state;
mod summary;
mod tensors;
mod threads;
mod trying;

use std::mem::ManuallyDrop;

use js_sys::Function;
use tensorlathe_core::Error;
use tensorlathe_web::edit_requests::{Amend, DescribeEdits, DescribeNode, DescribeOp, GetChoices, Save};
use tensorlathe_web::language_requests::{Attend, CheckOnText, Continue, ConvertLanguage, ReadPrompt, Summarize};
use tensorlathe_web::requests::{
    AskView, Compare, Convert, ConvertWith, GetFit, GetScaling, GetSnippets, Inspect, KeepCluster, Open,
    PreviewPictures, Quantize, ReadInputs, Reedit, Request, Run, Show, TimeNodes, TimeOnInputs, TraceTensor, Try,
    Verify,
};
use tensorlathe_web::to_js;
use wasm_bindgen::prelude::*;

use crate::call::{Args, Progress};
use crate::state::State;

/// The worker's script makes an [`Engine`], so there is nothing to start here.
fn main() {}

#[wasm_bindgen]
#[derive(Default)]
pub struct Engine {
    /// It ends with its worker. Dropping it would take code of every part, which the main module would have to hold.
    state: ManuallyDrop<State>,
}

#[wasm_bindgen]
impl Engine {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers one request. `progress` is told the share that is done. A failure rejects with the error's fields.
    pub async fn call(&mut self, method: String, args: JsValue, progress: Function) -> Result<JsValue, JsValue> {
        let report_progress = |share: f32| _ = progress.call1(&JsValue::NULL, &share.into());
        let outcome = dispatch(&mut self.state, &method, args, &report_progress).await;
        outcome.map_err(|error| to_js(&error).unwrap_or_default())
    }
}

async fn dispatch(state: &mut State, method: &str, args: JsValue, progress: Progress<'_>) -> Result<JsValue, Error> {
    if let Some(answer) = state.checkpoint.as_mut().filter(|_| method != Open::METHOD) {
        return answer(method, args, progress);
    }
    Ok(match method {
        Open::METHOD => open::open(state, Args::<Open>::new(args))?.into(),
        Inspect::METHOD => open::inspect(state, Args::<Inspect>::new(args))?.into(),
        Reedit::METHOD => open::reedit(state, Args::<Reedit>::new(args))?.into(),
        Amend::METHOD => editing::amend(state, Args::<Amend>::new(args))?.into(),
        DescribeEdits::METHOD => editing_forms::describe_edits(state, Args::<DescribeEdits>::new(args))?.into(),
        GetChoices::METHOD => editing_forms::choices(state, Args::<GetChoices>::new(args))?.into(),
        DescribeNode::METHOD => editing_forms::describe_node(state, Args::<DescribeNode>::new(args))?.into(),
        DescribeOp::METHOD => editing_forms::describe_op(state, Args::<DescribeOp>::new(args))?.into(),
        Save::METHOD => editing_save::save(Args::<Save>::new(args), progress)?.into(),
        KeepCluster::METHOD => cluster::keep_cluster(state, Args::<KeepCluster>::new(args))?.into(),
        Show::METHOD => inspector::show(state, Args::<Show>::new(args))?.into(),
        Compare::METHOD => inspector::compare(state, Args::<Compare>::new(args))?.into(),
        AskView::METHOD => inspector::ask_view(state, Args::<AskView>::new(args))?.into(),
        Convert::METHOD => convert::convert(state, Args::<Convert>::new(args), progress)?.into(),
        GetFit::METHOD => fit::fit(state, Args::<GetFit>::new(args))?.into(),
        ConvertWith::METHOD => convert::convert_with(state, Args::<ConvertWith>::new(args), progress)?.into(),
        GetSnippets::METHOD => snippets::snippets(state, Args::<GetSnippets>::new(args))?.into(),
        Quantize::METHOD => quantize::quantize(state, Args::<Quantize>::new(args), progress).await?.into(),
        PreviewPictures::METHOD => quantize::preview_pictures(state, Args::<PreviewPictures>::new(args))?.into(),
        Verify::METHOD => check::verify(state, Args::<Verify>::new(args), progress).await?.into(),
        Run::METHOD => run::run(state, Args::<Run>::new(args), progress).await?.into(),
        TimeNodes::METHOD => run::time_nodes(state, Args::<TimeNodes>::new(args)).await?.into(),
        ReadInputs::METHOD => trying::read_inputs(state, Args::<ReadInputs>::new(args))?.into(),
        Try::METHOD => trying::try_model(state, Args::<Try>::new(args), progress).await?.into(),
        TraceTensor::METHOD => trying::trace_tensor(state, Args::<TraceTensor>::new(args)).await?.into(),
        TimeOnInputs::METHOD => trying::time_on_inputs(state, Args::<TimeOnInputs>::new(args)).await?.into(),
        GetScaling::METHOD => scaling::picture_needs(state, Args::<GetScaling>::new(args))?.into(),
        Summarize::METHOD => summary::summarize(state, Args::<Summarize>::new(args))?.into(),
        ReadPrompt::METHOD => generate::read_prompt(state, Args::<ReadPrompt>::new(args), progress).await?.into(),
        Continue::METHOD => generate::continue_answer(state, Args::<Continue>::new(args)).await?.into(),
        Attend::METHOD => generate::attend(state, Args::<Attend>::new(args)).await?.into(),
        ConvertLanguage::METHOD => convert_language::convert_language(state, Args::new(args), progress)?.into(),
        CheckOnText::METHOD => check_text::check_on_text(state, Args::<CheckOnText>::new(args), progress).await?.into(),
        _ => return Err(Error::new(format!("there is no request \"{method}\""))),
    })
}
