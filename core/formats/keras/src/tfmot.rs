//! The wrappers of TensorFlow Model Optimization (tfmot), which prune, cluster and quantize Keras 2 layers.
//! Those that quantize are in `tfmot_quantized`.
//!
//! An HDF5 file lists a wrapper's weights among its layer's, by name. An archive has the layer's under `layer/`, and
//! the wrapper's under `vars/`, in the order in which they were made. A weight that the wrapper replaces at each call
//! is the wrapper's there, and no longer the layer's.
//!
//! Each function gives `None` for a wrapper that the user's own code has a part in.

use serde_json::Value as Json;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::{Constant, DType, Encoding, Result, Tensor};

use crate::assembler::{Arguments, Assembler};
use crate::config::class_of;
use crate::weights::{Weight, Weights};

pub const WRAPPERS: [&str; 7] = [
    "PruneLowMagnitude",
    "ClusterWeights",
    "ClusterWeightsRNN",
    "QuantizeAnnotate",
    "QuantizeLayer",
    "QuantizeWrapper",
    "QuantizeWrapperV2",
];

/// A weight's name, without its scopes.
pub fn base_name((path, _): &Weight) -> &str {
    path.rsplit('/').next().unwrap_or(path).trim_end_matches(":0")
}

/// The layer's weights, each multiplied by its mask if it has one.
impl Assembler<'_> {
    /// Adds a call of one of [`WRAPPERS`].
    pub fn tfmot_wrapper(
        &mut self,
        wrapper: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Option<Vec<ValueId>>> {
        let config = &wrapper["config"];
        let layer_weights = match class_of(wrapper) {
            "PruneLowMagnitude" => pruned(weights)?.map(|entries| weights.with(entries)),
            "ClusterWeights" | "ClusterWeightsRNN" => clustered(config, weights)?.map(|entries| weights.with(entries)),
            "QuantizeAnnotate" => Some(weights.of_wrapped()),
            "QuantizeLayer" => return self.quantize_layer(&config["quantizer"], name, arguments, weights),
            _ => return self.quantize_wrapper(config, name, arguments, weights),
        };
        let Some(layer_weights) = layer_weights else { return Ok(None) };
        let results = self.add_layer(&config["layer"], name, arguments.clone(), &layer_weights)?;
        // These wrappers hand no mask on.
        self.drop_masks(&results);
        Ok(Some(results))
    }
}

/// The layer's weights, each multiplied by its mask if it has one.
fn pruned(weights: &Weights) -> Result<Option<Vec<Weight>>> {
    let (mut layer_weights, masks) = split_off_masks(weights);
    // Each mask belongs to the next weight that has its shape.
    let mut unmasked = layer_weights.iter_mut();
    for (_, mask) in masks {
        let Some((_, weight)) = unmasked.find(|(_, weight)| weight.shape() == mask.shape()) else { return Ok(None) };
        *weight = Constant::encoded(DType::F32, weight.shape(), Masked, vec![weight.clone(), mask.clone()])?;
    }
    Ok(Some(layer_weights))
}

/// Splits a pruning wrapper's weights into the layer's and the masks.
fn split_off_masks(weights: &Weights) -> (Vec<Weight>, Vec<Weight>) {
    if weights.by_position {
        // The wrapper has the weights that are pruned, a mask and a threshold for each, and the count of steps.
        let of_wrapper = weights.under("vars/").entries;
        let count = of_wrapper.len() / 3;
        let masks = of_wrapper.into_iter().skip(count).step_by(2).take(count).collect();
        return (weights.under("layer/").entries, masks);
    }
    let mut layer_weights = Vec::new();
    let mut masks = Vec::new();
    for weight in &weights.entries {
        let name = base_name(weight);
        if name.starts_with("mask") {
            masks.push(weight.clone());
        } else if !name.starts_with("threshold") && name != "pruning_step" {
            layer_weights.push(weight.clone());
        }
    }
    (layer_weights, masks)
}

/// The layer's weights, with each element of the clustered ones at its nearest centroid.
fn clustered(config: &Json, weights: &Weights) -> Result<Option<Vec<Weight>>> {
    let (mut layer_weights, pairs) = split_off_clustered(weights);
    let layer = &config["layer"];
    let holds_several = class_of(layer) == "Bidirectional" || layer["config"]["cell"]["config"]["cells"].is_array();
    if holds_several && !pairs.is_empty() {
        return Ok(None);
    }
    // The clustered weights are a layer's first, but for a separable convolution's, whose pointwise one is its second.
    let first = usize::from(class_of(layer).starts_with("Separable")).min(layer_weights.len());
    let is_channels_first = layer["config"]["data_format"] == "channels_first";
    for (position, [(path, original), (_, centroids)]) in (first..).zip(pairs) {
        ensure!(centroids.count() > 0 && original.count() > 0, "a clustered weight has no centroids");
        let axis = if is_channels_first { 1 } else { original.shape().len().saturating_sub(1) };
        let encoding = Clustered { axis, has_zero: config["preserve_sparsity"] == true };
        let weight = Constant::encoded(DType::F32, original.shape(), encoding, vec![original.clone(), centroids])?;
        layer_weights.insert(position, (path, weight));
    }
    Ok(Some(layer_weights))
}

/// Splits a clustering wrapper's weights into those that stay as they are, and pairs of an original and its centroids.
fn split_off_clustered(weights: &Weights) -> (Vec<Weight>, Vec<[Weight; 2]>) {
    if weights.by_position {
        // The wrapper has each original with its centroids, and then indices that every call works out anew.
        let of_wrapper = weights.under("vars/").entries;
        let pairs = of_wrapper.chunks_exact(2).take(of_wrapper.len() / 3);
        return (weights.under("layer/").entries, pairs.map(|pair| [pair[0].clone(), pair[1].clone()]).collect());
    }
    let mut unclustered = Vec::new();
    let mut pairs = Vec::new();
    for weight @ (path, _) in &weights.entries {
        if path.contains("/pulling_indices_") {
            continue;
        }
        if !path.contains("/cluster_centroids_") {
            unclustered.push(weight.clone());
        } else if let Some(original) = unclustered.pop() {
            pairs.push([original, weight.clone()]);
        }
    }
    (unclustered, pairs)
}

/// A pruned weight. Its parts are the weight and a mask of zeros and ones.
#[derive(PartialEq)]
struct Masked;

impl Encoding for Masked {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let elements = parts[0].to_floats().into_iter().zip(parts[1].to_floats());
        Tensor::from_floats(dtype, shape, elements.map(|(weight, mask)| weight * mask))
    }
}

/// A clustered weight, each of whose elements is the nearest centroid. Its parts are the weight and the centroids.
#[derive(PartialEq)]
struct Clustered {
    /// The centroids are a vector, or have a row for each slice along this axis.
    axis: usize,
    /// Whether the centroid of each row that is nearest to zero counts as zero.
    has_zero: bool,
}

impl Encoding for Clustered {
    fn decode(&self, parts: &[Tensor], _dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let weights = parts[0].words::<f32>();
        let centroids = &parts[1];
        let row_length = centroids.shape().last().copied().unwrap_or(1);
        // This many elements in a row lie in one slice along the axis.
        let run_length: usize = shape.iter().skip(self.axis + 1).product();
        let rows = centroids.words::<f32>().chunks(row_length).cycle();
        let row_of_each_element = rows.flat_map(|row| std::iter::repeat_n(row, run_length));
        let snapped = |(&weight, row): (&f32, &[f32])| {
            let zeroed = if self.has_zero { nearest(row.iter().copied(), 0.0) } else { None };
            let row = row.iter().map(|&centroid| if Some(centroid) == zeroed { 0.0 } else { centroid });
            nearest(row, weight).unwrap_or(weight)
        };
        Tensor::new(shape, weights.iter().zip(row_of_each_element).map(snapped).collect())
    }
}

/// The first of the centroids that are nearest to `x`.
fn nearest(centroids: impl Iterator<Item = f32>, x: f32) -> Option<f32> {
    centroids.min_by(|a, b| (a - x).abs().total_cmp(&(b - x).abs()))
}
