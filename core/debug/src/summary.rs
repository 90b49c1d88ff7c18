//! What is shown of a run before any question is asked: its inputs, and its outputs for each row of the batch.

use serde::{Deserialize, Serialize};
use tensorlathe_core::model::trace;
use tensorlathe_ir::{Result, Tensor};

use crate::reading::{self, Detail, Scene, Setting};
use crate::{Reading, Trial};

/// Pictures, boxes and sounds are shown for no more rows of a batch than this. Classes are shown for every file.
const ROWS_SHOWN: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// The GPU that it ran on.
    pub gpu: Option<String>,
    /// What went wrong with the GPU.
    pub warnings: Vec<String>,
    /// What was skipped or assumed in reading the inputs and the labels.
    pub notes: Vec<String>,
}

/// What is shown of one input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub type_text: String,
    /// Where it comes from.
    pub origin: String,
    /// Its pictures, its sound or its first strings, as the model gets them.
    pub previews: Vec<Reading>,
}

/// What is shown of one output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    /// Its number, as [`Trial::tensor`] takes it.
    pub value: usize,
    pub type_text: String,
    pub is_finite: bool,
    /// There are several for a batch of pictures.
    pub readings: Vec<Reading>,
}

/// How much of the outputs is read.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// Everything for the first rows, and the classes of the others.
    FirstRows,
    /// The classes and the boxes of all rows.
    Words,
}

impl Extent {
    fn detail_of(self, row: usize) -> Detail {
        match self {
            Self::FirstRows if row < ROWS_SHOWN => Detail::All,
            Self::FirstRows => Detail::Classes,
            Self::Words => Detail::Words,
        }
    }
}

impl Trial {
    pub fn summary(&self) -> Result<Summary> {
        let mut inputs = Vec::new();
        for (position, ((name, tensor), origin)) in self.fed.inputs.iter().zip(&self.fed.origins).enumerate() {
            let previews = self.previews(position)?;
            inputs.push(Input {
                name: name.clone(),
                type_text: tensor.ty().to_string(),
                origin: origin.clone(),
                previews,
            });
        }
        let (outputs, notes_on_labels) = self.read_outputs(Extent::FirstRows)?;
        let notes = [self.fed.notes.clone(), notes_on_labels, self.notes_on_batch()].concat();
        let mut warnings = self.run.placement.warnings.clone();
        if let Some(failure) = &self.run.placement.gpu_failure {
            warnings.push(format!("the model ran on the CPU, since {failure}"));
        }
        Ok(Summary { inputs, outputs, gpu: self.gpu.as_ref().map(|gpu| gpu.name()), warnings, notes })
    }

    /// The sentences of the summary that say what it leaves out of a batch.
    pub fn notes_on_batch(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some((limit, first)) = self.fed.first_turn() {
            notes.push(format!("{limit}, so they ran in turns. The tensors inside it are shown for {first}."));
        }
        if self.fed.leading_samples().len() > ROWS_SHOWN {
            notes.push(format!("Pictures and sounds are shown for the first {ROWS_SHOWN} files."));
        }
        notes
    }

    /// The outputs with only their classes and boxes, which can be told in words, and sentences on labels that do not
    /// fit them. Nothing is painted.
    pub fn findings(&self) -> Result<(Vec<Output>, Vec<String>)> {
        self.read_outputs(Extent::Words)
    }

    fn previews(&self, position: usize) -> Result<Vec<Reading>> {
        let (name, tensor) = &self.fed.inputs[position];
        let Some(samples) = self.fed.samples.get(&position) else {
            if !tensor.dtype().is_numeric() {
                return Ok(vec![Reading::table(tensor)?]);
            }
            let origin = &self.fed.origins[position];
            let is_from_file = origin.contains('.');
            return if is_from_file { reading::preview_of_array(&self.model, tensor, origin) } else { Ok(vec![]) };
        };
        let preview = |sample| reading::preview(&self.model, name, sample);
        samples.iter().take(ROWS_SHOWN).map(preview).collect()
    }

    fn read_outputs(&self, extent: Extent) -> Result<(Vec<Output>, Vec<String>)> {
        let setting = Setting::new(&self.model, self.fed.labels.as_ref(), self.fed.sample_rate);
        let ports = &self.model.lowered.outputs;
        let mut readings = vec![Vec::new(); ports.len()];
        let mut first_elements = vec![0; ports.len()];
        let rows = if self.fed.samples.is_empty() { self.row_count().min(ROWS_SHOWN) } else { self.row_count() };
        for row in 0..rows {
            let outputs = self.decoded_row(row)?;
            let scene = self.scene(&setting, row);
            let of_row = reading::of_row(&scene, &outputs, &first_elements, extent.detail_of(row))?;
            for (position, reading) in of_row.into_iter().enumerate() {
                reading::append(&mut readings[position], reading);
                first_elements[position] += outputs[position].1.as_ref().map_or(0, Tensor::count);
            }
        }

        let mut outputs = Vec::new();
        for ((position, port), mut readings) in ports.iter().enumerate().zip(readings) {
            let tensor = self.whole_output(position);
            if readings.is_empty() && extent == Extent::FirstRows {
                let scene = Scene { setting: &setting, name: None, sample: None, picture: None };
                let decoded = trace::decoded(&self.model, port.value, tensor.clone())?;
                readings.push(reading::of_whole(&scene, &port.name, &decoded)?);
            }
            let is_finite = self.turns().all(|outputs| trace::is_finite(&outputs[position].1));
            let type_text = tensor.ty().to_string();
            outputs.push(Output { name: port.name.clone(), value: port.value.0, type_text, is_finite, readings });
        }
        Ok((outputs, setting.notes(extent == Extent::FirstRows)))
    }

    /// Each output's name, and the floats that it has for a row, if it can be split into rows.
    fn decoded_row(&self, row: usize) -> Result<Vec<(&str, Option<Tensor>)>> {
        let mut outputs = Vec::new();
        for (position, port) in self.model.lowered.outputs.iter().enumerate() {
            let decoded = self.output_row(position, row).map(|tensor| trace::decoded(&self.model, port.value, tensor));
            outputs.push((port.name.as_str(), decoded.transpose()?));
        }
        Ok(outputs)
    }

    fn scene<'a>(&'a self, setting: &'a Setting<'a>, row: usize) -> Scene<'a> {
        let sample = self.fed.leading_samples().get(row);
        Scene { setting, name: self.row_name(row), sample, picture: self.picture_of(row) }
    }
}
