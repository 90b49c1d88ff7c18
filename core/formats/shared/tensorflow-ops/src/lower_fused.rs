//! Lowers the ops that stand for several: those that TensorFlow's and TF.js's optimisers make, and the LSTM cell.

use tensorlathe_builder::Lstm;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Unary};
use tensorlathe_ir::{Result, ValueId};

use crate::lower_nn::{conv, depthwise};

pub const RULES: &[(&str, Rule)] = &[
    ("Prelu", |c| c.apply_binary(Binary::PRelu)),
    ("_FusedConv2D", |c| apply_fused_ops(c, conv(c, c.arg(1)?)?)),
    ("FusedDepthwiseConv2dNative _FusedDepthwiseConv2dNative", |c| apply_fused_ops(c, depthwise(c)?)),
    ("_FusedMatMul", |c| {
        apply_fused_ops(c, c.matmul_transposed((c.x()?, c.flag("transpose_a")?), (c.arg(1)?, c.flag("transpose_b")?))?)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("LSTMBlockCell", lstm_cell)];

/// Applies the ops that `fused_ops` lists to a product `x`. They take their other operands from the third input on.
fn apply_fused_ops(c: &Cx, mut x: ValueId) -> Result<ValueId> {
    let channel_axis = if c.text("data_format", "NHWC")? == "NCHW" { 1 } else { c.rank(x) - 1 };
    let mut last_position = 1;
    let mut next_input = || {
        last_position += 1;
        c.arg(last_position)
    };
    for op in c.texts("fused_ops")?.unwrap_or_default() {
        x = match op {
            "BiasAdd" => c.add(x, c.lay_along(next_input()?, channel_axis, c.rank(x))?)?,
            "Add" => c.add(x, next_input()?)?,
            "FusedBatchNorm" => c.batch_norm(
                x,
                channel_axis,
                [next_input()?, next_input()?, next_input()?, next_input()?],
                c.float("epsilon", 1e-4)?,
            )?,
            "Prelu" => c.binary(Binary::PRelu, x, next_input()?)?,
            "LeakyRelu" => c.leaky_relu(x, c.float("leakyrelu_alpha", 0.2)? as f32)?,
            "Relu" => c.unary(Unary::Relu, x)?,
            "Relu6" => c.unary(Unary::Relu6, x)?,
            "Elu" => c.unary(Unary::Elu, x)?,
            "Tanh" => c.unary(Unary::Tanh, x)?,
            "Sigmoid" => c.unary(Unary::Sigmoid, x)?,
            other => unsupported!("the fused op {other} is not supported"),
        };
    }
    Ok(x)
}

/// Gives every stage: the input gate, the cell, the forget and output gates, the candidate, the squashed cell, the
/// output.
///
/// See <https://www.tensorflow.org/api_docs/python/tf/raw_ops/LSTMBlockCell>.
fn lstm_cell(c: &Cx) -> Result<Vec<ValueId>> {
    let input_and_previous_output = c.concat(&[c.x()?, c.arg(2)?], 1)?;
    let weighted = c.matmul(input_and_previous_output, c.arg(3)?)?;
    let sums = c.split_evenly(c.add(weighted, c.arg(7)?)?, 1, 4)?;
    let input_sum = sums[0];
    let candidate_sum = sums[1];
    let output_sum = sums[3];

    let sigmoid = &|x| c.unary(Unary::Sigmoid, x);
    let tanh = &|x| c.unary(Unary::Tanh, x);
    let previous_cell = c.arg(1)?;
    let peepholes = if c.flag("use_peephole")? { [4, 5, 6].map(|position| c.optional(position)) } else { [None; 3] };
    let cell_clip = Some(c.float("cell_clip", 3.0)?).filter(|&clip| clip > 0.0);
    let lstm = Lstm { gate: sigmoid, candidate: tanh, output: tanh, peepholes, cell_clip };
    let forget_sum = c.add(sums[2], c.float("forget_bias", 1.0)?)?;
    let next_state = c.lstm_step(&lstm, Some(input_sum), [forget_sum, candidate_sum, output_sum], previous_cell)?;
    let output = next_state[0];
    let cell = next_state[1];

    // The step does not give its gates, so they are built again.
    let gate = |sum, peephole: Option<ValueId>, seen_cell| match peephole {
        Some(weights) => sigmoid(c.add(sum, c.mul(seen_cell, weights)?)?),
        None => sigmoid(sum),
    };
    let [input_peephole, forget_peephole, output_peephole] = peepholes;
    let input_gate = gate(input_sum, input_peephole, previous_cell)?;
    let forget_gate = gate(forget_sum, forget_peephole, previous_cell)?;
    let output_gate = gate(output_sum, output_peephole, cell)?;
    Ok(vec![input_gate, cell, forget_gate, output_gate, tanh(candidate_sum)?, tanh(cell)?, output])
}
