//! Makes a fused LSTM whose operands are all rounded the integer op, which has 8-bit outputs and a 16-bit cell.

use std::ops::Range;

use tensorlathe_builder::quantized_form;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::{DType, Result, Tensor};

use crate::raise_integer_inputs::{IntegersBehind, bias_quantization, constant_at, stand_in_for_input};
use crate::raise_lstm::{LSTM, STATE_INPUTS};

/// The positions of these among the op's inputs. Each has one tensor for each gate.
const INPUT_WEIGHTS: Range<usize> = 1..5;
const RECURRENT_WEIGHTS: Range<usize> = 5..9;
const BIASES: Range<usize> = 12..16;

/// The attribute that holds the number of the value which [`add_intermediates`] has added.
const INTERMEDIATE: &str = "intermediate";
/// One for each gate, and one for the output before any projection.
const INTERMEDIATE_COUNT: usize = 5;

/// The inputs of the integer LSTM that gives `output`, if the node's operands suit that.
#[inline(never)]
pub fn lstm_inputs(
    raised: &mut Raised,
    node: &Node,
    output: ValueId,
    integers_behind: IntegersBehind,
) -> Result<Option<Vec<Option<ValueId>>>> {
    let mut inputs = node.inputs.clone();
    for position in STATE_INPUTS.into_iter().chain([0]) {
        inputs[position] = inputs[position].and_then(integers_behind);
    }
    let quantization_at = |position: usize| raised.quantization(inputs[position]?);
    let [Some(input), Some(output_state), Some(_)] = [0, STATE_INPUTS[0], STATE_INPUTS[1]].map(quantization_at) else {
        return Ok(None);
    };
    if raised.quantization(output) != Some(output_state) {
        return Ok(None);
    }

    let mut stored_forms = vec![];
    for position in INPUT_WEIGHTS.chain(RECURRENT_WEIGHTS) {
        let stored_form = constant_at(raised, node, position).and_then(|weights| weights.stored_form().cloned());
        let Some(stored_form) = stored_form else { return Ok(None) };
        stored_forms.push((position, stored_form));
    }
    for (gate, position) in BIASES.enumerate() {
        let (_, input_weights) = &stored_forms[gate];
        let (Some(bias), Some(of_weights)) = (constant_at(raised, node, position), &input_weights.quantization) else {
            return Ok(None);
        };
        let stored_form = quantized_form(bias, bias_quantization(&input, of_weights))?;
        stored_forms.push((position, stored_form));
    }
    for (position, stored_form) in stored_forms {
        inputs[position] = Some(stand_in_for_input(raised, node, position, stored_form, DType::I8)?);
    }
    Ok(Some(inputs))
}

/// Gives each integer LSTM the empty tensor from which LiteRT reads the scale of its output.
pub fn add_intermediates(raised: &mut Raised) -> Result<()> {
    for position in 0..raised.graph.nodes.len() {
        let node = &raised.graph.nodes[position];
        if node.op != LSTM {
            continue;
        }
        let output = &raised.graph[node.outputs[0]];
        let Some(quantization) = output.quantization.clone() else { continue };
        let name = format!("{}/intermediate", output.name);
        let intermediate = raised.add_constant(name, Tensor::new(&[0], Vec::<i8>::new())?.into());
        raised.graph[intermediate].quantization = Some(quantization);
        raised.graph.nodes[position].attrs.push((INTERMEDIATE.into(), intermediate.0.into()));
    }
    Ok(())
}

/// The intermediate tensors that a node lists. Those of the gates are read only with layer normalisation, so one tensor
/// serves for all, and takes less of a microcontroller's memory.
pub fn intermediates_of(node: &Node) -> Option<[ValueId; INTERMEDIATE_COUNT]> {
    let intermediate = node.attr(INTERMEDIATE).and_then(Attr::as_int)?;
    Some([ValueId(intermediate as usize); INTERMEDIATE_COUNT])
}
