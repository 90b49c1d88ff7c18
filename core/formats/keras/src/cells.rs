//! Recurrent cells outside their own layers: a stack of them in an `RNN`, and one that is called for a single step.

use serde_json::{Value as Json, json};
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::Result;

use crate::assembler::{Arguments, Assembler};
use crate::config::class_of;
use crate::weights::{Weights, slot_of};

/// An `RNN` layer with the settings of `config`, around `cell`. It gives its last output and its state.
fn layer_around(config: &Json, cell: &Json) -> Json {
    let mut config = config.as_object().cloned().unwrap_or_default();
    config.insert("cell".into(), cell.clone());
    config.insert("return_sequences".into(), false.into());
    config.insert("return_state".into(), true.into());
    json!({"class_name": "RNN", "module": "keras", "config": config})
}

/// The weights of each cell of a stack.
fn weights_of_each(cells: &[Json], weights: &Weights) -> Vec<Weights> {
    let mut remaining = weights.entries.iter().cloned();
    let mut of_each = Vec::new();
    for (index, cell) in cells.iter().enumerate() {
        if weights.by_position {
            let class = class_of(cell);
            let earlier = cells[..index].iter().filter(|other| class_of(other) == class).count();
            of_each.push(weights.under(&format!("cell/cells/{}/", slot_of(class, earlier))));
        } else {
            // A cell has a kernel, a recurrent kernel and maybe a bias.
            let count = if cell["config"]["use_bias"] == false { 2 } else { 3 };
            of_each.push(weights.with(remaining.by_ref().take(count).collect()));
        }
    }
    of_each
}

/// Splits a call's tensors into its input and its state, which may have come by position or as the argument `name`.
fn input_and_state(arguments: &Arguments, name: &str) -> Result<(ValueId, Vec<ValueId>)> {
    let mut tensors = arguments.positional.iter().flatten().copied();
    let x = tensors.next().ok_or_else(|| invalid!("a recurrent layer has no input"))?;
    let named = arguments.named.iter().filter(|(key, _)| key == name).flat_map(|(_, state)| state.iter().copied());
    Ok((x, tensors.chain(named).collect()))
}

impl Assembler<'_> {
    /// A cell's one step is a layer's run over a sequence of one. It gives the output, and then the state.
    pub fn single_step(
        &mut self,
        cell: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let (x, state) = input_and_state(arguments, "states")?;
        let sequence =
            self.add_op("ops.expanddims", &format!("{name}/step"), &[x], vec![("axis".into(), 1i64.into())])?;
        let arguments = Arguments::of(&[&[sequence], &state[..]].concat());
        self.add_layer(&layer_around(&Json::Null, cell), name, arguments, weights)
    }

    /// Each cell of a stack becomes a layer, which reads all the outputs of the one before.
    pub fn stacked_cells(
        &mut self,
        config: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let cells = config["cell"]["config"]["cells"].as_array().map_or(&[][..], Vec::as_slice);
        let gives_sequences = config["return_sequences"] == true;
        let (mut x, initial_state) = input_and_state(arguments, "initial_state")?;
        let mut initial_state = initial_state.into_iter();
        let input_mask = arguments.explicit_mask().or(self.masks.get(&x).copied());
        // The mask of `x`, whose order changes if the first layer goes backwards.
        let mut mask = input_mask;
        let mut last_state = Vec::<ValueId>::new();
        for (index, (cell, cell_weights)) in cells.iter().zip(weights_of_each(cells, weights)).enumerate() {
            let is_last = index + 1 == cells.len();
            // The first layer gives its outputs in the order in which it read its inputs.
            let goes_backwards = index == 0 && config["go_backwards"] == true;
            let mut layer = layer_around(config, cell);
            layer["config"]["return_sequences"] = (!is_last || gives_sequences).into();
            layer["config"]["go_backwards"] = goes_backwards.into();

            let mut inputs = vec![x];
            inputs.extend(initial_state.by_ref().take(if class_of(cell) == "LSTMCell" { 2 } else { 1 }));
            let mut cell_arguments = Arguments::of(&inputs);
            if let Some(mask) = mask {
                cell_arguments.named.push(("mask".into(), vec![mask]));
            }
            let cell_name = if is_last { name.to_string() } else { format!("{name}/cell_{index}") };
            let results = self.add_layer(&layer, &cell_name, cell_arguments, &cell_weights)?;
            x = results[0];
            last_state.extend(&results[1..]);
            if goes_backwards && let Some(input_mask) = input_mask {
                mask = Some(self.reverse_in_time(config, &format!("{name}/reverse_mask"), input_mask)?);
            }
        }
        if gives_sequences {
            self.set_mask(x, input_mask);
        }
        let mut results = vec![x];
        if config["return_state"] == true {
            results.extend(last_state);
        }
        Ok(results)
    }
}
