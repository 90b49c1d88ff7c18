//! Moves the outliers of a transformer's activations into its weights, after Xiao et al.:
//! <https://arxiv.org/abs/2211.10438>.
//!
//! A few channels are far larger than the rest, and would stretch their tensor's one range. So each channel is divided
//! by a factor before it is rounded, and the weights that read it are multiplied by that. Where a matmul's result must
//! be rounded too, its weights are divided by the result's factors, and the result is multiplied by them afterwards.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Prim, Reduction, Unary};
use tensorlathe_ir::{Constant, DType, Encoding, Node, Result, Tensor, ValueId};

use crate::calibrate::greatest_of_each;
use crate::layers::Layers;
use crate::probe::{Bench, Probe, Replay};

/// The power of a channel's excess that goes into the weights which read it. They lose what the activations gain.
const STRENGTH: f32 = 0.6;
/// Factors that are all below this gain less than the multiplication by them costs.
const LEAST_USEFUL_FACTOR: f32 = 1.5;

/// What the channels of each tensor are divided by, under the tensor's name.
pub type Factors = BTreeMap<String, Vec<f32>>;

pub async fn factors(layers: &Layers<'_>, bench: &Bench<'_>) -> Result<Factors> {
    let values = smoothable(layers);
    let b = &Builder::after(layers.graph);
    let copy = Replay::unchanged(b, layers)?;
    let mut reductions = vec![];
    for &value in &values {
        let other_axes: Vec<i64> = (0..b.rank(copy[value]) as i64 - 1).collect();
        reductions.push(b.reduce(Reduction::Max, b.unary(Unary::Abs, copy[value])?, &other_axes, false)?);
    }
    let probe = Probe::new(b, layers.graph, &copy, reductions, bench)?;

    let mut factors = Factors::new();
    for (&value, peaks) in values.iter().zip(greatest_of_each(probe, bench).await?) {
        // Weights have a scale for each channel that they give, so they lose nothing by a result's factors.
        let is_input = layers.consumers[value.index()].iter().any(|consumer| layers.is_integer_node(consumer));
        let strength = if is_input { STRENGTH } else { 1.0 };
        factors.extend(factors_for(&peaks, strength).map(|factors| (layers.name(value).to_string(), factors)));
    }
    Ok(factors)
}

/// The rounded tensors whose every integer op can take factors into its weights.
fn smoothable(layers: &Layers) -> Vec<ValueId> {
    let mut values = BTreeSet::new();
    let mut excluded = BTreeSet::new();
    for node in layers.integer_nodes() {
        // Weights that several nodes share would have to be written once for each.
        let is_shared = layers.consumers[node.operands[1].index()].len() > 1;
        let takes_factors = matches!(&node.op, Prim::MatMul(op) if op.activation != Activation::Relu6) && !is_shared;
        let rounded = [Some(node.operands[0]), layers.rounds_result(node).then_some(node.results[0])];
        if takes_factors { &mut values } else { &mut excluded }.extend(rounded.into_iter().flatten());
    }
    values.difference(&excluded).copied().collect()
}

/// Only the channels above the median are scaled. One that the samples left small may not always be, and would then
/// be clipped.
fn factors_for(peaks: &[f32], strength: f32) -> Option<Vec<f32>> {
    let mut live_peaks: Vec<f32> = peaks.iter().copied().filter(|peak| peak.is_normal()).collect();
    live_peaks.sort_by(f32::total_cmp);
    let median = *live_peaks.get(live_peaks.len() / 2)?;
    let factors: Vec<f32> = peaks.iter().map(|peak| (peak / median).max(1.0).powf(strength)).collect();
    let is_useful = factors.iter().any(|&factor| factor >= LEAST_USEFUL_FACTOR);
    (is_useful && factors.iter().all(|factor| factor.is_finite())).then_some(factors)
}

/// The factors of one graph's tensors.
#[derive(Clone, Copy)]
pub struct Smoothing<'a> {
    pub layers: &'a Layers<'a>,
    pub factors: &'a Factors,
}

impl<'a> Smoothing<'a> {
    /// Refuses the factors of a recipe that would change what the model computes.
    pub fn check(self) -> Result<()> {
        if self.factors.is_empty() {
            return Ok(());
        }
        let smoothable = smoothable(self.layers);
        for value in self.layers.watched() {
            let Some(factors) = self.of(value) else { continue };
            let has_one_each = self.layers.graph.ty(value).dims.last() == Some(&factors.len().into());
            let are_positive = factors.iter().all(|factor| factor.is_normal() && *factor > 0.0);
            let fits = smoothable.contains(&value) && has_one_each && are_positive;
            ensure!(fits, "the recipe's factors for \"{}\" do not fit it", self.layers.name(value));
        }
        Ok(())
    }

    fn of(self, value: ValueId) -> Option<&'a Vec<f32>> {
        self.factors.get(self.layers.name(value))
    }

    fn of_result(self, node: &Node) -> Option<&'a Vec<f32>> {
        self.of(node.results[0]).filter(|_| self.layers.rounds_result(node))
    }

    /// What is rounded in place of `value`, whose copy in `b` is `x`.
    pub fn smoothed(self, b: &Builder, value: ValueId, x: ValueId) -> Result<ValueId> {
        let Some(factors) = self.of(value) else { return Ok(x) };
        let reciprocals = factors.iter().map(|factor| 1.0 / factor).collect();
        b.mul(x, b.constant(Tensor::new(&[factors.len()], reciprocals)?))
    }

    /// A node's result, from the smoothed one that its smoothed operands give.
    pub fn restored(self, b: &Builder, node: &Node, smoothed: ValueId) -> Result<ValueId> {
        let Some(factors) = self.of_result(node) else { return Ok(smoothed) };
        b.mul(smoothed, b.constant(Tensor::new(&[factors.len()], factors.clone())?))
    }

    /// The weights of a node, at position 1, or its bias, at position 2, with the factors in them.
    pub fn constant(self, node: &Node, position: usize) -> Result<Option<Constant>> {
        let Some(constant) = node.operands.get(position).and_then(|&operand| self.layers.graph.constant(operand))
        else {
            return Ok(None);
        };
        let row_factors = self.of(node.operands[0]).filter(|_| position == 1).cloned();
        let column_divisors = self.of_result(node).cloned();
        if row_factors.is_none() && column_divisors.is_none() {
            return Ok(Some(constant.clone()));
        }
        let encoding = Rescaled { row_factors, column_divisors };
        Constant::encoded(DType::F32, constant.shape(), encoding, vec![constant.clone()]).map(Some)
    }

    /// Puts the factors into the operands that a convolution or a matmul with weights has in `b`.
    pub fn apply(self, b: &Builder, node: &Node, operands: &mut [ValueId]) -> Result<()> {
        operands[0] = self.smoothed(b, node.operands[0], operands[0])?;
        for (position, operand) in operands.iter_mut().enumerate().skip(1) {
            *operand = self.constant(node, position)?.map_or(*operand, |constant| b.constant(constant));
        }
        Ok(())
    }
}

/// The one part, with each row multiplied by a number and each column divided by one. A vector is one row.
#[derive(PartialEq)]
struct Rescaled {
    row_factors: Option<Vec<f32>>,
    column_divisors: Option<Vec<f32>>,
}

impl Encoding for Rescaled {
    fn decode(&self, parts: &[Tensor], _dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut elements = parts[0].words::<f32>().to_vec();
        for (index, row) in elements.chunks_mut(shape[shape.len() - 1].max(1)).enumerate() {
            if let Some(factors) = &self.row_factors {
                row.iter_mut().for_each(|element| *element *= factors[index]);
            }
            for (element, divisor) in row.iter_mut().zip(self.column_divisors.iter().flatten()) {
                *element /= divisor;
            }
        }
        Tensor::new(shape, elements)
    }
}
