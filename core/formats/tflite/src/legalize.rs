//! Decomposes the primitives that LiteRT's builtin kernels cannot take as they are, and refuses the rest.

use tensorlathe_ir::prim::{Binary, Pool, Pooling, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};
use tensorlathe_tensorflow_ops::common::legalize as shared;

/// The element types and the greatest rank that an op's kernel takes.
fn kernel_limits(op: &Prim) -> (&'static [DType], usize) {
    use DType::*;
    const ANY_RANK: usize = 8;
    const NUMBERS: &[DType] = &[F32, I32, I64];
    const MOVED: &[DType] = &[F32, I32, I64, I8, U8, Bool];
    match op {
        Prim::Cast(_) => (&[F32, I32, I64, I8, U8, I16, U16, U32, Bool, F16, F64], ANY_RANK),
        Prim::Reshape(_) => (&DType::NUMERIC, ANY_RANK),
        Prim::Unary(Unary::Not) => (&[Bool], ANY_RANK),
        Prim::Unary(Unary::Neg) | Prim::CumSum(_) => (NUMBERS, ANY_RANK),
        Prim::Binary(Binary::And | Binary::Or) => (&[Bool], 4),
        Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul) => (NUMBERS, 6),
        Prim::Binary(Binary::Max | Binary::Min) | Prim::Pad(_) => (NUMBERS, 5),
        Prim::Binary(Binary::Div) => (&[F32, I32], 5),
        Prim::Binary(Binary::FloorDiv | Binary::Pow) => (&[F32, I32], 4),
        Prim::Binary(Binary::PRelu) => (&[F32], 4),
        Prim::Binary(Binary::BitXor) => (&[I8, U8, I16, U16, I32, U32], 4),
        Prim::Binary(_) => (NUMBERS, 4),
        Prim::Select(_) | Prim::Slice(_) => (MOVED, 5),
        Prim::Transpose(_) | Prim::Concat(_) => (MOVED, 6),
        Prim::Softmax(_) => (&[F32], 6),
        Prim::Broadcast(_) | Prim::Tile(_) | Prim::Gather(_) | Prim::GatherNd(_) => (MOVED, ANY_RANK),
        Prim::DepthToSpace(_) => (NUMBERS, 4),
        Prim::Reduce(reduce) if matches!(reduce.kind, Reduction::Max | Reduction::Min) => (&[F32, I32, I64, Bool], 6),
        Prim::Reduce(_) => (NUMBERS, 6),
        Prim::ArgReduce(_) | Prim::Scatter(_) => (&[F32, I32], ANY_RANK),
        Prim::MatMul(_) => (&[F32], 5),
        _ => (&[F32], ANY_RANK),
    }
}

pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let dtype = r.dtype(operands[usize::from(matches!(op, Prim::Select(_)))]);
    // `DYNAMIC_UPDATE_SLICE` writes one row.
    if matches!(op, Prim::Scatter(scatter) if scatter.combine.is_none())
        && r.dims(operands[1]) == [Dim::ONE, Dim::ONE]
        && matches!(dtype, DType::F32 | DType::I32 | DType::I64 | DType::Bool)
    {
        return Ok(None);
    }
    if let Some(decomposed) = decomposed(r, op, operands, result, dtype)? {
        return Ok(Some(decomposed));
    }
    let (dtypes, greatest_rank) = kernel_limits(op);
    if let Some(lacking) = [dtype, if matches!(op, Prim::Cast(_)) { result.dtype } else { dtype }]
        .into_iter()
        .find(|own| !dtypes.contains(own))
    {
        let wide = match lacking {
            DType::F16 | DType::BF16 => Some(DType::F32),
            DType::U32 => Some(DType::I64),
            _ if lacking.size() <= 2 && matches!(op, Prim::Pool(Pool { kind: Pooling::Max, .. })) => Some(DType::F32),
            _ => (1..=2).contains(&lacking.size()).then_some(DType::I32),
        };
        let divides = lacking == DType::U32 && matches!(op, Prim::Binary(Binary::Div | Binary::FloorDiv));
        let Some(wide) = wide.filter(|wide| (divides || dtypes.contains(wide)) && !matches!(op, Prim::Cast(_))) else {
            unsupported!("TFLite has no kernel for this on {lacking}")
        };
        return decompose::widened(r, op, operands, dtype, wide, result.dtype).map(Some);
    }
    match op {
        _ if result.rank().max(r.rank(operands[0])) <= greatest_rank => Ok(None),
        Prim::Binary(_) | Prim::Select(_) => decompose::flattened(r, op, operands, result).map(Some),
        _ => match low_rank::on_few_axes(r, op, operands, result)? {
            None => unsupported!("TFLite's kernel for this takes at most {greatest_rank} axes"),
            some => Ok(some),
        },
    }
}

fn decomposed(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type, dtype: DType) -> Result<Option<ValueId>> {
    let x = operands[0];
    Ok(Some(match op {
        Prim::MatMul(_) | Prim::Conv(_) if operands.iter().any(|&own| r.dims(own).contains(&Dim::ZERO)) => {
            unsupported!("LiteRT cannot run this on an empty tensor")
        }
        // A 16-bit result that is rounded, and then goes out.
        Prim::Cast(cast)
            if matches!(cast.to, DType::F16 | DType::BF16)
                && dtype == DType::F32
                && let Some((Prim::Cast(_), rounded)) = r.producer(x)
                && r.dtype(rounded[0]) == cast.to =>
        {
            rounded[0]
        }
        Prim::MatMul(_) if dtype.is_integer() => integer_matmul(r, x, operands[1])?,
        Prim::ArgReduce(op) if matches!(dtype, DType::I64 | DType::U32) => {
            let kind = if op.largest { Reduction::Max } else { Reduction::Min };
            let is_best = r.equal(x, r.reduce(kind, x, &[op.axis as i64], true)?)?;
            r.arg_reduce(true, r.cast(is_best, DType::I32)?, op.axis as i64, op.dtype, true)?
        }
        Prim::Unary(Unary::Erf) => decompose::erf(r, x)?,
        Prim::Unary(Unary::Abs) if dtype.is_integer() => r.max(x, r.unary(Unary::Neg, x)?)?,
        Prim::Unary(Unary::Sign) if dtype.is_integer() => {
            r.clamp(x, if dtype.name().starts_with('u') { 0.0 } else { -1.0 }, 1.0)?
        }
        Prim::Binary(Binary::PRelu) if r.dims(x) != result.dims || dtype != DType::F32 || result.rank() > 4 => {
            decompose::prelu(r, x, operands[1])?
        }
        // See `lower::floor_div`. That kernel also fails on a divisor of 0.
        Prim::Binary(Binary::FloorDiv) if dtype.is_float() => r.unary(Unary::Floor, r.div(x, operands[1])?)?,
        Prim::Binary(op @ (Binary::BitAnd | Binary::BitOr)) => bitwise_by_xor(r, *op, x, operands[1])?,
        Prim::Binary(op @ (Binary::Div | Binary::FloorDiv)) if dtype == DType::I64 => {
            long_division(r, *op, x, operands[1])?
        }
        Prim::Scatter(scatter) => return shared::scatter_by_segments(r, scatter, operands),
        _ => return shared::decomposed(r, op, operands, result),
    }))
}

/// The sum of all the products. Each of some slices of the inner axis is summed on its own, so that fewer are held.
fn integer_matmul(r: &Rewriter, a: ValueId, b: ValueId) -> Result<ValueId> {
    const LEAST_SLICE: i64 = 64;
    const MOST_SLICES: i64 = 16;
    let inner_axis = r.rank(b) - 2;
    let product = |a, b| r.reduce(Reduction::Sum, r.mul(r.unsqueeze(a, &[-1])?, r.unsqueeze(b, &[-3])?)?, &[-2], false);
    let Some(inner) = r.dims(b)[inner_axis].known() else { return product(a, b) };
    let length = LEAST_SLICE.max((inner + MOST_SLICES - 1) / MOST_SLICES);
    let part = |start: i64| {
        let size = length.min(inner - start);
        product(r.narrow(a, r.rank(a) - 1, start, size)?, r.narrow(b, inner_axis, start, size)?)
    };
    r.combine(Binary::Add, &(0..inner).step_by(length as usize).map(part).collect::<Result<Vec<_>>>()?)
}

/// Divides 64-bit integers. Each round takes some 22 bits of the quotient from a float division of what is left.
fn long_division(r: &Rewriter, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
    let float = |x| r.cast(x, DType::F32);
    let rest = r.binary(Binary::FloorMod, a, b)?;
    let mut left = r.sub(a, rest)?;
    let mut steps = vec![];
    for _ in 0..3 {
        let step = r.clamp(r.unary(Unary::Round, r.div(float(left)?, float(b)?)?)?, -9e18, 9e18)?;
        steps.push(r.cast(step, DType::I64)?);
        left = r.sub(left, r.mul(steps[steps.len() - 1], b)?)?;
    }
    steps.push(r.cast(r.unary(Unary::Round, r.div(float(left)?, float(b)?)?)?, DType::I64)?);
    let floor = r.combine(Binary::Add, &steps)?;
    let rounds_up = r.binary(Binary::And, r.less(floor, 0.0)?, r.not_equal(rest, 0.0)?)?;
    if op == Binary::Div { r.add(floor, r.cast(rounds_up, DType::I64)?) } else { Ok(floor) }
}

/// A sum is the exclusive or, plus twice the bits in common. The operands are halved so that it does not overflow.
fn bitwise_by_xor(r: &Rewriter, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
    let [half_a, half_b] = [r.binary(Binary::FloorDiv, a, 2.0)?, r.binary(Binary::FloorDiv, b, 2.0)?];
    let high = r.sub(r.add(half_a, half_b)?, r.binary(Binary::BitXor, half_a, half_b)?)?;
    let common = r.add(high, r.mul(r.binary(Binary::FloorMod, a, 2.0)?, r.binary(Binary::FloorMod, b, 2.0)?)?)?;
    if op == Binary::BitAnd { Ok(common) } else { r.add(common, r.binary(Binary::BitXor, a, b)?) }
}
