//! Finds the layers that are a function of one tensor, such as GELU or a layer normalization.
//!
//! Each exporter spells them differently, so they are known by their values. A probe of four numbers is put in a tensor
//! shortly before a telling op, such as `Erf` or `Rsqrt`, and is run forwards through whatever depends on it alone.

use std::f32::consts::FRAC_2_SQRT_PI;

use tensorlathe_ir::Dim;

use crate::grouping::{Grouping, MOST_MEMBERS};
use crate::layer_kind::LayerKind;
use crate::operations::Operation;
use crate::outline::ROOT;

type Values = [f32; 4];

const PROBE: Values = [-2.0, -0.5, 1.0, 3.5];
const NORMALIZED: Values = [-1.2309, -0.4924, 0.2462, 1.4771];
/// What each layer makes of the probe.
const RESULTS: [(LayerKind, Values); 6] = [
    (LayerKind::Gelu, [-0.0455, -0.1543, 0.8413, 3.4992]),
    (LayerKind::QuickGelu, [-0.0643, -0.1496, 0.8458, 3.491]),
    (LayerKind::Silu, [-0.2384, -0.1888, 0.7311, 3.3974]),
    (LayerKind::Softmax, [0.0037, 0.0166, 0.0743, 0.9054]),
    (LayerKind::LayerNorm, NORMALIZED),
    (LayerKind::RmsNorm, [-0.9562, -0.239, 0.4781, 1.6733]),
];
/// This allows for GELU's approximation by `tanh`, and for a normalization's epsilon.
const TOLERANCE: f32 = 0.003;
/// A formula's operand is sought among this many tensors before its telling op.
const MOST_STARTS: usize = 16;
/// The search ends once it has tried this many nodes for each item of the model, so that it takes linear time.
const STEPS_PER_ITEM: usize = 16;
const LEAST_STEPS: usize = 10_000;

/// A node that the probe has reached. The first is the producer of the tensor that it was put in.
struct Step {
    node: usize,
    flow: usize,
    values: Values,
    /// A bit for each step that it depends on, itself included.
    ancestors: u128,
    /// Whether it depends on a weight, which was taken to change nothing.
    has_weights: bool,
}

struct Formula {
    kind: LayerKind,
    nodes: Vec<usize>,
    /// Whether it is a normalization over more or other axes than the last.
    is_over_other_axes: bool,
}

/// The search around one telling op.
struct Search<'a> {
    grouping: &'a Grouping<'a>,
    anchor: usize,
    steps: Vec<Step>,
    steps_left: &'a mut usize,
}

pub fn find_formulas(grouping: &mut Grouping) {
    use Operation::{Erf, Erfc, Exp, NormalizeRows, Pow, Reshape, Rsqrt, Sigmoid, Sqrt, Standardize, Tanh, Transpose};
    let item_count = grouping.outline.items.len();
    let mut steps_left = LEAST_STEPS + STEPS_PER_ITEM * item_count;
    for anchor in 0..item_count {
        let operation = grouping.operation(anchor);
        let is_telling =
            matches!(operation, Erf | Erfc | Tanh | Sigmoid | Exp | Sqrt | Rsqrt | Pow | NormalizeRows | Standardize);
        if is_telling
            && grouping.is_unit(anchor)
            && let Some(formula) = (Search { grouping, anchor, steps: vec![], steps_left: &mut steps_left }).run()
        {
            let Formula { kind, mut nodes, is_over_other_axes } = formula;
            if rearranges(grouping, &nodes) {
                grouping.absorb(&mut nodes, |source, _| matches!(source, Reshape | Transpose));
            }
            grouping.gather(if is_over_other_axes { LayerKind::Normalization } else { kind }, nodes);
        }
    }
}

impl Search<'_> {
    /// Tries the tensors before the anchor, nearest first.
    fn run(mut self) -> Option<Formula> {
        let grouping = self.grouping;
        let outline = &*grouping.outline;
        let operation = grouping.operation(self.anchor);
        let mut found = None;
        let mut starts = outline.items[self.anchor].inputs.clone();
        for index in 0..MOST_STARTS {
            let Some(&start) = starts.get(index) else { break };
            let Some(producer) = outline.flows[start].producer.filter(|_| grouping.is_computed(start)) else {
                continue;
            };
            // The other formulas all use their operand twice.
            let may_be_operand = outline.flows[start].consumers.len() > 1
                || matches!(operation, Operation::Exp | Operation::NormalizeRows);
            if may_be_operand && let Some(formula) = self.try_from(producer, start) {
                // What remains of a layer normalization after its mean is taken off is an RMS normalization, and a
                // softmax is one with or without its maximum taken off. So these two may be the ends of more.
                let has_maximum = formula.nodes.iter().any(|&node| grouping.operation(node) == Operation::ReduceMax);
                if has_maximum || !matches!(formula.kind, LayerKind::RmsNorm | LayerKind::Softmax) {
                    return Some(formula);
                }
                found = found.or(Some(formula));
            }
            if self.can_run(producer) {
                for &flow in outline.items[producer].inputs.iter().take(MOST_STARTS) {
                    if grouping.is_computed(flow) && !starts.contains(&flow) {
                        starts.push(flow);
                    }
                }
            }
        }
        found
    }

    fn can_run(&self, node: usize) -> bool {
        let operation = self.grouping.operation(node);
        self.grouping.is_unit(node) && Operation::Transpose <= operation && operation <= Operation::Standardize
    }

    /// Runs the probe from a flow, and gives the longest formula that holds the anchor.
    fn try_from(&mut self, producer: usize, start: usize) -> Option<Formula> {
        let flows = &self.grouping.outline.flows;
        self.steps = vec![Step { node: producer, flow: start, values: PROBE, ancestors: 0, has_weights: false }];
        let mut next = 0;
        while let Some(step) = self.steps.get(next) {
            next += 1;
            for &consumer in &flows[step.flow].consumers {
                *self.steps_left = self.steps_left.checked_sub(1)?;
                if self.steps.len() < MOST_MEMBERS && self.can_run(consumer) && self.position_of(consumer).is_none() {
                    let step = self.step(consumer);
                    self.steps.extend(step);
                }
            }
        }
        let anchor_bit = 1 << self.position_of(self.anchor)?;
        self.steps.iter().rev().filter(|end| end.ancestors & anchor_bit != 0).find_map(|end| self.formula_up_to(end))
    }

    fn position_of(&self, node: usize) -> Option<usize> {
        self.steps.iter().position(|step| step.node == node)
    }

    /// The layer that ends at a step, if it has a layer's values and nothing else uses what lies within it.
    fn formula_up_to(&self, end: &Step) -> Option<Formula> {
        let grouping = self.grouping;
        let (kind, result) = RESULTS.into_iter().find(|(_, result)| are_near(&end.values, result))?;
        let is_norm = matches!(kind, LayerKind::LayerNorm | LayerKind::RmsNorm);
        if grouping.operation(end.node).is_movement() || (end.has_weights && !is_norm) {
            return None;
        }
        let within = self.steps.iter().enumerate().filter(|(position, _)| end.ancestors >> position & 1 == 1);
        let nodes: Vec<usize> = within.clone().map(|(_, step)| step.node).collect();
        for (_, step) in within {
            // TFLite folds a normalization's shift into the next layer's bias, which then takes the result before it.
            let is_result = step.node == end.node || (is_norm && are_near(&step.values, &result));
            if !is_result && !grouping.all_users(step.node, &mut |user| nodes.contains(&user)) {
                return None;
            }
        }
        Some(Formula { kind, is_over_other_axes: is_norm && !self.reduces_last_axis(&nodes, end.flow), nodes })
    }

    /// The sizes of a reduction's operand and of its result.
    fn reduced_dims(&self, node: usize) -> [&[Dim]; 2] {
        let outline = &*self.grouping.outline;
        let item = &outline.items[node];
        [item.inputs[0], item.outputs[0]].map(|flow| outline.dims(flow))
    }

    /// Whether each of a formula's reductions is over what is the last axis of its result, and over no more.
    fn reduces_last_axis(&self, nodes: &[usize], result: usize) -> bool {
        let operation = |node: usize| self.grouping.operation(node);
        let is_rearranged = rearranges(self.grouping, nodes);
        let Some(last_size) = self.grouping.outline.dims(result).rchunks(1).next() else { return false };
        nodes
            .iter()
            .filter(|&&node| matches!(operation(node), Operation::Mean | Operation::Sum | Operation::SumOfSquares))
            .all(|&node| {
                let [operand, reduced] = self.reduced_dims(node);
                let keeps_the_rest = operand.split_last().is_some_and(|(_, leading)| reduced.starts_with(leading));
                (keeps_the_rest || is_rearranged) && count(operand) == count(reduced) * count(last_size)
            })
    }

    /// Runs a node, if the probe has reached all its computed operands.
    fn step(&self, node: usize) -> Option<Step> {
        let grouping = self.grouping;
        let item = &grouping.outline.items[node];
        let operation = grouping.operation(node);
        let ancestors = 1 << self.steps.len();
        let mut step = Step { node, flow: item.outputs[0], values: PROBE, ancestors, has_weights: false };
        let mut operands = [None; 5];
        for (position, &flow) in item.inputs.iter().enumerate() {
            let values = if grouping.is_computed(flow) {
                let earlier = self.steps.iter().find(|earlier| earlier.flow == flow)?;
                step.ancestors |= earlier.ancestors;
                step.has_weights |= earlier.has_weights;
                Some(earlier.values)
            } else if operation.is_movement() || operation.is_reduction() {
                continue;
            } else {
                self.scalar(flow).map(|scalar| [scalar; 4])
            };
            *operands.get_mut(position)? = values;
        }

        // A normalization's scale and shift come after its telling op.
        let neutral = match operation {
            Operation::Add | Operation::Sub if node > self.anchor => Some([0.0; 4]),
            Operation::Mul if node > self.anchor => Some([1.0; 4]),
            _ => None,
        };
        let [a, b, c, mean, variance] = operands;
        step.has_weights |= neutral.is_some() && (a.is_none() || b.is_none());
        step.values = match operation {
            // JAX's variance is replaced by NaN if it is over no elements.
            Operation::Select if !grouping.is_computed(item.inputs[0]) => {
                if grouping.is_computed(*item.inputs.get(1)?) { b? } else { c? }
            }
            Operation::Standardize => {
                let [[scale, ..], [shift, ..], [mean, ..], [variance, ..]] = [b?, c?, mean?, variance?];
                a?.map(|x| (x - mean) / variance.sqrt() * scale + shift)
            }
            _ if operation.is_reduction() => self.reduce(node, a.filter(|_| b.is_none())?),
            _ => {
                let [a, b, c] = [a, b, c].map(|values| values.or(neutral).unwrap_or([f32::NAN; 4]));
                std::array::from_fn(|lane| elementwise(operation, a[lane], b[lane], c[lane]))
            }
        };
        if operation == Operation::Sub && grouping.outline.activation(node).is_some() {
            step.values = step.values.map(|value| if value < 0.0 { 0.0 } else { value });
        }
        step.values.iter().all(|value| value.is_finite()).then_some(step)
    }

    fn reduce(&self, node: usize, values: Values) -> Values {
        let operation = self.grouping.operation(node);
        let sum: f32 = values.iter().map(|x| if operation == Operation::SumOfSquares { x * x } else { *x }).sum();
        let [operand, result] = self.reduced_dims(node);
        [match operation {
            Operation::NormalizeRows => return if values == PROBE { NORMALIZED } else { [f32::NAN; 4] },
            Operation::ReduceMax => values.into_iter().fold(f32::MIN, f32::max),
            Operation::Mean => sum / 4.0,
            _ if self.grouping.operation(self.anchor) == Operation::Exp => sum,
            // The model goes on to divide by the true number of elements.
            _ => sum / 4.0 * count(operand) / count(result),
        }; 4]
    }

    /// The number that all of a fixed flow's elements are.
    fn scalar(&self, mut flow: usize) -> Option<f32> {
        let outline = &*self.grouping.outline;
        for _ in 0..MOST_STARTS {
            if let Some(constant) = outline.constant(flow).or(outline.known_constant(flow))
                && let Some(tensor) = constant.splat_element().or(constant.small())
            {
                let elements = tensor.to_floats();
                let first = *elements.first()? as f32;
                let stored = outline.value(outline.flows[flow].weight.unwrap_or(flow));
                let real = match stored.quantization.as_ref().filter(|_| !tensor.dtype().is_float()) {
                    Some(coding) => (first - *coding.zero_points.first()? as f32) * coding.scales.first()?,
                    None => first,
                };
                return elements.iter().all(|&element| element as f32 == first).then_some(real);
            }
            let producer = outline.flows[flow].producer.unwrap_or(ROOT);
            let copies = matches!(self.grouping.operation(producer), Operation::Reshape | Operation::Cast);
            flow = *outline.items[producer].inputs.first().filter(|_| copies)?;
        }
        None
    }
}

/// Whether a formula works on its operand in another shape or order, and brings the result back.
fn rearranges(grouping: &Grouping, nodes: &[usize]) -> bool {
    let mut operations = nodes.iter().map(|&node| grouping.operation(node));
    operations
        .any(|operation| matches!(operation, Operation::Transpose | Operation::NormalizeRows | Operation::Standardize))
}

/// The number of elements in a shape, where a free size counts as 1.
fn count(dims: &[Dim]) -> f32 {
    dims.iter().map(|size| size.known().unwrap_or(1) as f32).product()
}

fn are_near(a: &Values, b: &Values) -> bool {
    a.iter().zip(b).all(|(a, b)| (a - b).abs() < TOLERANCE)
}

/// One element of a result. An operand that is missing or unknown is NaN, and so is what cannot be computed.
fn elementwise(operation: Operation, a: f32, b: f32, c: f32) -> f32 {
    let tanh = |x: f32| 1.0 - 2.0 / ((2.0 * x).exp() + 1.0);
    // This is within 0.0004 of the error function.
    let erf = |x: f32| tanh(x * (FRAC_2_SQRT_PI + 0.1009 * x * x));
    match operation {
        Operation::Transpose | Operation::Reshape | Operation::Cast => a,
        Operation::Less if a < b => 1.0,
        Operation::Less if a >= b => 0.0,
        Operation::Select if a == 0.0 => c,
        Operation::Select => b,
        Operation::Add => a + b,
        Operation::Sub => a - b,
        Operation::Mul => a * b,
        Operation::Div => a / b,
        Operation::Max if a < b => b,
        Operation::Max if a >= b => a,
        Operation::Pow if b == 2.0 => a * a,
        Operation::Pow if b == 3.0 => a * a * a,
        Operation::Pow if b == 0.5 => a.sqrt(),
        Operation::Pow if b == -0.5 => a.sqrt().recip(),
        Operation::SquaredDifference => (a - b) * (a - b),
        Operation::Square => a * a,
        Operation::Sqrt => a.sqrt(),
        Operation::Rsqrt => a.sqrt().recip(),
        Operation::Reciprocal => a.recip(),
        Operation::Neg => -a,
        Operation::Abs => a.abs(),
        Operation::Relu => a.max(0.0),
        Operation::Exp => a.exp(),
        Operation::Erf => erf(a),
        Operation::Erfc => 1.0 - erf(a),
        Operation::Tanh => tanh(a),
        Operation::Sigmoid => 1.0 / (1.0 + (-a).exp()),
        _ => f32::NAN,
    }
}
