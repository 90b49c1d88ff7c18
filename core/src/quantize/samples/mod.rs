//! Calibration data. Files are read again on each pass, a sample at a time, so memory does not grow with them.

mod arrays;
pub(crate) mod images;
mod records;
mod table;

use crc::{CRC_32_ISCSI, Crc, Table};
pub use images::Preview;

use super::Images;
use crate::Result;
use crate::files::{File, Files};
use crate::ir::{DType, Tensor, Type, list};

pub(crate) const CHECKSUM: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);

/// The model's inputs, by name.
pub(crate) type Inputs = Vec<(String, Type)>;
pub(crate) type Stream<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

pub(crate) struct Sample {
    /// Where it comes from, for messages.
    pub name: String,
    /// In the model's order.
    pub inputs: Vec<Tensor>,
}

pub struct Samples {
    stream: Box<dyn Fn() -> Stream<'static, Sample>>,
    pub count: usize,
    pub(crate) checksum: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Npy,
    Npz,
    Table,
    Records,
    Image,
}

fn kind_of(file: &File) -> Option<Kind> {
    let name = file.name().to_lowercase();
    Some(match name.rsplit_once('.').filter(|_| !name.starts_with('.'))?.1 {
        "npy" => Kind::Npy,
        "npz" => Kind::Npz,
        "csv" | "tsv" => Kind::Table,
        "png" | "jpg" | "jpeg" => Kind::Image,
        _ if name.contains(".tfrec") || name.contains(".record") => Kind::Records,
        _ => return None,
    })
}

/// The files that hold samples, in the order of their paths. Beside pictures, a table is taken to hold their labels.
fn data_files(files: &Files) -> Result<Vec<(File, Kind)>> {
    let mut found = vec![];
    for file in files.all() {
        let is_zip = file.name().to_lowercase().ends_with(".zip");
        let inner = is_zip.then(|| Files::unzipped(file).map_err(|error| error.within(&file.path))).transpose()?;
        let own = inner.as_ref().map_or(std::slice::from_ref(file), Files::all);
        found.extend(own.iter().filter_map(|own| Some((own.clone(), kind_of(own)?))));
    }
    if found.iter().any(|own| own.1 == Kind::Image) {
        found.retain(|own| own.1 != Kind::Table);
    }
    let first = files.all().first().map_or("the calibration data", |file| &file.path);
    ensure!(!found.is_empty(), "{first}: calibration data is .npy, .npz, .csv, .tfrecord, or PNG and JPEG pictures");
    found.sort_by(|a, b| a.0.path.cmp(&b.0.path));
    Ok(found)
}

/// The first few pictures, as the model will see them.
pub(crate) fn previews(files: &Files, inputs: &Inputs, images: &Images, most: usize) -> Result<Vec<Preview>> {
    let pictures = data_files(files)?.into_iter().filter(|own| own.1 == Kind::Image).take(most);
    pictures.map(|(file, _)| images::preview(&file, inputs, images).map_err(|error| error.within(&file.path))).collect()
}

fn read(file: &File, kind: Kind, inputs: &Inputs, images: &Images) -> Stream<'static, Sample> {
    let (stream, unit) = match kind {
        Kind::Npy => (arrays::of_npy(file, inputs), "sample"),
        Kind::Npz => (arrays::of_npz(file, inputs), "sample"),
        Kind::Table => (table::rows(file, inputs), "row"),
        Kind::Records => (records::read(file, inputs, images), "record"),
        Kind::Image => {
            let own = file.read_all().and_then(|bytes| images::tensor(&bytes, &only(inputs, "a picture")?.1, images));
            (Ok(Box::new([own.map(|own| vec![own])].into_iter()) as Stream<_>), "")
        }
    };
    let (path, inputs) = (file.path.clone(), inputs.clone());
    let stream = match stream {
        Ok(stream) => stream,
        Err(error) => return Box::new([Err(error.within(&path))].into_iter()),
    };
    Box::new(stream.zip(1..).map(move |(given, number)| {
        let name = if kind == Kind::Image { path.clone() } else { format!("{path}, {unit} {number}") };
        let fit = |(own, (input, ty))| fitted(own, ty).map_err(|error| error.within(format!("input \"{input}\"")));
        let inputs =
            given.and_then(|given| given.into_iter().zip(inputs.iter().map(|own| (&own.0, &own.1))).map(fit).collect());
        inputs.map_err(|error| error.within(&name)).map(|inputs| Sample { name, inputs })
    }))
}

impl Samples {
    /// `change` is applied to each sample.
    pub(crate) fn open(
        files: &Files,
        inputs: Inputs,
        images: &Images,
        change: impl Fn(Sample) -> Result<Sample> + Clone + 'static,
    ) -> Result<Self> {
        let (found, images) = (data_files(files)?, images.clone());
        let first = found[0].0.path.clone();
        let samples = Self::new(move || {
            let (inputs, images, change) = (inputs.clone(), images.clone(), change.clone());
            let all = found.clone().into_iter().flat_map(move |(file, kind)| read(&file, kind, &inputs, &images));
            Box::new(all.map(move |sample| change(sample?)))
        })?;
        ensure!(samples.count > 0, "{first} holds no samples");
        Ok(samples)
    }

    /// Reads them all once, so that a bad one is refused before anything runs.
    pub(crate) fn new(stream: impl Fn() -> Stream<'static, Sample> + 'static) -> Result<Self> {
        let (mut count, mut digest) = (0, CHECKSUM.digest());
        for sample in stream() {
            sample?.inputs.iter().for_each(|own| digest.update(own.bytes()));
            count += 1;
        }
        Ok(Self { stream: Box::new(stream), count, checksum: digest.finalize() })
    }

    pub(crate) fn all(&self) -> Stream<'static, Sample> {
        (self.stream)()
    }

    /// No more than `most`, spread evenly.
    pub(crate) fn some(&self, most: usize) -> Stream<'static, Sample> {
        let (count, most) = (self.count as u64, most as u64);
        Box::new(self.all().zip(0..).filter(move |(_, at)| at * most % count < most).map(|own| own.0))
    }
}

fn only<'a>(inputs: &'a Inputs, what: &str) -> Result<&'a (String, Type)> {
    let [own] = &inputs[..] else { bail!("{what} names no input, and the model has {}", names(inputs)) };
    Ok(own)
}

fn names(inputs: &Inputs) -> String {
    list(&inputs.iter().map(|own| &own.0).collect::<Vec<_>>())
}

/// Gives a plain list of numbers the input's shape. A free batch is 1, and one other free size follows from the rest.
pub(crate) fn shaped(flat: Tensor, ty: &Type) -> Result<Tensor> {
    let free = ty.dims.iter().rposition(|size| size.known().is_none());
    let mut shape: Vec<usize> = ty.dims.iter().map(|size| size.known().map_or(1, |own| own as usize)).collect();
    let is_clear = ty.dims.iter().skip(1).filter(|size| size.known().is_none()).count() <= 1;
    ensure!(is_clear, "a list of numbers cannot tell the sizes of {ty}; set the input's shape");
    if let Some(axis) = free.filter(|&axis| axis > 0 || ty.rank() == 1) {
        shape[axis] = flat.count() / shape.iter().product::<usize>().max(1);
    }
    flat.reshaped(&shape).map_err(|_| invalid!("it has {} numbers, which do not make a {ty}", flat.count()))
}

/// A sample may leave out a batch of one, and have a wider or a narrower type of the same kind.
fn fitted(given: Tensor, ty: &Type) -> Result<Tensor> {
    let shape = [&[1][..usize::from(given.shape().len() < ty.rank())], given.shape()].concat();
    let has_sizes =
        ty.dims.iter().zip(&shape).all(|(own, &size)| size > 0 && own.known().is_none_or(|own| own == size as i64));
    let fits = shape.len() == ty.rank() && has_sizes && given.dtype().is_float() == ty.dtype.is_float();
    ensure!(fits, "it is {}, and must be {ty}", given.ty());
    let own = given.cast(ty.dtype)?.reshaped(&shape)?;
    if ty.dtype.is_float() {
        ensure!(own.cast(DType::F32)?.words::<f32>().iter().all(|x| x.is_finite()), "it holds NaN or infinity");
    } else {
        ensure!(own.to_ints() == given.to_ints(), "it holds a number that is no {}", ty.dtype);
    }
    Ok(own)
}
