//! Finds the input that each file or typed text is meant for, and fits its values to that input's type.

use std::collections::BTreeMap;

use tensorlathe_core::Model;
use tensorlathe_core::check::input_quantization;
use tensorlathe_cpu::quantize_tensor;
use tensorlathe_data::npy::{self, Array};
use tensorlathe_data::samples::{Decoder, Kind, shaped_as_rows};
use tensorlathe_data::table;
use tensorlathe_files::{File, Notes};
use tensorlathe_ir::{DType, Error, Result, Tensor, Type, element_count, list};

use super::batch::{Sample, concatenated};

/// A run holds all its rows at once, and so takes no more of a table's than this.
const MOST_ROWS: usize = 100_000;

/// One of the model's inputs.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub name: &'a str,
    pub ty: &'a Type,
}

impl Input<'_> {
    /// Tells an error as one about this input.
    pub fn blame(self, error: Error) -> Error {
        error.within(format!("input \"{}\"", self.name))
    }
}

/// An input's value.
#[derive(Clone)]
pub struct Given {
    pub tensor: Tensor,
    /// Where it comes from, in words for the user.
    pub origin: String,
    /// The pictures or sounds that it is to be made of, if any.
    pub samples: Vec<Sample>,
}

impl Given {
    pub fn new(tensor: Tensor, origin: String) -> Self {
        Self { tensor, origin, samples: vec![] }
    }
}

/// Collects the values that the user gives.
pub struct Feeder<'a> {
    pub model: &'a Model,
    pub ports: Vec<Input<'a>>,
    /// The values so far, by their inputs' positions in `ports`.
    pub given: BTreeMap<usize, Given>,
    pub is_scaling_chosen: bool,
}

impl<'a> Feeder<'a> {
    pub fn new(model: &'a Model, is_scaling_chosen: bool) -> Self {
        let graph = &model.lowered.graph;
        let ports = graph.given_inputs().iter().map(|port| Input { name: &port.name, ty: graph.ty(port.value) });
        Self { model, ports: ports.collect(), given: BTreeMap::new(), is_scaling_chosen }
    }

    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.ports.iter().position(|port| port.name == name)
    }

    /// The positions of the inputs that have no value yet.
    pub fn vacant(&self) -> impl Iterator<Item = usize> {
        (0..self.ports.len()).filter(|position| !self.given.contains_key(position))
    }

    /// The input of that name, or else the first vacant one whose type `suits`. A model's only input always suits.
    pub fn choose_input(&self, name: &str, suits: impl Fn(&Type) -> bool) -> Result<usize> {
        if let Some(position) = self.position_of(name) {
            return Ok(position);
        }
        if let Some(position) = self.vacant().find(|&position| self.ports.len() == 1 || suits(self.ports[position].ty))
        {
            return Ok(position);
        }
        ensure!(self.ports.is_empty() || self.vacant().next().is_some(), "no input is left for \"{name}\"");
        let inputs: Vec<String> = self.ports.iter().map(|Input { name, ty }| format!("{name} {ty}")).collect();
        Err(invalid!("\"{name}\" fits none of the inputs {}", list(&inputs)))
    }

    /// Gives an input its value. An error in reading or in fitting the value is told as one about that input.
    fn give(&mut self, position: usize, tensor: Result<Tensor>, origin: String) -> Result<()> {
        let input = self.ports[position];
        let fitted = tensor.and_then(|tensor| self.fit(tensor, input));
        let tensor = fitted.map_err(|error| input.blame(error))?;
        self.given.insert(position, Given::new(tensor, origin));
        Ok(())
    }

    /// Gives a tensor the input's type. A batch of one may be left out. Floats for a quantized input are quantized.
    pub fn fit(&self, tensor: Tensor, Input { name, ty }: Input) -> Result<Tensor> {
        let mut shape = tensor.shape().to_vec();
        if shape.len() < ty.rank() {
            shape.insert(0, 1);
        }
        let has_sizes =
            ty.dims.iter().zip(&shape).all(|(dim, &size)| dim.known().is_none_or(|fixed| fixed == size as i64));
        let has_kind = (tensor.dtype() == DType::STRING) == (ty.dtype == DType::STRING);
        ensure!(shape.len() == ty.rank() && has_sizes && has_kind, "it is {}, and must be {ty}", tensor.ty());
        if tensor.dtype().is_float()
            && let Some(quantization) = input_quantization(&self.model.lowered.graph, name)
        {
            return quantize_tensor(tensor.cast(DType::F32)?, &quantization)?.reshaped(&shape);
        }
        let cast = tensor.cast(ty.dtype)?;
        ensure!(
            ty.dtype.is_float() || cast.to_floats() == tensor.to_floats(),
            "it holds a number that is no {}",
            ty.dtype
        );
        cast.reshaped(&shape)
    }

    /// Takes the numbers or the strings that were typed for the input `name`.
    pub fn take_typed(&mut self, name: &str, text: &str) -> Result<()> {
        let position = self.choose_input(name, |_| false)?;
        let ty = self.ports[position].ty;
        let typed = if ty.dtype == DType::STRING { table::typed_strings(text, ty) } else { parse_numbers(text, ty) };
        self.give(position, typed, "typed".into())
    }

    /// Takes the inputs in a file, and says whether the file is of a kind that holds any.
    pub fn take_file(&mut self, file: &File, decoder: &Decoder) -> Result<bool> {
        match Kind::of(file.name()) {
            Some(kind @ (Kind::Npy | Kind::Npz)) => self.take_arrays(file, kind)?,
            Some(Kind::Image) => self.take_picture(file, decoder)?,
            Some(Kind::Sound) => self.take_sound(file, decoder)?,
            Some(Kind::Table) => self.take_table(file, &decoder.notes)?,
            Some(Kind::Records | Kind::Archive) | None => return Ok(false),
        }
        Ok(true)
    }

    fn take_arrays(&mut self, file: &File, kind: Kind) -> Result<()> {
        let before = self.given.clone();
        // An archive is taken whole or not at all.
        self.take_each_array(file, kind).inspect_err(|_| self.given = before)
    }

    fn take_each_array(&mut self, file: &File, kind: Kind) -> Result<()> {
        for (name, array) in arrays_of(file)? {
            // NumPy calls the arrays that were saved without a key `arr_0`, `arr_1` and so on.
            let is_unnamed = kind == Kind::Npy || name.starts_with("arr_");
            let rank = array.shape().len();
            let suits = |ty: &Type| {
                let rank_fits = ty.rank() == rank || ty.rank() == rank + 1;
                let kind_of = |dtype: DType| (dtype.is_float(), dtype.is_numeric());
                is_unnamed && kind_of(ty.dtype) == kind_of(array.dtype()) && rank_fits
            };
            let position = self.choose_input(&name, suits)?;
            self.give(position, Ok(array), file.name().into())?;
        }
        Ok(())
    }

    /// A table is for the input of its name, or else for all that have no value yet.
    ///
    /// Its rows make one batch if each of those inputs is a vector or a matrix with a free first axis.
    fn take_table(&mut self, file: &File, notes: &Notes) -> Result<()> {
        let positions: Vec<usize> = match self.position_of(stem(file)) {
            Some(position) => vec![position],
            None => self.vacant().collect(),
        };
        ensure!(!positions.is_empty(), "all the inputs have values already");
        let ports = positions.iter().map(|&position| self.ports[position]);
        let inputs = ports.map(|Input { name, ty }| (name.to_string(), ty.clone())).collect();
        let mut rows = table::rows(file, &inputs, notes)?;
        let first_row = rows.next().ok_or_else(|| invalid!("it holds no numbers"))??;
        let is_row_of = |(tensor, &position): (&Tensor, &usize)| {
            let ty = self.ports[position].ty;
            matches!(ty.rank(), 1 | 2) && ty.dims[0].known().is_none() && tensor.shape()[0] == 1
        };
        let most_rows = if first_row.iter().zip(&positions).all(is_row_of) { MOST_ROWS } else { 1 };
        let mut columns: Vec<Vec<Tensor>> = positions.iter().map(|_| vec![]).collect();
        for (row, number) in std::iter::once(Ok(first_row)).chain(rows.by_ref()).take(most_rows).zip(1..) {
            let within_row = |error: Error| if number == 1 { error } else { error.within(format!("row {number}")) };
            for ((column, &position), tensor) in columns.iter_mut().zip(&positions).zip(row.map_err(within_row)?) {
                let input = self.ports[position];
                let is_like_first = column.first().is_none_or(|first| first.shape() == tensor.shape());
                let tensor = if is_like_first {
                    self.fit(tensor, input)
                } else {
                    Err(invalid!("it is not as long as the first"))
                };
                column.push(tensor.map_err(|error| within_row(input.blame(error)))?);
            }
        }
        if rows.next().is_some() {
            let used = if most_rows == 1 { "row of numbers was".into() } else { format!("{most_rows} rows were") };
            notes.add(&file.path, &format!("only the first {used} used"));
        }
        for (position, column) in positions.into_iter().zip(columns) {
            self.give(position, concatenated(&column), file.name().into())?;
        }
        Ok(())
    }
}

/// A file's name without its extension.
pub fn stem(file: &File) -> &str {
    file.name().rsplit_once('.').map_or(file.name(), |(stem, _)| stem)
}

/// The array of a .npy file by that file's name, or else those of an archive by their keys.
pub fn arrays_of(file: &File) -> Result<Vec<(String, Tensor)>> {
    match file.extension().as_str() {
        "npy" => Ok(vec![(stem(file).into(), Array::open(file.reader(0))?.whole()?)]),
        _ => npy::read_archive(file.reader(0)),
    }
}

/// The typed numbers in the shape of `ty`. A single number fills the whole input.
fn parse_numbers(text: &str, ty: &Type) -> Result<Tensor> {
    let is_separator = |character: char| !character.is_alphanumeric() && !"+-.".contains(character);
    let words = text.split(is_separator).filter(|word| !word.is_empty());
    let mut values = words.map(parse_number).collect::<Result<Vec<f64>>>()?;
    if let [only] = values[..] {
        let shape: Vec<usize> = ty.dims.iter().map(|dim| dim.known().map_or(1, |size| size as usize)).collect();
        values = vec![only; element_count(DType::F64, &shape)?];
    }
    shaped_as_rows(Tensor::from_floats(DType::F64, &[values.len()], values.into_iter())?, ty)
}

fn parse_number(word: &str) -> Result<f64> {
    match word.to_lowercase().as_str() {
        "true" => Ok(1.0),
        "false" => Ok(0.0),
        _ => word.parse().map_err(|_| invalid!("\"{word}\" is not a number")),
    }
}
