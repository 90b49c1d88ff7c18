//! Kernels for strings, which are looked up, compared and moved.

use std::cmp::Ordering;

use tensorlathe_ir::prim::{Binary, Broadcast, Prim, Scatter};
use tensorlathe_ir::{DType, Dim, Result, Tensor};

use crate::eval;

/// Runs a checked op that has strings among its operands.
#[inline(never)]
pub fn run(op: &Prim, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    match op {
        Prim::Lookup(_) => {
            let strings = operands[0].strings().unwrap_or_default();
            Tensor::new(shape, strings.into_iter().map(|string| position_of(string, &operands[1]) as i64).collect())
        }
        Prim::Binary(Binary::Equal) => {
            let broadcast = Broadcast { dims: Dim::of_shape(shape) }.into();
            let left = moved(&broadcast, &operands[..1], shape)?;
            let right = moved(&broadcast, &operands[1..], shape)?;
            let is_equal = |position| i64::from(left.string_at(position) == right.string_at(position));
            Tensor::from_ints(DType::Bool, shape, (0..left.count()).map(is_equal).collect())
        }
        Prim::Reshape(_) => operands[0].reshaped(shape),
        Prim::Transpose(_)
        | Prim::Broadcast(_)
        | Prim::Slice(_)
        | Prim::Tile(_)
        | Prim::Concat(_)
        | Prim::Pad(_)
        | Prim::Gather(_)
        | Prim::GatherNd(_)
        | Prim::Select(_)
        | Prim::Scatter(Scatter { combine: None }) => moved(op, operands, shape),
        _ => unsupported!("there is no {} kernel for strings", op.name()),
    }
}

/// A binary search, which gives the number of `keys` for a string that is none of them.
fn position_of(string: &[u8], keys: &Tensor) -> usize {
    let mut candidates = 0..keys.count();
    while !candidates.is_empty() {
        let middle = candidates.start.midpoint(candidates.end);
        match keys.string_at(middle).cmp(string) {
            Ordering::Equal => return middle,
            Ordering::Less => candidates.start = middle + 1,
            Ordering::Greater => candidates.end = middle,
        }
    }
    keys.count()
}

/// Runs an op on the strings' numbers, to learn where each string ends up.
fn moved(op: &Prim, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let mut strings = Vec::new();
    let mut numbered = Vec::new();
    for operand in operands {
        let Some(elements) = operand.strings() else {
            numbered.push(operand.clone());
            continue;
        };
        numbered.push(Tensor::new(operand.shape(), (strings.len() as i64..).take(elements.len()).collect())?);
        strings.extend(elements);
    }
    let numbers = eval(op, &numbered)?.to_ints();
    Tensor::from_strings(shape, &numbers.into_iter().map(|number| strings[number as usize]).collect::<Vec<_>>())
}
