//! What Keras does around a layer: wrapping it, handing its mask on, and keeping its state.

use serde_json::Value as Json;
use tensorlathe_format::source::{Attr, Node, Release, Size, ValueId, Variable};
use tensorlathe_ir::{Constant, DType, Result, Tensor, element_count};

use crate::graph::{Arguments, Assembler};
use crate::weights::Weights;

/// Layers whose result has the mask of their first input.
const KEEP_MASK: &str = "Dense TernaryDense Activation ReLU LeakyReLU PReLU ELU ThresholdedReLU Softmax Identity Dropout AlphaDropout \
    SpatialDropout1D SpatialDropout2D SpatialDropout3D GaussianDropout GaussianNoise ActivityRegularization \
    BatchNormalization LayerNormalization GroupNormalization UnitNormalization MultiHeadAttention GroupedQueryAttention \
    Attention AdditiveAttention";

impl Assembler<'_> {
    /// The mask of a node's first result. `masks` are those of its positional inputs, and `given` is its argument.
    pub(crate) fn mask_after(
        &mut self,
        node: &Node,
        masks: &[Option<ValueId>],
        given: Option<ValueId>,
    ) -> Result<Option<ValueId>> {
        let name = &format!("{}/mask", node.name);
        let op = node.op.as_str();
        let is_old = self.release.major < 3;
        let first = given.or(masks.first().copied().flatten());
        let present: Vec<ValueId> = masks.iter().flatten().copied().collect();
        let is_set = |name: &str| node.attr(name) == Some(&Attr::Bool(true));
        let x: Vec<ValueId> = node.inputs.iter().take(1).flatten().copied().collect();
        Ok(match op {
            "Embedding" | "ReversibleEmbedding" if is_set("mask_zero") && !is_set("reverse") => {
                Some(self.step("MaskOfIds", name, &x, vec![])?)
            }
            "Masking" => {
                let attrs = node.attrs.iter().filter(|(name, _)| name == "mask_value").cloned().collect();
                Some(self.step("MaskOfValues", name, &x, attrs)?)
            }
            "Add" | "Subtract" | "Multiply" | "Average" | "Maximum" | "Minimum" | "Concatenate"
                if !present.is_empty() =>
            {
                let is_same = present.iter().all(|&mask| mask == present[0]);
                let is_whole = present.len() == masks.len();
                let is_plain = op != "Concatenate" || node.attr("axis") == Some(&Attr::Int(-1));
                match () {
                    () if is_plain && is_same && (is_whole || is_old) => Some(present[0]),
                    () if op == "Concatenate" => Some(self.step("MaskOfParts", name, &present, vec![])?),
                    () if is_old => Some(self.step("ops.logicaland", name, &present, vec![])?),
                    () => is_whole.then(|| self.step("ops.logicalor", name, &present, vec![])).transpose()?,
                }
            }
            "Rescaling" | "Normalization" => first.filter(|_| !is_old),
            _ if op.starts_with("ops.") => None,
            _ => first.filter(|_| is_set("return_sequences") || KEEP_MASK.split_whitespace().any(|own| own == op)),
        })
    }

    /// Gives a stateful recurrent layer its variables, whose handles follow its weights.
    pub(crate) fn keep_state(&mut self, node: &mut Node, count: usize) -> Result<()> {
        let batch =
            self.graph.inputs.first().and_then(|port| self.graph[port.value].stored.shape.as_ref()?.first().cloned());
        let (Some(Size::Fixed(batch)), Some(units @ 1..)) = (batch, node.attr("units").and_then(Attr::as_int)) else {
            unsupported!("layer \"{}\" is stateful, which needs a fixed batch size and a count of units", node.name)
        };
        let shape = [batch as usize, units as usize];
        let zeros: Constant = Tensor::new(&shape, vec![0.0f32; element_count(DType::F32, &shape)?])?.into();
        node.attrs.push(("_state".into(), node.inputs.len().into()));
        for at in 0..count {
            let name = format!("{}/state_{at}", node.name);
            node.inputs.push(Some(self.step(
                "State",
                &name,
                &[],
                vec![("shared_name".into(), name.as_str().into())],
            )?));
            if !self.variables.iter().any(|variable| variable.name == name) {
                self.variables.push(Variable { name, initial: Some(zeros.clone()), ..Variable::default() });
            }
        }
        Ok(())
    }

    pub(crate) fn bidirectional(
        &mut self,
        config: &Json,
        name: &str,
        arguments: Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let mut forward = config["layer"].clone();
        let mut backward = config.get("backward_layer").unwrap_or(&config["layer"]).clone();
        ensure!(forward["config"].is_object() && backward["config"].is_object(), "layer \"{name}\" wraps nothing");
        let gives_sequences = forward["config"]["return_sequences"] == true;
        backward["config"]["go_backwards"] = (forward["config"]["go_backwards"] != true).into();
        let mut sides = Vec::new();
        for (side, (layer, label)) in [(&mut forward, "forward"), (&mut backward, "backward")].into_iter().enumerate() {
            layer["config"]["zero_output_for_mask"] = gives_sequences.into();
            let half = |count: usize| side * count / 2..(side + 1) * count / 2;
            let mut own = arguments.clone();
            own.positional.splice(
                1.min(own.positional.len())..,
                arguments.positional.get(1..).map_or(vec![], |state| state[half(state.len())].to_vec()),
            );
            own.named
                .iter_mut()
                .filter(|(name, _)| name == "initial_state")
                .for_each(|(_, state)| *state = state[half(state.len())].to_vec());
            let weights = weights.with(weights.all[half(weights.all.len())].to_vec());
            sides.push(self.layer(layer, &format!("{name}/{label}"), own, &weights)?);
        }
        let mask = self.masks.get(&sides[0][0]).copied();
        let mut both = [sides[0][0], sides[1][0]];
        if gives_sequences {
            let axis = i64::from(forward["config"]["time_major"] != true);
            both[1] =
                self.step("ops.flip", &format!("{name}/reverse"), &both[1..], vec![("axis".into(), axis.into())])?;
        }
        let merged = match config["merge_mode"].as_str() {
            Some("concat") => vec![self.step("Concatenate", name, &both, vec![])?],
            Some("sum") => vec![self.step("Add", name, &both, vec![])?],
            Some("mul") => vec![self.step("Multiply", name, &both, vec![])?],
            Some("ave") => vec![self.step("Average", name, &both, vec![])?],
            _ => both.to_vec(),
        };
        self.masks.extend(merged.iter().filter_map(|&value| Some((value, mask?))));
        Ok([&merged[..], &sides[0][1..], &sides[1][1..]].concat())
    }

    pub(crate) fn time_distributed(
        &mut self,
        config: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let &[Some(x)] = &arguments.positional[..] else {
            unsupported!("layer \"{name}\": TimeDistributed is supported on one input")
        };
        let inner = format!("{name}/{}", config["layer"]["config"]["name"].as_str().unwrap_or("layer"));
        let mask = self.masks.get(&x).copied();
        let folded = self.step("FoldTime", &format!("{name}/fold"), &[x], vec![])?;
        let folded_mask =
            mask.map(|mask| self.step("FoldTime", &format!("{name}/fold_mask"), &[mask], vec![])).transpose()?;
        self.masks.extend(folded_mask.map(|mask| (folded, mask)));
        let mut results = self.layer(&config["layer"], &inner, Arguments::of(&[folded]), &weights.of_wrapped())?;
        for result in &mut results {
            let own = self.masks.get(result).copied().filter(|&own| Some(own) != folded_mask);
            let own = own.map(|own| self.step("UnfoldTime", &format!("{name}/mask"), &[own, x], vec![])).transpose()?;
            *result = self.step("UnfoldTime", name, &[*result, x], vec![])?;
            self.masks.extend(
                own.or(mask).filter(|_| self.release < Release { major: 3, minor: 16 }).map(|mask| (*result, mask)),
            );
        }
        Ok(results)
    }
}
