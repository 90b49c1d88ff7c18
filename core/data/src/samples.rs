//! Calibration data. Files are read again on each pass, a sample at a time, so memory does not grow with them.

use tensorlathe_files::checksum::CHECKSUM;
use tensorlathe_files::{Files, Notes};
use tensorlathe_ir::{Result, Tensor};

use crate::data_files::{self, DataFile};
pub use crate::data_files::{Kind, note_unread, unpacked_or_failed};
pub use crate::images::Preview;
pub use crate::inputs::{Inputs, shaped_as_rows};
use crate::inputs::{fit_all, sole_type};
use crate::{Images, arrays, images, records, sound, table};

/// Things that are read one at a time, of which any may fail.
pub type Stream<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

/// A tensor for each of the model's inputs.
pub struct Sample {
    /// Where it comes from, for messages.
    pub name: String,
    /// In the model's order.
    pub inputs: Vec<Tensor>,
}

/// Samples that can be gone through any number of times.
pub struct Samples {
    start_pass: Box<dyn Fn() -> Stream<'static, Sample>>,
    pub count: usize,
    /// Of their tensors' bytes.
    pub checksum: u32,
    /// What was skipped or assumed in reading them, as sentences.
    pub notes: Vec<String>,
}

/// How files become tensors, and where that is remarked on.
#[derive(Clone)]
pub struct Decoder {
    pub images: Images,
    /// The rate that sound is resampled to, in hertz.
    pub sample_rate: Option<u32>,
    pub notes: Notes,
}

impl Samples {
    /// The samples in `files`. `change` is applied to each.
    pub fn read(
        files: &Files,
        inputs: Inputs,
        images: &Images,
        sample_rate: Option<u32>,
        change: impl Fn(Sample) -> Result<Sample> + Clone + 'static,
    ) -> Result<Self> {
        let notes = Notes::default();
        let data_files = data_files::with_samples(files, &notes)?;
        let first_path = data_files[0].file.path.clone();
        let decoder = Decoder { images: images.clone(), sample_rate, notes: notes.clone() };
        let samples = Self::new(move || {
            // A pass outlives this call, so it needs copies.
            let inputs = inputs.clone();
            let decoder = decoder.clone();
            let change = change.clone();
            let pass = data_files.clone().into_iter().flat_map(move |file| samples_in(&file, &inputs, &decoder));
            Box::new(pass.map(move |sample| change(sample?)))
        })?;
        ensure!(samples.count > 0, "{first_path} holds no samples");
        Ok(Self { notes: notes.sentences(), ..samples })
    }

    /// Reads them all once, so that a bad one is refused before anything runs.
    pub fn new(start_pass: impl Fn() -> Stream<'static, Sample> + 'static) -> Result<Self> {
        let mut count = 0;
        let mut digest = CHECKSUM.digest();
        for sample in start_pass() {
            for tensor in &sample?.inputs {
                digest.update(tensor.bytes());
            }
            count += 1;
        }
        Ok(Self { start_pass: Box::new(start_pass), count, checksum: digest.finalize(), notes: vec![] })
    }

    /// A pass over every sample.
    pub fn all(&self) -> Stream<'static, Sample> {
        (self.start_pass)()
    }

    /// A pass over no more than `most` samples, spread evenly.
    pub fn at_most(&self, most: usize) -> Stream<'static, Sample> {
        let count = self.count as u64;
        let most = most as u64;
        // Take a sample each time that `index * most` passes another multiple of `count`.
        let is_taken = move |index: u64| index * most % count < most;
        Box::new(self.all().zip(0..).filter(move |&(_, index)| is_taken(index)).map(|(sample, _)| sample))
    }
}

/// The first few pictures, as the model will see them.
pub fn previews(files: &Files, inputs: &Inputs, images: &Images, most: usize) -> Result<Vec<Preview>> {
    let data_files = data_files::with_samples(files, &Notes::default())?;
    let mut previews = vec![];
    for DataFile { file, .. } in data_files.iter().filter(|data_file| data_file.kind == Kind::Image).take(most) {
        previews.push(images::preview(file, inputs, images).map_err(|error| error.in_file(&file.path))?);
    }
    Ok(previews)
}

/// A file's samples, named and fitted to the inputs. A file that cannot be opened gives its error as the only one.
fn samples_in(data_file: &DataFile, inputs: &Inputs, decoder: &Decoder) -> Stream<'static, Sample> {
    let path = data_file.file.path.clone();
    let stream = match tensors_in(data_file, inputs, decoder) {
        Ok(stream) => stream,
        Err(error) => return Box::new(std::iter::once(Err(error.in_file(&path)))),
    };
    let unit = unit_of(data_file.kind);
    let inputs = inputs.clone();
    Box::new(stream.zip(1..).map(move |(tensors, number)| {
        let name = match unit {
            Some(unit) => format!("{path}, {unit} {number}"),
            None => path.clone(),
        };
        match tensors.and_then(|tensors| fit_all(tensors, &inputs)) {
            Ok(inputs) => Ok(Sample { name, inputs }),
            Err(error) => Err(error.about_file(&path).within(&name)),
        }
    }))
}

/// The tensors of each of a file's samples, as its decoder gives them.
fn tensors_in(data_file: &DataFile, inputs: &Inputs, decoder: &Decoder) -> Result<Stream<'static, Vec<Tensor>>> {
    let file = &data_file.file;
    match data_file.kind {
        Kind::Npy => arrays::of_npy(file, inputs),
        Kind::Npz => arrays::of_npz(file, inputs),
        Kind::Table => table::rows(file, inputs, &decoder.notes),
        Kind::Records => records::read(file, inputs, decoder),
        Kind::Image => {
            let picture = images::tensor(&file.read_all()?, &file.path, sole_type(inputs, "a picture")?, decoder)?;
            Ok(single_sample(picture))
        }
        Kind::Sound => {
            let (sound, _rate) = sound::tensor(file, sole_type(inputs, "a sound")?, decoder)?;
            Ok(single_sample(sound))
        }
        Kind::Archive => bail!("this is another archive; unpack it first"),
    }
}

fn single_sample(tensor: Tensor) -> Stream<'static, Vec<Tensor>> {
    Box::new(std::iter::once(Ok(vec![tensor])))
}

/// What messages call one sample of a file that holds several.
fn unit_of(kind: Kind) -> Option<&'static str> {
    match kind {
        Kind::Npy | Kind::Npz => Some("sample"),
        Kind::Table => Some("row"),
        Kind::Records => Some("record"),
        Kind::Image | Kind::Sound | Kind::Archive => None,
    }
}
