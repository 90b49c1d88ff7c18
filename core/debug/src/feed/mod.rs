//! One run's inputs: from files, from typed numbers, or else at random.
//!
//! `feeder` matches what the user gives to the model's inputs, and `filler` makes up the rest.

mod feeder;
mod filler;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_core::Model;
use tensorlathe_data::Images;
use tensorlathe_data::samples::{self, Decoder};
use tensorlathe_files::{File, Files, Notes};
use tensorlathe_ir::{Result, Tensor};

use feeder::{Feeder, arrays_of};

/// What the user says about a run's inputs, besides giving files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Feed {
    /// Numbers, by input name. Anything but a digit, a letter, a sign or a point sets them apart.
    pub typed: BTreeMap<String, String>,
    /// How pictures become tensors.
    pub images: Images,
    /// The rate that sound is resampled to, in hertz. By default it keeps its own.
    pub sample_rate: Option<u32>,
    /// The seed of the inputs that are random.
    pub seed: u64,
}

/// The inputs, in the model's order.
#[derive(Default)]
pub struct FedInputs {
    pub inputs: Vec<(String, Tensor)>,
    /// Where each comes from.
    pub origins: Vec<String>,
    /// The lines of a text file among the files.
    pub labels: Vec<String>,
    /// What was skipped or assumed in reading the files, as sentences.
    pub notes: Vec<String>,
}

/// The arrays of .npz files by their keys, and of .npy files by those files' names.
pub fn arrays(files: &Files) -> Result<Vec<(String, Tensor)>> {
    let mut arrays = Vec::new();
    for file in files.all() {
        arrays.extend(arrays_of(file).map_err(|error| error.in_file(&file.path))?);
    }
    Ok(arrays)
}

impl Feed {
    /// A value for each of the model's inputs.
    pub fn inputs(&self, model: &Model, files: &Files) -> Result<FedInputs> {
        // An input that did not lower cannot be given a value, and the lowering's error says why.
        if model.lowered.graph.given_inputs().len() < model.lowered.inputs.len() {
            model.lowered.complete_graph().map_err(|error| model.cannot_run(error))?;
        }
        let mut feeder = Feeder::new(model);
        for (name, text) in &self.typed {
            if !text.trim().is_empty() {
                feeder.take_typed(name, text)?;
            }
        }
        let decoder = Decoder { images: self.images.clone(), sample_rate: self.sample_rate, notes: Notes::default() };
        let labels = take_files(&mut feeder, files, &decoder)?;

        let mut fed = FedInputs { labels, notes: decoder.notes.sentences(), ..FedInputs::default() };
        for (port, given) in feeder.ports.iter().zip(filler::all_inputs(&feeder, self.seed)?) {
            fed.inputs.push((port.name.to_string(), given.tensor));
            fed.origins.push(given.origin);
        }
        Ok(fed)
    }
}

/// Gives `feeder` each file that holds inputs, and returns the labels among the files.
fn take_files(feeder: &mut Feeder, files: &Files, decoder: &Decoder) -> Result<Vec<String>> {
    let mut labels = vec![];
    let mut first_unread = None;
    let mut has_read_any = false;
    for file in &samples::unpacked(files, &decoder.notes)? {
        if file.extension() == "txt" {
            labels = read_labels(file)?;
        } else if feeder.take_file(file, decoder).map_err(|error| error.in_file(&file.path))? {
            has_read_any = true;
        } else {
            samples::note_unread(file, &decoder.notes);
            first_unread.get_or_insert_with(|| file.path.clone());
        }
    }
    if !has_read_any && let Some(path) = first_unread {
        bail!("{path}: an input is .npy, .npz, CSV, WAV, PNG, JPEG, WebP or BMP, and labels are .txt");
    }
    Ok(labels)
}

/// The lines of a text file, which may start with a byte order mark.
fn read_labels(file: &File) -> Result<Vec<String>> {
    let bytes = file.read_all()?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').lines().map(|line| line.trim().into()).collect())
}
