//! Evaluates ops whose operands are known: as numbers, or as size expressions.

use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{Binary, Broadcast, Prim, Reduction, Transpose, Unary, permute};
use tensorlathe_ir::{Constant, DType, Dim, Quantization, Result, StoredForm, Tensor, Type, ValueId};

use crate::{Builder, floats_of};

/// A folded constant may have this many elements more than its operands together.
const GROWTH: u64 = 1024;
/// Past this many elements, it may be no larger than its largest operand, so that repeated joining cannot swell a model.
const MOST_JOINED: u64 = 1 << 24;
/// A recipe longer than this is evaluated at once, which bounds both recursion and repeated work.
const MOST_STEPS: usize = 16;

impl Builder {
    pub(crate) fn folded(&self, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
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
        && let Some(quantization) = Quantization::of(scale, zero)
    {
        return floats_of(StoredForm { values: values.clone(), quantization: Some(quantization), is_hybrid: false })
            .map(Some);
    }
    // A weight that is turned back is the file's own again, and so equal to its other uses.
    if let (Prim::Transpose(outer), [turned]) = (op, &constants[..])
        && let Some((original, inner)) = turned.transposed_from()
        && original.stored_form().is_some() == turned.stored_form().is_some()
    {
        let perm = permute(inner, &outer.perm);
        if perm.is_sorted() {
            return Ok(Some(original.clone()));
        }
        return fold_constants(&Transpose { perm }.into(), vec![original.clone()], result, shape);
    }
    let stored_form = stored_form_after(op, &constants, result, shape)?;
    let folded = Constant::of_op(result.dtype, shape, op.clone(), constants, cpu::eval)?;
    // A long chain would be run again at each use, and could overflow the stack.
    let folded = if folded.steps() > MOST_STEPS { folded.tensor()?.into() } else { folded };
    Ok(Some(stored_form.into_iter().fold(folded, Constant::with_stored_form)))
}

/// How an op's result is stored, if it holds the elements of a coded constant.
fn stored_form_after(op: &Prim, constants: &[Constant], result: &Type, shape: &[usize]) -> Result<Option<StoredForm>> {
    let Some(stored_form) = constants.first().and_then(Constant::stored_form) else { return Ok(None) };
    let count = if matches!(op, Prim::Concat(_)) { constants.len() } else { 1 };
    let parts = constants[..count]
        .iter()
        .map(|own| own.stored_form().filter(|own| own.values.dtype() == stored_form.values.dtype()));
    let Some(parts) = parts.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let quantization = match (op, &stored_form.quantization) {
        (Prim::Cast(_), Some(quantization)) if matches!(result.dtype, DType::F32 | DType::I32) => {
            return Ok(Some(stored_form.clone())
                .filter(|_| quantization.bits() <= 16 && quantization.scales.iter().all(|&own| own == 1.0)));
        }
        (Prim::Concat(op), _) => {
            Quantization::joined(parts.iter().map(|own| own.quantization.as_ref()), op.axis, shape[op.axis])
        }
        (Prim::Reshape(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::Gather(_), quantization) => {
            quantization.as_ref().and_then(|quantization| quantization.moved(op, constants[0].shape(), shape))
        }
        _ => return Ok(None),
    };
    if parts.iter().any(|own| own.quantization.is_some() != quantization.is_some()) {
        return Ok(None);
    }
    let stored = parts.iter().map(|own| &own.values).chain(&constants[count..]).cloned().collect();
    let values = fold_constants(op, stored, &Type::new(stored_form.values.dtype(), result.dims.clone()), shape)?;
    Ok(values.map(|values| StoredForm { values, quantization, is_hybrid: stored_form.is_hybrid }))
}

/// Runs an op that only moves elements on their positions, to learn where each expression ends up.
pub(crate) fn moved(op: &Prim, shapes: &[Vec<usize>], values: &[Vec<Dim>], last: Option<Tensor>) -> Result<Vec<Dim>> {
    let mut pool = Vec::new();
    let mut operands = Vec::new();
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
