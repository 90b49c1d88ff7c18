//! Chooses the ops that compute in `float16`: all but those that could overflow, and those that decide an index.
//!
//! No sample is at hand, so this goes by the constants and the kinds of ops. An input, and the result of a layer, is
//! taken to lie within [`ORDINARY`]. From there each value gets a bound on its magnitude.

use std::collections::HashMap;

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::{Constant, DType, Result};
use tensorlathe_passes::Pipeline;

use crate::raise_many::regions_of;
use crate::target_limits::{IOS_WITH_FLOAT16_LSTM, LARGEST_FLOAT16, SMALLEST_NORMAL_FLOAT16, held_dtype};
use crate::write_weights::Scaled;

/// A picture's levels reach this far.
const ORDINARY: f64 = 255.0;
/// The bound of a value that needs the range of `float32`, and stays so under any usual factor.
const UNBOUNDED: f64 = 1e30;
/// A layer whose weights amplify by no more than this gives ordinary values.
const ORDINARY_GAIN: f64 = 32.0;
/// About so many of a layer's weights tell its gain.
const SAMPLED_WEIGHTS: usize = 4096;
const NAMES_SHOWN: usize = 3;
/// The remark on a node that computes in `float16` what the source does in `float32`.
const HALVED: &str = "float16";

const PRODUCTS: [&str; 5] = ["conv", "conv_transpose", "linear", "matmul", "lstm"];
/// Their results are small whatever their operands are.
const BOUNDED: &str = "atan cos erf instance_norm layer_norm log lstm relu6 sigmoid sigmoid_hard sign sin softmax tanh";
/// They only look at floats, and so take them as they come.
const OBSERVERS: &str = "argsort cast equal identity less less_equal reduce_argmax reduce_argmin shape topk";

fn is_among(ops: &str, op: &str) -> bool {
    ops.split(' ').any(|listed| listed == op)
}

pub fn is_halved(node: &Node) -> bool {
    node.remarks.iter().any(|(name, _)| name == HALVED)
}

/// Whether there is a product, or a table of floats, in the graph or in a region.
pub fn has_weights(raised: &Raised) -> bool {
    let is_table = |constant: &Constant| constant.dtype().is_float() && !constant.is_small();
    raised.graph.nodes.iter().any(|node| PRODUCTS.contains(&node.op.as_str()))
        || raised.graph.values.iter().any(|value| value.constant.as_ref().is_some_and(is_table))
        || raised.regions.iter().any(has_weights)
}

pub fn halve(raised: &mut Raised, ios: u32, pipeline: &Pipeline) -> Result<()> {
    let mut chooser = Chooser { ios, constants: HashMap::new(), kept: vec![] };
    chooser.mark(raised, &[])?;
    let count = chooser.kept.len();
    if count > 0 {
        let more = if count > NAMES_SHOWN { format!(" and {} more", count - NAMES_SHOWN) } else { String::new() };
        let names = chooser.kept[..count.min(NAMES_SHOWN)].join(", ");
        pipeline.warn(format!(
            "the result computes in float16, but for the ops that could overflow or that decide an index: {names}{more}"
        ));
    }
    Ok(())
}

/// What is presumed of a value's magnitude.
#[derive(Clone, Copy)]
struct Reach {
    largest: f64,
    /// For a weight, the root of the sum of its squares.
    length: f64,
    /// Whether it is a constant that `float16` would round to zero, or to few digits.
    is_tiny: bool,
    /// Whether it is the root of something that needs `float32`, such as a sum of squares. Dividing by that does too.
    is_norm: bool,
}

impl Reach {
    fn up_to(largest: f64) -> Self {
        Self { largest, length: 0.0, is_tiny: false, is_norm: false }
    }

    fn overflows(self) -> bool {
        self.largest > LARGEST_FLOAT16
    }

    /// Infinities are left out, since `float16` has them.
    fn of_constant(mut constant: &Constant) -> Result<Self> {
        if let Some(scaled) = Scaled::of(constant)? {
            let scales = Self::of_constant(&scaled.scales)?;
            // A typical code lies an eighth of their range from the zero point.
            let largest = scales.largest * f64::from(1_u32 << scaled.bits);
            return Ok(Self { largest, length: largest / 8.0 * (constant.count() as f64).sqrt(), ..scales });
        }
        while let Some(unmoved) = constant.reshaped_from().or(constant.transposed_from().map(|(source, _)| source)) {
            constant = unmoved;
        }
        let floats = constant.tensor()?.cast(DType::F32)?;
        let numbers = floats.words::<f32>();
        let largest = f64::from(largest_finite(numbers));
        // An odd step does not keep to one column of the weights.
        let step = (numbers.len() / SAMPLED_WEIGHTS) | 1;
        let sample = numbers.iter().step_by(step).filter(|number| number.is_finite());
        let squares = sample.map(|&number| f64::from(number).powi(2)).sum::<f64>() * step as f64;
        let is_tiny = largest > 0.0 && largest < SMALLEST_NORMAL_FLOAT16;
        Ok(Self { largest, length: squares.sqrt(), is_tiny, is_norm: false })
    }
}

/// Magnitudes are ordered as their bits are, and integers are compared many at a time.
fn largest_finite(numbers: &[f32]) -> f32 {
    const INFINITY: i32 = f32::INFINITY.to_bits() as i32;
    let mut largest = 0;
    for number in numbers {
        let bits = number.to_bits() as i32 & i32::MAX;
        let finite = if bits < INFINITY { bits } else { 0 };
        largest = if finite > largest { finite } else { largest };
    }
    f32::from_bits(largest as u32)
}

/// An operand of floats.
struct Operand {
    position: usize,
    value: ValueId,
    reach: Reach,
    constant: Option<Constant>,
}

struct Chooser {
    ios: u32,
    constants: HashMap<Constant, Reach>,
    /// The names of the nodes that stay in `float32`, to tell the user.
    kept: Vec<String>,
}

impl Chooser {
    /// Marks the nodes of a graph whose inputs reach so far, or are ordinary. Gives how far its outputs reach.
    fn mark(&mut self, raised: &mut Raised, inputs: &[Reach]) -> Result<f64> {
        let mut reaches = vec![Reach::up_to(ORDINARY); raised.types.len()];
        for (port, &reach) in raised.graph.inputs.iter().zip(inputs) {
            reaches[port.value.0] = reach;
        }
        let mut is_half: Vec<bool> = raised.types.iter().map(|ty| ty.dtype == DType::F16).collect();
        let decides_index = deciding_nodes(raised);
        for (position, decides_index) in decides_index.into_iter().enumerate() {
            let node = raised.graph.nodes[position].clone();
            let operands = self.float_operands(raised, &node, &reaches)?;
            let mut reach = result_reach(raised, &node, &operands);
            if node.op == "cond" {
                let captured = Vec::from_iter(node.inputs.iter().flatten().skip(1).map(|value| reaches[value.0]));
                for region in regions_of(&node) {
                    reach.largest = reach.largest.max(self.mark(&mut raised.regions[region], &captured)?);
                }
            }
            let gives_floats = node.outputs.iter().any(|value| raised.types[value.0].dtype.is_float());
            let needs_range = (gives_floats && (reach.overflows() || reach.is_norm))
                || operands.iter().any(|operand| operand.reach.overflows() || is_too_fine(&node, operand));
            let is_observer = is_among(OBSERVERS, &node.op) && !operands.is_empty();
            let halves = match node.op.as_str() {
                // What a loop carries may add up without a bound.
                "cond" | "while_loop" => false,
                "lstm" if self.ios < IOS_WITH_FLOAT16_LSTM => false,
                _ if is_observer => {
                    !needs_range
                        && operands.iter().all(|operand| operand.constant.is_some() || is_half[operand.value.0])
                }
                _ if needs_range || decides_index => {
                    self.kept.extend(gives_floats.then(|| format!("\"{}\"", node.name)));
                    false
                }
                _ => true,
            };
            for output in &node.outputs {
                reaches[output.0] = reach;
                is_half[output.0] |= halves;
            }
            if halves {
                raised.graph.nodes[position].remarks.push((HALVED.into(), Attr::Bool(true)));
            }
        }
        Ok(raised.graph.outputs.iter().map(|port| reaches[port.value.0].largest).fold(0.0, f64::max))
    }

    fn float_operands(&mut self, raised: &Raised, node: &Node, reaches: &[Reach]) -> Result<Vec<Operand>> {
        let mut operands = Vec::new();
        for (position, &value) in node.inputs.iter().enumerate() {
            let Some(value) = value.filter(|value| raised.types[value.0].dtype.is_float()) else { continue };
            let constant = raised.graph[value].constant.clone();
            let mut reach = reaches[value.0];
            if let Some(constant) = &constant {
                reach = self.constants.get(constant).copied().map_or_else(|| Reach::of_constant(constant), Ok)?;
                self.constants.insert(constant.clone(), reach);
            }
            operands.push(Operand { position, value, reach, constant });
        }
        Ok(operands)
    }
}

/// Whether an operand is, or may be, too near to zero for `float16` to serve this node. A tiny bias does no harm.
fn is_too_fine(node: &Node, operand: &Operand) -> bool {
    let is_bias = match node.op.as_str() {
        "select" | "concat" => false,
        "batch_norm" => operand.position == 4,
        _ => operand.position >= 2,
    };
    (operand.reach.is_tiny && !is_bias) || (operand.reach.is_norm && is_among("batch_norm mul real_div", &node.op))
}

/// For each node, whether its result is rounded to a whole number later on, with no layer between the two.
fn deciding_nodes(raised: &Raised) -> Vec<bool> {
    let mut is_deciding_value = vec![false; raised.types.len()];
    let mut is_deciding = vec![false; raised.graph.nodes.len()];
    for (position, node) in raised.graph.nodes.iter().enumerate().rev() {
        let result = raised.types[node.outputs[0].0].dtype;
        let rounds = matches!(node.op.as_str(), "floor" | "ceil" | "round" | "floor_div")
            || (node.op == "cast" && held_dtype(result) == DType::I32);
        let passes_on = result.is_float() && node.outputs.iter().any(|value| is_deciding_value[value.0]);
        is_deciding[position] = (rounds || passes_on) && !PRODUCTS.contains(&node.op.as_str());
        for value in node.inputs.iter().flatten() {
            is_deciding_value[value.0] |= is_deciding[position];
        }
    }
    is_deciding
}

fn result_reach(raised: &Raised, node: &Node, operands: &[Operand]) -> Reach {
    let op = node.op.as_str();
    let widest = operands.iter().map(|operand| operand.reach.largest).fold(0.0, f64::max);
    let has_norm = operands.iter().any(|operand| operand.reach.is_norm);
    let number = |name: &str| node.attr(name).and_then(Attr::as_float).map_or(0.0, |x| f64::from(x.abs()));
    let input_type = || node.inputs.first().copied().flatten().map(|value| &raised.types[value.0]);
    let largest = match (op, operands) {
        _ if is_among(BOUNDED, op) => ORDINARY,
        // Whole numbers past 2048 have gaps in `float16`.
        ("cast", []) if input_type().is_some_and(|ty| ty.dtype.size() > 1) => f64::from(i32::MAX),
        (_, []) => ORDINARY,
        ("sqrt" | "rsqrt", [x]) => return Reach { is_norm: x.reach.overflows(), ..Reach::up_to(ORDINARY) },
        ("reduce_l2_norm", _) => return Reach { is_norm: true, ..Reach::up_to(ORDINARY) },
        ("batch_norm", [x, _, _, scale, offset]) => offset.reach.largest.max(x.reach.largest * scale.reach.largest),
        ("exp", [x]) if is_clipped(raised, x.value) => x.reach.largest.exp(),
        ("mul" | "real_div", _) if has_norm => ORDINARY,
        ("mul", [x, y]) if x.value == y.value => UNBOUNDED,
        ("mul", [x, y]) if x.constant.is_some() || y.constant.is_some() => x.reach.largest * y.reach.largest,
        ("real_div", [x, Operand { constant: Some(divisor), .. }]) => x.reach.largest / smallest_magnitude(divisor),
        ("real_div", [_, divisor]) if divisor.reach.overflows() => ORDINARY,
        ("pow", [base, Operand { constant: Some(_), reach, .. }]) if reach.largest <= 1.0 => base.reach.largest,
        ("exp" | "pow" | "reduce_prod", _) => UNBOUNDED,
        // The tiny number guards a root, a logarithm or a division that is still to come.
        ("add" | "sub" | "maximum", _) if operands.iter().any(|operand| operand.reach.is_tiny) => {
            if has_norm {
                ORDINARY
            } else {
                UNBOUNDED
            }
        }
        ("clip", _) if number("alpha") > 0.0 && number("alpha") < SMALLEST_NORMAL_FLOAT16 && !has_norm => UNBOUNDED,
        ("clip", _) => widest.min(number("alpha").max(number("beta"))),
        ("pad", _) if number("constant_val").is_finite() => widest.max(number("constant_val")),
        ("reduce_sum" | "cumsum", [x]) => x.reach.largest * terms_in_sum(raised, node, x.value),
        ("conv" | "conv_transpose" | "linear" | "matmul", [x, Operand { constant: Some(weights), reach, .. }, ..]) => {
            let outputs = weights.shape().get(usize::from(op == "conv_transpose")).copied().unwrap_or(1);
            let gain = reach.length / (outputs as f64).sqrt();
            let is_ordinary = gain <= ORDINARY_GAIN && widest <= LARGEST_FLOAT16;
            if is_ordinary { ORDINARY } else { widest.max(x.reach.largest * gain) }
        }
        _ => widest,
    };
    let passes_norm_on = has_norm && is_among("add clip expand_dims maximum reshape squeeze tile", op);
    Reach { is_norm: passes_norm_on, ..Reach::up_to(largest.min(UNBOUNDED)) }
}

/// A clipped value's reach is certain, and any other is only presumed.
fn is_clipped(raised: &Raised, value: ValueId) -> bool {
    raised.graph.nodes.iter().any(|node| node.op == "clip" && node.outputs[0] == value)
}

fn smallest_magnitude(constant: &Constant) -> f64 {
    let numbers = constant.small().map(|tensor| tensor.to_floats()).unwrap_or_default();
    numbers.into_iter().map(f64::abs).reduce(f64::min).unwrap_or(1.0)
}

fn terms_in_sum(raised: &Raised, node: &Node, x: ValueId) -> f64 {
    let dims = &raised.types[x.0].dims;
    let axes = node.attr("axes").and_then(Attr::as_list).or(node.attr("axis").map(std::slice::from_ref));
    let length =
        |axis: &Attr| axis.as_int().and_then(|axis| dims[axis as usize].known()).map_or(UNBOUNDED, |n| n as f64);
    axes.unwrap_or_default().iter().map(length).product()
}
