//! The wrappers of TensorFlow Model Optimization (tfmot), which prune, cluster and quantize Keras 2 layers.
//!
//! An HDF5 file lists a wrapper's weights among its layer's, by name. An archive has the layer's under `layer/`, and
//! the wrapper's under `vars/`, in the order in which they were made. A weight that the wrapper replaces at each call
//! is the wrapper's there, and no longer the layer's.
//!
//! Each function gives `None` for a wrapper that the user's own code has a part in.

use serde_json::Value as Json;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::{Constant, DType, Encoding, Result, Tensor};

use crate::graph::{Arguments, Assembler, class_of};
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
fn base_name((path, _): &Weight) -> &str {
    path.rsplit('/').next().unwrap_or(path).trim_end_matches(":0")
}

/// The layer's weights, each multiplied by its mask if it has one.
fn pruned(weights: &Weights) -> Result<Option<Vec<Weight>>> {
    let (mut inner, masks): (Vec<Weight>, Vec<Weight>) = if weights.by_position {
        // The weights that are pruned, a mask and a threshold for each, and the count of steps.
        let wrapper = weights.under("vars/").all;
        let count = wrapper.len() / 3;
        (weights.under("layer/").all, wrapper.into_iter().skip(count).step_by(2).take(count).collect())
    } else {
        let is_counter =
            |weight: &Weight| base_name(weight).starts_with("threshold") || base_name(weight) == "pruning_step";
        weights
            .all
            .iter()
            .filter(|weight| !is_counter(weight))
            .cloned()
            .partition(|weight| !base_name(weight).starts_with("mask"))
    };
    let mut unmasked = inner.iter_mut();
    for (_, mask) in masks {
        let Some((_, weight)) = unmasked.find(|(_, weight)| weight.shape() == mask.shape()) else { return Ok(None) };
        *weight = Constant::encoded(DType::F32, weight.shape(), Masked, vec![weight.clone(), mask.clone()])?;
    }
    Ok(Some(inner))
}

/// The layer's weights, with each element of the clustered ones at its nearest centroid.
fn clustered(config: &Json, weights: &Weights) -> Result<Option<Vec<Weight>>> {
    let mut pairs: Vec<[Weight; 2]> = Vec::new();
    let mut inner = Vec::new();
    if weights.by_position {
        // Each original with its centroids, and then indices that every call works out anew.
        let wrapper = weights.under("vars/").all;
        pairs.extend(wrapper.chunks_exact(2).take(wrapper.len() / 3).map(|pair| [pair[0].clone(), pair[1].clone()]));
        inner = weights.under("layer/").all;
    } else {
        for weight in weights.all.iter().filter(|(path, _)| !path.contains("/pulling_indices_")) {
            match weight.0.contains("/cluster_centroids_") {
                true => pairs.extend(inner.pop().map(|original| [original, weight.clone()])),
                false => inner.push(weight.clone()),
            }
        }
    }
    let layer = &config["layer"];
    if !pairs.is_empty()
        && (class_of(layer) == "Bidirectional" || layer["config"]["cell"]["config"]["cells"].is_array())
    {
        return Ok(None);
    }
    // The clustered weights are a layer's first, but for a separable convolution's, whose pointwise one is its second.
    let first = usize::from(class_of(layer).starts_with("Separable")).min(inner.len());
    let is_channels_first = layer["config"]["data_format"] == "channels_first";
    for (at, [(path, original), (_, centroids)]) in pairs.into_iter().enumerate() {
        let axis = if is_channels_first { 1 } else { original.shape().len().saturating_sub(1) };
        let weight = at_centroids(&original, centroids, axis, config["preserve_sparsity"] == true)?;
        inner.insert(first + at, (path, weight));
    }
    Ok(Some(inner))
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

/// A clustered weight, each of whose elements is the centroid nearest to it. Its parts are the weight and the centroids.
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
        let run: usize = shape.iter().skip(self.axis + 1).product();
        let rows = centroids.words::<f32>().chunks(row_length).cycle().flat_map(|row| std::iter::repeat_n(row, run));
        let distance_from = |to: f32| move |a: &&f32, b: &&f32| (**a - to).abs().total_cmp(&(**b - to).abs());
        let nearest = |(&weight, row): (&f32, &[f32])| {
            let zeroed = self.has_zero.then(|| row.iter().min_by(distance_from(0.0))).flatten();
            let row = row.iter().map(|centroid| if Some(centroid) == zeroed { &0.0 } else { centroid });
            row.min_by(distance_from(weight)).copied().unwrap_or(weight)
        };
        Tensor::new(shape, weights.iter().zip(rows).map(nearest).collect())
    }
}

fn at_centroids(original: &Constant, centroids: Constant, axis: usize, has_zero: bool) -> Result<Constant> {
    ensure!(centroids.count() > 0 && original.count() > 0, "a clustered weight has no centroids");
    Constant::encoded(DType::F32, original.shape(), Clustered { axis, has_zero }, vec![original.clone(), centroids])
}

/// Which of a layer's tensors its wrapper rounds.
struct Rounded {
    kernel: bool,
    before_activation: bool,
    after_activation: bool,
    output: bool,
    kernel_bits: i64,
    activation_bits: i64,
}

impl Rounded {
    /// `scheme` is a `QuantizeConfig`. `activation` is the layer's, if it has a name.
    fn by(scheme: &Json, activation: &str) -> Option<Self> {
        let class = class_of(scheme);
        let kind = class.strip_prefix("Default8Bit").or(class.strip_prefix("DefaultNBit")).unwrap_or(class);
        let config = &scheme["config"];
        let count = |key: &str| config[key].as_array().map_or(0, Vec::len);
        let output = match kind.strip_suffix("QuantizeConfig")? {
            "NoOp" => false,
            "Output" => config["quantize_output"] != false,
            "Activation" => {
                config["quantize_output"] != false && ["relu", "relu6", "swish", "gelu"].contains(&activation)
            }
            "" | "Conv" | "ConvTranspose" if count("weight_attrs") <= 1 => config["quantize_output"] == true,
            _ => return None,
        };
        let activates = count("activation_attrs") == 1;
        Some(Self {
            kernel: count("weight_attrs") == 1,
            before_activation: activates && ["softmax", "sigmoid", "tanh", "gelu"].contains(&activation),
            after_activation: activates && ["linear", "relu", "swish", "gelu"].contains(&activation),
            output,
            kernel_bits: config["num_bits_weight"].as_i64().unwrap_or(8),
            activation_bits: config["num_bits_activation"].as_i64().unwrap_or(8),
        })
    }

    /// Splits the weights into the layer's, with its kernel first, and the bounds of each range in turn.
    fn split(&self, weights: &Weights) -> Option<(Vec<Weight>, Vec<Weight>)> {
        let ranges = [self.kernel, self.before_activation, self.after_activation, self.output];
        let mut others = if weights.by_position { weights.under("vars/").all } else { weights.all.clone() };
        let bounds = others.split_off(others.len().checked_sub(2 * ranges.into_iter().filter(|&has| has).count())?);
        others.pop().filter(|step| weights.by_position || base_name(step) == "optimizer_step")?;
        if weights.by_position {
            others = others.pop().filter(|_| self.kernel).into_iter().chain(weights.under("layer/").all).collect();
        } else if self.kernel {
            others.sort_by_key(|weight| base_name(weight) == "bias");
        }
        (!self.kernel || !others.is_empty()).then_some((others, bounds))
    }
}

impl Assembler<'_> {
    /// Adds a call of one of `WRAPPERS`.
    pub(crate) fn optimized(
        &mut self,
        wrapper: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Option<Vec<ValueId>>> {
        let config = &wrapper["config"];
        let inner = match class_of(wrapper) {
            "PruneLowMagnitude" => pruned(weights)?.map(|all| weights.with(all)),
            "ClusterWeights" | "ClusterWeightsRNN" => clustered(config, weights)?.map(|all| weights.with(all)),
            "QuantizeAnnotate" => Some(weights.of_wrapped()),
            "QuantizeLayer" => return self.quantize_layer(&config["quantizer"], name, arguments, weights),
            _ => return self.quantize_wrapper(config, name, arguments, weights),
        };
        let results = inner.map(|inner| self.layer(&config["layer"], name, arguments.clone(), &inner)).transpose()?;
        // These wrappers hand no mask on.
        results.iter().flatten().for_each(|result| _ = self.masks.remove(result));
        Ok(results)
    }

    fn fake_quantize(
        &mut self,
        name: &str,
        x: ValueId,
        bounds: &[Weight],
        bits: i64,
        is_narrow: bool,
    ) -> Result<ValueId> {
        let mut inputs = vec![x];
        for ((_, bound), end) in bounds.iter().zip(["min", "max"]) {
            inputs.push(self.graph.add_constant(format!("{name}/{end}"), bound.clone()));
        }
        let attrs = vec![("num_bits".into(), bits.into()), ("narrow_range".into(), is_narrow.into())];
        self.step("FakeQuantWithMinMaxVars", name, &inputs, attrs)
    }

    fn quantize_layer(
        &mut self,
        quantizer: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Option<Vec<ValueId>>> {
        let Some(&Some(x)) = arguments.positional.first() else { return Ok(None) };
        let result = match (class_of(quantizer), weights.all.get(..2)) {
            ("" | "NoQuantizer", _) => self.step("Identity", name, &[x], vec![])?,
            ("AllValuesQuantizer" | "MovingAverageQuantizer" | "LastValueQuantizer", Some(bounds)) => {
                let config = &quantizer["config"];
                self.fake_quantize(
                    name,
                    x,
                    bounds,
                    config["num_bits"].as_i64().unwrap_or(8),
                    config["narrow_range"] == true,
                )?
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![result]))
    }

    fn quantize_wrapper(
        &mut self,
        config: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Option<Vec<ValueId>>> {
        let mut layer = config["layer"].clone();
        let given = &config["layer"]["config"]["activation"];
        let is_wrapped = class_of(given) == "QuantizeAwareActivation";
        let activation = if is_wrapped { &given["config"]["activation"] } else { given };
        let activation = activation.as_str().unwrap_or(class_of(activation));
        let Some(rounded) = Rounded::by(&config["quantize_config"], activation) else { return Ok(None) };
        let Some((mut inner, bounds)) = rounded.split(weights) else { return Ok(None) };
        let mut ranges = bounds.chunks(2);

        let mut arguments = arguments.clone();
        if let Some(range) = rounded.kernel.then(|| ranges.next()).flatten() {
            let (path, kernel) = inner.remove(0);
            let kernel = self.graph.add_constant(format!("{name}/{path}"), kernel);
            arguments.kernel =
                Some(self.fake_quantize(&format!("{name}/kernel"), kernel, range, rounded.kernel_bits, true)?);
        }
        if is_wrapped {
            layer["config"]["activation"] = "linear".into();
        }
        let activates = is_wrapped && !["linear", "NoOpActivation"].contains(&activation);
        let stages = [
            ("before_activation", rounded.before_activation),
            ("activation", activates),
            ("after_activation", rounded.after_activation),
            ("output", rounded.output),
        ];
        let stages: Vec<&str> = stages.into_iter().filter_map(|(stage, is_there)| is_there.then_some(stage)).collect();
        // The last node takes the wrapper's name.
        let name_of = |stage: &str| match stages.last() {
            Some(&last) if last != stage => format!("{name}/{stage}"),
            _ => name.to_string(),
        };
        let mut results = self.layer(&layer, &name_of("layer"), arguments, &weights.with(inner))?;
        results.iter().for_each(|result| _ = self.masks.remove(result));
        let Some(x) = results.first_mut() else { return Ok(None) };
        for &stage in &stages {
            *x = match (stage != "activation").then(|| ranges.next()).flatten() {
                Some(range) => self.fake_quantize(&name_of(stage), *x, range, rounded.activation_bits, false)?,
                None => {
                    self.step("Activation", &name_of(stage), &[*x], vec![("activation".into(), activation.into())])?
                }
            };
        }
        Ok(Some(results))
    }
}
