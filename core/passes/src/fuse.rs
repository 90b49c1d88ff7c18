//! Fuses padding before a convolution, and per-channel arithmetic and activations after a convolution or matmul.
//! Batch normalisation is lowered to such arithmetic, so it fuses here too.

use std::ops::Range;

use tensorlathe_ir::prim::{Activation, Binary, Conv, Padding, Prim};
use tensorlathe_ir::{Constant, Dim, Graph, Result, ValueId};

use crate::quantized::trained;
use crate::rewriting::{FoldedOrigin, LARGEST_FOLDED_BIAS, Matcher, Rewriter, largest_magnitude, rewrite_products};

/// With such a factor, large weights are not computed only to look at their range.
const ORDINARY_FACTORS: Range<f64> = 1e-6..1e6;
/// These are far from where `float32` overflows or loses digits.
const ORDINARY_WEIGHTS: Range<f64> = 1e-25..1e25;

/// The positions of these among the operands of a convolution or a matmul. The bias may be missing.
const WEIGHTS: usize = 1;
const BIAS: usize = 2;

pub fn run(graph: &Graph) -> Result<Graph> {
    with_origin(graph, FoldedOrigin::LastOp)
}

pub(crate) fn with_origin(graph: &Graph, folded_origin: FoldedOrigin) -> Result<Graph> {
    let tables = looked_up_tables(graph);
    rewrite_products(graph, folded_origin, |r, node, operands| match (&node.op, operands) {
        // The table would be stored a second time, with the factor in it.
        (Prim::Binary(Binary::Mul | Binary::Div), _) if operands.iter().any(|&x| is_tied_product(r, x, &tables)) => {
            Ok(None)
        }
        (Prim::Conv(conv), _) => fuse_padding(r, conv, operands),
        (Prim::Unary(op), &[x]) => match Activation::of(*op) {
            Some(activation) => fuse_activation(r, activation, x),
            None => Ok(None),
        },
        (Prim::Binary(op), &[constant, x]) if op.commutes() && r.as_constant(constant).is_some() => {
            fuse_per_channel(r, *op, x, constant)
        }
        (Prim::Binary(op), &[x, constant]) => fuse_per_channel(r, *op, x, constant),
        _ => Ok(None),
    })
}

/// The large constants that the graph picks rows of.
fn looked_up_tables(graph: &Graph) -> Vec<&Constant> {
    let gathers = graph.nodes().iter().filter(|node| matches!(node.op, Prim::Gather(_)));
    let tables = gathers.filter_map(|node| match &graph.producer(node.operands[0])?.op {
        Prim::Const(table) if !table.is_small() => Some(table),
        _ => None,
    });
    tables.collect()
}

/// Whether `x` is a product with one of the `tables`, as the logits of a model with tied embeddings are.
fn is_tied_product(r: &Rewriter, x: ValueId, tables: &[&Constant]) -> bool {
    let Some((Prim::MatMul(_), operands)) = r.producer(x) else { return false };
    let Some(weights) = r.as_constant(operands[WEIGHTS]) else { return false };
    tables.contains(&weights.transposed_from().map_or(&weights, |(original, _)| original))
}

/// Makes a fixed number of zeros around the spatial axes of a convolution's input part of its padding.
fn fuse_padding(r: &Rewriter, conv: &Conv, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let Padding::Explicit(conv_pads) = &conv.window.padding else { return Ok(None) };
    let Some((pad, unpadded)) = r.match_zero_pad(operands[0]) else { return Ok(None) };
    let fixed_pads = pad.pads.iter().map(|(before, after)| before.known().zip(after.known()));
    let Some(fixed_pads) = fixed_pads.collect::<Option<Vec<(i64, i64)>>>() else { return Ok(None) };
    let spatial_axes = conv.window.layout.spatial_axes(fixed_pads.len());
    if (0..fixed_pads.len()).any(|axis| !spatial_axes.contains(&axis) && fixed_pads[axis] != (0, 0)) {
        return Ok(None);
    }

    let mut pads = Vec::new();
    for ((before, after), (more_before, more_after)) in conv_pads.iter().zip(&fixed_pads[spatial_axes]) {
        pads.push((before + more_before, after + more_after));
    }
    let mut conv = conv.clone();
    conv.window.padding = Padding::Explicit(pads);
    r.emit(conv, &[&[unpadded], &operands[WEIGHTS..]].concat()).map(Some)
}

/// The dense layer that `x` is a reshape of, if nothing else uses either. Keras 2 applies such a layer to a sequence as
/// to a matrix, and attention splits its result into heads, before they add the bias.
fn reshaped_dense_layer(r: &Rewriter, x: ValueId) -> Option<ValueId> {
    let (Prim::Reshape(_), operands) = r.sole_producer(x)? else { return None };
    matches!(r.sole_producer(operands[0])?, (Prim::MatMul(_), _)).then_some(operands[0])
}

/// Gives `fused` the shape of `x`, in such a way that a further op can be fused with it.
fn reshaped_like(r: &Rewriter, fused: Option<ValueId>, x: ValueId) -> Result<Option<ValueId>> {
    let Some(fused) = fused else { return Ok(None) };
    r.count_use(fused);
    r.reshape(fused, r.dims(x)).map(Some)
}

/// Adds a constant to `x` as the bias of the dense `layer` that `x` is a reshape of.
fn fuse_bias_before_reshape(r: &Rewriter, layer: ValueId, x: ValueId, constant: ValueId) -> Result<Option<ValueId>> {
    let Some(elements) = r.as_constant(constant) else { return Ok(None) };
    let Some(channels) = r.dims(layer).pop() else { return Ok(None) };
    // The channels have become the last axes of `x`, and the constant may vary only along those.
    let dims = r.dims(x);
    let holds_channels =
        |&first: &usize| dims[first..].iter().fold(Dim::from(1), |count, dim| &count * dim) == channels;
    let Some(first) = (0..dims.len()).rev().find(holds_channels) else { return Ok(None) };
    let fits = |(axis, &size): (usize, &usize)| size == 1 || (axis >= first && dims[axis] == size.into());
    if !elements.shape().iter().enumerate().all(fits) || dims[first..].iter().any(|dim| dim.known().is_none()) {
        return Ok(None);
    }
    let spread = r.broadcast_to(constant, [&vec![Dim::from(1); first][..], &dims[first..]].concat())?;
    let mut bias_dims = vec![Dim::from(1); r.rank(layer) - 1];
    bias_dims.push(channels);
    reshaped_like(r, fuse_per_channel(r, Binary::Add, layer, r.reshape(spread, bias_dims)?)?, x)
}

fn fuse_activation(r: &Rewriter, activation: Activation, x: ValueId) -> Result<Option<ValueId>> {
    if let Some(layer) = reshaped_dense_layer(r, x) {
        return reshaped_like(r, fuse_activation(r, activation, layer)?, x);
    }
    let Some((mut linear, operands)) = r.sole_producer(x) else { return Ok(None) };
    let fused_activation = match &mut linear {
        Prim::Conv(conv) => &mut conv.activation,
        Prim::MatMul(matmul) if r.rank(operands[WEIGHTS]) == 2 => &mut matmul.activation,
        _ => return Ok(None),
    };
    // After a ReLU6, neither kind of ReLU changes anything.
    if *fused_activation != Activation::Relu6 {
        *fused_activation = activation;
    }
    r.emit(linear, &operands).map(Some)
}

/// Folds `op` on `x` and a constant for each channel into the weights and the bias of the linear op that gives `x`.
fn fuse_per_channel(r: &Rewriter, op: Binary, x: ValueId, constant: ValueId) -> Result<Option<ValueId>> {
    if let (Binary::Add, Some(layer)) = (op, reshaped_dense_layer(r, x)) {
        return fuse_bias_before_reshape(r, layer, x, constant);
    }
    let Some((linear, mut operands)) = r.sole_producer(x) else { return Ok(None) };
    let Some(elements) = r.as_constant(constant) else { return Ok(None) };
    let dims = r.dims(x);
    let Some(channel_axis) = channel_axis_if_linear(r, &linear, &operands, dims.len()) else { return Ok(None) };
    let channels = &dims[channel_axis];
    let varies_only_by_channel = (elements.shape().iter().enumerate())
        .all(|(axis, &size)| size == 1 || (axis == channel_axis && *channels == size.into()));
    let has_constant_parameters = operands[WEIGHTS..].iter().all(|&parameter| r.as_constant(parameter).is_some());
    if !(has_constant_parameters && elements.dtype().is_float() && varies_only_by_channel) {
        return Ok(None);
    }

    let vector = r.reshape(constant, vec![Dim::from(elements.shape()[channel_axis])])?;
    let is_first_bias = matches!(op, Binary::Add | Binary::Sub) && operands.len() <= BIAS;
    if is_first_bias {
        // A bias that is added as it is keeps the integers that it is stored as.
        let term = if op == Binary::Add { vector } else { r.binary(op, 0.0, vector)? };
        let bias = r.broadcast_to(term, vec![channels.clone()])?;
        if r.as_constant(bias).is_none() {
            return Ok(None);
        }
        operands.push(bias);
        return r.emit(linear, &operands).map(Some);
    }
    // Each new weight would be rounded to three digits or fewer, and errors that the model does not have add up.
    if elements.dtype().size() < 4 {
        return Ok(None);
    }
    match fold_into_parameters(r, op, operands, vector)? {
        Some(operands) => r.emit(linear, &operands).map(Some),
        None => Ok(None),
    }
}

/// The axis of the channels in the result, of this rank, of a convolution or a dense layer that has no activation.
fn channel_axis_if_linear(r: &Rewriter, op: &Prim, operands: &[ValueId], rank: usize) -> Option<usize> {
    match op {
        Prim::Conv(conv) if conv.activation == Activation::None => Some(conv.window.layout.channel_axis(rank)),
        Prim::ConvTranspose(conv) => Some(conv.window.layout.channel_axis(rank)),
        Prim::MatMul(matmul) if matmul.activation == Activation::None && r.rank(operands[WEIGHTS]) == 2 => {
            Some(rank - 1)
        }
        _ => None,
    }
}

/// The operands of a linear op, with `op` on its result and `vector` folded into the weights and any bias.
fn fold_into_parameters(
    r: &Rewriter,
    op: Binary,
    mut operands: Vec<ValueId>,
    vector: ValueId,
) -> Result<Option<Vec<ValueId>>> {
    match op {
        Binary::Mul | Binary::Div => {
            let Some(weights) = scaled_weights(r, op, operands[WEIGHTS], vector)? else { return Ok(None) };
            operands[WEIGHTS] = weights;
        }
        Binary::Add | Binary::Sub => {}
        _ => return Ok(None),
    }
    if let Some(&bias) = operands.get(BIAS) {
        let new_bias = r.binary(op, bias, vector)?;
        if largest_magnitude(r, bias)? > LARGEST_FOLDED_BIAS || largest_magnitude(r, new_bias)? > LARGEST_FOLDED_BIAS {
            return Ok(None);
        }
        operands[BIAS] = new_bias;
    }
    Ok(Some(operands))
}

/// The weights with a factor or divisor for each channel in them, if they stay in their type's range.
fn scaled_weights(r: &Rewriter, op: Binary, weights: ValueId, vector: ValueId) -> Result<Option<ValueId>> {
    let Some(constant) = r.as_constant(weights) else { return Ok(None) };
    if constant.is_encoded() {
        return trained::scaled_weights(r, op, weights, vector);
    }
    let largest_factor = largest_magnitude(r, r.binary(op, 1.0, vector)?)?;
    // An infinite factor inside the sum would meet zeros there and make NaN.
    if largest_factor.is_infinite() {
        return Ok(None);
    }
    let scaled = r.binary(op, weights, vector)?;
    let is_assumed_in_range = !constant.is_small() && ORDINARY_FACTORS.contains(&largest_factor);
    Ok((is_assumed_in_range || ORDINARY_WEIGHTS.contains(&largest_magnitude(r, scaled)?)).then_some(scaled))
}
