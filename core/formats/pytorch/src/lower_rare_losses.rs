//! Lowers the losses of `torch.nn.functional`.

use std::f64::consts::TAU;

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_functions::log_sigmoid;
use crate::lower_rare_distances::{floats, pairwise_distance};
use crate::lower_rare_special::x_log_y;
use crate::lower_reduce::size_as;

/// The values of the argument `reduction`.
const NONE: i64 = 0;
const MEAN: i64 = 1;
const SUM: i64 = 2;

pub const RULES: &[(&str, Rule)] = &[
    ("mse_loss", |c| reduced(c, c.square(error(c)?)?)),
    ("l1_loss", |c| reduced(c, c.unary(Unary::Abs, error(c)?)?)),
    ("smooth_l1_loss", |c| reduced(c, smooth_l1(c, c.get("beta").or(1.0).float()?)?)),
    ("huber_loss", |c| {
        let delta = c.get("delta").or(1.0).float()?;
        reduced(c, c.mul(smooth_l1(c, delta)?, delta)?)
    }),
    ("binary_cross_entropy", binary_cross_entropy),
    ("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits),
    ("cross_entropy_loss", cross_entropy),
    ("kl_div", kullback_leibler),
    ("poisson_nll_loss", poisson),
    ("soft_margin_loss", |c| {
        reduced(c, c.softplus(c.unary(Unary::Neg, c.mul(floats(c, "self")?, floats(c, "target")?)?)?)?)
    }),
    ("margin_ranking_loss", |c| {
        let lead = c.mul(floats(c, "target")?, c.sub(floats(c, "input1")?, floats(c, "input2")?)?)?;
        reduced(c, shortfall(c, lead, 0.0)?)
    }),
    ("hinge_embedding_loss", |c| {
        let x = floats(c, "self")?;
        let target = floats(c, "target")?;
        let of_unlike = c.select(c.equal(target, 1.0)?, 0.0, shortfall(c, x, 1.0)?)?;
        reduced(c, c.add(of_unlike, c.select(c.equal(target, -1.0)?, 0.0, x)?)?)
    }),
    ("cosine_embedding_loss", cosine_embedding),
    ("triplet_margin_loss", triplet_margin),
    ("multi_margin_loss", multi_margin),
];

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward", |c| {
        let mut results = Vec::from(negative_log_likelihood(c, floats(c, "self")?, 0.0)?);
        results.truncate(c.node.outputs.len());
        Ok(results)
    })];

fn reduction(c: &Cx) -> Result<i64> {
    let reduction = c.get("reduction").or(MEAN).int()?;
    ensure!([NONE, MEAN, SUM].contains(&reduction), "{reduction} is not a reduction");
    Ok(reduction)
}

fn over_all(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, c.flatten(x)?, &[0], false)
}

fn reduced(c: &Cx, losses: ValueId) -> Result<ValueId> {
    match reduction(c)? {
        NONE => Ok(losses),
        MEAN => over_all(c, Reduction::Mean, losses),
        _ => over_all(c, Reduction::Sum, losses),
    }
}

/// `x` times the named tensor, if that is given.
fn weighted(c: &Cx, x: ValueId, name: &str) -> Result<ValueId> {
    if c.get(name).is_given() { c.mul(x, floats(c, name)?) } else { Ok(x) }
}

fn error(c: &Cx) -> Result<ValueId> {
    c.sub(floats(c, "self")?, floats(c, "target")?)
}

/// How far `x` is below the argument `margin`.
fn shortfall(c: &Cx, x: ValueId, default_margin: f64) -> Result<ValueId> {
    c.max(c.sub(c.get("margin").or(default_margin).float()?, x)?, 0.0)
}

fn smooth_l1(c: &Cx, beta: f64) -> Result<ValueId> {
    let magnitude = c.unary(Unary::Abs, error(c)?)?;
    if beta == 0.0 {
        return Ok(magnitude);
    }
    c.select(c.less(magnitude, beta)?, c.mul(c.square(magnitude)?, 0.5 / beta)?, c.sub(magnitude, 0.5 * beta)?)
}

fn binary_cross_entropy(c: &Cx) -> Result<ValueId> {
    const LEAST_LOG: f64 = -100.0;
    let x = floats(c, "self")?;
    let target = floats(c, "target")?;
    let of_ones = c.mul(target, c.max(c.unary(Unary::Log, x)?, LEAST_LOG)?)?;
    let of_zeros = c.mul(c.sub(target, 1.0)?, c.max(c.log1p(c.unary(Unary::Neg, x)?)?, LEAST_LOG)?)?;
    reduced(c, weighted(c, c.sub(of_zeros, of_ones)?, "weight")?)
}

fn binary_cross_entropy_with_logits(c: &Cx) -> Result<ValueId> {
    let x = floats(c, "self")?;
    let target = floats(c, "target")?;
    let complement = c.sub(1.0, target)?;
    let log_weight = c.add(complement, weighted(c, target, "pos_weight")?)?;
    let losses = c.sub(c.mul(complement, x)?, c.mul(log_weight, log_sigmoid(c, x)?)?)?;
    reduced(c, weighted(c, losses, "weight")?)
}

/// Scores with their classes last. A vector is one sample, and otherwise the classes are the second axis.
fn classes_last(c: &Cx, x: ValueId) -> Result<ValueId> {
    let last = c.axis(x, -1)?;
    c.move_axis(x, last.min(1), last)
}

fn class_count(c: &Cx, x: ValueId) -> Result<ValueId> {
    size_as(c, c.dims(x).pop().unwrap_or(Dim::ONE), c.dtype(x))
}

/// Each sample's score for its class. The classes are the last axis.
fn score_of(c: &Cx, scores: ValueId, classes: ValueId) -> Result<ValueId> {
    let last = c.rank(scores) - 1;
    c.gather(scores, classes, last, last)
}

/// The argument `target`, with one class for each sample of `scores`.
fn target_classes(c: &Cx, scores: ValueId) -> Result<ValueId> {
    let last = c.axis(scores, -1)?;
    c.reshape(c.get("target").tensor_as(DType::I32)?, c.dims(scores)[..last].to_vec())
}

/// The loss, and the total weight of the samples that count. A share `smoothing` of each target goes to all classes.
fn negative_log_likelihood(c: &Cx, log_probabilities: ValueId, smoothing: f64) -> Result<[ValueId; 2]> {
    let scores = weighted(c, classes_last(c, log_probabilities)?, "weight")?;
    let target = target_classes(c, scores)?;
    let is_ignored = c.equal(target, c.get("ignore_index").or(-100).tensor_as(DType::I32)?)?;
    let classes = c.select(is_ignored, 0.0, target)?;
    let mut likelihoods = score_of(c, scores, classes)?;
    if smoothing != 0.0 {
        let spread = c.mul(c.reduce(Reduction::Mean, scores, &[-1], false)?, smoothing)?;
        likelihoods = c.add(c.mul(likelihoods, 1.0 - smoothing)?, spread)?;
    }
    let losses = c.select(is_ignored, 0.0, c.unary(Unary::Neg, likelihoods)?)?;
    let has_weights = c.get("weight").is_given();
    let weights =
        if has_weights { c.gather(floats(c, "weight")?, classes, 0, 0)? } else { c.scalar(c.dtype(scores), 1.0)? };
    let total_weight = over_all(c, Reduction::Sum, c.select(is_ignored, 0.0, weights)?)?;
    Ok(match reduction(c)? {
        NONE if c.rank(losses) > 0 => [losses, c.scalar(c.dtype(scores), 0.0)?],
        MEAN => [c.div(over_all(c, Reduction::Sum, losses)?, total_weight)?, total_weight],
        _ => [over_all(c, Reduction::Sum, losses)?, total_weight],
    })
}

/// The target holds classes, or else a probability for each class.
fn cross_entropy(c: &Cx) -> Result<ValueId> {
    let x = floats(c, "self")?;
    let smoothing = c.get("label_smoothing").or(0.0).float()?;
    let log_probabilities = c.softmax(x, i64::from(c.rank(x) > 1), true)?;
    if !c.dtype(c.tensor("target")?).is_float() {
        return Ok(negative_log_likelihood(c, log_probabilities, smoothing)?[0]);
    }
    c.ignore(&["ignore_index"]);
    let scores = weighted(c, classes_last(c, log_probabilities)?, "weight")?;
    let target = classes_last(c, floats(c, "target")?)?;
    let target = c.add(c.mul(target, 1.0 - smoothing)?, c.div(smoothing, class_count(c, scores)?)?)?;
    reduced(c, c.unary(Unary::Neg, c.reduce(Reduction::Sum, c.mul(scores, target)?, &[-1], false)?)?)
}

fn kullback_leibler(c: &Cx) -> Result<ValueId> {
    let x = floats(c, "self")?;
    let target = floats(c, "target")?;
    if c.get("log_target").flag()? {
        return reduced(c, c.mul(c.unary(Unary::Exp, target)?, c.sub(target, x)?)?);
    }
    reduced(c, c.sub(x_log_y(c, target, target)?, c.mul(target, x)?)?)
}

fn poisson(c: &Cx) -> Result<ValueId> {
    let x = floats(c, "input")?;
    let target = floats(c, "target")?;
    let epsilon = c.get("eps").float()?;
    let mut losses = if c.get("log_input").flag()? {
        c.sub(c.unary(Unary::Exp, x)?, c.mul(target, x)?)?
    } else {
        c.sub(x, c.mul(target, c.unary(Unary::Log, c.add(x, epsilon)?)?)?)?
    };
    if c.get("full").flag()? {
        let leading = c.sub(x_log_y(c, target, target)?, target)?;
        let stirling = c.add(leading, c.mul(c.unary(Unary::Log, c.mul(target, TAU)?)?, 0.5)?)?;
        losses = c.add(losses, c.select(c.less(1.0, target)?, stirling, 0.0)?)?;
    }
    reduced(c, losses)
}

fn cosine_embedding(c: &Cx) -> Result<ValueId> {
    const EPSILON: f64 = 1e-12;
    let a = floats(c, "input1")?;
    let b = floats(c, "input2")?;
    let target = floats(c, "target")?;
    let dot = |a, b| c.reduce(Reduction::Sum, c.mul(a, b)?, &[-1], false);
    let norms = c.unary(Unary::Sqrt, c.mul(c.add(dot(a, a)?, EPSILON)?, c.add(dot(b, b)?, EPSILON)?)?)?;
    let cosine = c.div(dot(a, b)?, norms)?;
    let excess = c.max(c.sub(cosine, c.get("margin").or(0.0).float()?)?, 0.0)?;
    let of_unlike = c.select(c.equal(target, -1.0)?, excess, 0.0)?;
    reduced(c, c.select(c.equal(target, 1.0)?, c.sub(1.0, cosine)?, of_unlike)?)
}

fn triplet_margin(c: &Cx) -> Result<ValueId> {
    let distance = |from: &str, to: &str| pairwise_distance(c, floats(c, from)?, floats(c, to)?, false);
    let mut to_negative = distance("anchor", "negative")?;
    if c.get("swap").flag()? {
        to_negative = c.min(to_negative, distance("positive", "negative")?)?;
    }
    reduced(c, shortfall(c, c.sub(to_negative, distance("anchor", "positive")?)?, 1.0)?)
}

fn multi_margin(c: &Cx) -> Result<ValueId> {
    let scores = c.with_rank(floats(c, "self")?, 2)?;
    let classes = target_classes(c, scores)?;
    let leads = c.sub(c.unsqueeze(score_of(c, scores, classes)?, &[1])?, scores)?;
    let penalties = c.pow(shortfall(c, leads, 1.0)?, c.get("p").or(1).float()?)?;
    let is_target = c.equal(c.iota(DType::I32, c.dims(scores).swap_remove(1))?, c.unsqueeze(classes, &[1])?)?;
    let mut losses = c.reduce(Reduction::Mean, c.select(is_target, 0.0, penalties)?, &[1], false)?;
    if c.get("weight").is_given() {
        losses = c.mul(losses, c.gather(c.flatten(floats(c, "weight")?)?, classes, 0, 0)?)?;
    }
    reduced(c, c.reshape(losses, c.dims(c.tensor("target")?))?)
}
