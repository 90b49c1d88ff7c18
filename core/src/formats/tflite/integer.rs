//! Makes each float op between `DEQUANTIZE` and `QUANTIZE` an integer op, where LiteRT's quantization specification
//! has one for those grids. Any other stays as it is, which computes the same.

use crate::Result;
use crate::ir::{Coded, Constant, DType, Grid};
use crate::raise::Raised;
use crate::source::{Graph, Node, ValueId};

/// What an op asks of the grids around it.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The positions of its input and its bias, and its weights' axis of channels.
    Weighted(usize, usize, usize),
    Free,
    SameGrid,
    FixedOutput,
}

/// An op, with its version for `int8` and for `int16`. 0 is for a kernel that LiteRT lacks.
type Versions = (&'static str, i32, i32);

#[rustfmt::skip]
const OPS: &[(Kind, &[Versions])] = &[
    (Kind::Weighted(0, 2, 0), &[("CONV_2D", 3, 4), ("FULLY_CONNECTED", 4, 7)]),
    (Kind::Weighted(0, 2, 3), &[("DEPTHWISE_CONV_2D", 3, 5)]),
    (Kind::Weighted(2, 3, 0), &[("TRANSPOSE_CONV", 2, 3)]),
    (Kind::Free, &[
        ("ADD", 2, 3), ("SUB", 2, 5), ("MUL", 3, 4), ("MEAN", 2, 3), ("SUM", 2, 2), ("BATCH_MATMUL", 2, 3),
        ("RELU", 2, 3), ("RELU6", 2, 3), ("LEAKY_RELU", 1, 2), ("PRELU", 1, 0), ("HARD_SWISH", 1, 0), ("GELU", 2, 0),
        ("ELU", 1, 0), ("ABS", 2, 3), ("EXP", 2, 2), ("RSQRT", 2, 0),
    ]),
    (Kind::SameGrid, &[
        ("RESHAPE", 1, 1), ("TRANSPOSE", 2, 5), ("SLICE", 2, 4), ("STRIDED_SLICE", 2, 4), ("CONCATENATION", 2, 3),
        ("PAD", 2, 3), ("PADV2", 2, 3), ("MIRROR_PAD", 2, 3), ("GATHER", 2, 4), ("TILE", 3, 0), ("BROADCAST_TO", 3, 3),
        ("DEPTH_TO_SPACE", 2, 0), ("SPACE_TO_DEPTH", 2, 0), ("MAX_POOL_2D", 2, 3), ("AVERAGE_POOL_2D", 2, 3),
        ("RESIZE_BILINEAR", 2, 4), ("RESIZE_NEAREST_NEIGHBOR", 2, 4), ("MAXIMUM", 2, 3), ("MINIMUM", 2, 3),
        ("REDUCE_MAX", 2, 3), ("REDUCE_MIN", 2, 3), ("ARG_MAX", 2, 0), ("ARG_MIN", 2, 0),
    ]),
    (Kind::FixedOutput, &[("SOFTMAX", 2, 3), ("LOG_SOFTMAX", 2, 0), ("LOGISTIC", 2, 3), ("TANH", 2, 3)]),
];

/// XNNPACK fails on an op whose inputs' steps are this many times its output's.
const STEEPEST: f32 = 256.0;

fn kernel_of(op: &str, dtype: DType) -> Option<(Kind, i32)> {
    let (kind, &(_, narrow, wide)) =
        OPS.iter().find_map(|(kind, ops)| Some((*kind, ops.iter().find(|own| own.0 == op)?)))?;
    let version = match dtype {
        DType::I8 => narrow,
        DType::I16 => wide,
        DType::U8 => (!["BATCH_MATMUL", "ELU", "ABS", "EXP", "RSQRT"].contains(&op)).into(),
        _ => 0,
    };
    (version > 0).then_some((kind, version))
}

/// Whether LiteRT dequantizes from this grid.
pub fn is_native(grid: &Grid) -> bool {
    grid.bits() == 8 || (grid.dtype == DType::I16 && grid.zeros == [0])
}

pub fn has_kernel(op: &str, dtype: DType) -> bool {
    kernel_of(op, dtype).is_some()
}

/// The grid that the specification fixes for an op's output.
pub fn fixed_grid(op: &str, dtype: DType) -> Option<Grid> {
    let (scale, zero) = match op {
        "SOFTMAX" | "LOGISTIC" | "TANH" if dtype == DType::I16 => return Some(Grid::single(dtype, 1.0 / 32768.0, 0)),
        "SOFTMAX" | "LOGISTIC" => (1.0 / 256.0, -128),
        "TANH" => (1.0 / 128.0, 0),
        "LOG_SOFTMAX" => (1.0 / 16.0, 127),
        _ => return None,
    };
    Grid::single(DType::I8, scale, zero).in_dtype(dtype)
}

/// The version that a node needs for its quantized operands.
pub fn version_of(raised: &Raised, node: &Node) -> i32 {
    let grids = || node.inputs.iter().flatten().filter_map(|&value| raised.grid(value));
    let (Some(first), output) = (grids().next(), node.outputs.first().map(|value| raised.types[value.0].dtype)) else {
        let is_half = node.inputs.iter().flatten().any(|value| raised.types[value.0].dtype == DType::F16);
        return if is_half && node.op == "DEQUANTIZE" { 3 } else { 1 };
    };
    match (node.op.as_str(), output == Some(DType::F32)) {
        ("DEQUANTIZE", _) if !first.is_single() => 5,
        ("DEQUANTIZE", _) => 1 + i32::from(first.dtype != DType::U8) + i32::from(first.dtype == DType::I16),
        ("QUANTIZE", _) => 1 + i32::from(first.dtype == DType::I16 || output == Some(DType::I16)),
        ("CONV_2D", true) => 5,
        ("DEPTHWISE_CONV_2D", true) => 6,
        ("FULLY_CONNECTED", true) => 12,
        (op, _) => {
            let dtype = output.filter(|own| own.size() <= 2).unwrap_or(first.dtype);
            kernel_of(op, dtype).map_or(1, |(_, version)| version)
        }
    }
}

/// Hands grids on through the ops that only move integers. An input or an output may lie behind one.
fn share_grids(graph: &mut Graph) {
    let moves = |node: &&Node| kernel_of(&node.op, DType::I8).is_some_and(|own| own.0 == Kind::SameGrid);
    let ends = graph.nodes.iter().filter(moves).filter_map(|node| Some([node.inputs[0]?, node.outputs[0]]));
    let ends: Vec<_> = ends.filter(|&[a, b]| graph[a].stored.dtype == graph[b].stored.dtype).collect();
    for [from, to] in ends.iter().copied().chain(ends.iter().rev().map(|&[a, b]| [b, a])) {
        graph[to].quantization = graph[to].quantization.take().or(graph[from].quantization.clone());
    }
}

pub fn fuse(raised: &mut Raised) -> Result<()> {
    share_grids(&mut raised.graph);
    let (mut nodes, producers) = (raised.graph.nodes.clone(), raised.graph.producers());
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
            (node.inputs, node.outputs) = (inputs, vec![output]);
            if raised.types[output.0].dtype == DType::I16 && ["ADD", "SUB"].contains(&node.op.as_str()) {
                node.attrs.push(("pot_scale_int16".into(), false.into()));
            }
            quantizer.into_iter().for_each(|user| nodes[user].op.clear());
        } else if let Some(weights) = hybrid_weights(raised, &node)? {
            node.inputs[1] = Some(add_coded(raised, &node, 1, weights));
            node.attrs.push(("asymmetric_quantize_inputs".into(), true.into()));
        }
        raised.graph.nodes.push(node);
    }
    raised.decode_constants(&|raised, value, coded| {
        let name = format!("{}/stored", raised.graph[value].name);
        let inputs = coded.grid.as_ref().is_none_or(is_native).then(|| vec![Some(store(raised, name, coded.clone()))]);
        Ok(inputs.map(|inputs| Node { op: "DEQUANTIZE".into(), inputs, ..Node::default() }))
    })
}

fn requantizes(raised: &Raised, from: ValueId, to: ValueId) -> bool {
    let (Some(from), Some(to)) = (raised.grid(from), raised.grid(to)) else { return false };
    // XNNPACK's range.
    let is_gentle = (1.0 / 256.0..=128.0).contains(&(from.scales[0] / to.scales[0]));
    is_gentle && from.bits() == to.bits()
}

fn store(raised: &mut Raised, name: String, coded: Coded) -> ValueId {
    let value = raised.add_constant(name, coded.values);
    raised.graph[value].quantization = coded.grid.as_ref().map(|grid| Box::new(grid.into()));
    value
}

/// Adds a tensor to take the place of one of a node's inputs.
fn add_coded(raised: &mut Raised, node: &Node, position: usize, coded: Coded) -> ValueId {
    let name = node.inputs[position].map(|value| raised.graph[value].name.clone()).unwrap_or_default();
    store(raised, name, coded)
}

fn constant_at<'a>(raised: &'a Raised, node: &Node, position: usize) -> Option<&'a Constant> {
    raised.graph[(*node.inputs.get(position)?)?].constant.as_ref()
}

/// The weights' grid, if it suits an op on `dtype`.
fn weight_grid(raised: &Raised, node: &Node, dtype: DType, axis: usize) -> Option<Grid> {
    let grid = constant_at(raised, node, 1)?.coded()?.grid.as_ref()?;
    match dtype {
        DType::U8 => grid.in_dtype(dtype).filter(Grid::is_single),
        _ => grid.in_dtype(DType::I8).filter(|own| own.zeros.iter().all(|&zero| zero == 0)),
    }
    .filter(|grid| grid.is_single() || grid.axis == axis)
}

/// Weights for a kernel that takes floats and quantizes them as it goes.
fn hybrid_weights(raised: &Raised, node: &Node) -> Result<Option<Coded>> {
    let Some(weights) = constant_at(raised, node, 1).filter(|own| own.coded().is_some_and(|own| own.is_hybrid)) else {
        return Ok(None);
    };
    let is_grouped = node.inputs[0].is_some_and(|x| raised.types[x.0].dims.last() != weights.ty().dims.last());
    let grid = match node.op.as_str() {
        "CONV_2D" | "FULLY_CONNECTED" if !is_grouped => weight_grid(raised, node, DType::I8, 0),
        "DEPTHWISE_CONV_2D" => weight_grid(raised, node, DType::I8, 3).filter(|grid| !grid.is_single()),
        _ => None,
    };
    grid.map(|grid| Coded::rounded(weights, grid)).transpose()
}

/// The inputs of the integer op that gives `output`, if there is such an op.
fn integer_inputs(
    raised: &mut Raised,
    node: &Node,
    output: ValueId,
    integers: &dyn Fn(ValueId) -> Option<ValueId>,
) -> Result<Option<Vec<Option<ValueId>>>> {
    let Some(grids) = input_grids(raised, node, output, integers) else { return Ok(None) };
    let mut inputs = node.inputs.clone();
    for (position, grid) in grids {
        inputs[position] = match constant_at(raised, node, position) {
            Some(constant) if grid.bits() > 16 && !holds_all(constant, &grid)? => return Ok(None),
            Some(constant) => Some(Coded::rounded(constant, grid)?).map(|own| add_coded(raised, node, position, own)),
            None => inputs[position].and_then(integers),
        };
    }
    Ok(Some(inputs))
}

/// Whether a bias fits its integers.
fn holds_all(bias: &Constant, grid: &Grid) -> Result<bool> {
    let fits = |(x, &scale): (f64, &f32)| (x / f64::from(scale)).abs() < grid.dtype.range().1.min(2f64.powi(46));
    Ok(bias.tensor()?.to_floats().into_iter().zip(grid.scales.iter().cycle()).all(fits))
}

/// Each float input's position and grid, if the grids suit the op's kernel.
fn input_grids(
    raised: &Raised,
    node: &Node,
    output: ValueId,
    integers: &dyn Fn(ValueId) -> Option<ValueId>,
) -> Option<Vec<(usize, Grid)>> {
    let given = |position: usize| raised.grid(integers(node.inputs[position]?)?);
    let out = if node.op.starts_with("ARG_") { given(0)? } else { raised.grid(output)? };
    let (kind, _) = kernel_of(&node.op, out.dtype)?;
    let is_float = |position: &usize| node.inputs[*position].is_some_and(|own| raised.types[own.0].dtype.is_float());
    let grid_at = |position: usize| match (kind, constant_at(raised, node, position)) {
        (Kind::Weighted(x, ..), _) if position == x => given(x),
        (Kind::Weighted(.., axis), _) if position == 1 => weight_grid(raised, node, out.dtype, axis),
        (Kind::Weighted(x, _, axis), Some(_)) => {
            let (step, weights) = (given(x)?.scales[0], weight_grid(raised, node, out.dtype, axis)?.scales);
            let dtype = if out.dtype == DType::I16 { DType::I64 } else { DType::I32 };
            let (zeros, scales) = (vec![0; weights.len()], weights.iter().map(|own| own * step).collect());
            Some(Grid { dtype, scales, zeros, axis: 0 })
        }
        (Kind::Weighted(..), None) => None,
        // The result is rounded to this grid anyway.
        (Kind::SameGrid, Some(_)) => Some(out.clone()),
        (_, Some(constant)) => constant.coded()?.grid.as_ref()?.in_dtype(out.dtype).filter(Grid::is_single),
        (_, None) => given(position),
    };
    let grids = (0..node.inputs.len()).filter(is_float).map(|position| Some((position, grid_at(position)?)));
    let grids: Vec<(usize, Grid)> = grids.collect::<Option<_>>()?;
    let is_weights = |position: usize| matches!(kind, Kind::Weighted(x, ..) if position != x);
    let has_the_type = |grid: &Grid| grid.dtype == out.dtype && (out.dtype != DType::I16 || grid.zeros == [0]);
    let steps = || grids.iter().take(2).map(|(_, grid)| grid.scales.iter().copied().fold(0.0, f32::max));
    let suits = match kind {
        Kind::SameGrid => grids.iter().all(|(_, grid)| *grid == out),
        Kind::FixedOutput => {
            // Past these, the kernels' fixed-point multipliers overflow.
            let usable = 1e-7..if out.dtype == DType::I16 { 2.0 } else { 16.0 };
            fixed_grid(&node.op, out.dtype).as_ref() == Some(&out) && steps().all(|step| usable.contains(&step))
        }
        Kind::Weighted(..) => steps().product::<f32>() < STEEPEST * out.scales[0],
        Kind::Free if node.op.ends_with("MUL") => steps().product::<f32>() < STEEPEST * out.scales[0],
        Kind::Free if node.op == "RSQRT" || node.op == "EXP" => true,
        Kind::Free => steps().all(|step| step < STEEPEST * out.scales[0]),
    };
    (suits && grids.iter().all(|(position, grid)| is_weights(*position) || has_the_type(grid))).then_some(grids)
}
