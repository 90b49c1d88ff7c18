//! One run's inputs: from files, from typed numbers, or else at random.
//!
//! `feeder` matches what the user gives to the model's inputs, with `media` for pictures and sound, of which several
//! make a `batch`. `filler` makes up the rest. `labels` reads the names of classes.

pub(crate) mod batch;
mod feeder;
mod filler;
mod labels;
mod media;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_core::Model;
use tensorlathe_data::Images;
use tensorlathe_data::samples::{self, Decoder};
use tensorlathe_files::{File, Files, Notes};
use tensorlathe_ir::{Error, Result, Tensor};

use batch::{Medium, Sample};
use feeder::{Feeder, arrays_of, stem};
pub use labels::Labels;

/// What the user says about a run's inputs, besides giving files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Feed {
    /// Numbers, by input name. Anything but a digit, a letter, a sign or a point sets them apart. Strings have
    /// commas between them.
    pub typed: BTreeMap<String, String>,
    /// How pictures become tensors.
    pub images: Images,
    /// Whether the user has chosen the scaling in `images`. If not, a note says where the model suggests another.
    pub is_scaling_chosen: bool,
    /// The rate that sound is resampled to, in hertz. By default it keeps its own.
    pub sample_rate: Option<u32>,
    /// The seed of the inputs that are random.
    pub seed: u64,
}

/// The inputs, in the model's order.
#[derive(Default)]
pub struct FedInputs {
    /// These are ready for one run. If the pictures or sounds take several turns, they are those of the first.
    pub inputs: Vec<(String, Tensor)>,
    /// Where each comes from.
    pub origins: Vec<String>,
    /// What was skipped or assumed in reading the files, as sentences.
    pub notes: Vec<String>,
    pub(crate) later_turns: Vec<Vec<(String, Tensor)>>,
    /// The pictures or sounds of each input that has any, by its position.
    pub(crate) samples: BTreeMap<usize, Vec<Sample>>,
    /// How many of those one turn takes.
    pub(crate) batch_size: Option<usize>,
    pub(crate) labels: Option<Labels>,
    /// The rate that the user gave for sound, in hertz.
    pub sample_rate: Option<u32>,
}

impl FedInputs {
    /// Tensors that are already as the model takes them.
    pub fn of(inputs: Vec<(String, Tensor)>) -> Self {
        Self { origins: vec!["given".into(); inputs.len()], inputs, ..Self::default() }
    }

    /// Takes the labels from the text among `files`.
    pub fn read_labels(&mut self, files: &Files) -> Result<()> {
        self.labels = Labels::read(files.all(), &Notes::default())?;
        Ok(())
    }

    /// A sentence for a caller that uses only `inputs`, if that leaves pictures or sounds out.
    pub fn first_turn_warning(&self) -> Option<String> {
        let (limit, names) = self.first_turn()?;
        Some(format!("{limit}, so only {names} was used."))
    }

    /// Why there are several turns, and what the first one holds. It is `None` if there is just one.
    pub(crate) fn first_turn(&self) -> Option<(String, String)> {
        let size = self.batch_size.filter(|_| !self.later_turns.is_empty())?;
        let samples = self.leading_samples();
        let limit = format!("The model takes these {} files {size} at a time", samples.len());
        let first = &samples[0].name;
        Some((limit, if size == 1 { first.clone() } else { format!("the batch that starts with {first}") }))
    }

    /// The samples by which results are told apart: those of the first input that has the most.
    pub(crate) fn leading_samples(&self) -> &[Sample] {
        self.samples.values().rev().max_by_key(|samples| samples.len()).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn turn(&self, turn: usize) -> &[(String, Tensor)] {
        if turn == 0 { &self.inputs } else { &self.later_turns[turn - 1] }
    }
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
        let mut feeder = Feeder::new(model, self.is_scaling_chosen);
        for (name, text) in &self.typed {
            if !text.trim().is_empty() {
                feeder.take_typed(name, text)?;
            }
        }
        let decoder = Decoder { images: self.images.clone(), sample_rate: self.sample_rate, notes: Notes::default() };
        let mut fed = FedInputs { sample_rate: self.sample_rate, ..FedInputs::default() };
        let texts = take_files(&mut feeder, files, &decoder, &mut fed.notes)?;
        fed.labels = Labels::read(&texts, &decoder.notes)?;
        fed.notes.extend(decoder.notes.sentences());

        let later_turns = form_batches(&mut feeder, &mut fed)?;
        for (port, given) in feeder.ports.iter().zip(filler::all_inputs(&feeder, self.seed)?) {
            fed.inputs.push((port.name.to_string(), given.tensor));
            fed.origins.push(given.origin);
        }
        for (position, tensor) in later_turns {
            let mut inputs = fed.inputs.clone();
            inputs[position].1 = tensor;
            fed.later_turns.push(inputs);
        }
        if !self.is_scaling_chosen && fed.samples.values().flatten().any(Sample::is_picture) {
            fed.notes.extend(model.scaling_warning(&self.images));
        }
        Ok(fed)
    }
}

/// Gives `feeder` each file that holds inputs, and returns the text files.
///
/// A file that cannot be used is skipped, with a sentence in `skipped`. It is an error only if nothing else is given.
fn take_files(feeder: &mut Feeder, files: &Files, decoder: &Decoder, skipped: &mut Vec<String>) -> Result<Vec<File>> {
    let (plain_files, mut failures) = samples::unpacked_or_failed(files, &decoder.notes);
    let (texts, others): (Vec<File>, _) = plain_files.into_iter().partition(|file| file.extension() == "txt");
    // A file that is named after its input must not find that taken by one which is not.
    let (named, unnamed): (Vec<File>, _) =
        others.into_iter().partition(|file| feeder.position_of(stem(file)).is_some());
    let mut first_unread = None;
    for file in named.iter().chain(&unnamed) {
        match feeder.take_file(file, decoder) {
            Ok(true) => {}
            Ok(false) => {
                samples::note_unread(file, &decoder.notes);
                first_unread.get_or_insert(&file.path);
            }
            Err(error) => failures.push(error.in_file(&file.path)),
        }
    }
    if feeder.given.is_empty() {
        if !failures.is_empty() {
            return Err(failures.remove(0));
        }
        if let Some(path) = first_unread {
            bail!("{path}: an input is .npy, .npz, CSV, WAV, PNG, JPEG, WebP or BMP, and labels are .txt");
        }
    }
    let sentence = |error: &Error| format!("{}. It was skipped.", error.to_string().trim_end_matches('.'));
    skipped.extend(failures.iter().map(sentence));
    Ok(texts)
}

/// Gives each input that has pictures or sounds its first batch, and moves those to `fed`. It returns the batches of
/// the later turns, each with its input's position.
fn form_batches(feeder: &mut Feeder, fed: &mut FedInputs) -> Result<Vec<(usize, Tensor)>> {
    let mut later_turns = Vec::new();
    for (&position, given) in feeder.given.iter_mut().filter(|(_, given)| !given.samples.is_empty()) {
        let samples = std::mem::take(&mut given.samples);
        let size = batch::size(&samples, feeder.ports[position].ty, feeder.ports.len() == 1);
        let mut turns = batch::turns(&samples, size)?;
        given.tensor = turns.remove(0);
        given.origin = origin_of(&samples);
        later_turns.extend(turns.into_iter().map(|tensor| (position, tensor)));
        if !samples.len().is_multiple_of(size) {
            let last = &samples[samples.len() - 1].name;
            fed.notes.push(format!("The model takes {size} pictures at a time, so copies of {last} fill its batch."));
        }
        if samples.len() > fed.leading_samples().len() {
            fed.batch_size = Some(size);
        }
        fed.samples.insert(position, samples);
    }
    Ok(later_turns)
}

fn origin_of(samples: &[Sample]) -> String {
    let Sample { name, medium, .. } = &samples[0];
    let files = match samples.len() - 1 {
        0 => name.clone(),
        more => format!("{name} and {more} more"),
    };
    match medium {
        Medium::Sound { rate } => format!("{files}, at {rate} Hz"),
        Medium::Picture { .. } => files,
    }
}
