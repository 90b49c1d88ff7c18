//! The wrappers that tfmot puts around a layer for quantization-aware training. Each becomes its layer, with a
//! `FakeQuantWithMinMaxVars` on each tensor that it rounds.
//!
//! Each function gives `None` for a wrapper that the user's own code has a part in.

use serde_json::Value as Json;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::Result;

use crate::assembler::{Arguments, Assembler};
use crate::config::class_of;
use crate::tfmot::base_name;
use crate::weights::{Weight, Weights};

/// The integers that a tensor is rounded to.
#[derive(Clone, Copy)]
struct Precision {
    bits: i64,
    /// Whether the lowest integer is left out.
    is_narrow: bool,
}

/// Which of a layer's tensors its wrapper rounds.
struct Rounded {
    kernel: bool,
    before_activation: bool,
    after_activation: bool,
    output: bool,
    kernel_precision: Precision,
    activation_precision: Precision,
}

/// A count of bits, which is 8 by default.
fn bits(setting: &Json) -> i64 {
    setting.as_i64().unwrap_or(8)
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
        let has_activation = count("activation_attrs") == 1;
        Some(Self {
            kernel: count("weight_attrs") == 1,
            before_activation: has_activation && ["softmax", "sigmoid", "tanh", "gelu"].contains(&activation),
            after_activation: has_activation && ["linear", "relu", "swish", "gelu"].contains(&activation),
            output,
            kernel_precision: Precision { bits: bits(&config["num_bits_weight"]), is_narrow: true },
            activation_precision: Precision { bits: bits(&config["num_bits_activation"]), is_narrow: false },
        })
    }

    /// Splits the weights into the layer's, with its kernel first, and the two bounds of each range in turn.
    fn split(&self, weights: &Weights) -> Option<(Vec<Weight>, Vec<Weight>)> {
        let tensors = [self.kernel, self.before_activation, self.after_activation, self.output];
        let range_count = tensors.into_iter().filter(|&is_rounded| is_rounded).count();

        // The list ends with a count of steps, and then the bounds.
        let mut listed = if weights.by_position { weights.under("vars/").entries } else { weights.entries.clone() };
        let bounds = listed.split_off(listed.len().checked_sub(2 * range_count)?);
        let step_count = listed.pop()?;
        let mut of_layer = Vec::new();
        if weights.by_position {
            // A kernel that is rounded is the wrapper's, and no longer the layer's.
            if self.kernel {
                of_layer.extend(listed.pop());
            }
            of_layer.extend(weights.under("layer/").entries);
        } else {
            if base_name(&step_count) != "optimizer_step" {
                return None;
            }
            of_layer = listed;
            if self.kernel {
                of_layer.sort_by_key(|weight| base_name(weight) == "bias");
            }
        }
        if self.kernel && of_layer.is_empty() {
            return None;
        }
        Some((of_layer, bounds))
    }
}

impl Assembler<'_> {
    fn fake_quantize(&mut self, name: &str, x: ValueId, bounds: &[Weight], precision: Precision) -> Result<ValueId> {
        let mut inputs = vec![x];
        for ((_, bound), end) in bounds.iter().zip(["min", "max"]) {
            inputs.push(self.graph.add_constant(format!("{name}/{end}"), bound.clone()));
        }
        let attrs =
            vec![("num_bits".into(), precision.bits.into()), ("narrow_range".into(), precision.is_narrow.into())];
        self.add_op("FakeQuantWithMinMaxVars", name, &inputs, attrs)
    }

    /// Adds a `QuantizeLayer`, which wraps nothing and rounds its input.
    pub fn quantize_layer(
        &mut self,
        quantizer: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Option<Vec<ValueId>>> {
        let Some(&Some(x)) = arguments.positional.first() else { return Ok(None) };
        let result = match (class_of(quantizer), weights.entries.get(..2)) {
            ("" | "NoQuantizer", _) => self.add_op("Identity", name, &[x], vec![])?,
            ("AllValuesQuantizer" | "MovingAverageQuantizer" | "LastValueQuantizer", Some(bounds)) => {
                let config = &quantizer["config"];
                let precision =
                    Precision { bits: bits(&config["num_bits"]), is_narrow: config["narrow_range"] == true };
                self.fake_quantize(name, x, bounds, precision)?
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![result]))
    }

    /// Adds a `QuantizeWrapper`: its layer, and then the activation and the roundings around that, as stages.
    pub fn quantize_wrapper(
        &mut self,
        config: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Option<Vec<ValueId>>> {
        let setting = &config["layer"]["config"]["activation"];
        let is_activation_wrapped = class_of(setting) == "QuantizeAwareActivation";
        let activation = if is_activation_wrapped { &setting["config"]["activation"] } else { setting };
        let activation = activation.as_str().unwrap_or(class_of(activation));
        let Some(rounded) = Rounded::by(&config["quantize_config"], activation) else { return Ok(None) };
        let Some((mut layer_weights, bounds)) = rounded.split(weights) else { return Ok(None) };
        let mut ranges = bounds.chunks(2);

        let mut arguments = arguments.clone();
        if rounded.kernel
            && let Some(range) = ranges.next()
        {
            let (path, kernel) = layer_weights.remove(0);
            let kernel = self.graph.add_constant(format!("{name}/{path}"), kernel);
            arguments.kernel =
                Some(self.fake_quantize(&format!("{name}/kernel"), kernel, range, rounded.kernel_precision)?);
        }
        let mut layer = config["layer"].clone();
        if is_activation_wrapped {
            layer["config"]["activation"] = "linear".into();
        }
        let stages = [
            ("before_activation", rounded.before_activation),
            ("activation", is_activation_wrapped && !["linear", "NoOpActivation"].contains(&activation)),
            ("after_activation", rounded.after_activation),
            ("output", rounded.output),
        ];
        let stages: Vec<&str> =
            stages.into_iter().filter_map(|(stage, is_present)| is_present.then_some(stage)).collect();
        // The last node takes the wrapper's name.
        let node_name = |stage: &str| match stages.last() {
            Some(&last) if last != stage => format!("{name}/{stage}"),
            _ => name.to_string(),
        };

        let mut results = self.add_layer(&layer, &node_name("layer"), arguments, &weights.with(layer_weights))?;
        self.drop_masks(&results);
        let Some(x) = results.first_mut() else { return Ok(None) };
        for &stage in &stages {
            if stage != "activation"
                && let Some(range) = ranges.next()
            {
                *x = self.fake_quantize(&node_name(stage), *x, range, rounded.activation_precision)?;
            } else {
                let attrs = vec![("activation".into(), activation.into())];
                *x = self.add_op("Activation", &node_name(stage), &[*x], attrs)?;
            }
        }
        Ok(Some(results))
    }
}
