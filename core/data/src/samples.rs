//! Calibration data. Files are read again on each pass, a sample at a time, so memory does not grow with them.

use tensorlathe_files::checksum::CHECKSUM;
use tensorlathe_files::{File, Files, Notes, archive};
use tensorlathe_ir::{DType, Result, Tensor, Type, list};

use crate::{Images, arrays, images, records, sound, table};

pub use crate::images::Preview;

/// The model's inputs, by name.
pub type Inputs = Vec<(String, Type)>;
pub type Stream<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

pub struct Sample {
    /// Where it comes from, for messages.
    pub name: String,
    /// In the model's order.
    pub inputs: Vec<Tensor>,
}

pub struct Samples {
    stream: Box<dyn Fn() -> Stream<'static, Sample>>,
    pub count: usize,
    pub checksum: u32,
    /// What was skipped or assumed in reading them, as sentences.
    pub notes: Vec<String>,
}

/// How files become tensors, and where that is remarked on.
#[derive(Clone)]
pub struct Decoder {
    pub images: Images,
    pub sample_rate: Option<u32>,
    pub notes: Notes,
}

/// The kinds of data file.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Npy,
    Npz,
    Table,
    Records,
    Image,
    Sound,
    Archive,
}

impl Kind {
    /// The kind that a file's name says.
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        Some(match name.rsplit_once('.')?.1 {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "csv" | "tsv" => Self::Table,
            "png" | "jpg" | "jpeg" | "jpe" | "jfif" | "webp" | "bmp" => Self::Image,
            "wav" | "wave" => Self::Sound,
            "zip" | "tar" | "tgz" => Self::Archive,
            _ if name.ends_with(".tar.gz") => Self::Archive,
            _ if name.contains(".tfrec") || name.contains(".record") => Self::Records,
            "gz" => Self::Archive,
            _ => return None,
        })
    }
}

/// The files that are not hidden, with each archive's in its place.
pub fn unpacked(files: &Files, notes: &Notes) -> Result<Vec<File>> {
    let mut found = vec![];
    for file in files.visible(notes) {
        if Kind::of(file.name()) == Some(Kind::Archive) {
            let inside = archive::unpacked(file).map_err(|error| error.in_file(&file.path))?;
            found.extend(inside.visible(notes).into_iter().cloned());
        } else {
            found.push(file.clone());
        }
    }
    Ok(found)
}

/// Files of one extension share a note, so that many of one kind do not hide a few of another.
pub fn note_unread(file: &File, notes: &Notes) {
    let remark = match file.extension().as_str() {
        "" => "skipped, for want of an extension".into(),
        extension => format!("skipped, since .{extension} files are not read here"),
    };
    notes.add(&file.path, &remark);
}

/// The files that hold samples, in the order of their paths.
fn data_files(files: &Files, notes: &Notes) -> Result<Vec<(File, Kind)>> {
    let mut found = vec![];
    for file in unpacked(files, notes)? {
        match Kind::of(file.name()) {
            None => note_unread(&file, notes),
            Some(kind) => found.push((file, kind)),
        }
    }
    let mut skip_beside = |skipped: Kind, others: &[Kind], remark: &str| {
        if found.iter().any(|(_, kind)| others.contains(kind)) {
            found.extract_if(.., |(_, kind)| *kind == skipped).for_each(|(file, _)| notes.add(&file.path, remark));
        }
    };
    let features = [Kind::Npy, Kind::Npz, Kind::Records, Kind::Image];
    skip_beside(Kind::Sound, &features, "skipped, since sound beside other samples is taken for their source");
    skip_beside(
        Kind::Table,
        &[Kind::Image, Kind::Sound],
        "skipped, since a table beside pictures or sound is taken for labels",
    );
    let first = files.all().first().map_or("the calibration data", |file| &file.path);
    ensure!(
        !found.is_empty(),
        "{first}: calibration data is .npy, .npz, .csv, .tfrecord, WAV, or PNG, JPEG, WebP and BMP pictures"
    );
    found.sort_by(|a, b| a.0.path.cmp(&b.0.path));
    Ok(found)
}

/// The first few pictures, as the model will see them.
pub fn previews(files: &Files, inputs: &Inputs, images: &Images, most: usize) -> Result<Vec<Preview>> {
    let pictures =
        data_files(files, &Notes::default())?.into_iter().filter(|(_, kind)| *kind == Kind::Image).take(most);
    pictures
        .map(|(file, _)| images::preview(&file, inputs, images).map_err(|error| error.in_file(&file.path)))
        .collect()
}

fn read(file: &File, kind: Kind, inputs: &Inputs, decoder: &Decoder) -> Stream<'static, Sample> {
    let single = |tensor: Tensor| Box::new(std::iter::once(Ok(vec![tensor]))) as Stream<'static, Vec<Tensor>>;
    let picture = || images::tensor(&file.read_all()?, &file.path, &only(inputs, "a picture")?.1, decoder).map(single);
    let sound = || sound::tensor(file, &only(inputs, "a sound")?.1, decoder).map(|(tensor, _)| single(tensor));
    let (stream, unit) = match kind {
        Kind::Npy => (arrays::of_npy(file, inputs), Some("sample")),
        Kind::Npz => (arrays::of_npz(file, inputs), Some("sample")),
        Kind::Table => (table::rows(file, inputs, &decoder.notes), Some("row")),
        Kind::Records => (records::read(file, inputs, decoder), Some("record")),
        Kind::Image => (picture(), None),
        Kind::Sound => (sound(), None),
        Kind::Archive => (Err(invalid!("this is another archive; unpack it first")), None),
    };
    let path = file.path.clone();
    let inputs = inputs.clone();
    let stream = match stream {
        Ok(stream) => stream,
        Err(error) => return Box::new([Err(error.in_file(&path))].into_iter()),
    };
    Box::new(stream.zip(1..).map(move |(given, number)| {
        let name = unit.map_or_else(|| path.clone(), |unit| format!("{path}, {unit} {number}"));
        let fit = |(own, (input, ty))| fitted(own, ty).map_err(|error| error.within(format!("input \"{input}\"")));
        let inputs =
            given.and_then(|given| given.into_iter().zip(inputs.iter().map(|own| (&own.0, &own.1))).map(fit).collect());
        inputs.map_err(|error| error.about_file(&path).within(&name)).map(|inputs| Sample { name, inputs })
    }))
}

impl Samples {
    /// `change` is applied to each sample.
    pub fn read(
        files: &Files,
        inputs: Inputs,
        images: &Images,
        sample_rate: Option<u32>,
        change: impl Fn(Sample) -> Result<Sample> + Clone + 'static,
    ) -> Result<Self> {
        let notes = Notes::default();
        let found = data_files(files, &notes)?;
        let first = found[0].0.path.clone();
        let decoder = Decoder { images: images.clone(), sample_rate, notes: notes.clone() };
        let samples = Self::new(move || {
            let inputs = inputs.clone();
            let decoder = decoder.clone();
            let change = change.clone();
            let all = found.clone().into_iter().flat_map(move |(file, kind)| read(&file, kind, &inputs, &decoder));
            Box::new(all.map(move |sample| change(sample?)))
        })?;
        ensure!(samples.count > 0, "{first} holds no samples");
        Ok(Self { notes: notes.sentences(), ..samples })
    }

    /// Reads them all once, so that a bad one is refused before anything runs.
    pub fn new(stream: impl Fn() -> Stream<'static, Sample> + 'static) -> Result<Self> {
        let mut count = 0;
        let mut digest = CHECKSUM.digest();
        for sample in stream() {
            sample?.inputs.iter().for_each(|own| digest.update(own.bytes()));
            count += 1;
        }
        Ok(Self { stream: Box::new(stream), count, checksum: digest.finalize(), notes: vec![] })
    }

    pub fn all(&self) -> Stream<'static, Sample> {
        (self.stream)()
    }

    /// No more than `most`, spread evenly.
    pub fn some(&self, most: usize) -> Stream<'static, Sample> {
        let count = self.count as u64;
        let most = most as u64;
        Box::new(self.all().zip(0..).filter(move |(_, at)| at * most % count < most).map(|own| own.0))
    }
}

pub(crate) fn only<'a>(inputs: &'a Inputs, what: &str) -> Result<&'a (String, Type)> {
    let [own] = &inputs[..] else { bail!("{what} names no input, and the model has {}", names(inputs)) };
    Ok(own)
}

pub(crate) fn names(inputs: &Inputs) -> String {
    list(&inputs.iter().map(|own| &own.0).collect::<Vec<_>>())
}

/// Gives a plain list of numbers the input's shape. A free batch is 1, and one other free size follows from the rest.
pub fn shaped(flat: Tensor, ty: &Type) -> Result<Tensor> {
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
