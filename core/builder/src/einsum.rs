//! Einstein summation, as transposes and matrix products.

use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

/// A letter, or for an axis under `...` its distance from the last such axis, negated.
type Label = i32;

struct Labelled {
    value: ValueId,
    labels: Vec<Label>,
}

pub fn lower(b: &Builder, equation: &str, operands: &[ValueId]) -> Result<ValueId> {
    let equation: String = equation.split_whitespace().collect();
    let (inputs, output) = equation.split_once("->").map_or((equation.as_str(), None), |(a, b)| (a, Some(b)));
    ensure!(inputs.split(',').count() == operands.len(), "\"{equation}\" does not fit {} inputs", operands.len());
    let mut terms = Vec::new();
    for (text, &value) in inputs.split(',').zip(operands) {
        let labels = labels_of(text, b.rank(value).saturating_sub(text.replace("...", "").len()))?;
        ensure!(labels.len() == b.rank(value), "\"{text}\" does not fit {}", b.ty(value));
        terms.push(without_repeats(b, Labelled { value, labels })?);
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let wanted = match output {
        Some(text) => labels_of(text, all.first().map_or(0, |&least| (-least).max(0) as usize))?,
        None => all.chunk_by(|a, b| a == b).filter(|run| run[0] < 0 || run.len() == 1).map(|run| run[0]).collect(),
    };
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let later: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).chain(wanted.clone()).collect();
        result = contract(b, result, next, &later)?;
    }
    arranged(b, &summed(b, result, &wanted)?, &wanted)
}

fn labels_of(text: &str, hidden_axes: usize) -> Result<Vec<Label>> {
    let letters = |text: &str| {
        ensure!(text.chars().all(|c| c.is_ascii_alphabetic()), "\"{text}\" is not a list of axis letters");
        Ok(text.bytes().map(Label::from).collect::<Vec<_>>())
    };
    match text.split_once("...") {
        Some((before, after)) => {
            Ok([letters(before)?, (-(hidden_axes as Label)..0).collect(), letters(after)?].concat())
        }
        None => letters(text),
    }
}

/// Takes the diagonal of each two axes that share a label.
fn without_repeats(b: &Builder, Labelled { mut value, mut labels }: Labelled) -> Result<Labelled> {
    while let Some(second) = (1..labels.len()).find(|&at| labels[..at].contains(&labels[at])) {
        let label = labels.remove(second);
        let first = labels.iter().position(|&own| own == label).unwrap_or_default();
        let beside = b.move_axis(value, second, first + 1)?;
        let mut dims = b.dims(beside);
        let length = dims.remove(first);
        dims[first] = &length * &dims[first];
        let step = b.sizes(DType::I32, &[], vec![&length + 1])?;
        value = b.gather(b.reshape(beside, dims)?, b.mul(b.iota(DType::I32, length)?, step)?, first, 0)?;
    }
    Ok(Labelled { value, labels })
}

/// Sums away the axes whose labels are not `kept`.
fn summed(b: &Builder, term: Labelled, kept: &[Label]) -> Result<Labelled> {
    let axes: Vec<i64> = (0..).zip(&term.labels).filter(|(_, label)| !kept.contains(label)).map(|(at, _)| at).collect();
    let labels = term.labels.into_iter().filter(|label| kept.contains(label)).collect();
    Ok(Labelled { value: b.reduce(Reduction::Sum, term.value, &axes, false)?, labels })
}

fn arranged(b: &Builder, term: &Labelled, order: &[Label]) -> Result<ValueId> {
    let perm: Option<Vec<usize>> = order.iter().map(|label| term.labels.iter().position(|l| l == label)).collect();
    b.transpose(term.value, &perm.ok_or_else(|| invalid!("the output has a letter that no input has"))?)
}

fn contract(b: &Builder, left: Labelled, right: Labelled, later: &[Label]) -> Result<Labelled> {
    let left = summed(b, left, &[later, &right.labels].concat())?;
    let right = summed(b, right, &[later, &left.labels].concat())?;
    let (shared, rows): (Vec<Label>, Vec<Label>) = left.labels.iter().partition(|label| right.labels.contains(label));
    let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| later.contains(label));
    let columns: Vec<Label> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
    let x = arranged(b, &left, &[&batch[..], &rows, &inner].concat())?;
    let y = arranged(b, &right, &[&batch[..], &inner, &columns].concat())?;
    let x_dims = b.dims(x);
    let y_dims = b.dims(y);
    let (x_outer, x_inner) = x_dims.split_at(batch.len() + rows.len());
    let (y_outer, y_columns) = y_dims.split_at(batch.len() + inner.len());
    // Without batch axes the rows need no flattening: a matrix on the right applies to any rank.
    let keeps_rows = batch.is_empty() && !rows.is_empty();
    let x_rows = &x_outer[batch.len()..];
    let x_lead =
        if keeps_rows { x_outer.to_vec() } else { [&x_outer[..batch.len()], &[Dim::product(x_rows)]].concat() };
    let x = b.reshape(x, [x_lead, vec![Dim::product(x_inner)]].concat())?;
    let y_matrix = [Dim::product(&y_outer[batch.len()..]), Dim::product(y_columns)];
    let product = b.matmul(x, b.reshape(y, [&y_outer[..batch.len()], &y_matrix].concat())?)?;
    let dims = [&b.dims(product)[..batch.len()], x_rows, y_columns].concat();
    Ok(Labelled { value: b.reshape(product, dims)?, labels: [batch, rows, columns].concat() })
}
