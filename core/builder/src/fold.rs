//! Evaluates ops whose operands are known: as numbers, or as size expressions.

use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{Binary, Broadcast, Prim, Reduction, Reshape, Transpose, Unary, permute};
use tensorlathe_ir::{Constant, DType, Dim, Packing, Quantization, Result, StoredForm, Tensor, Type, ValueId};

use crate::fold_encoded::fold_encoded;
use crate::{Builder, floats_of};

/// A folded constant may have this many elements more than its operands together.
const GROWTH: u64 = 1024;
/// Past this many elements, it may be no larger than its largest operand, so that repeated joining cannot swell a
/// model.
const MOST_JOINED: u64 = 1 << 24;
/// A recipe longer than this is evaluated at once, which bounds both recursion and repeated work.
const MOST_STEPS: usize = 16;

impl Builder {
    /// The op's result as a constant or as size expressions, if its operands are known well enough.
    pub(crate) fn folded(&self, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
        let Some(shape) = result.shape() else { return Ok(None) };
        let moves_packed = Packing::of(result.dtype).is_some() && op.used_symbols().is_empty() && !operands.is_empty();
        if !is_foldable(op, result.dtype) && !moves_packed {
            return Ok(None);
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
        match self.fold_sizes(op, operands, values, result)? {
            Some(values) if !values.iter().any(Dim::is_unwieldy) => self.sizes(result.dtype, &shape, values).map(Some),
            _ => Ok(None),
        }
    }

    /// Evaluates an op on size expressions. `values` has the elements of each operand, with bools as 0 and 1.
    fn fold_sizes(
        &self,
        op: &Prim,
        operands: &[ValueId],
        values: Vec<Vec<Dim>>,
        result: &Type,
    ) -> Result<Option<Vec<Dim>>> {
        let shapes: Vec<Vec<usize>> = operands.iter().filter_map(|&value| self.ty(value).shape()).collect();
        let broadcast = |index: usize| broadcast_sizes(&shapes[index], &values[index], &result.dims);
        let elementwise = |change: &dyn Fn(&Dim) -> Dim| Some(values[0].iter().map(change).collect());
        Ok(match op {
            Prim::Reshape(_)
            | Prim::Transpose(_)
            | Prim::Broadcast(_)
            | Prim::Slice(_)
            | Prim::Concat(_)
            | Prim::Pad(_)
            | Prim::Tile(_) => Some(move_sizes(op, &shapes, &values, None)?),
            Prim::Gather(_) | Prim::GatherNd(_) => match self.as_constant(operands[1]) {
                Some(indices) => Some(move_sizes(op, &shapes[..1], &values[..1], Some(indices.tensor()?))?),
                None => None,
            },
            Prim::Cast(cast) if matches!(cast.to, DType::I32 | DType::I64) => elementwise(&Dim::clone),
            Prim::Cast(cast) if cast.to == DType::Bool => elementwise(&|n| Dim::ONE - n.is_equal(0)),
            Prim::Unary(Unary::Not) => elementwise(&|n| Dim::ONE - n),
            Prim::Unary(Unary::Neg) => elementwise(&|n| n * -1),
            Prim::Unary(Unary::Sign) => elementwise(&|n| n.greatest(-1).least(1)),
            Prim::Unary(Unary::Abs) => elementwise(&|n| n.greatest(n * -1)),
            Prim::Binary(op) => {
                broadcast(0)?.iter().zip(broadcast(1)?).map(|(a, b)| combine_sizes(*op, a, &b)).collect()
            }
            Prim::Select(_) => {
                let choices = broadcast(1)?.into_iter().zip(broadcast(2)?);
                let choose = |(condition, (a, b)): (Dim, (Dim, Dim))| &condition * a + (Dim::ONE - &condition) * b;
                Some(broadcast(0)?.into_iter().zip(choices).map(choose).collect())
            }
            Prim::Reduce(reduce) if result.count() == Some(1) => {
                reduce_sizes(reduce.kind, &values[0]).map(|size| vec![size])
            }
            _ => None,
        })
    }
}

/// Whether an op whose result has the type `dtype` may be evaluated while the graph is built.
fn is_foldable(op: &Prim, dtype: DType) -> bool {
    match op {
        Prim::Const(_) | Prim::Opaque(_) | Prim::If(_) | Prim::While(_) | Prim::Random(_) | Prim::Fused(_) => false,
        // Our kernels for these compute in `float32`.
        Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::Pool(_) | Prim::Softmax(_) | Prim::LayerNorm(_)
            if dtype == DType::F64 =>
        {
            false
        }
        transformer_prims!() if dtype == DType::F64 => false,
        _ => (dtype.is_numeric() || dtype == DType::STRING) && op.used_symbols().is_empty(),
    }
}

/// The type of what an op gives for constants, and its shape.
fn result_of(op: &Prim, constants: &[Constant]) -> Result<(Type, Vec<usize>)> {
    let types: Vec<Type> = constants.iter().map(Constant::ty).collect();
    let result = op.infer(&types.iter().collect::<Vec<_>>())?.remove(0);
    let shape = result.shape().ok_or_else(|| invalid!("{result} has no fixed shape"))?;
    Ok((result, shape))
}

/// [`fold_constants`], for an op whose result's type is not known yet.
pub(crate) fn fold(op: impl Into<Prim>, constants: Vec<Constant>) -> Result<Option<Constant>> {
    let op = op.into();
    let (result, shape) = result_of(&op, &constants)?;
    fold_constants(&op, constants, &result, &shape)
}

/// The constant that an op gives, however large. It is evaluated when needed.
pub fn constant_of(op: impl Into<Prim>, constants: Vec<Constant>) -> Result<Constant> {
    let op = op.into();
    let (result, shape) = result_of(&op, &constants)?;
    match fold_constants(&op, constants.clone(), &result, &shape)? {
        Some(folded) => Ok(folded),
        None => Constant::of_op(result.dtype, &shape, op, constants, cpu::eval),
    }
}

/// The constant in another shape. One that gets its first shape back is the constant that it was.
pub fn reshaped(constant: &Constant, shape: &[usize]) -> Result<Constant> {
    let original = constant.reshaped_from().filter(|_| constant.stored_form().is_none()).unwrap_or(constant);
    if original.shape() == shape {
        return Ok(original.clone());
    }
    constant_of(Reshape { dims: Dim::of_shape(shape) }, vec![original.clone()])
}

pub fn transposed(constant: &Constant, perm: &[usize]) -> Result<Constant> {
    if perm.is_sorted() {
        return Ok(constant.clone());
    }
    constant_of(Transpose { perm: perm.to_vec() }, vec![constant.clone()])
}

/// Whether an op looks up what each byte of a weight stands for. A byte may hold eight bits of a mask.
fn decodes_bytes(op: &Prim, constants: &[Constant], result: &Type) -> bool {
    let (Prim::Gather(_), [table, indices]) = (op, constants) else { return false };
    let is_of_bytes = indices.is_encoded() || (indices.is_small() && table.shape() == [256, 8]);
    table.count() <= 256 * 8 && is_of_bytes && result.count() <= Some(indices.count().saturating_mul(8))
}

/// The constant that an op gives, or `None` if it would be too large. It is a recipe, which is evaluated when needed.
fn fold_constants(op: &Prim, constants: Vec<Constant>, result: &Type, shape: &[usize]) -> Result<Option<Constant>> {
    if let Some(encoded) = fold_encoded(op, &constants)? {
        return Ok(Some(encoded));
    }
    let counts = || constants.iter().map(Constant::count);
    let growth_limit = counts().fold(GROWTH, u64::saturating_add);
    let joining_limit = counts().fold(MOST_JOINED, u64::max);
    let budget = growth_limit.min(joining_limit);
    let is_too_large = result.count() > Some(budget) && !decodes_bytes(op, &constants, result);
    // A recipe could not tell how many bytes its strings take, so they are worked out at once.
    if !is_too_large && constants.iter().any(|constant| constant.dtype() == DType::STRING) {
        let tensors = constants.iter().map(Constant::tensor).collect::<Result<Vec<_>>>()?;
        return Ok(Some(cpu::eval(op, &tensors)?.into()));
    }
    let is_numeric = result.dtype.is_numeric() && constants.iter().all(|constant| constant.dtype().is_numeric());
    if is_too_large || !is_numeric {
        return Ok(None);
    }
    if let (Prim::Dequantize(_), [values, scale, zero_point]) = (op, &constants[..])
        && let Some(quantization) = Quantization::of(scale, zero_point)
    {
        let stored_form = StoredForm { values: values.clone(), quantization: Some(quantization), is_hybrid: false };
        return floats_of(stored_form).map(Some);
    }
    // A weight that is transposed back is the one in the file again, and so equal to its other uses.
    if let (Prim::Transpose(outer), [transposed]) = (op, &constants[..])
        && let Some((original, inner)) = transposed.transposed_from()
        && original.stored_form().is_some() == transposed.stored_form().is_some()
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
    let folded = if is_too_long(&folded) { folded.tensor()?.into() } else { folded };
    Ok(Some(match stored_form {
        Some(stored_form) => folded.with_stored_form(stored_form),
        None => folded,
    }))
}

/// An encoded or a sparse weight would lose its encoding, and is given more room.
fn is_too_long(recipe: &Constant) -> bool {
    let steps = recipe.steps();
    steps > 4 * MOST_STEPS || (steps > MOST_STEPS && !recipe.is_encoded() && !recipe.is_sparse())
}

/// How an op's result is stored, if it holds the elements of a constant that has a stored form.
fn stored_form_after(op: &Prim, constants: &[Constant], result: &Type, shape: &[usize]) -> Result<Option<StoredForm>> {
    let Some(first) = constants.first().and_then(Constant::stored_form) else { return Ok(None) };
    let stored_dtype = first.values.dtype();
    // The elements come from all operands of a concatenation, and otherwise from the first.
    let (sources, indices) = constants.split_at(if matches!(op, Prim::Concat(_)) { constants.len() } else { 1 });
    let mut parts = Vec::new();
    for source in sources {
        match source.stored_form() {
            Some(part) if part.values.dtype() == stored_dtype => parts.push(part),
            _ => return Ok(None),
        }
    }
    let quantization = match (op, &first.quantization) {
        (Prim::Cast(_), Some(quantization)) if matches!(result.dtype, DType::F32 | DType::I32) => {
            let is_exact = quantization.bits() <= 16 && quantization.scales.iter().all(|&scale| scale == 1.0);
            return Ok(is_exact.then(|| first.clone()));
        }
        (Prim::Concat(op), _) => {
            Quantization::joined(parts.iter().map(|part| part.quantization.as_ref()), op.axis, shape[op.axis])
        }
        (Prim::Reshape(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::Gather(_), quantization) => {
            quantization.as_ref().and_then(|quantization| quantization.moved(op, constants[0].shape(), shape))
        }
        _ => return Ok(None),
    };
    if parts.iter().any(|part| part.quantization.is_some() != quantization.is_some()) {
        return Ok(None);
    }
    let stored_operands = parts.iter().map(|part| &part.values).chain(indices).cloned().collect();
    let values = fold_constants(op, stored_operands, &Type::new(stored_dtype, result.dims.clone()), shape)?;
    Ok(values.map(|values| StoredForm { values, quantization, is_hybrid: first.is_hybrid }))
}

/// Runs an op that only moves elements on their positions, to learn where each expression ends up. A gather also
/// takes `indices`.
pub(crate) fn move_sizes(
    op: &Prim,
    shapes: &[Vec<usize>],
    values: &[Vec<Dim>],
    indices: Option<Tensor>,
) -> Result<Vec<Dim>> {
    let mut elements = Vec::new();
    let mut operands = Vec::new();
    for (shape, values) in shapes.iter().zip(values) {
        operands.push(Tensor::new(shape, (elements.len() as i64..).take(values.len()).collect())?);
        elements.extend(values);
    }
    operands.extend(indices);
    Ok(cpu::eval(op, &operands)?.to_ints().into_iter().map(|position| elements[position as usize].clone()).collect())
}

/// A binary op on size expressions, if an expression can hold its result.
fn combine_sizes(op: Binary, a: &Dim, b: &Dim) -> Option<Dim> {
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

/// Broadcasts the size expressions of a tensor of `shape` to `dims`.
pub(crate) fn broadcast_sizes(shape: &[usize], values: &[Dim], dims: &[Dim]) -> Result<Vec<Dim>> {
    move_sizes(&Broadcast { dims: dims.to_vec() }.into(), &[shape.to_vec()], &[values.to_vec()], None)
}

/// Reduces size expressions to one, unless that grows unwieldy.
fn reduce_sizes(kind: Reduction, values: &[Dim]) -> Option<Dim> {
    let op = match kind {
        Reduction::Sum => Binary::Add,
        Reduction::Prod => Binary::Mul,
        Reduction::Max => Binary::Max,
        Reduction::Min => Binary::Min,
        Reduction::Mean => return None,
    };
    let (first, rest) = values.split_first()?;
    let mut reduced = first.clone();
    for value in rest {
        reduced = combine_sizes(op, &reduced, value).filter(|size| !size.is_unwieldy())?;
    }
    Some(reduced)
}
