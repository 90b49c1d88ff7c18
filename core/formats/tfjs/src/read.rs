//! Reads a TF.js model: a JSON file that holds a graph or a Keras configuration, and lists the weights in other files.

use bytes::Bytes;
use serde_json::Value as Json;
use tensorlathe_builder::{constant_of, floats_of};
use tensorlathe_files::damage::{ADVICE, cut_short};
use tensorlathe_format::SideFile;
use tensorlathe_format::source::{Source, tensor_shape};
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{Constant, DType, Encoding, Quantization, Result, StoredForm, Tensor, element_count};
use tensorlathe_keras as keras;
use tensorlathe_tensorflow as tensorflow;

pub fn read(bytes: Bytes, side_file: SideFile) -> Result<Source> {
    let model = keras::parse_json(&bytes)?;
    let Some(topology) = model.get("modelTopology") else {
        bail!(
            "this JSON is no TF.js model. If it is a Keras configuration, save the whole model with `model.save(\"model.keras\")`"
        )
    };
    let mut weights = Vec::new();
    for group in items(&model["weightsManifest"]) {
        weights.extend(read_group(group, side_file)?);
    }
    let is_graph_model = topology.get("node").is_some();
    if !is_graph_model {
        return keras::read_layers(topology, weights, crate::ID);
    }
    let signature = model.get("signature").unwrap_or(&model["userDefinedMetadata"]["signature"]);
    tensorflow::read_json(topology, signature, weights.into_iter().collect(), crate::ID)
}

/// The items of an array. Any other value has none.
fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// Reads one group of the manifest. Its weights lie one after another in its files, and may span several.
fn read_group(group: &Json, side_file: SideFile) -> Result<Vec<(String, Constant)>> {
    let paths: Vec<&str> = items(&group["paths"]).iter().filter_map(Json::as_str).collect();
    let shards = paths.iter().map(|path| side_file(path)?.read_all()).collect::<Result<Vec<_>>>()?;
    check_shard_sizes(group, &paths, &shards)?;
    let mut data = Bytes::from(shards.concat());
    let mut weights = Vec::new();
    for entry in items(&group["weights"]) {
        let name = entry["name"].as_str().unwrap_or_default();
        let weight = take_weight(entry, &mut data).map_err(|error| error.within(format!("weight \"{name}\"")))?;
        weights.push((name.to_string(), weight));
    }
    // Weights have no offsets, so a surplus anywhere shifts all that follow it.
    ensure!(
        data.is_empty(),
        "there are {} bytes more in {} than the manifest lists; the weights are damaged, or another model's",
        data.len(),
        paths.join(", ")
    );
    Ok(weights)
}

/// Refuses a group whose files together are too small for its numbers.
fn check_shard_sizes(group: &Json, paths: &[&str], shards: &[Bytes]) -> Result<()> {
    let least_size = |entry: &Json| {
        let element_size = numeric_dtype(&entry["quantization"]).or(numeric_dtype(entry)).map_or(0, DType::size);
        let sizes = items(&entry["shape"]).iter().map(|size| size.as_u64().unwrap_or(0));
        sizes.fold(element_size as u64, u64::saturating_mul)
    };
    let needed = items(&group["weights"]).iter().map(least_size).fold(0, u64::saturating_add);
    let size: u64 = shards.iter().map(|shard| shard.len() as u64).sum();
    if size >= needed || shards.is_empty() {
        return Ok(());
    }
    // The manifest states no file's size, but converters make all but the last equally large.
    let largest = shards.iter().map(Bytes::len).max().unwrap_or(0);
    let suspect = paths[shards.iter().position(|shard| shard.len() < largest).unwrap_or(shards.len() - 1)];
    let subject = match paths.len() {
        1 => suspect.to_string(),
        count => format!("the set of {count} weight files, probably in {suspect},"),
    };
    Err(cut_short(&subject, size, needed).about_file(suspect))
}

/// Takes a weight off the front of `data`. One that is packed into fewer bits is unpacked when it is needed.
fn take_weight(entry: &Json, data: &mut Bytes) -> Result<Constant> {
    let shape = tensor_shape(items(&entry["shape"]).iter().map(|size| size.as_i64().unwrap_or(-1)))?;
    if entry["dtype"] == "string" {
        skip_strings(data, element_count(DType::U8, &shape)?)?;
        return Constant::unreadable(DType::Other("string"), &shape);
    }
    let Some(dtype) = numeric_dtype(entry) else {
        // The only other type that TF.js has is `complex64`.
        let pairs = take_bytes(data, element_count(DType::F64, &shape)? * 2 * DType::F32.size())?;
        return Constant::from_bytes(DType::F32.as_complex(), &shape, pairs);
    };
    let quantization = &entry["quantization"];
    let stored_dtype = numeric_dtype(quantization).unwrap_or(dtype);
    let bytes = take_bytes(data, element_count(stored_dtype, &shape)? * stored_dtype.size())?;
    let stored = Constant::from_bytes(stored_dtype, &shape, bytes)?;
    match (quantization["scale"].as_f64(), quantization["min"].as_f64()) {
        (Some(scale), Some(min)) if dtype == DType::F32 && !stored.is_small() => scaled_weights(stored, scale, min),
        (Some(scale), Some(min)) => Constant::encoded(dtype, &shape, Scaled { scale, min }, vec![stored]),
        _ if stored_dtype == dtype => Ok(stored),
        _ => stored.cast(dtype),
    }
}

/// The floats that lie `steps` of `scale` above `min`, in a form that keeps those integers.
fn scaled_weights(steps: Constant, scale: f64, min: f64) -> Result<Constant> {
    /// TF.js's converter moves `min` to where zero is a whole step, but for the rounding of `float32`.
    const MOST_NUDGE: f64 = 1e-4;
    let zero_point = (-min / scale).round();
    let has_zero_point = (zero_point + min / scale).abs() < MOST_NUDGE && (0.0..=255.0).contains(&zero_point);
    if steps.dtype() == DType::U8 && has_zero_point && scale > 0.0 {
        let quantization = Some(Quantization::single(DType::U8, scale as f32, zero_point as i64));
        return floats_of(StoredForm { values: steps, quantization, is_hybrid: false });
    }
    let number = |x: f64| Tensor::new(&vec![1; steps.shape().len()], vec![x as f32]).map(Constant::from);
    let above_min = constant_of(Binary::Mul, vec![steps.cast(DType::F32)?, number(scale)?])?;
    constant_of(Binary::Add, vec![above_min, number(min)?])
}

fn numeric_dtype(json: &Json) -> Option<DType> {
    json["dtype"].as_str().and_then(DType::from_name)
}

fn take_bytes(data: &mut Bytes, length: usize) -> Result<Bytes> {
    ensure!(length <= data.len(), "the weights' files are cut short or damaged; {ADVICE}");
    Ok(data.split_to(length))
}

/// Each string follows its length, which has 32 bits.
fn skip_strings(data: &mut Bytes, count: usize) -> Result<()> {
    for _ in 0..count {
        let length: u32 = bytemuck::pod_read_unaligned(&take_bytes(data, size_of::<u32>())?);
        take_bytes(data, length as usize)?;
    }
    Ok(())
}

/// Each integer of the one part stands for that many steps of `scale` above `min`.
#[derive(PartialEq)]
struct Scaled {
    scale: f64,
    min: f64,
}

impl Encoding for Scaled {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let values = parts[0].to_floats().into_iter().map(|steps| steps * self.scale + self.min);
        Tensor::from_floats(dtype, shape, values.map(|x| if dtype.is_float() { x } else { x.round() }))
    }
}
