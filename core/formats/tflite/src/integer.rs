//! Makes each float op between `DEQUANTIZE` and `QUANTIZE` an integer op, where LiteRT's quantization specification
//! has one for those grids. Any other stays as it is, which computes the same.

use tensorlathe_builder::quantized_form;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Graph, Node, ValueId};
use tensorlathe_ir::{Constant, DType, Dim, Quantization, Result, StoredForm, Tensor};
use tensorlathe_passes::accumulators::{self, LARGEST_SUM};

/// What an op asks of the grids around it.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The positions of its input and its bias, and its weights' axis of channels.
    Weighted(usize, usize, usize),
    Free,
    SameQuantization,
    FixedOutput,
}

/// The ops that have a kernel for `int8`.
const OPS: &[(Kind, &str)] = &[
    (Kind::Weighted(0, 2, 0), "CONV_2D FULLY_CONNECTED"),
    (Kind::Weighted(0, 2, 3), "DEPTHWISE_CONV_2D"),
    (Kind::Weighted(2, 3, 0), "TRANSPOSE_CONV"),
    (Kind::Free, "ADD SUB MUL MEAN SUM BATCH_MATMUL RELU RELU6 LEAKY_RELU PRELU HARD_SWISH GELU ELU ABS EXP RSQRT"),
    (
        Kind::SameQuantization,
        "RESHAPE TRANSPOSE SLICE STRIDED_SLICE CONCATENATION PAD PADV2 MIRROR_PAD GATHER TILE BROADCAST_TO \
         DEPTH_TO_SPACE SPACE_TO_DEPTH MAX_POOL_2D AVERAGE_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR MAXIMUM \
         MINIMUM REDUCE_MAX REDUCE_MIN ARG_MAX ARG_MIN",
    ),
    (Kind::FixedOutput, "SOFTMAX LOG_SOFTMAX LOGISTIC TANH"),
];
const WITHOUT_INT16: &str =
    "PRELU HARD_SWISH GELU ELU RSQRT TILE DEPTH_TO_SPACE SPACE_TO_DEPTH ARG_MAX ARG_MIN LOG_SOFTMAX";
const WITHOUT_UINT8: &str = "BATCH_MATMUL ELU ABS EXP RSQRT";

/// XNNPACK fails on an op whose inputs' steps are this many times its output's.
const STEEPEST: f32 = 256.0;
/// In pixels.
const MOST_DRIFT: f64 = 1.0 / 32.0;

fn kernel_of(op: &str, dtype: DType) -> Option<Kind> {
    let is_among = |ops: &str| ops.split_whitespace().any(|name| name == op);
    let lacking = match dtype {
        DType::I8 => "",
        DType::I16 => WITHOUT_INT16,
        DType::U8 => WITHOUT_UINT8,
        _ => return None,
    };
    OPS.iter().find(|(_, ops)| is_among(ops) && !is_among(lacking)).map(|(kind, _)| *kind)
}

/// Whether LiteRT dequantizes from this grid.
pub fn is_native(quantization: &Quantization) -> bool {
    quantization.bits() == 8 || (quantization.dtype == DType::I16 && quantization.zeros == [0])
}

pub fn has_kernel(op: &str, dtype: DType) -> bool {
    kernel_of(op, dtype).is_some()
}

/// Whether the integer kernel of a bilinear resize reads from the wrong places, at some size. It holds the ratio of the
/// sizes in 1,024ths, and the error of that adds up along the axis.
pub fn resize_drifts(input: &Dim, output: &Dim, aligns_corners: bool) -> bool {
    let shortened_by = i64::from(aligns_corners);
    let from = input - shortened_by;
    let to = output - shortened_by;
    if let (Some(from), Some(to)) = (from.known(), to.known()) {
        let ratio = from as f64 / to as f64;
        return !input.is(1) && (ratio - (1024.0 * ratio).round() / 1024.0).abs() * to as f64 > MOST_DRIFT;
    }
    let is_exact = (0..=10).any(|power| &from * (1i64 << power) == to) || (1..=16i64).any(|times| &to * times == from);
    !input.is(1) && !is_exact
}

/// The grid that the specification fixes for an op's output.
pub fn fixed_quantization(op: &str, dtype: DType) -> Option<Quantization> {
    let (scale, zero) = match op {
        "SOFTMAX" | "LOGISTIC" | "TANH" if dtype == DType::I16 => {
            return Some(Quantization::single(dtype, 1.0 / 32768.0, 0));
        }
        "SOFTMAX" | "LOGISTIC" => (1.0 / 256.0, -128),
        "TANH" => (1.0 / 128.0, 0),
        "LOG_SOFTMAX" => (1.0 / 16.0, 127),
        _ => return None,
    };
    Quantization::single(DType::I8, scale, zero).in_dtype(dtype)
}

/// Hands grids on through the ops that only move integers. An input or an output may lie behind one.
fn share_quantizations(graph: &mut Graph) {
    let moves = |node: &&Node| kernel_of(&node.op, DType::I8) == Some(Kind::SameQuantization);
    let ends = graph.nodes.iter().filter(moves).filter_map(|node| Some([node.inputs[0]?, node.outputs[0]]));
    let ends: Vec<_> = ends.filter(|&[a, b]| graph[a].stored.dtype == graph[b].stored.dtype).collect();
    for [from, to] in ends.iter().copied().chain(ends.iter().rev().map(|&[a, b]| [b, a])) {
        graph[to].quantization = graph[to].quantization.take().or(graph[from].quantization.clone());
    }
}

pub fn fuse(raised: &mut Raised) -> Result<()> {
    share_quantizations(&mut raised.graph);
    let mut nodes = raised.graph.nodes.clone();
    let producers = raised.graph.producers();
    let mut users = vec![vec![]; raised.graph.values.len()];
    for (at, node) in nodes.iter().enumerate() {
        node.inputs.iter().flatten().for_each(|value| users[value.0].push(Some(at)));
    }
    raised.graph.outputs.iter().for_each(|port| users[port.value.0].push(None));
    let given = std::mem::take(&mut raised.graph.nodes);
    let integers = |value: ValueId| {
        given[producers[value.0]?]
            .inputs
            .first()
            .copied()?
            .filter(|_| producers[value.0].is_some_and(|at| given[at].op == "DEQUANTIZE"))
    };
    for at in 0..nodes.len() {
        let (mut node, quantizer) = match (std::mem::take(&mut nodes[at]), &users[given[at].outputs[0].0][..]) {
            (node, _) if node.op.is_empty() => continue,
            (node, &[Some(user)]) if given[user].op == "QUANTIZE" => (node, Some(user)),
            (node, _) => (node, None),
        };
        let output = quantizer.map_or(node.outputs[0], |user| given[user].outputs[0]);
        if node.op == "QUANTIZE" {
            let from = node.inputs[0].and_then(integers).filter(|&q| requantizes(raised, q, node.outputs[0]));
            node.inputs[0] = from.or(node.inputs[0]);
        } else if let Some(inputs) = integer_inputs(raised, &node, output, &integers)? {
            node.inputs = inputs;
            node.outputs = vec![output];
            if raised.types[output.0].dtype == DType::I16 && ["ADD", "SUB"].contains(&node.op.as_str()) {
                node.attrs.push(("pot_scale_int16".into(), false.into()));
            }
            quantizer.into_iter().for_each(|user| nodes[user].op.clear());
        } else if let Some(weights) = hybrid_weights(raised, &node)? {
            node.inputs[1] = Some(add_stored_form(raised, &node, 1, weights));
            node.attrs.push(("asymmetric_quantize_inputs".into(), true.into()));
        }
        raised.graph.nodes.push(node);
    }
    raised.decode_constants(&|raised, value, stored_form| {
        let name = format!("{}/stored", raised.graph[value].name);
        let inputs = stored_form
            .quantization
            .as_ref()
            .is_none_or(is_native)
            .then(|| vec![Some(store(raised, name, stored_form.clone()))]);
        Ok(inputs.map(|inputs| Node { op: "DEQUANTIZE".into(), inputs, ..Node::default() }))
    })
}

fn requantizes(raised: &Raised, from: ValueId, to: ValueId) -> bool {
    let (Some(from), Some(to)) = (raised.quantization(from), raised.quantization(to)) else { return false };
    // XNNPACK's range.
    let is_gentle = (1.0 / 256.0..=128.0).contains(&(from.scales[0] / to.scales[0]));
    is_gentle && from.bits() == to.bits()
}

fn store(raised: &mut Raised, name: String, stored_form: StoredForm) -> ValueId {
    let value = raised.add_constant(name, stored_form.values);
    raised.graph[value].quantization =
        stored_form.quantization.as_ref().map(|quantization| Box::new(quantization.into()));
    value
}

/// Adds a tensor to take the place of one of a node's inputs.
fn add_stored_form(raised: &mut Raised, node: &Node, position: usize, stored_form: StoredForm) -> ValueId {
    let name = node.inputs[position].map(|value| raised.graph[value].name.clone()).unwrap_or_default();
    store(raised, name, stored_form)
}

fn constant_at<'a>(raised: &'a Raised, node: &Node, position: usize) -> Option<&'a Constant> {
    raised.graph[(*node.inputs.get(position)?)?].constant.as_ref()
}

/// The weights' grid, if it suits an op on `dtype`.
fn weight_quantization(raised: &Raised, node: &Node, dtype: DType, axis: usize) -> Option<Quantization> {
    let quantization = constant_at(raised, node, 1)?.stored_form()?.quantization.as_ref()?;
    match dtype {
        DType::U8 => quantization.in_dtype(dtype).filter(Quantization::is_single),
        _ => quantization.in_dtype(DType::I8).filter(|own| own.zeros.iter().all(|&zero| zero == 0)),
    }
    .filter(|quantization| quantization.is_single() || quantization.axis == axis)
}

/// Weights for a kernel that takes floats and quantizes them as it goes.
fn hybrid_weights(raised: &Raised, node: &Node) -> Result<Option<StoredForm>> {
    let Some(weights) = constant_at(raised, node, 1).filter(|own| own.stored_form().is_some_and(|own| own.is_hybrid))
    else {
        return Ok(None);
    };
    let is_grouped = node.inputs[0].is_some_and(|x| raised.types[x.0].dims.last() != weights.ty().dims.last());
    let quantization = match node.op.as_str() {
        "CONV_2D" | "FULLY_CONNECTED" if !is_grouped => weight_quantization(raised, node, DType::I8, 0),
        "DEPTHWISE_CONV_2D" => {
            weight_quantization(raised, node, DType::I8, 3).filter(|quantization| !quantization.is_single())
        }
        _ => None,
    };
    let Some(stored_form) = quantization.map(|quantization| quantized_form(weights, quantization)).transpose()? else {
        return Ok(None);
    };
    Ok((node.op == "DEPTHWISE_CONV_2D" || !row_sums_overflow(&stored_form.values)?).then_some(stored_form))
}

/// On x86, LiteRT's own kernels add up a row of weights in eight lanes of 16 bits, each taking two of every 16 weights.
fn row_sums_overflow(weights: &Constant) -> Result<bool> {
    let length: usize = weights.shape()[1..].iter().product();
    if length / 8 * 128 <= i16::MAX as usize {
        return Ok(false);
    }
    let overflows = |row: &[i8]| {
        let mut lanes = [0i64; 8];
        row.iter().enumerate().for_each(|(at, &weight)| lanes[at / 2 % 8] += i64::from(weight));
        lanes.into_iter().any(|sum| i16::try_from(sum).is_err())
    };
    Ok(weights.tensor()?.words::<i8>().chunks(length).any(overflows))
}

/// The inputs of the integer op that gives `output`, if there is such an op.
fn integer_inputs(
    raised: &mut Raised,
    node: &Node,
    output: ValueId,
    integers: &dyn Fn(ValueId) -> Option<ValueId>,
) -> Result<Option<Vec<Option<ValueId>>>> {
    let Some(quantizations) = input_quantizations(raised, node, output, integers) else { return Ok(None) };
    if can_overflow(raised, node, &quantizations)? || is_drifting_resize(raised, node) {
        return Ok(None);
    }
    let mut inputs = node.inputs.clone();
    if let Some((position, bias)) = missing_wide_bias(raised, node, &quantizations)? {
        inputs.resize(position + 1, None);
        inputs[position] = Some(store(raised, format!("{}/bias", raised.graph[output].name), bias));
    }
    for (position, quantization) in quantizations {
        inputs[position] = match constant_at(raised, node, position) {
            Some(constant) if quantization.bits() > 16 && !holds_all(constant, &quantization)? => return Ok(None),
            Some(constant) => {
                Some(quantized_form(constant, quantization)?).map(|own| add_stored_form(raised, node, position, own))
            }
            None => inputs[position].and_then(integers),
        };
    }
    Ok(Some(inputs))
}

fn is_drifting_resize(raised: &Raised, node: &Node) -> bool {
    let ("RESIZE_BILINEAR", Some(Some(x))) = (node.op.as_str(), node.inputs.first()) else { return false };
    let aligns_corners = node.attr("align_corners") == Some(&true.into());
    let mut sides = raised.types[x.0].dims.iter().zip(&raised.types[node.outputs[0].0].dims);
    sides.any(|(input, output)| resize_drifts(input, output, aligns_corners))
}

/// For an op with weights: the positions of its input and its bias, and its weights' axis of channels.
fn weighted(node: &Node) -> Option<(usize, usize, usize)> {
    let Kind::Weighted(x, bias, axis) = kernel_of(&node.op, DType::I8)? else { return None };
    Some((x, bias, axis))
}

fn quantization_at(quantizations: &[(usize, Quantization)], position: usize) -> Option<&Quantization> {
    quantizations.iter().find(|(at, _)| *at == position).map(|(_, quantization)| quantization)
}

/// Whether some input would overflow the integer kernel's sums of 32 bits.
fn can_overflow(raised: &Raised, node: &Node, quantizations: &[(usize, Quantization)]) -> Result<bool> {
    if let Some((x, _, axis)) = weighted(node) {
        let input = quantization_at(quantizations, x).filter(|quantization| quantization.bits() == 8);
        let (Some(input), Some(quantization), Some(weights)) =
            (input, quantization_at(quantizations, 1), constant_at(raised, node, 1))
        else {
            return Ok(false);
        };
        let sums = accumulators::largest_sums(weights, axis, accumulators::reach(input))?.unwrap_or_default();
        return Ok(sums
            .iter()
            .zip(quantization.scales.iter().cycle())
            .any(|(sum, &scale)| sum / f64::from(scale) > LARGEST_SUM));
    }
    let (Some(Some(x)), Some(input)) = (node.inputs.first(), quantization_at(quantizations, 0)) else {
        return Ok(false);
    };
    let dims = &raised.types[x.0].dims;
    let terms = match node.op.as_str() {
        "MEAN" | "SUM" => {
            let axes = constant_at(raised, node, 1).map(Constant::tensor).transpose()?;
            Dim::product(axes.iter().flat_map(Tensor::to_ints).filter_map(|axis| dims.get(axis as usize)))
        }
        "AVERAGE_POOL_2D" => {
            let sides = ["filter_height", "filter_width"].map(|name| node.attr(name).and_then(|side| side.as_int()));
            sides.into_iter().flatten().fold(Dim::ONE, |all, side| all * side)
        }
        "BATCH_MATMUL" if input.bits() == 8 => {
            return Ok(dims.last().and_then(Dim::known).is_some_and(accumulators::product_overflows));
        }
        _ => return Ok(false),
    };
    Ok(accumulators::sum_overflows(&terms, input.dtype))
}

/// A bias of zeros, and its position, for an op on 16 bits that has none. LiteRT adds in 64 bits only if the bias has.
fn missing_wide_bias(
    raised: &Raised,
    node: &Node,
    quantizations: &[(usize, Quantization)],
) -> Result<Option<(usize, StoredForm)>> {
    let Some((x, bias, axis)) = weighted(node).filter(|&(_, bias, _)| quantization_at(quantizations, bias).is_none())
    else {
        return Ok(None);
    };
    let input = quantization_at(quantizations, x).filter(|quantization| quantization.dtype == DType::I16);
    let (Some(input), Some(quantization), Some(weights)) =
        (input, quantization_at(quantizations, 1), constant_at(raised, node, 1))
    else {
        return Ok(None);
    };
    let channels = weights.shape()[axis];
    let values = Tensor::new(&[channels], vec![0i64; channels])?.into();
    Ok(Some((
        bias,
        StoredForm { values, quantization: Some(bias_quantization(input, quantization)), is_hybrid: false },
    )))
}

fn bias_quantization(input: &Quantization, weights: &Quantization) -> Quantization {
    let dtype = if input.dtype == DType::I16 { DType::I64 } else { DType::I32 };
    let scales = weights.scales.iter().map(|scale| scale * input.scales[0]).collect();
    Quantization { dtype, scales, zeros: vec![0; weights.scales.len()], axis: 0 }
}

/// Whether a bias fits its integers.
fn holds_all(bias: &Constant, quantization: &Quantization) -> Result<bool> {
    let fits =
        |(x, &scale): (f64, &f32)| (x / f64::from(scale)).abs() < quantization.dtype.range().1.min(2f64.powi(46));
    Ok(bias.tensor()?.to_floats().into_iter().zip(quantization.scales.iter().cycle()).all(fits))
}

/// Each float input's position and grid, if the grids suit the op's kernel.
fn input_quantizations(
    raised: &Raised,
    node: &Node,
    output: ValueId,
    integers: &dyn Fn(ValueId) -> Option<ValueId>,
) -> Option<Vec<(usize, Quantization)>> {
    let given = |position: usize| raised.quantization(integers(node.inputs[position]?)?);
    let out = if node.op.starts_with("ARG_") { given(0)? } else { raised.quantization(output)? };
    let kind = kernel_of(&node.op, out.dtype)?;
    let is_float = |position: &usize| node.inputs[*position].is_some_and(|own| raised.types[own.0].dtype.is_float());
    let quantization_at = |position: usize| match (kind, constant_at(raised, node, position)) {
        (Kind::Weighted(x, ..), _) if position == x => given(x),
        (Kind::Weighted(.., axis), _) if position == 1 => weight_quantization(raised, node, out.dtype, axis),
        (Kind::Weighted(x, _, axis), Some(_)) => {
            Some(bias_quantization(&given(x)?, &weight_quantization(raised, node, out.dtype, axis)?))
        }
        (Kind::Weighted(..), None) => None,
        // The result is rounded to this grid anyway.
        (Kind::SameQuantization, Some(_)) => Some(out.clone()),
        (_, Some(constant)) => {
            constant.stored_form()?.quantization.as_ref()?.in_dtype(out.dtype).filter(Quantization::is_single)
        }
        (_, None) => given(position),
    };
    let quantizations =
        (0..node.inputs.len()).filter(is_float).map(|position| Some((position, quantization_at(position)?)));
    let quantizations: Vec<(usize, Quantization)> = quantizations.collect::<Option<_>>()?;
    let is_weights = |position: usize| matches!(kind, Kind::Weighted(x, ..) if position != x);
    let has_the_type = |quantization: &Quantization| {
        quantization.dtype == out.dtype && (out.dtype != DType::I16 || quantization.zeros == [0])
    };
    let steps = || {
        quantizations.iter().take(2).map(|(_, quantization)| quantization.scales.iter().copied().fold(0.0, f32::max))
    };
    let suits = match kind {
        Kind::SameQuantization => quantizations.iter().all(|(_, quantization)| *quantization == out),
        Kind::FixedOutput => {
            // Past these, the kernels' fixed-point multipliers overflow.
            let usable = 1e-7..if out.dtype == DType::I16 { 2.0 } else { 16.0 };
            fixed_quantization(&node.op, out.dtype).as_ref() == Some(&out) && steps().all(|step| usable.contains(&step))
        }
        Kind::Weighted(..) => steps().product::<f32>() < STEEPEST * out.scales[0],
        Kind::Free if node.op.ends_with("MUL") => steps().product::<f32>() < STEEPEST * out.scales[0],
        Kind::Free if node.op == "RSQRT" || node.op == "EXP" => true,
        Kind::Free => steps().all(|step| step < STEEPEST * out.scales[0]),
    };
    (suits && quantizations.iter().all(|(position, quantization)| is_weights(*position) || has_the_type(quantization)))
        .then_some(quantizations)
}
