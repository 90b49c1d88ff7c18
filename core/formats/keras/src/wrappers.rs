//! Takes apart the layers that wrap another: `Bidirectional` and `TimeDistributed`.

use serde_json::Value as Json;
use tensorlathe_format::source::{Release, ValueId};
use tensorlathe_ir::Result;

use crate::assembler::{Arguments, Assembler};
use crate::weights::Weights;

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Backward,
}

impl Direction {
    fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
        }
    }

    /// This direction's half of a bidirectional layer's weights, or of its initial state.
    fn half_of<T>(self, items: &[T]) -> &[T] {
        let (forward, backward) = items.split_at(items.len() / 2);
        match self {
            Self::Forward => forward,
            Self::Backward => backward,
        }
    }

    /// The arguments, with only this direction's half of the initial state.
    fn arguments(self, both: &Arguments) -> Arguments {
        let mut arguments = both.clone();
        if let [x, state @ ..] = &both.positional[..] {
            arguments.positional = [&[*x], self.half_of(state)].concat();
        }
        for (name, tensors) in &mut arguments.named {
            if name == "initial_state" {
                *tensors = self.half_of(tensors).to_vec();
            }
        }
        arguments
    }
}

impl Assembler<'_> {
    /// Gives the merged output, or both outputs, and then any state of each direction.
    pub fn bidirectional(
        &mut self,
        config: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let forward_layer = config["layer"].clone();
        let mut backward_layer = config.get("backward_layer").unwrap_or(&config["layer"]).clone();
        ensure!(
            forward_layer["config"].is_object() && backward_layer["config"].is_object(),
            "layer \"{name}\" wraps nothing"
        );
        let settings = &config["layer"]["config"];
        let gives_sequences = settings["return_sequences"] == true;
        backward_layer["config"]["go_backwards"] = (settings["go_backwards"] != true).into();

        let mut add_direction = |direction: Direction, mut layer: Json| {
            layer["config"]["zero_output_for_mask"] = gives_sequences.into();
            let name = format!("{name}/{}", direction.name());
            let weights = weights.with(direction.half_of(&weights.entries).to_vec());
            self.add_layer(&layer, &name, direction.arguments(arguments), &weights)
        };
        let forward = add_direction(Direction::Forward, forward_layer)?;
        let backward = add_direction(Direction::Backward, backward_layer)?;

        let mask = self.masks.get(&forward[0]).copied();
        let mut backward_output = backward[0];
        if gives_sequences {
            backward_output = self.reverse_in_time(settings, &format!("{name}/reverse"), backward_output)?;
        }
        let outputs = [forward[0], backward_output];
        let merged = match config["merge_mode"].as_str() {
            Some("concat") => vec![self.add_op("Concatenate", name, &outputs, vec![])?],
            Some("sum") => vec![self.add_op("Add", name, &outputs, vec![])?],
            Some("mul") => vec![self.add_op("Multiply", name, &outputs, vec![])?],
            Some("ave") => vec![self.add_op("Average", name, &outputs, vec![])?],
            _ => outputs.to_vec(),
        };
        for &output in &merged {
            self.set_mask(output, mask);
        }
        Ok([&merged[..], &forward[1..], &backward[1..]].concat())
    }

    /// Reverses a sequence that is laid out as a recurrent layer with these settings takes it.
    pub fn reverse_in_time(&mut self, settings: &Json, name: &str, sequence: ValueId) -> Result<ValueId> {
        let time_axis: i64 = if settings["time_major"] == true { 0 } else { 1 };
        self.add_op("ops.flip", name, &[sequence], vec![("axis".into(), time_axis.into())])
    }

    /// Folds the axis of time into the batch, calls the layer once, and unfolds its results.
    pub fn time_distributed(
        &mut self,
        config: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let &[Some(x)] = &arguments.positional[..] else {
            unsupported!("layer \"{name}\": TimeDistributed is supported on one input")
        };
        let input_mask = self.masks.get(&x).copied();
        let folded = self.add_op("FoldTime", &format!("{name}/fold"), &[x], vec![])?;
        let folded_mask = match input_mask {
            Some(mask) => Some(self.add_op("FoldTime", &format!("{name}/fold_mask"), &[mask], vec![])?),
            None => None,
        };
        self.set_mask(folded, folded_mask);

        let layer = &config["layer"];
        let layer_name = format!("{name}/{}", layer["config"]["name"].as_str().unwrap_or("layer"));
        let mut results = self.add_layer(layer, &layer_name, Arguments::of(&[folded]), &weights.of_wrapped())?;
        let hands_masks_on = self.release < Release { major: 3, minor: 16 };
        for result in &mut results {
            // A result has the input's mask, unless the layer has made a new one.
            let mask = match self.masks.get(result).copied() {
                Some(new_mask) if Some(new_mask) != folded_mask => {
                    Some(self.add_op("UnfoldTime", &format!("{name}/mask"), &[new_mask, x], vec![])?)
                }
                _ => input_mask,
            };
            *result = self.add_op("UnfoldTime", name, &[*result, x], vec![])?;
            if hands_masks_on {
                self.set_mask(*result, mask);
            }
        }
        Ok(results)
    }
}
