//! TFRecord files, of `tf.Example` or of TensorFlow's representative samples.

use std::collections::HashMap;
use std::io::Read;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use prost::Message;
use tensorlathe_files::File;
use tensorlathe_files::checksum::masked_checksum;
use tensorlathe_ir::{Error, Result, Tensor, Type, limits, list};
use tensorlathe_tensorflow_ops::attrs::read_tensor;

use crate::samples::{Decoder, Inputs, Stream, shaped};
use crate::{images, pixels};

/// The two kinds of record use different fields.
#[derive(Message)]
struct Record {
    #[prost(message, optional, tag = 1)]
    example: Option<Features>,
    /// Each is a `TensorProto`.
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

pub fn read(file: &File, inputs: &Inputs, decoder: &Decoder) -> Result<Stream<'static, Vec<Tensor>>> {
    let is_packed = file.name().to_lowercase().ends_with(".gz");
    let mut reader: Box<dyn Read> =
        if is_packed { Box::new(MultiGzDecoder::new(file.reader(0))) } else { Box::new(file.reader(0)) };
    let inputs = inputs.clone();
    let decoder = decoder.clone();
    let path = file.path.clone();
    let records = std::iter::from_fn(move || next(&mut reader).transpose());
    Ok(Box::new(records.map(move |bytes| {
        let record = Record::decode(Bytes::from(bytes?))
            .map_err(|_| invalid!("it is neither a tf.Example nor a representative sample"))?;
        inputs.iter().map(|(name, ty)| input(&record, name, ty, &decoder, &path)).collect()
    })))
}

/// A record is its length and its data, each followed by a masked checksum.
fn next(reader: &mut dyn Read) -> Result<Option<Vec<u8>>> {
    let mut checked = |length: u64| {
        let mut bytes = Vec::new();
        (&mut *reader).take(length + 4).read_to_end(&mut bytes).map_err(Error::new)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        ensure!(bytes.len() as u64 == length + 4, "the file is cut short");
        let stored = bytes.split_off(length as usize);
        ensure!(
            stored == masked_checksum(&bytes).to_le_bytes(),
            "its checksum is wrong: the file is damaged, or compressed but not named .gz"
        );
        Ok(Some(bytes))
    };
    let Some(head) = checked(8)? else { return Ok(None) };
    let length = bytemuck::pod_read_unaligned::<u64>(&head);
    ensure_limit!(length <= limits::BYTES as u64, "it is past the limit of 2 GiB");
    checked(length)?.ok_or_else(|| invalid!("the file is cut short")).map(Some)
}

/// Features for no input, such as labels, are passed over.
fn input(record: &Record, name: &str, ty: &Type, decoder: &Decoder, path: &str) -> Result<Tensor> {
    let features = record.example.as_ref().map(|own| &own.features);
    let tensor = match (record.tensors.get(name), features.and_then(|own| own.get(name))) {
        (Some(bytes), _) => read_tensor(bytes.clone().into()),
        (_, Some(Feature { floats: Some(own), .. })) => {
            shaped(Tensor::new(&[own.values.len()], own.values.clone())?, ty)
        }
        (_, Some(Feature { ints: Some(own), .. })) => shaped(Tensor::new(&[own.values.len()], own.values.clone())?, ty),
        (_, Some(Feature { strings: Some(Strings { values }), .. })) if values.len() == 1 => {
            match pixels::is_picture(&values[0]) {
                true => images::tensor(&values[0], path, ty, decoder),
                false => read_tensor(values[0].clone())
                    .map_err(|_| invalid!("its bytes are neither a picture nor a serialized tensor")),
            }
        }
        (_, Some(_)) => Err(invalid!("it holds neither numbers nor one string")),
        (None, None) => {
            let mut given: Vec<_> = record.tensors.keys().chain(features.into_iter().flat_map(HashMap::keys)).collect();
            given.sort_unstable();
            Err(invalid!("it is missing; the record has {}", list(&given)))
        }
    };
    tensor.map_err(|error| error.within(format!("input \"{name}\"")))
}
