//! One run's inputs: from files, from typed numbers, or else at random.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_core::Model;
use tensorlathe_core::check::input_quantization;
use tensorlathe_core::model::sample::random_inputs;
use tensorlathe_core::model::trace::sizes;
use tensorlathe_cpu::quantize_tensor;
use tensorlathe_data::npy::{self, Array};
use tensorlathe_data::samples::{self, Decoder, Kind, shaped};
use tensorlathe_data::{Images, images, sound, table};
use tensorlathe_files::{File, Files, Notes};
use tensorlathe_format::source::Size;
use tensorlathe_ir::{DType, Result, Tensor, Type, list};

/// What goes with the files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Feed {
    /// Numbers, by input name. Anything but a digit, a letter, a sign or a point sets them apart.
    pub typed: BTreeMap<String, String>,
    pub images: Images,
    /// The rate that sound is resampled to, in hertz. By default it keeps its own.
    pub sample_rate: Option<u32>,
    pub seed: u64,
}

/// The inputs, in the model's order.
#[derive(Default)]
pub struct Fed {
    pub inputs: Vec<(String, Tensor)>,
    /// Where each comes from.
    pub origins: Vec<String>,
    /// The lines of a text file among the files.
    pub labels: Vec<String>,
    /// What was skipped or assumed in reading the files, as sentences.
    pub notes: Vec<String>,
}

fn stem(file: &File) -> &str {
    file.name().rsplit_once('.').map_or(file.name(), |own| own.0)
}

fn arrays_of(file: &File) -> Result<Vec<(String, Tensor)>> {
    match file.extension().as_str() {
        "npy" => Ok(vec![(stem(file).into(), Array::open(file.reader(0))?.whole()?)]),
        _ => npy::read_archive(file.reader(0)),
    }
}

/// The arrays of .npz files by their keys, and of .npy files by those files' names.
pub fn arrays(files: &Files) -> Result<Vec<(String, Tensor)>> {
    let all = files.all().iter().map(|file| arrays_of(file).map_err(|error| error.in_file(&file.path)));
    Ok(all.collect::<Result<Vec<_>>>()?.concat())
}

/// One number fills the input.
fn numbers(text: &str, ty: &Type) -> Result<Tensor> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"+-.".contains(c)).filter(|own| !own.is_empty());
    let number = |word: &str| match word.to_lowercase().parse::<bool>() {
        Ok(holds) => Ok(f64::from(u8::from(holds))),
        Err(_) => word.parse().map_err(|_| invalid!("\"{word}\" is not a number")),
    };
    let mut values = words.map(number).collect::<Result<Vec<f64>>>()?;
    if let [only] = values[..] {
        let shape: Vec<usize> = ty.dims.iter().map(|own| own.known().map_or(1, |own| own as usize)).collect();
        values = vec![only; tensorlathe_ir::element_count(DType::F64, &shape)?];
    }
    shaped(Tensor::from_floats(DType::F64, &[values.len()], values.into_iter())?, ty)
}

struct Feeder<'a> {
    model: &'a Model,
    ports: Vec<(&'a str, &'a Type)>,
    given: BTreeMap<usize, (Tensor, String)>,
}

impl Feeder<'_> {
    /// The input of that name, or else the first that has no value yet and for which `suits` holds.
    fn place(&self, name: &str, suits: impl Fn(&Type) -> bool) -> Result<usize> {
        let free = (0..self.ports.len()).filter(|at| !self.given.contains_key(at));
        let found =
            self.ports.iter().position(|own| own.0 == name).or(free.clone().find(|&at| suits(self.ports[at].1)));
        let names = || list(&self.ports.iter().map(|(name, ty)| format!("{name} {ty}")).collect::<Vec<_>>());
        found
            .or(free.take(1).find(|_| self.ports.len() == 1))
            .ok_or_else(|| invalid!("\"{name}\" fits none of the inputs {}", names()))
    }

    /// A batch of one may be left out. Floats for a quantized input are quantized.
    fn give(&mut self, at: usize, tensor: Result<Tensor>, origin: String) -> Result<()> {
        let (name, ty) = self.ports[at];
        let fitted = tensor.and_then(|tensor| {
            let shape = [&[1][..usize::from(tensor.shape().len() < ty.rank())], tensor.shape()].concat();
            let has_sizes =
                ty.dims.iter().zip(&shape).all(|(own, &size)| own.known().is_none_or(|own| own == size as i64));
            ensure!(shape.len() == ty.rank() && has_sizes, "it is {}, and must be {ty}", tensor.ty());
            let own = match input_quantization(&self.model.lowered.graph, name).filter(|_| tensor.dtype().is_float()) {
                Some(quantization) => {
                    return quantize_tensor(tensor.cast(DType::F32)?, &quantization)?.reshaped(&shape);
                }
                None => tensor.cast(ty.dtype)?,
            };
            ensure!(
                ty.dtype.is_float() || own.to_floats() == tensor.to_floats(),
                "it holds a number that is no {}",
                ty.dtype
            );
            own.reshaped(&shape)
        });
        self.given.insert(at, (fitted.map_err(|error| error.within(format!("input \"{name}\"")))?, origin));
        Ok(())
    }

    /// Says whether the file is of a kind that holds inputs.
    fn take(&mut self, file: &File, decoder: &Decoder) -> Result<bool> {
        match Kind::of(file.name()) {
            Some(kind @ (Kind::Npy | Kind::Npz)) => {
                for (name, array) in arrays_of(file)? {
                    let is_unnamed = kind == Kind::Npy || name.starts_with("arr_");
                    let suits = |ty: &Type| {
                        let lacking_axes = ty.rank().wrapping_sub(array.shape().len());
                        is_unnamed && ty.dtype.is_float() == array.dtype().is_float() && lacking_axes <= 1
                    };
                    let at = self.place(&name, suits)?;
                    self.give(at, Ok(array), file.name().into())?;
                }
            }
            Some(Kind::Image) => {
                let at = self.place(stem(file), |ty| (3..=4).contains(&ty.rank()))?;
                let ty = self.ports[at].1;
                let ty = Type::new(if ty.dtype == DType::I8 { DType::F32 } else { ty.dtype }, ty.dims.clone());
                self.give(at, images::tensor(&file.read_all()?, &file.path, &ty, decoder), file.name().into())?;
            }
            Some(Kind::Sound) => {
                let at =
                    self.place(stem(file), |ty| ty.rank() > 0 && (ty.dtype.is_float() || ty.dtype == DType::I16))?;
                let (samples, rate) = sound::tensor(file, self.ports[at].1, decoder)?;
                self.give(at, Ok(samples), format!("{}, at {rate} Hz", file.name()))?;
            }
            Some(Kind::Table) => self.take_first_row(file, &decoder.notes)?,
            Some(Kind::Records | Kind::Archive) | None => return Ok(false),
        }
        Ok(true)
    }

    /// A table is for the input of its name, or else for all that have no value yet.
    fn take_first_row(&mut self, file: &File, notes: &Notes) -> Result<()> {
        let places: Vec<usize> = match self.ports.iter().position(|port| port.0 == stem(file)) {
            Some(at) => vec![at],
            None => (0..self.ports.len()).filter(|at| !self.given.contains_key(at)).collect(),
        };
        ensure!(!places.is_empty(), "all the inputs have values already");
        let inputs = places.iter().map(|&at| (self.ports[at].0.to_string(), self.ports[at].1.clone())).collect();
        let mut rows = table::rows(file, &inputs, notes)?;
        let first = rows.next().ok_or_else(|| invalid!("it holds no numbers"))??;
        if rows.next().is_some() {
            notes.add(&file.path, "only the first row of numbers was used");
        }
        places.into_iter().zip(first).try_for_each(|(at, tensor)| self.give(at, Ok(tensor), file.name().into()))
    }

    /// The model at the given inputs' sizes. A free size of another follows the one of its name, or else of its axis.
    fn sized(&self) -> Result<Model> {
        let infos = self.model.inputs();
        let mut model = self.model.clone();
        let shape = |at: usize| infos[at].shape.clone().unwrap_or_default();
        let free = self.given.iter().flat_map(|(&at, own)| {
            shape(at).into_iter().zip(sizes(&own.0)).enumerate().map(move |pair| (shape(at).len(), pair))
        });
        let free: Vec<_> = free.filter(|(_, (_, (own, _)))| !matches!(own, Size::Fixed(_))).collect();
        for (at, info) in infos.iter().enumerate().filter(|_| !free.is_empty()) {
            let size = |(axis, own): (usize, Size)| {
                let named = free.iter().find(|(_, (_, (name, _)))| *name == own);
                let found = named.or(free.iter().find(|other| (other.0, other.1.0) == (shape(at).len(), axis)));
                found.filter(|_| !matches!(own, Size::Fixed(_))).map_or(own, |found| found.1.1.1.clone())
            };
            let shape = self
                .given
                .get(&at)
                .map_or_else(|| shape(at).into_iter().enumerate().map(size).collect(), |own| sizes(&own.0));
            model = model.with_shape(&info.name, Some(shape))?;
        }
        Ok(model)
    }

    /// A mask covers all that was given, or three quarters of what is random. What was given is all one segment.
    fn rest(&self, name: &str, random: Tensor) -> Result<(Tensor, String)> {
        let name = name.to_lowercase();
        let width = random.shape().last().copied().unwrap_or(1);
        let is_given = !self.given.is_empty();
        let ones = |count: usize| {
            Tensor::from_floats(
                random.dtype(),
                random.shape(),
                (0..random.count()).map(|at| f64::from(u8::from(at % width < count))),
            )
        };
        Ok(match () {
            () if name.contains("mask") => (ones(if is_given { width } else { width - width / 4 })?, "a mask".into()),
            () if is_given && (name.contains("token_type") || name.contains("segment")) => (ones(0)?, "zeros".into()),
            () => (random, "random".into()),
        })
    }
}

impl Feed {
    pub fn inputs(&self, model: &Model, files: &Files) -> Result<Fed> {
        let graph = &model.lowered.graph;
        if graph.given_inputs().len() < model.lowered.inputs.len() {
            model.lowered.complete_graph().map_err(|error| model.cannot_run(error))?;
        }
        let ports = graph.given_inputs().iter().map(|port| (port.name.as_str(), graph.ty(port.value))).collect();
        let mut feeder = Feeder { model, ports, given: BTreeMap::new() };
        let mut labels = vec![];
        for (name, text) in self.typed.iter().filter(|own| !own.1.trim().is_empty()) {
            let at = feeder.place(name, |_| false)?;
            feeder.give(at, numbers(text, feeder.ports[at].1), "typed".into())?;
        }
        let decoder = Decoder { images: self.images.clone(), sample_rate: self.sample_rate, notes: Notes::default() };
        let mut first_unread = None;
        let mut has_read_any = false;
        for file in &samples::unpacked(files, &decoder.notes)? {
            if file.extension() == "txt" {
                labels = String::from_utf8_lossy(&file.read_all()?)
                    .trim_start_matches('\u{feff}')
                    .lines()
                    .map(|own| own.trim().into())
                    .collect();
            } else if feeder.take(file, &decoder).map_err(|error| error.in_file(&file.path))? {
                has_read_any = true;
            } else {
                samples::note_unread(file, &decoder.notes);
                first_unread.get_or_insert_with(|| file.path.clone());
            }
        }
        if let Some(path) = first_unread.filter(|_| !has_read_any) {
            bail!("{path}: an input is .npy, .npz, CSV, WAV, PNG, JPEG, WebP or BMP, and labels are .txt");
        }
        let mut random = vec![];
        if feeder.given.len() < feeder.ports.len() {
            let sized = feeder.sized()?.sample_graphs().map_err(|error| model.cannot_run(error))?;
            random = random_inputs(&sized[0], &mut fastrand::Rng::with_seed(self.seed))?;
        }
        let input = |(at, &(name, _)): (usize, &(&str, &Type))| {
            let (tensor, origin) =
                feeder.given.get(&at).cloned().map_or_else(|| feeder.rest(name, random[at].1.clone()), Ok)?;
            Ok(((name.to_string(), tensor), origin))
        };
        let (inputs, origins) = feeder.ports.iter().enumerate().map(input).collect::<Result<_>>()?;
        Ok(Fed { inputs, origins, labels, notes: decoder.notes.sentences() })
    }
}
