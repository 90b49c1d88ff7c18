//! Decomposes the primitives that LiteRT's builtin kernels cannot take as they are, and refuses the rest.

use tensorlathe_ir::prim::{Binary, Pool, Pooling, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};
use tensorlathe_tensorflow_ops::common::legalize as shared;

use crate::legalize_strings;

/// What an op's builtin kernel takes.
struct KernelLimits {
    dtypes: &'static [DType],
    greatest_rank: usize,
}

fn kernel_limits(op: &Prim) -> KernelLimits {
    use DType::*;
    const ANY_RANK: usize = 8;
    const FLOATS: &[DType] = &[F32];
    const NUMBERS: &[DType] = &[F32, I32, I64];
    /// The types of the kernels that only move elements.
    const MOVED: &[DType] = &[F32, I32, I64, I8, U8, Bool];
    let limits = |dtypes, greatest_rank| KernelLimits { dtypes, greatest_rank };
    match op {
        Prim::Cast(_) => limits(&[F32, I32, I64, I8, U8, I16, U16, U32, Bool, F16, BF16, F64], ANY_RANK),
        Prim::Reshape(_) => limits(&DType::NUMERIC, ANY_RANK),
        Prim::Unary(unary) => match unary {
            Unary::Not => limits(&[Bool], ANY_RANK),
            Unary::Neg => limits(NUMBERS, ANY_RANK),
            Unary::Abs
            | Unary::Sign
            | Unary::Sqrt
            | Unary::Rsqrt
            | Unary::Exp
            | Unary::Log
            | Unary::Sin
            | Unary::Cos
            | Unary::Atan
            | Unary::Tanh
            | Unary::Sigmoid
            | Unary::Erf
            | Unary::Floor
            | Unary::Ceil
            | Unary::Round
            | Unary::Relu
            | Unary::Relu6
            | Unary::LeakyRelu(_)
            | Unary::Elu
            | Unary::HardSwish
            | Unary::Gelu
            | Unary::GeluTanh => limits(FLOATS, ANY_RANK),
        },
        Prim::Binary(binary) => match binary {
            Binary::And | Binary::Or => limits(&[Bool], 4),
            Binary::Add | Binary::Sub | Binary::Mul => limits(NUMBERS, 6),
            Binary::Max | Binary::Min => limits(NUMBERS, 5),
            Binary::Div => limits(&[F32, I32], 5),
            Binary::FloorDiv | Binary::Pow => limits(&[F32, I32], 4),
            Binary::PRelu => limits(FLOATS, 4),
            Binary::BitXor => limits(&[I8, U8, I16, U16, I32, U32], 4),
            Binary::FloorMod | Binary::BitAnd | Binary::BitOr | Binary::Equal | Binary::Less | Binary::LessEqual => {
                limits(NUMBERS, 4)
            }
        },
        Prim::CumSum(_) => limits(NUMBERS, ANY_RANK),
        Prim::Pad(_) => limits(NUMBERS, 5),
        Prim::Select(_) | Prim::Slice(_) => limits(MOVED, 5),
        Prim::Transpose(_) | Prim::Concat(_) => limits(MOVED, 6),
        Prim::Softmax(_) => limits(FLOATS, 6),
        Prim::Broadcast(_) | Prim::Tile(_) | Prim::Gather(_) | Prim::GatherNd(_) => limits(MOVED, ANY_RANK),
        Prim::DepthToSpace(_) => limits(NUMBERS, 4),
        Prim::Reduce(reduce) => match reduce.kind {
            Reduction::Max | Reduction::Min => limits(&[F32, I32, I64, Bool], 6),
            Reduction::Sum | Reduction::Mean | Reduction::Prod => limits(NUMBERS, 6),
        },
        Prim::ArgReduce(_) | Prim::Scatter(_) => limits(&[F32, I32], ANY_RANK),
        Prim::MatMul(_) => limits(FLOATS, 5),
        Prim::Const(_)
        | Prim::Opaque(_)
        | Prim::If(_)
        | Prim::While(_)
        | Prim::Fused(_)
        | Prim::Sizes(_)
        | Prim::Bind(_)
        | Prim::Iota(_)
        | Prim::Quantize(_)
        | Prim::Dequantize(_)
        | Prim::LayerNorm(_)
        | transformer_prims!()
        | Prim::Conv(_)
        | Prim::ConvTranspose(_)
        | Prim::Pool(_)
        | Prim::Resize(_)
        | Prim::Fourier(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Lookup(_)
        | Prim::Suppress(_)
        | Prim::Random(_) => limits(FLOATS, ANY_RANK),
    }
}

/// Rewrites an op that no builtin kernel takes as it is. Gives `None` for one that needs no rewrite.
pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    if operands.iter().any(|&operand| r.dtype(operand) == DType::STRING) {
        return legalize_strings::legalize(r, op, operands);
    }
    // A select's first operand is its condition, and says nothing of the type that it computes in.
    let typical_operand = if matches!(op, Prim::Select(_)) { operands[1] } else { operands[0] };
    let dtype = r.dtype(typical_operand);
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

    let KernelLimits { dtypes, greatest_rank } = kernel_limits(op);
    if !dtypes.contains(&dtype) {
        let Some(wider) = wider_dtype(op, dtype, dtypes) else {
            unsupported!("TFLite has no kernel for this on {dtype}")
        };
        return decompose::widened(r, op, operands, dtype, wider, result.dtype).map(Some);
    }
    if matches!(op, Prim::Cast(_)) && !dtypes.contains(&result.dtype) {
        unsupported!("TFLite has no kernel for this on {}", result.dtype);
    }

    if result.rank().max(r.rank(operands[0])) <= greatest_rank {
        return Ok(None);
    }
    if matches!(op, Prim::Binary(_) | Prim::Select(_)) {
        return decompose::flattened(r, op, operands, result).map(Some);
    }
    let Some(on_few_axes) = low_rank::on_few_axes(r, op, operands, result)? else {
        unsupported!("TFLite's kernel for this takes at most {greatest_rank} axes")
    };
    Ok(Some(on_few_axes))
}

/// A type that holds every value of `dtype`, and that `op` can be computed in.
fn wider_dtype(op: &Prim, dtype: DType, kernel_dtypes: &[DType]) -> Option<DType> {
    if matches!(op, Prim::Cast(_)) {
        return None;
    }
    let wider = match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::U32 => DType::I64,
        _ if dtype.size() <= 2 && matches!(op, Prim::Pool(Pool { kind: Pooling::Max, .. })) => DType::F32,
        _ if (1..=2).contains(&dtype.size()) => DType::I32,
        _ => return None,
    };
    // No kernel divides 64-bit integers, but `long_division` does.
    let is_long_division = dtype == DType::U32 && matches!(op, Prim::Binary(Binary::Div | Binary::FloorDiv));
    (is_long_division || kernel_dtypes.contains(&wider)).then_some(wider)
}

/// The decompositions that only TFLite needs, and then those that it shares with TensorFlow.
fn decomposed(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type, dtype: DType) -> Result<Option<ValueId>> {
    let x = operands[0];
    Ok(Some(match op {
        Prim::MatMul(_) | Prim::Conv(_) if operands.iter().any(|&operand| r.dims(operand).contains(&Dim::ZERO)) => {
            unsupported!("LiteRT cannot run this on an empty tensor")
        }
        // A result that was rounded to 16 bits and widened again is wanted in 16 bits after all.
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
        Prim::Binary(Binary::Equal)
            if r.splat(operands[1]) == Some(f64::NEG_INFINITY)
                && let Some((Prim::Binary(Binary::Add), terms)) = r.producer(x) =>
        {
            is_sum_minus_infinity(r, x, &terms)?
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

/// LiteRT's own `ADD` clamps its `sum` to finite numbers, so its `terms` are tested too. Attention finds the scores that
/// its mask hides in this way. The scores themselves, which come from a matmul, need no test.
fn is_sum_minus_infinity(r: &Rewriter, sum: ValueId, terms: &[ValueId]) -> Result<ValueId> {
    let is_product = |term: ValueId| matches!(r.producer(r.before_reshape(term)), Some((Prim::MatMul(_), _)));
    let mut tests = Vec::new();
    for x in terms.iter().copied().filter(|&term| !is_product(term)).chain([sum]) {
        tests.push(r.binary(Binary::LessEqual, x, f64::NEG_INFINITY)?);
    }
    r.combine(Binary::Or, &tests)
}

/// Multiplies by broadcasting, and sums. The inner axis is cut into slices, so that fewer products are held at once.
fn integer_matmul(r: &Rewriter, a: ValueId, b: ValueId) -> Result<ValueId> {
    const LEAST_SLICE: i64 = 64;
    const MOST_SLICES: i64 = 16;
    let inner_axis = r.rank(b) - 2;
    let product = |a, b| {
        let terms = r.mul(r.unsqueeze(a, &[-1])?, r.unsqueeze(b, &[-3])?)?;
        r.reduce(Reduction::Sum, terms, &[-2], false)
    };
    let Some(inner) = r.dims(b)[inner_axis].known() else { return product(a, b) };
    let length = LEAST_SLICE.max((inner + MOST_SLICES - 1) / MOST_SLICES);
    let part = |start: i64| {
        let size = length.min(inner - start);
        product(r.narrow(a, r.rank(a) - 1, start, size)?, r.narrow(b, inner_axis, start, size)?)
    };
    let partial_sums = (0..inner).step_by(length as usize).map(part).collect::<Result<Vec<_>>>()?;
    r.combine(Binary::Add, &partial_sums)
}

/// Divides 64-bit integers. Each round takes some 22 bits of the quotient from a float division of what is left.
fn long_division(r: &Rewriter, op: Binary, dividend: ValueId, divisor: ValueId) -> Result<ValueId> {
    /// An estimate is kept within this, so that it fits an `int64`.
    const LARGEST_ESTIMATE: f64 = 9e18;
    let estimate = |x| r.unary(Unary::Round, r.div(r.cast(x, DType::F32)?, r.cast(divisor, DType::F32)?)?);
    let remainder = r.binary(Binary::FloorMod, dividend, divisor)?;
    let mut undivided = r.sub(dividend, remainder)?;
    let mut partial_quotients = vec![];
    for _ in 0..3 {
        let partial = r.cast(r.clamp(estimate(undivided)?, -LARGEST_ESTIMATE, LARGEST_ESTIMATE)?, DType::I64)?;
        partial_quotients.push(partial);
        undivided = r.sub(undivided, r.mul(partial, divisor)?)?;
    }
    partial_quotients.push(r.cast(estimate(undivided)?, DType::I64)?);
    let floor = r.combine(Binary::Add, &partial_quotients)?;
    // `Div` rounds toward zero.
    let rounds_up = r.binary(Binary::And, r.less(floor, 0.0)?, r.not_equal(remainder, 0.0)?)?;
    if op == Binary::Div { r.add(floor, r.cast(rounds_up, DType::I64)?) } else { Ok(floor) }
}

/// `BitAnd` or `BitOr`. A sum is the exclusive or, plus twice the bits in common. The operands are halved so that the
/// sum does not overflow.
fn bitwise_by_xor(r: &Rewriter, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
    let half_a = r.binary(Binary::FloorDiv, a, 2.0)?;
    let half_b = r.binary(Binary::FloorDiv, b, 2.0)?;
    let common_high_bits = r.sub(r.add(half_a, half_b)?, r.binary(Binary::BitXor, half_a, half_b)?)?;
    let common_last_bit = r.mul(r.binary(Binary::FloorMod, a, 2.0)?, r.binary(Binary::FloorMod, b, 2.0)?)?;
    let common = r.add(common_high_bits, common_last_bit)?;
    if op == Binary::BitAnd { Ok(common) } else { r.add(common, r.binary(Binary::BitXor, a, b)?) }
}
