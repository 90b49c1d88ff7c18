//! TFRecord files, of `tf.Example` or of TensorFlow's representative samples.
//!
//! The format is described at <https://www.tensorflow.org/tutorials/load_data/tfrecord>.

use std::collections::HashMap;
use std::io::Read;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use prost::Message;
use tensorlathe_files::File;
use tensorlathe_files::checksum::masked_checksum;
use tensorlathe_ir::{Error, Result, Tensor, Type, limits, list};
use tensorlathe_tensorflow_ops::attrs::read_tensor;

use crate::inputs::{Inputs, shaped};
use crate::samples::{Decoder, Stream};
use crate::{images, pixels};

/// The sizes of a record's length and of a checksum.
const LENGTH_BYTES: u64 = 8;
const CHECKSUM_BYTES: u64 = 4;

/// The two kinds of record use different fields.
#[derive(Message)]
struct Record {
    /// That of a `tf.Example`.
    #[prost(message, optional, tag = 1)]
    example: Option<Features>,
    /// Those of a representative sample. Each is a `TensorProto`.
    #[prost(map = "string, bytes", tag = 2)]
    tensors: HashMap<String, Vec<u8>>,
}

#[derive(Message)]
struct Features {
    #[prost(map = "string, message", tag = 1)]
    features: HashMap<String, Feature>,
}

#[derive(Clone, PartialEq, Message)]
struct Feature {
    #[prost(message, optional, tag = 1)]
    strings: Option<Strings>,
    #[prost(message, optional, tag = 2)]
    floats: Option<Floats>,
    #[prost(message, optional, tag = 3)]
    ints: Option<Ints>,
}

#[derive(Clone, PartialEq, Message)]
struct Strings {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    values: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
struct Floats {
    #[prost(float, repeated, tag = 1)]
    values: Vec<f32>,
}

#[derive(Clone, PartialEq, Message)]
struct Ints {
    #[prost(int64, repeated, tag = 1)]
    values: Vec<i64>,
}

/// The inputs' tensors in each record.
pub fn read(file: &File, inputs: &Inputs, decoder: &Decoder) -> Result<Stream<'static, Vec<Tensor>>> {
    let is_compressed = file.name().to_lowercase().ends_with(".gz");
    let mut reader: Box<dyn Read> =
        if is_compressed { Box::new(MultiGzDecoder::new(file.reader(0))) } else { Box::new(file.reader(0)) };
    let inputs = inputs.clone();
    let decoder = decoder.clone();
    let path = file.path.clone();
    let records = std::iter::from_fn(move || next_record(&mut reader).transpose());
    Ok(Box::new(records.map(move |bytes| {
        let record = Record::decode(Bytes::from(bytes?))
            .map_err(|_| invalid!("it is neither a tf.Example nor a representative sample"))?;
        inputs.iter().map(|(name, ty)| input_tensor(&record, name, ty, &decoder, &path)).collect()
    })))
}

/// The next record's data, or `None` at the end. A record is its length and its data, each followed by a checksum.
fn next_record(reader: &mut dyn Read) -> Result<Option<Vec<u8>>> {
    let Some(length) = read_checked(reader, LENGTH_BYTES)? else { return Ok(None) };
    let length = bytemuck::pod_read_unaligned::<u64>(&length);
    ensure_limit!(length <= limits::BYTES as u64, "it is past the limit of 2 GiB");
    let Some(data) = read_checked(reader, length)? else { bail!("the file is cut short") };
    Ok(Some(data))
}

/// Reads `length` bytes and verifies the masked checksum after them. Gives `None` if the file has already ended.
fn read_checked(reader: &mut dyn Read, length: u64) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    reader.take(length + CHECKSUM_BYTES).read_to_end(&mut bytes).map_err(Error::new)?;
    if bytes.is_empty() {
        return Ok(None);
    }
    ensure!(bytes.len() as u64 == length + CHECKSUM_BYTES, "the file is cut short");
    let stored_checksum = bytes.split_off(length as usize);
    ensure!(
        stored_checksum == masked_checksum(&bytes).to_le_bytes(),
        "its checksum is wrong: the file is damaged, or compressed but not named .gz"
    );
    Ok(Some(bytes))
}

/// The tensor that a record has for the input `name`. Features for no input, such as labels, are passed over.
fn input_tensor(record: &Record, name: &str, ty: &Type, decoder: &Decoder, path: &str) -> Result<Tensor> {
    let features = record.example.as_ref().map(|example| &example.features);
    let tensor = if let Some(bytes) = record.tensors.get(name) {
        read_tensor(bytes.clone().into())
    } else if let Some(feature) = features.and_then(|features| features.get(name)) {
        feature_tensor(feature, ty, decoder, path)
    } else {
        let mut names: Vec<_> = record.tensors.keys().chain(features.into_iter().flat_map(HashMap::keys)).collect();
        names.sort_unstable();
        Err(invalid!("it is missing; the record has {}", list(&names)))
    };
    tensor.map_err(|error| error.within(format!("input \"{name}\"")))
}

/// A feature is a list of numbers, or one string that holds a picture or a serialized tensor.
fn feature_tensor(feature: &Feature, ty: &Type, decoder: &Decoder, path: &str) -> Result<Tensor> {
    if let Some(Floats { values }) = &feature.floats {
        return shaped(Tensor::new(&[values.len()], values.clone())?, ty);
    }
    if let Some(Ints { values }) = &feature.ints {
        return shaped(Tensor::new(&[values.len()], values.clone())?, ty);
    }
    let Some([bytes]) = feature.strings.as_ref().map(|strings| &strings.values[..]) else {
        bail!("it holds neither numbers nor one string")
    };
    if pixels::is_picture(bytes) {
        return images::tensor(bytes, path, ty, decoder);
    }
    read_tensor(bytes.clone()).map_err(|_| invalid!("its bytes are neither a picture nor a serialized tensor"))
}
