//! Evaluates ops whose operands are known: as numbers, or as size expressions.

use super::Builder;
use crate::ir::{Coded, Constant, DType, Dim, Grid, Tensor, Type, ValueId};
use crate::prim::{Binary, Broadcast, Prim, Reduction, Transpose, Unary, permute};
use crate::{Result, cpu};

/// A folded constant may have this many elements more than its operands together.
const GROWTH: u64 = 1024;
/// Past this many elements, it may be no larger than its largest operand, so that repeated joining cannot swell a model.
const MOST_JOINED: u64 = 1 << 24;
/// A recipe longer than this is evaluated at once, which bounds both recursion and repeated work.
const MOST_STEPS: usize = 16;

impl Builder {
    pub(super) fn folded(&self, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
        let (Some(shape), true) = (result.shape(), result.dtype.is_numeric()) else { return Ok(None) };
        match op {
            Prim::Const(_) | Prim::Opaque(_) | Prim::If(_) | Prim::While(_) | Prim::Random(_) | Prim::Fused(_) => {
                return Ok(None);
            }
            // Our kernels for these compute in `float32`.
            Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::Pool(_) | Prim::Softmax(_) | Prim::LayerNorm(_)
                if result.dtype == DType::F64 =>
            {
                return Ok(None);
            }
            _ if !op.used_symbols().is_empty() => return Ok(None),
            _ => {}
        }
        if let Some(constants) = operands.iter().map(|&value| self.as_constant(value)).collect() {
            return match fold_constants(op, constants, result, &shape) {
                Err(error) if error.is_unsupported() => Ok(None),
                folded => Ok(folded?.map(|constant| self.constant(constant))),
            };
        }
        if let (Prim::Cast(_), DType::I32 | DType::I64) = (op, result.dtype)
            && let Some(values) = self.truncated_sizes(operands[0])
        {
            return self.sizes(result.dtype, &shape, values).map(Some);
        }
        let Some(values) = operands.iter().map(|&value| self.known_sizes(value)).collect() else { return Ok(None) };
        if result.count() > Some(GROWTH) {
            return Ok(None);
        }
        let folded = self.fold_sizes(op, operands, values, result)?;
        let folded = folded.filter(|values| !values.iter().any(Dim::is_unwieldy));
        folded.map(|values| self.sizes(result.dtype, &shape, values)).transpose()
    }

    fn fold_sizes(
        &self,
        op: &Prim,
        operands: &[ValueId],
        values: Vec<Vec<Dim>>,
        result: &Type,
    ) -> Result<Option<Vec<Dim>>> {
        let shapes: Vec<Vec<usize>> = operands.iter().filter_map(|&value| self.ty(value).shape()).collect();
        let spread = |at: usize| {
            moved(&Broadcast { dims: result.dims.clone() }.into(), &shapes[at..=at], &values[at..=at], None)
        };
        let each = |change: &dyn Fn(&Dim) -> Dim| Some(values[0].iter().map(change).collect());
        Ok(match op {
            Prim::Reshape(_) | Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_) => {
                Some(moved(op, &shapes, &values, None)?)
            }
            Prim::Concat(_) | Prim::Pad(_) | Prim::Tile(_) => Some(moved(op, &shapes, &values, None)?),
            Prim::Gather(_) | Prim::GatherNd(_) => match self.as_constant(operands[1]) {
                Some(indices) => Some(moved(op, &shapes[..1], &values[..1], Some(indices.tensor()?))?),
                None => None,
            },
            Prim::Cast(cast) if matches!(cast.to, DType::I32 | DType::I64) => each(&Dim::clone),
            Prim::Cast(cast) if cast.to == DType::Bool => each(&|n| Dim::ONE - n.is_equal(0)),
            Prim::Unary(Unary::Not) => each(&|n| Dim::ONE - n),
            Prim::Unary(Unary::Neg) => each(&|n| n * -1),
            Prim::Unary(Unary::Sign) => each(&|n| n.greatest(-1).least(1)),
            Prim::Unary(Unary::Abs) => each(&|n| n.greatest(n * -1)),
            Prim::Binary(op) => spread(0)?.iter().zip(spread(1)?).map(|(a, b)| combine(*op, a, &b)).collect(),
            Prim::Select(_) => {
                let choices = spread(1)?.into_iter().zip(spread(2)?);
                let choose = |(c, (a, b)): (Dim, (Dim, Dim))| &c * a + (Dim::ONE - &c) * b;
                Some(spread(0)?.into_iter().zip(choices).map(choose).collect())
            }
            Prim::Reduce(reduce) if result.count() == Some(1) => {
                let op = match reduce.kind {
                    Reduction::Sum => Binary::Add,
                    Reduction::Prod => Binary::Mul,
                    Reduction::Max => Binary::Max,
                    Reduction::Min => Binary::Min,
                    Reduction::Mean => return Ok(None),
                };
                let step = |all: Dim, next: &Dim| combine(op, &all, next).filter(|all| !all.is_unwieldy());
                values[0].split_first().and_then(|(first, rest)| Some(vec![rest.iter().try_fold(first.clone(), step)?]))
            }
            _ => None,
        })
    }
}

fn fold_constants(op: &Prim, constants: Vec<Constant>, result: &Type, shape: &[usize]) -> Result<Option<Constant>> {
    let budget = constants.iter().map(Constant::count).fold(GROWTH, u64::saturating_add);
    let budget = budget.min(constants.iter().map(Constant::count).fold(MOST_JOINED, u64::max));
    if result.count() > Some(budget) || constants.iter().any(|constant| !constant.dtype().is_numeric()) {
        return Ok(None);
    }
    if let (Prim::Dequantize(_), [values, scale, zero]) = (op, &constants[..])
        && let Some(grid) = Grid::of(scale, zero)
    {
        return Coded { values: values.clone(), grid: Some(grid), is_hybrid: false }.into_constant().map(Some);
    }
    // A weight that is turned back is the file's own again, and so equal to its other uses.
    if let (Prim::Transpose(outer), [turned]) = (op, &constants[..])
        && let Some((original, inner)) = turned.transposed_from()
        && original.coded().is_some() == turned.coded().is_some()
    {
        let perm = permute(inner, &outer.perm);
        if perm.is_sorted() {
            return Ok(Some(original.clone()));
        }
        return fold_constants(&Transpose { perm }.into(), vec![original.clone()], result, shape);
    }
    let coded = coding_after(op, &constants, result, shape)?;
    let steps = 1 + constants.iter().map(Constant::steps).sum::<usize>();
    let derivation = (op.clone(), constants.clone());
    let op = op.clone();
    let evaluate = move || cpu::eval(&op, &constants.iter().map(Constant::tensor).collect::<Result<Vec<_>>>()?);
    let constant = match steps > MOST_STEPS {
        true => evaluate()?.into(),
        false => Constant::deferred(result.dtype, shape, steps, evaluate)?,
    };
    let constant = coded.into_iter().fold(constant, Constant::coded_as);
    Ok(Some(constant.derived_from(derivation.0, derivation.1)))
}

/// How an op's result is stored, if it holds the elements of a coded constant.
fn coding_after(op: &Prim, constants: &[Constant], result: &Type, shape: &[usize]) -> Result<Option<Coded>> {
    let Some(coded) = constants.first().and_then(Constant::coded) else { return Ok(None) };
    let count = if matches!(op, Prim::Concat(_)) { constants.len() } else { 1 };
    let parts =
        constants[..count].iter().map(|own| own.coded().filter(|own| own.values.dtype() == coded.values.dtype()));
    let Some(parts) = parts.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let grid = match (op, &coded.grid) {
        (Prim::Cast(_), Some(grid)) if matches!(result.dtype, DType::F32 | DType::I32) => {
            return Ok(Some(coded.clone()).filter(|_| grid.bits() <= 16 && grid.scales.iter().all(|&own| own == 1.0)));
        }
        (Prim::Concat(op), _) => Grid::joined(parts.iter().map(|own| own.grid.as_ref()), op.axis, shape[op.axis]),
        (Prim::Reshape(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::Gather(_), grid) => {
            grid.as_ref().and_then(|grid| grid.moved(op, constants[0].shape(), shape))
        }
        _ => return Ok(None),
    };
    if parts.iter().any(|own| own.grid.is_some() != grid.is_some()) {
        return Ok(None);
    }
    let stored = parts.iter().map(|own| &own.values).chain(&constants[count..]).cloned().collect();
    let values = fold_constants(op, stored, &Type::new(coded.values.dtype(), result.dims.clone()), shape)?;
    Ok(values.map(|values| Coded { values, grid, is_hybrid: coded.is_hybrid }))
}

/// Runs an op that only moves elements on their positions, to learn where each expression ends up.
pub(super) fn moved(op: &Prim, shapes: &[Vec<usize>], values: &[Vec<Dim>], last: Option<Tensor>) -> Result<Vec<Dim>> {
    let (mut pool, mut operands) = (Vec::new(), Vec::new());
    for (shape, values) in shapes.iter().zip(values) {
        operands.push(Tensor::new(shape, (pool.len() as i64..).take(values.len()).collect())?);
        pool.extend(values);
    }
    operands.extend(last);
    Ok(cpu::eval(op, &operands)?.to_ints().into_iter().map(|at| pool[at as usize].clone()).collect())
}

fn combine(op: Binary, a: &Dim, b: &Dim) -> Option<Dim> {
    Some(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div | Binary::FloorDiv | Binary::FloorMod if b.is(0) => return None,
        Binary::Div if b.at_least(0) => a.greatest(0) / b - (a * -1).greatest(0) / b,
        Binary::FloorDiv => a / b,
        Binary::FloorMod => a - a / b * b,
        Binary::Max | Binary::Or => a.greatest(b),
        Binary::Min | Binary::And => a.least(b),
        Binary::Equal => a.is_equal(b),
        Binary::Less => a.is_less(b),
        Binary::LessEqual => Dim::ONE - b.is_less(a),
        _ => return None,
    })
}
