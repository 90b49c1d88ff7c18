//! Lowers matrix products, batch normalisation and Fourier transforms.

use tensorlathe_builder::Fourier;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::{Attr, Node};
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::attrs::{axis, dims, distinct_axes};
use crate::elementwise::result_dtype;
pub use crate::lower_convolution::convolution;

pub(crate) const RULES: &[(&str, Rule)] = &[
    ("stablehlo.dot_general", |c| dot_general(c, result_dtype(c)?)),
    ("stablehlo.dot", |c| product(c, result_dtype(c)?, |x| c.matmul(x[0], x[1]))),
    ("stablehlo.einsum", |c| product(c, result_dtype(c)?, |x| c.einsum(c.text("einsum_config", "")?, &x))),
    ("stablehlo.unary_einsum", |c| c.einsum(c.text("einsum_config", "")?, &[c.x()?])),
    ("stablehlo.batch_norm_inference", |c| {
        let axis = axis(c, "feature_index", c.rank(c.x()?))?;
        c.batch_norm(c.x()?, axis, [c.arg(1)?, c.arg(2)?, c.arg(3)?, c.arg(4)?], c.float("epsilon", 0.0)?)
    }),
    ("stablehlo.fft", fourier),
];

pub(crate) const MULTI_RULES: &[(&str, MultiRule)] =
    &[("stablehlo.batch_norm_training", batch_norm_training), ("stablehlo.batch_norm_grad", batch_norm_gradient)];

/// A general dot of operands of these ranks, in Einstein's notation. The result has the batch axes, then the other axes
/// of the left operand, then those of the right: <https://openxla.org/stablehlo/spec#dot_general>.
pub(crate) fn equation(node: &Node, left_rank: usize, right_rank: usize) -> Result<String> {
    const LETTER_COUNT: usize = 2 * 26;
    let left = PairedAxes::new(node, "lhs", left_rank)?;
    let right = PairedAxes::new(node, "rhs", right_rank)?;
    let pair_up = left.axes.len() == right.axes.len() && left.batch_count == right.batch_count;
    ensure!(
        pair_up && left_rank + right_rank <= LETTER_COUNT,
        "its operands' batching and contracting dimensions do not pair up"
    );

    let mut unused_letters = ('a'..='z').chain('A'..='Z');
    let left_letters: Vec<char> = unused_letters.by_ref().take(left_rank).collect();
    let mut right_letters = Vec::new();
    for axis in 0..right_rank {
        match right.axes.iter().position(|&paired| paired == axis) {
            Some(pair) => right_letters.push(left_letters[left.axes[pair]]),
            None => right_letters.extend(unused_letters.next()),
        }
    }
    let batch = left.axes[..left.batch_count].iter().map(|&axis| &left_letters[axis]);
    let only_left = left_letters.iter().filter(|letter| !right_letters.contains(letter));
    let only_right = right_letters.iter().filter(|letter| !left_letters.contains(letter));
    let result: String = batch.chain(only_left).chain(only_right).collect();
    Ok(format!("{},{}->{result}", String::from_iter(&left_letters), String::from_iter(&right_letters)))
}

/// The axes of one operand of a dot that have a partner in the other.
struct PairedAxes {
    /// The batch axes, and then the contracted ones.
    axes: Vec<usize>,
    batch_count: usize,
}

impl PairedAxes {
    fn new(node: &Node, side: &str, rank: usize) -> Result<Self> {
        let listed = |role: &str| {
            let axes = node.attr(&format!("{side}_{role}_dimensions")).and_then(Attr::as_list).unwrap_or_default();
            // What is no integer is refused below, as no axis.
            axes.iter().map(|axis| axis.as_int().unwrap_or(-1))
        };
        let axes: Vec<i64> = listed("batching").chain(listed("contracting")).collect();
        Ok(Self { axes: distinct_axes(&axes, "dimensions", rank)?, batch_count: listed("batching").len() })
    }
}

/// The product of the first two operands as a tensor of `dtype`. The dimension numbers are attributes.
pub fn dot_general(c: &Cx, dtype: DType) -> Result<ValueId> {
    product(c, dtype, |[left, right]| c.einsum(&equation(c.node, c.rank(left), c.rank(right))?, &[left, right]))
}

/// Multiplies the first two operands in the result's type, or a wider one.
pub(crate) fn product(c: &Cx, dtype: DType, multiply: impl Fn([ValueId; 2]) -> Result<ValueId>) -> Result<ValueId> {
    let left = c.x()?;
    let right = c.arg(1)?;
    if !c.dtype(left).is_numeric() || !c.dtype(right).is_numeric() {
        unsupported!("this is not supported on {} and {}", c.dtype(left), c.dtype(right));
    }
    let mut wide = dtype;
    for operand_dtype in [c.dtype(left), c.dtype(right)] {
        if operand_dtype.is_float() && operand_dtype.size() > wide.size() {
            wide = operand_dtype;
        }
    }
    if !wide.is_float() && wide.size() < 4 {
        wide = DType::I32;
    }
    c.cast(multiply([c.cast(left, wide)?, c.cast(right, wide)?])?, dtype)
}

/// The feature axis, and all the others.
fn feature_axes(c: &Cx) -> Result<(usize, Vec<i64>)> {
    let rank = c.rank(c.x()?);
    let feature_axis = axis(c, "feature_index", rank)?;
    Ok((feature_axis, (0..rank as i64).filter(|&axis| axis != feature_axis as i64).collect()))
}

/// Normalises with the batch's mean and variance, and gives those too.
fn batch_norm_training(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let (axis, other_axes) = feature_axes(c)?;
    let broadcast_mean = c.reduce(Reduction::Mean, x, &other_axes, true)?;
    let mean = c.flatten(broadcast_mean)?;
    let variance = c.reduce(Reduction::Mean, c.square(c.sub(x, broadcast_mean)?)?, &other_axes, false)?;
    let normalized = c.batch_norm(x, axis, [c.arg(1)?, c.arg(2)?, mean, variance], c.float("epsilon", 0.0)?)?;
    Ok(vec![normalized, mean, variance])
}

/// The gradients of the operand, the scale and the offset: <https://openxla.org/stablehlo/spec#batch_norm_grad>.
fn batch_norm_gradient(c: &Cx) -> Result<Vec<ValueId>> {
    const SCALE: usize = 1;
    const MEAN: usize = 2;
    const VARIANCE: usize = 3;
    const GRADIENT: usize = 4;
    let x = c.x()?;
    let gradient = c.arg(GRADIENT)?;
    let (axis, other_axes) = feature_axes(c)?;
    let per_feature = |position| c.lay_along(c.arg(position)?, axis, c.rank(x));
    let batch_mean = |x| c.reduce(Reduction::Mean, x, &other_axes, true);
    let batch_sum = |x| c.reduce(Reduction::Sum, x, &other_axes, false);

    let inverse_deviation = c.unary(Unary::Rsqrt, c.add(per_feature(VARIANCE)?, c.float("epsilon", 0.0)?)?)?;
    let normalized = c.mul(c.sub(x, per_feature(MEAN)?)?, inverse_deviation)?;
    let weighted = c.mul(gradient, normalized)?;
    let centered = c.sub(gradient, batch_mean(gradient)?)?;
    let projected = c.sub(centered, c.mul(normalized, batch_mean(weighted)?)?)?;
    let operand_gradient = c.mul(projected, c.mul(per_feature(SCALE)?, inverse_deviation)?)?;
    Ok(vec![operand_gradient, batch_sum(weighted)?, batch_sum(gradient)?])
}

/// Transforms the last axes one at a time. Only the very last is ever transformed from or to real numbers.
fn fourier(c: &Cx) -> Result<ValueId> {
    let lengths = dims(c, "fft_length")?;
    let rank = c.rank(c.x()?);
    let mut parts = c.complex_parts(c.x()?)?;
    let fits = (1..=rank).contains(&lengths.len()) && !lengths.iter().any(|length| Dim::ZERO.at_least(length));
    ensure!(fits, "it needs a positive length for each of its last axes");
    let (last_kind, other_kind) = match c.text("fft_type", "")? {
        "FFT" => (Fourier::Forward, Fourier::Forward),
        "IFFT" => (Fourier::Inverse, Fourier::Inverse),
        "RFFT" => (Fourier::FromReal, Fourier::Forward),
        "IRFFT" => (Fourier::ToReal, Fourier::Inverse),
        other => bail!("\"{other}\" is no kind of transform"),
    };
    let mut axes: Vec<_> = (rank - lengths.len()..).zip(&lengths).collect();
    // The transform from real numbers must come first, while they are still real.
    if last_kind == Fourier::FromReal {
        axes.reverse();
    }
    for (axis, length) in axes {
        parts = c.fourier(parts, axis, length, if axis + 1 == rank { last_kind } else { other_kind })?;
    }
    let (real, _) = parts;
    if last_kind == Fourier::ToReal { Ok(real) } else { c.complex(parts) }
}
