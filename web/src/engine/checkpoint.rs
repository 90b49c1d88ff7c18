//! Answers the requests about weights without a graph. This is the part `checkpoint`, which no model needs.

use tensorlathe_checkpoint::{Checkpoint, Query, Tree};
use tensorlathe_core::{Error, Files, OpenOptions, Result, TargetListing, Tensor};
use tensorlathe_view::{View, Weight, npy};
use tensorlathe_web::Packed;
use tensorlathe_web::checkpoint_requests::{
    CompareCheckpoint, Contents, Describe, Description, GetContents, GetNpy, GetRows, GetTensor, WriteSafetensors,
};
use tensorlathe_web::requests::{Convert, Converted, Request, Tensors, Verify};
use wasm_bindgen::JsValue;

use crate::call::{Args, Progress, Reply};
use crate::files::{self, WrittenFiles};
use crate::tensors::for_script;

const SHOWN_ROWS: usize = 200;
const SHOWN_LETTERS: usize = 2000;

/// Takes a method's name and its arguments. It is boxed, so that the engine's state holds none of this part's code.
pub type Answerer = Box<dyn FnMut(&str, JsValue, Progress) -> Result<JsValue>>;

struct Opened {
    checkpoint: Checkpoint,
    tree: Option<Tree>,
    /// The tensor that was last looked at, which paging through its values need not read again.
    looked_at: Option<(String, Tensor, Weight)>,
}

/// Opens files that are no model. If they are no checkpoint either, the error is `model_error`.
#[inline(never)]
pub fn open(model_error: Error, files: &Files, options: &OpenOptions) -> Result<Answerer> {
    let checkpoint = Checkpoint::instead_of(model_error, files)?;
    if *options != OpenOptions::default() {
        return Err(checkpoint.takes_no_options());
    }
    let mut opened = Opened { checkpoint, tree: None, looked_at: None };
    Ok(Box::new(move |method, args, progress| opened.answer(method, args, progress)))
}

fn handle<R: Request>(args: JsValue, handler: impl FnOnce(R) -> Result<R::Answer>) -> Result<JsValue> {
    Ok(Reply::<R>::with(&handler(Args::<R>::new(args).parse()?)?)?.into())
}

impl Opened {
    fn answer(&mut self, method: &str, args: JsValue, progress: Progress) -> Result<JsValue> {
        let checkpoint = &self.checkpoint;
        match method {
            Query::METHOD => handle(args, |query: Query| checkpoint.inspect(&query, progress)),
            Describe::METHOD => handle(args, |Describe| describe(checkpoint)),
            GetRows::METHOD => handle(args, |GetRows { search, unfolding, start }| {
                Ok(self.tree.get_or_insert_with(|| Tree::of(checkpoint)).rows(checkpoint, &search, &unfolding, start))
            }),
            GetContents::METHOD => handle(args, |request| self.contents(request)),
            GetNpy::METHOD => {
                handle(args, |GetNpy { name }| Ok(Packed::new(&npy(&checkpoint.tensor(&name)?.values()?)?)))
            }
            GetTensor::METHOD => handle(args, |GetTensor { name }| {
                let values = checkpoint.tensor(&name)?.values()?;
                Ok(Tensors { tensors: vec![for_script((name, values))], warnings: vec![] })
            }),
            WriteSafetensors::METHOD | Convert::METHOD => {
                handle(args, |request| convert(checkpoint, request, progress))
            }
            CompareCheckpoint::METHOD | Verify::METHOD => handle(args, |CompareCheckpoint { files }| {
                checkpoint.compare(&Checkpoint::open(&files::gather(files)?)?, progress)
            }),
            _ => Err(checkpoint.lacks_a_graph()),
        }
    }

    fn contents(&mut self, GetContents { name, start }: GetContents) -> Result<Contents> {
        let kept = self.looked_at.take().filter(|(kept, ..)| *kept == name);
        let (_, tensor, statistics) = self.looked_at.insert(match kept {
            Some(kept) => kept,
            None => {
                let tensor = self.checkpoint.tensor(&name)?.values()?;
                let statistics = Weight::of(&tensor);
                (name, tensor, statistics)
            }
        });
        Ok(Contents { statistics: statistics.clone(), values: View::values(tensor, start)? })
    }
}

fn describe(checkpoint: &Checkpoint) -> Result<Description> {
    let mut report = checkpoint.inspect(&Query::default(), &|_| {})?;
    let metadata_count = report.metadata.len();
    let global_count = report.globals.len();
    report.weights.clear();
    report.globals.truncate(SHOWN_ROWS);
    while report.metadata.len() > SHOWN_ROWS {
        report.metadata.pop_last();
    }
    for text in report.metadata.values_mut() {
        if let Some((end, _)) = text.char_indices().nth(SHOWN_LETTERS) {
            text.replace_range(end.., "…");
        }
    }
    let graph_targets = TargetListing::all().into_iter().filter(|target| !target.is_for_language_models);
    Ok(Description {
        report,
        metadata_count,
        global_count,
        conversion: checkpoint.check_conversion().map_err(|error| error.to_string()),
        converted_name: checkpoint.converted_name(),
        refusal: checkpoint.refusal.clone(),
        graph_targets: graph_targets.filter_map(|target| target.label).collect(),
    })
}

fn convert(checkpoint: &Checkpoint, request: WriteSafetensors, progress: Progress) -> Result<Converted> {
    if request.to.is_some_and(|format| format != "safetensors") {
        return Err(checkpoint.lacks_a_graph());
    }
    let name = checkpoint.converted_name();
    let mut written = WrittenFiles::default();
    let mut sink = |bytes: &[u8]| {
        written.append(&name, bytes);
        Ok(())
    };
    let warnings = checkpoint.write_safetensors(&mut sink, progress)?;
    Ok(Converted { files: written.finish(), changes: vec![], warnings, fit: None, firmware: None })
}
