//! Gives a tensor inside a model, for each turn of the branch or the loop that it lies in.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tensorlathe_core::{Model, Result};
use tensorlathe_debug::{Turns, turns_of};

use crate::backend::Backend;
use crate::inputs::{Arrays, Feeding, given_or_seeded};
use crate::job::Job;
use crate::outputs::Outputs;
use crate::printer::Printer;
use crate::reading::Reading;
use crate::{json, npz, text};

#[derive(Args)]
pub(crate) struct Tracing {
    model: PathBuf,
    /// Tensors or nodes. Where several regions have the name, put the region's before it, as in Loop_1/body/sum
    #[arg(required = true, value_name = "TENSOR")]
    tensors: Vec<String>,
    /// Each turn is saved as TENSOR/0, TENSOR/1 and so on
    #[arg(short, long, value_name = "OUT.npz")]
    output: PathBuf,
    /// Save only this turn, counted from 0
    #[arg(long, value_name = "N")]
    turn: Option<usize>,
    #[command(flatten)]
    feeding: Feeding,
    #[command(flatten)]
    reading: Reading,
}

impl Job<'_> {
    /// A tensor's values in one turn, or in all.
    pub fn trace(
        &self,
        model: &Model,
        name: &str,
        turn: Option<usize>,
        inputs: Option<Arrays>,
        backend: Option<Backend>,
    ) -> Result<Turns> {
        let gpu = self.accelerator(backend, false)?;
        pollster::block_on(turns_of(model, name, turn, &given_or_seeded(inputs, model)?, &gpu))
    }
}

/// Saves the turns as an .npz file, and says how many each tensor has.
pub(crate) fn trace(printer: &Printer, tracing: &Tracing) -> Result<()> {
    let Tracing { model: path, tensors: names, output, turn, feeding, reading } = tracing;
    let job = printer.job;
    let model = reading.open(job, path)?;
    let inputs = feeding.inputs(job, &model)?;
    let files = Outputs::new(&job.disk, [output.as_path()])?;
    let mut arrays = Arrays::new();
    let mut counts = serde_json::Map::new();
    let mut lines = String::new();
    for name in names {
        if counts.contains_key(name) {
            continue;
        }
        let Turns { count, tensors } = job.trace(&model, name, *turn, inputs.clone(), feeding.backend)?;
        let numbers = turn.unwrap_or(0)..;
        arrays.extend(numbers.zip(tensors).map(|(number, tensor)| (format!("{name}/{number}"), tensor)));
        counts.insert(name.clone(), count.into());
        lines += &match count {
            0 => format!("{name} is not computed in this run\n"),
            1 => format!("{name} has 1 turn\n"),
            _ => format!("{name} has {count} turns\n"),
        };
    }
    files.finish_with(output, &npz::encode(&arrays)?)?;
    printer.result(&json!({ "turns": counts, "arrays": json::types(&arrays) }), || text::printable(&lines))
}
