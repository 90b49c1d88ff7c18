//! Recurrent cells outside their own layers: a stack of them in an `RNN`, and one that is called for a single step.

use serde_json::{Value as Json, json};
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::Result;

use crate::graph::{Arguments, Assembler, class_of};
use crate::weights::{Weights, slot_of};

/// An `RNN` layer with the settings of `config`, around `cell`.
fn layer_around(config: &Json, cell: &Json, gives_sequences: bool) -> Json {
    let mut config = config.as_object().cloned().unwrap_or_default();
    config.insert("cell".into(), cell.clone());
    config.insert("return_sequences".into(), gives_sequences.into());
    config.insert("return_state".into(), true.into());
    json!({"class_name": "RNN", "module": "keras", "config": config})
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
    pub(crate) fn single_step(
        &mut self,
        cell: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let (x, state) = input_and_state(arguments, "states")?;
        let sequence =
            self.step("ops.expanddims", &format!("{name}/step"), &[x], vec![("axis".into(), 1i64.into())])?;
        let arguments = Arguments::of(&[&[sequence], &state[..]].concat());
        self.layer(&layer_around(&Json::Null, cell, false), name, arguments, weights)
    }

    /// Each cell of a stack becomes a layer, which reads all the outputs of the one before.
    pub(crate) fn stacked_cells(
        &mut self,
        config: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let cells = config["cell"]["config"]["cells"].as_array().map_or(&[][..], Vec::as_slice);
        let (mut x, first_state) = input_and_state(arguments, "initial_state")?;
        let given_mask = arguments.named.iter().find(|(key, _)| key == "mask").and_then(|(_, mask)| mask.first());
        let mask = given_mask.or(self.masks.get(&x)).copied();
        let mut mask_in_order = mask;
        let mut first_state = first_state.into_iter();
        let mut listed_weights = weights.all.iter().cloned();
        let mut last_state = Vec::new();
        for (at, cell) in cells.iter().enumerate() {
            let class = class_of(cell);
            let is_last = at + 1 == cells.len();
            let cell_weights = if weights.by_position {
                let earlier = cells[..at].iter().filter(|other| class_of(other) == class).count();
                weights.under(&format!("cell/cells/{}/", slot_of(class, earlier)))
            } else {
                weights
                    .with(listed_weights.by_ref().take(2 + usize::from(cell["config"]["use_bias"] != false)).collect())
            };
            let mut layer = layer_around(config, cell, !is_last || config["return_sequences"] == true);
            // The first layer gives its outputs in the order in which it read its inputs.
            let goes_backwards = at == 0 && config["go_backwards"] == true;
            layer["config"]["go_backwards"] = goes_backwards.into();
            let state = first_state.by_ref().take(if class == "LSTMCell" { 2 } else { 1 });
            let mut call = Arguments::of(&[x].into_iter().chain(state).collect::<Vec<_>>());
            call.named.extend(mask_in_order.map(|mask| ("mask".into(), vec![mask])));
            let cell_name = if is_last { name.to_string() } else { format!("{name}/cell_{at}") };
            let results = self.layer(&layer, &cell_name, call, &cell_weights)?;
            x = results[0];
            last_state.extend(&results[1..]);
            if let Some(mask) = mask.filter(|_| goes_backwards) {
                let axis = vec![("axis".into(), i64::from(config["time_major"] != true).into())];
                mask_in_order = Some(self.step("ops.flip", &format!("{name}/reverse_mask"), &[mask], axis)?);
            }
        }
        self.masks.extend(mask.filter(|_| config["return_sequences"] == true).map(|mask| (x, mask)));
        Ok([x].into_iter().chain(last_state.into_iter().filter(|_| config["return_state"] == true)).collect())
    }
}
