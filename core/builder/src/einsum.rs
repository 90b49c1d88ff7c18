//! Einstein summation, as transposes and matrix products.

use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

/// A letter, or for an axis under `...` its distance from the last such axis, negated.
type Label = i32;

/// A tensor with a label for each axis.
struct Labelled {
    value: ValueId,
    labels: Vec<Label>,
}

impl Builder {
    /// Einstein summation, as transposes and matrix products.
    pub fn einsum(&self, equation: &str, operands: &[ValueId]) -> Result<ValueId> {
        lower(self, equation, operands)
    }
}

/// Contracts the operands from left to right. See <https://numpy.org/doc/stable/reference/generated/numpy.einsum.html>.
fn lower(b: &Builder, equation: &str, operands: &[ValueId]) -> Result<ValueId> {
    let equation: String = equation.split_whitespace().collect();
    let (inputs, output) = match equation.split_once("->") {
        Some((inputs, output)) => (inputs, Some(output)),
        None => (equation.as_str(), None),
    };
    ensure!(inputs.split(',').count() == operands.len(), "\"{equation}\" does not fit {} inputs", operands.len());
    let mut terms = Vec::new();
    for (text, &value) in inputs.split(',').zip(operands) {
        let letter_count = text.replace("...", "").len();
        let labels = labels_of(text, b.rank(value).saturating_sub(letter_count))?;
        ensure!(labels.len() == b.rank(value), "\"{text}\" does not fit {}", b.ty(value));
        terms.push(without_repeats(b, Labelled { value, labels })?);
    }
    let output = output_labels(output, &terms)?;
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let needed_later: Vec<Label> = terms.iter().flat_map(|term| &term.labels).chain(&output).copied().collect();
        result = contract(b, result, next, &needed_later)?;
    }
    arranged(b, &summed(b, result, &output)?, &output)
}

/// The labels of the result. An equation that does not give them keeps the axes under `...`, and then the letters
/// that occur once, in order.
fn output_labels(output: Option<&str>, terms: &[Labelled]) -> Result<Vec<Label>> {
    let mut labels: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    labels.sort_unstable();
    if let Some(text) = output {
        let hidden_axes = labels.first().map_or(0, |&least| (-least).max(0) as usize);
        return labels_of(text, hidden_axes);
    }
    let runs = labels.chunk_by(|a, b| a == b);
    Ok(runs.filter(|run| run[0] < 0 || run.len() == 1).map(|run| run[0]).collect())
}

/// The labels of one term of an equation, whose `...` stands for `hidden_axes` axes.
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
    while let Some(second) = (1..labels.len()).find(|&axis| labels[..axis].contains(&labels[axis])) {
        let label = labels.remove(second);
        let first = labels.iter().position(|&other| other == label).unwrap_or_default();
        // With the two axes merged into one, the diagonal is every `length + 1`th element.
        let adjacent = b.move_axis(value, second, first + 1)?;
        let mut dims = b.dims(adjacent);
        let length = dims.remove(first);
        dims[first] = &length * &dims[first];
        let step = b.sizes(DType::I32, &[], vec![&length + 1])?;
        value = b.gather(b.reshape(adjacent, dims)?, b.mul(b.iota(DType::I32, length)?, step)?, first, 0)?;
    }
    Ok(Labelled { value, labels })
}

/// Sums away the axes whose labels are not `kept`.
fn summed(b: &Builder, term: Labelled, kept: &[Label]) -> Result<Labelled> {
    let axes: Vec<i64> =
        (0..).zip(&term.labels).filter(|(_, label)| !kept.contains(label)).map(|(axis, _)| axis).collect();
    let labels = term.labels.into_iter().filter(|label| kept.contains(label)).collect();
    Ok(Labelled { value: b.reduce(Reduction::Sum, term.value, &axes, false)?, labels })
}

/// Transposes a term so that its labels are in this `order`.
fn arranged(b: &Builder, term: &Labelled, order: &[Label]) -> Result<ValueId> {
    let perm: Option<Vec<usize>> =
        order.iter().map(|label| term.labels.iter().position(|other| other == label)).collect();
    b.transpose(term.value, &perm.ok_or_else(|| invalid!("the output has a letter that no input has"))?)
}

/// Broadcasts each axis of length 1 that is to be contracted with a longer one of `other`.
fn stretched(b: &Builder, term: Labelled, other: &Labelled, needed_later: &[Label]) -> Result<Labelled> {
    let mut dims = b.dims(term.value);
    for (label, length) in other.labels.iter().zip(b.dims(other.value)) {
        if let Some(axis) = term.labels.iter().position(|candidate| candidate == label)
            && dims[axis].is(1)
            && !needed_later.contains(label)
        {
            dims[axis] = length;
        }
    }
    Ok(Labelled { value: b.broadcast_to(term.value, dims)?, labels: term.labels })
}

/// Multiplies two terms in one matrix product, and sums over the labels that are not `needed_later`.
fn contract(b: &Builder, left: Labelled, right: Labelled, needed_later: &[Label]) -> Result<Labelled> {
    let left = stretched(b, left, &right, needed_later)?;
    let right = stretched(b, right, &left, needed_later)?;
    let left = summed(b, left, &[needed_later, &right.labels].concat())?;
    let right = summed(b, right, &[needed_later, &left.labels].concat())?;
    let (shared, rows): (Vec<Label>, Vec<Label>) = left.labels.iter().partition(|label| right.labels.contains(label));
    let (batch, contracted): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed_later.contains(label));
    let columns: Vec<Label> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
    // The product is `[batch, rows, contracted]` by `[batch, contracted, columns]`.
    let x = arranged(b, &left, &[&batch[..], &rows, &contracted].concat())?;
    let y = arranged(b, &right, &[&batch[..], &contracted, &columns].concat())?;

    let x_dims = b.dims(x);
    let y_dims = b.dims(y);
    let (x_outer, x_contracted) = x_dims.split_at(batch.len() + rows.len());
    let (y_outer, y_columns) = y_dims.split_at(batch.len() + contracted.len());
    // Without batch axes the rows need no flattening: a matrix on the right applies to any rank.
    let keeps_rows = batch.is_empty() && !rows.is_empty();
    let x_rows = &x_outer[batch.len()..];
    let x_leading =
        if keeps_rows { x_outer.to_vec() } else { [&x_outer[..batch.len()], &[Dim::product(x_rows)]].concat() };
    let x = b.reshape(x, [x_leading, vec![Dim::product(x_contracted)]].concat())?;
    let y_matrix = [Dim::product(&y_outer[batch.len()..]), Dim::product(y_columns)];
    let product = b.matmul(x, b.reshape(y, [&y_outer[..batch.len()], &y_matrix].concat())?)?;
    let dims = [&b.dims(product)[..batch.len()], x_rows, y_columns].concat();
    Ok(Labelled { value: b.reshape(product, dims)?, labels: [batch, rows, columns].concat() })
}
