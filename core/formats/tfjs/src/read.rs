//! Reads a TF.js model: a JSON file that holds a graph or a Keras configuration, and lists the weights in other files.

use bytes::Bytes;
use serde_json::Value as Json;
use tensorlathe_format::SideFile;
use tensorlathe_format::source::{Source, tensor_shape};
use tensorlathe_ir::{Constant, DType, Encoding, Result, Tensor, element_count};
use tensorlathe_keras as keras;
use tensorlathe_tensorflow as tf;

pub fn read(bytes: Bytes, side_file: SideFile) -> Result<Source> {
    let model = keras::parse_json(&bytes)?;
    let Some(topology) = model.get("modelTopology") else {
        bail!(
            "this JSON is no TF.js model. If it is a Keras configuration, save the whole model with `model.save(\"model.keras\")`"
        )
    };
    let mut weights = Vec::new();
    for group in model["weightsManifest"].as_array().into_iter().flatten() {
        let paths: Vec<&str> = group["paths"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
        let shards = paths.iter().map(|path| side_file(path)?.read_all()).collect::<Result<Vec<_>>>()?;
        let mut data = Bytes::from(shards.concat());
        for entry in group["weights"].as_array().into_iter().flatten() {
            let name = entry["name"].as_str().unwrap_or_default().to_string();
            weights.push((
                name.clone(),
                weight(entry, &mut data).map_err(|error| error.within(format!("weight \"{name}\"")))?,
            ));
        }
        // Weights have no offsets, so a surplus anywhere shifts all that follow it.
        ensure!(
            data.is_empty(),
            "there are {} bytes more in {} than the manifest lists; the weights are damaged, or another model's",
            data.len(),
            paths.join(", ")
        );
    }
    if topology.get("node").is_none() {
        return keras::read_layers(topology, weights, crate::ID);
    }
    tf::read_json(
        topology,
        model.get("signature").unwrap_or(&model["userDefinedMetadata"]["signature"]),
        weights.into_iter().collect(),
        crate::ID,
    )
}

/// Takes a weight off the front of `data`. One that is packed into fewer bits is unpacked when it is needed.
fn weight(entry: &Json, data: &mut Bytes) -> Result<Constant> {
    let shape = tensor_shape(entry["shape"].as_array().into_iter().flatten().map(|size| size.as_i64().unwrap_or(-1)))?;
    let mut take = |length: usize| {
        ensure!(length <= data.len(), "the weights' files are cut short");
        Ok(data.split_to(length))
    };
    let numeric = |json: &Json| json["dtype"].as_str().and_then(DType::from_name);
    let Some(dtype) = numeric(entry) else {
        if entry["dtype"] != "string" {
            // The only other type that TF.js has.
            let pairs = take(element_count(DType::F64, &shape)? * 2 * DType::F32.size())?;
            return Constant::from_bytes(DType::F32.as_complex(), &shape, pairs);
        }
        for _ in 0..element_count(DType::U8, &shape)? {
            let length: u32 = bytemuck::pod_read_unaligned(&take(4)?);
            take(length as usize)?;
        }
        return Constant::unreadable(DType::Other("string"), &shape);
    };
    let packing = &entry["quantization"];
    let stored = numeric(&entry["quantization"]).unwrap_or(dtype);
    let packed = Constant::from_bytes(stored, &shape, take(element_count(stored, &shape)? * stored.size())?)?;
    let Some((scale, least)) = packing["scale"].as_f64().zip(packing["min"].as_f64()) else {
        return if stored == dtype { Ok(packed) } else { packed.cast(dtype) };
    };
    Constant::encoded(dtype, &shape, Scaled { scale, least }, vec![packed])
}

/// Each integer of the one part stands for that many steps of `scale` above `least`.
#[derive(PartialEq)]
struct Scaled {
    scale: f64,
    least: f64,
}

impl Encoding for Scaled {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let values = parts[0].to_floats().into_iter().map(|steps| steps * self.scale + self.least);
        Tensor::from_floats(dtype, shape, values.map(|x| if dtype.is_float() { x } else { x.round() }))
    }
}
