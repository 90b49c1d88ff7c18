//! Lowers the support vector machines of `ai.onnx.ml`, whose weights are laid out as LIBSVM has them.

use tensorlathe_format::lower::Cx;
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::lower_ml_scores::{
    Complement, Transform, best_label, class_labels, feature_rows, float_list, floats, label_by, products,
};
use crate::lower_ml_walk::picked;

/// LIBSVM's bounds: on the probability of a class in a pair, and on the sweeps and the error of their coupling.
const LEAST_PROBABILITY: f64 = 1e-7;
const MOST_SWEEPS: f64 = 100.0;
const COUPLING_ERROR: f64 = 0.005;
/// Up to this `gamma * |vector|²`, squared distances from a product lose less than 1e-5 of a kernel's value.
const MOST_SPREAD: f64 = 32.0;

#[inline(never)]
pub fn regressor(c: &Cx) -> Result<ValueId> {
    let x = feature_rows(c, DType::F32)?;
    let kernel = Kernel::of(c)?;
    let count = c.int("n_supports", 0)?;
    let features = if count > 0 { kernel.values(c, x, count as usize)? } else { x };
    let score = c.add(products(c, features, &float_list(c, "coefficients")?, 1)?, leading(c, "rho", 1)?)?;
    Transform::named(c)?.leave_out(c);
    if c.flag("one_class")? { c.select(c.less(0.0, score)?, c.scalar(DType::F32, 1.0)?, -1.0) } else { Ok(score) }
}

#[inline(never)]
pub fn classifier(c: &Cx) -> Result<Vec<ValueId>> {
    let x = feature_rows(c, DType::F32)?;
    let labels = class_labels(c)?;
    let class_count = labels.count();
    let kernel = Kernel::of(c)?;
    let transform = Transform::named(c)?;
    let has_probabilities = !float_list(c, "prob_a")?.is_empty() | !float_list(c, "prob_b")?.is_empty();
    let sizes = c.ints("vectors_per_class")?.unwrap_or_default();
    if sizes.iter().all(|&size| size == 0) {
        return without_vectors(c, x, labels, transform, has_probabilities);
    }
    let fits = |size: i64| usize::try_from(size).ok().filter(|&size| size <= kernel.vectors.len());
    let sizes: Option<Vec<usize>> = sizes.into_iter().map(fits).collect();
    let Some(sizes) = sizes.filter(|sizes| sizes.len() == class_count && class_count > 1) else {
        bail!("its vectors_per_class does not fit its {class_count} classes and its support vectors")
    };
    let pair_count = class_count.saturating_mul(class_count - 1) / 2;
    let offsets = leading(c, "rho", pair_count)?;
    let decisions = c.add(pair_sums(c, kernel.values(c, x, sizes.iter().sum())?, &sizes)?, offsets)?;
    let wins = c.cast(c.less(0.0, decisions)?, DType::F32)?;
    let votes = c.reduce(Reduction::Sum, by_classes(c, wins, class_count)?, &[2], false)?;
    let scores = if has_probabilities {
        let exponents =
            c.add(c.mul(decisions, leading(c, "prob_a", pair_count)?)?, leading(c, "prob_b", pair_count)?)?;
        let of_first = c.unary(Unary::Sigmoid, c.unary(Unary::Neg, exponents)?)?;
        let of_first = c.clamp(of_first, LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY)?;
        transform.apply(c, coupled(c, by_classes(c, of_first, class_count)?, class_count)?)?
    } else if class_count == 2 {
        let complement = if transform == Transform::None { Complement::Negated } else { Complement::FromOne };
        transform.of_two_classes(c, decisions, complement)?
    } else {
        transform.apply(c, decisions)?
    };
    Ok(vec![best_label(c, votes, labels)?, scores])
}

/// A linear machine, with a row of coefficients for each class.
fn without_vectors(
    c: &Cx,
    x: ValueId,
    labels: Tensor,
    transform: Transform,
    has_probabilities: bool,
) -> Result<Vec<ValueId>> {
    let coefficients = float_list(c, "coefficients")?;
    let scores = c.add(products(c, x, &coefficients, labels.count())?, leading(c, "rho", 1)?)?;
    let label = if labels.count() == 2 && !has_probabilities {
        c.warn("as in ONNX Runtime, it gives the second of its two classes whenever either score is high");
        let first = c.narrow(scores, 1, 0, 1)?;
        let is_high = if coefficients.iter().all(|&coefficient| coefficient >= 0.0) {
            c.binary(Binary::LessEqual, 0.5, first)?
        } else {
            c.less(0.0, first)?
        };
        label_by(c, c.binary(Binary::Or, is_high, c.less(first, c.narrow(scores, 1, 1, 1)?)?)?, labels)?
    } else {
        best_label(c, scores, labels)?
    };
    Ok(vec![label, transform.of_regression(c, scores)?])
}

/// The first `count` of an attribute's floats.
fn leading(c: &Cx, name: &str, count: usize) -> Result<ValueId> {
    let values = float_list(c, name)?;
    ensure!(values.len() >= count, "its attribute {name} has {} elements, and needs {count}", values.len());
    floats(c, DType::F32, &[count], &values[..count])
}

struct Kernel<'a> {
    name: &'a str,
    gamma: f64,
    offset: f64,
    degree: f64,
    vectors: Vec<f64>,
}

impl<'a> Kernel<'a> {
    fn of(c: &Cx<'a>) -> Result<Self> {
        let [gamma, offset, degree] = match float_list(c, "kernel_params")?[..] {
            [] => [0.0; 3],
            [gamma, offset, degree] => [gamma, offset, degree],
            _ => bail!("its kernel_params must be gamma, coef0 and the degree"),
        };
        let name = c.text("kernel_type", "LINEAR")?;
        Ok(Self { name, gamma, offset, degree, vectors: float_list(c, "support_vectors")? })
    }

    /// The kernel of each row of `x` with each of the `count` support vectors.
    fn values(&self, c: &Cx, x: ValueId, count: usize) -> Result<ValueId> {
        let dots = products(c, x, &self.vectors, count)?;
        let affine = || c.add(c.mul(dots, self.gamma)?, self.offset);
        match self.name {
            "LINEAR" => Ok(dots),
            "POLY" => c.pow(affine()?, self.degree),
            "SIGMOID" => c.unary(Unary::Tanh, affine()?),
            "RBF" => c.unary(Unary::Exp, c.mul(self.squared_distances(c, x, count)?, -self.gamma)?),
            other => bail!("{other} is not a kernel"),
        }
    }

    /// A product is much faster, but cancels where the vectors lie far apart for the kernel's width.
    fn squared_distances(&self, c: &Cx, x: ValueId, count: usize) -> Result<ValueId> {
        let width = self.vectors.len() / count;
        let mean_of = |feature: usize| self.vectors[feature..].iter().step_by(width).sum::<f64>() / count as f64;
        let centre: Vec<f64> = (0..width).map(|feature| f64::from(mean_of(feature) as f32)).collect();
        let centred: Vec<f64> = self.vectors.iter().zip(centre.iter().cycle()).map(|(x, mean)| x - mean).collect();
        let norms: Vec<f64> = centred.chunks(width).map(|vector| vector.iter().map(|x| x * x).sum()).collect();
        if norms.iter().any(|norm| norm * self.gamma.abs() > MOST_SPREAD) {
            let gaps = c.sub(c.unsqueeze(x, &[1])?, floats(c, DType::F32, &[count, width], &self.vectors)?)?;
            return c.reduce(Reduction::Sum, c.square(gaps)?, &[2], false);
        }
        let x = c.sub(x, floats(c, DType::F32, &[width], &centre)?)?;
        let doubled: Vec<f64> = centred.iter().map(|x| -2.0 * x).collect();
        let partial = c.add(products(c, x, &doubled, count)?, floats(c, DType::F32, &[count], &norms)?)?;
        c.add(partial, c.reduce(Reduction::Sum, c.square(x)?, &[1], true)?)
    }
}

/// Each class with each later one, in the order of the pairs' weights.
fn pairs(class_count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..class_count).flat_map(move |first| (first + 1..class_count).map(move |second| (first, second)))
}

/// For each pair of classes, the weighted `kernels` of both classes' vectors. `sizes` says how many each class has.
///
/// A vector has a coefficient for each class but its own.
fn pair_sums(c: &Cx, kernels: ValueId, sizes: &[usize]) -> Result<ValueId> {
    let rivals = sizes.len() - 1;
    let vector_count: usize = sizes.iter().sum();
    let coefficients = leading(c, "coefficients", rivals.saturating_mul(vector_count))?;
    let coefficients = c.transpose(c.reshape(coefficients, Dim::of_shape(&[rivals, vector_count]))?, &[1, 0])?;
    let mut shares = Vec::new();
    let mut start = 0;
    for &size in sizes {
        shares.push(match size {
            0 => c.filled(DType::F32, 0.0, vec![c.dims(kernels).remove(0), rivals.into()])?,
            _ => c.matmul(c.narrow(kernels, 1, start, size)?, c.narrow(coefficients, 0, start, size)?)?,
        });
        start += size;
    }
    let shares = c.concat(&shares, 1)?;
    let of_first = pairs(sizes.len()).map(|(first, second)| (first * rivals + second - 1) as i32);
    let of_second = pairs(sizes.len()).map(|(first, second)| (second * rivals + first) as i32);
    c.add(picked(c, shares, of_first.collect())?, picked(c, shares, of_second.collect())?)
}

/// `[rows, classes, classes]`: each class's share against each other, from that of each pair's first class.
fn by_classes(c: &Cx, of_first: ValueId, class_count: usize) -> Result<ValueId> {
    let pair_count = pairs(class_count).count();
    // Against itself, a class gets the 0 that follows all the shares.
    let shares = c.fit(c.concat(&[of_first, c.sub(1.0, of_first)?], 1)?, 1, &(2 * pair_count + 1).into())?;
    let mut sources = vec![2 * pair_count as i32; class_count * class_count];
    for (pair, (first, second)) in pairs(class_count).enumerate() {
        sources[first * class_count + second] = pair as i32;
        sources[second * class_count + first] = (pair_count + pair) as i32;
    }
    c.gather(shares, c.constant(Tensor::new(&[class_count, class_count], sources)?), 1, 0)
}

/// The classes' probabilities from those in each pair, by the second method of Wu, Lin and Weng:
/// <https://www.csie.ntu.edu.tw/~cjlin/papers/svmprob/svmprob.pdf>
///
/// LIBSVM stops well short of the solution, so each row takes the same sweeps here, and stops at the same one.
fn coupled(c: &Cx, pairwise: ValueId, class_count: usize) -> Result<ValueId> {
    let sum = |x, axis: i64, keep_dims| c.reduce(Reduction::Sum, x, &[axis], keep_dims);
    let classes = c.iota(DType::I32, class_count.into())?;
    let identity = c.cast(c.equal(c.unsqueeze(classes, &[1])?, classes)?, DType::F32)?;
    let diagonal = sum(c.square(pairwise)?, 1, false)?;
    let crossed = c.mul(pairwise, c.transpose(pairwise, &[0, 2, 1])?)?;
    let system = c.sub(c.mul(identity, c.unsqueeze(diagonal, &[1])?)?, crossed)?;
    let residuals = |estimate| {
        let product = sum(c.mul(system, c.unsqueeze(estimate, &[1])?)?, 2, false)?;
        c.sub(sum(c.mul(estimate, product)?, 1, true)?, product)
    };
    let is_unsettled = |estimate| {
        let error = c.reduce(Reduction::Max, c.unary(Unary::Abs, residuals(estimate)?)?, &[1], true)?;
        c.binary(Binary::LessEqual, COUPLING_ERROR / class_count as f64, error)
    };
    let goes_on = |state: &[ValueId]| {
        let unsettled = c.reduce(Reduction::Sum, c.cast(is_unsettled(state[1])?, DType::F32)?, &[0, 1], false)?;
        c.binary(Binary::And, c.less(state[0], MOST_SWEEPS)?, c.less(0.0, unsettled)?)
    };
    let sweep = |state: &[ValueId]| {
        let mut estimate = state[1];
        for class in 0..class_count {
            let step = c.narrow(c.div(residuals(estimate)?, diagonal)?, 1, class, 1)?;
            estimate = c.div(c.add(estimate, c.mul(step, c.narrow(identity, 0, class, 1)?)?)?, c.add(step, 1.0)?)?;
        }
        Ok(vec![c.add(state[0], 1.0)?, c.select(is_unsettled(state[1])?, estimate, state[1])?])
    };
    let uniform = c.filled(DType::F32, 1.0 / class_count as f64, c.dims(diagonal))?;
    Ok(c.repeat_while(&[c.scalar(DType::I32, 0.0)?, uniform], &goes_on, &sweep)?[1])
}
