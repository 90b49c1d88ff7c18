//! Raises each primitive that has one result to TFLite's builtin ops. `x` holds the operands, and `ty` is the type of
//! the result.
//!
//! The ops are listed at <https://www.tensorflow.org/mlir/tfl_ops>.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    Activation, ArgReduce, Binary, Broadcast, Concat, Gather, MatMul, Pad, PadMode, Prim, Reduce, Reduction, Select,
    Slice, SliceAxis, Unary,
};
use tensorlathe_ir::{DType, Dim, Result, Symbol, Type};

use crate::raise_blocks;
use crate::raise_hash_tables;
use crate::raise_weights::{cast, dense_weights, look_up};
use crate::raise_windows::{conv, conv_transpose, pool, resize};
use crate::schema::ACTIVATION;

pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let node = |name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)]| Ok(e.node(name, inputs, attrs, ty));
    let indices = |value| if e.ty(value).dtype == DType::I64 { Ok(value) } else { e.cast(value, DType::I32) };
    let scalar = |value: usize| e.scalar(DType::I32, value as f64);
    match op {
        Prim::Iota(op) => node("RANGE", &[scalar(0)?, e.scalar_size(&op.length)?, scalar(1)?], &[]),
        Prim::Random(op) => {
            let name = if op.normal { "RANDOM_STANDARD_NORMAL" } else { "RANDOM_UNIFORM" };
            node(name, &[e.sizes(&op.dims)?], &[])
        }
        Prim::Scatter(op) => match op.combine {
            None => overwrite_row(e, x, ty),
            Some(reduction) => scatter_by_segments(e, reduction, x, ty),
        },
        Prim::Unary(op) => unary(e, *op, x[0], ty),
        Prim::Binary(op) => binary(e, *op, x, ty),
        Prim::Select(_) => node("SELECT_V2", x, &[]),
        Prim::Cast(_) => cast(e, x[0], ty),
        Prim::Quantize(_) => Ok(quantize(e, x, ty)),
        Prim::Dequantize(_) => dequantize(e, x, ty),
        Prim::Reshape(_) => reshape(e, x[0], ty),
        Prim::Transpose(op) => node("TRANSPOSE", &[x[0], e.axes(&op.perm)?], &[]),
        Prim::Broadcast(op) => node("BROADCAST_TO", &[x[0], e.sizes(&op.dims)?], &[]),
        Prim::Slice(op) => slice(e, op, x[0], ty),
        Prim::Concat(op) => node("CONCATENATION", x, &[("axis", op.axis.into())]),
        Prim::Pad(op) => pad(e, op, x, ty),
        Prim::Tile(op) => node("TILE", &[x[0], e.sizes(&op.repeats)?], &[]),
        Prim::Gather(op) => gather(e, op, x[0], indices(x[1])?, ty),
        Prim::GatherNd(_) => node("GATHER_ND", &[x[0], indices(x[1])?], &[]),
        Prim::Lookup(_) => raise_hash_tables::look_up(e, x[0], x[1], ty),
        Prim::DepthToSpace(op) => {
            let name = if op.inverse { "SPACE_TO_DEPTH" } else { "DEPTH_TO_SPACE" };
            node(name, x, &[("block_size", op.block.into())])
        }
        Prim::Reduce(op) => reduce(e, op, x[0], ty),
        Prim::ArgReduce(op) => arg_reduce(e, op, x[0], ty),
        Prim::CumSum(op) => {
            let attrs = [("exclusive", op.exclusive.into()), ("reverse", op.reverse.into())];
            node("CUMSUM", &[x[0], scalar(op.axis)?], &attrs)
        }
        Prim::Softmax(op) if op.log => node("LOG_SOFTMAX", x, &[]),
        Prim::Softmax(_) => node("SOFTMAX", x, &[("beta", Attr::Float(1.0))]),
        Prim::MatMul(op) => matmul(e, op, x, ty),
        Prim::Conv(op) => conv(e, op, x, ty),
        Prim::ConvTranspose(op) => conv_transpose(e, op, x, ty),
        Prim::Pool(op) => pool(e, op, x, ty),
        Prim::Resize(op) => resize(e, op, x[0], ty),
        // The emitter raises constants and sizes itself, `legalize` decomposes a layer norm, and `raise_many` takes
        // the others but for an opaque op.
        Prim::Const(_)
        | Prim::Sizes(_)
        | Prim::Bind(_)
        | Prim::LayerNorm(_)
        | transformer_prims!()
        | Prim::Opaque(_)
        | Prim::If(_)
        | Prim::While(_)
        | Prim::Fused(_)
        | Prim::Fourier(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Suppress(_) => unsupported!("TFLite has no such op"),
    }
}

fn activation_name(activation: Activation) -> &'static str {
    match activation {
        Activation::None => "NONE",
        Activation::Relu => "RELU",
        Activation::Relu6 => "RELU6",
    }
}

/// The option that fuses an activation into an op.
pub fn activation_attr(activation: Activation) -> (&'static str, Attr) {
    (ACTIVATION, activation_name(activation).into())
}

/// A scalar, with an axis of length 1 for each of the type's.
fn scalar_of_rank(e: &Emitter, ty: &Type, value: f64) -> Result<ValueId> {
    e.reshape(e.scalar(ty.dtype, value)?, vec![Dim::ONE; ty.rank()])
}

/// A scatter that replaces elements. `legalize` leaves one only if it writes a single row.
fn overwrite_row(e: &Emitter, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let row = e.reshape(e.cast(x[1], DType::I32)?, vec![Dim::ONE])?;
    let starts = e.emit(Concat { axis: 0 }, &[row, e.ints(vec![0; ty.rank() - 1])?])?;
    Ok(e.node("DYNAMIC_UPDATE_SLICE", &[x[0], x[2], starts], &[], ty))
}

/// Reduces the updates that go to each row, and merges them with the data.
fn scatter_by_segments(e: &Emitter, reduction: Reduction, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let (lowest, highest) = ty.dtype.range();
    let (name, merge, of_empty_segment) = match reduction {
        Reduction::Max => ("UNSORTED_SEGMENT_MAX", Binary::Max, Some(lowest)),
        Reduction::Min => ("UNSORTED_SEGMENT_MIN", Binary::Min, Some(highest)),
        Reduction::Prod => ("UNSORTED_SEGMENT_PROD", Binary::Mul, None),
        Reduction::Sum | Reduction::Mean => ("UNSORTED_SEGMENT_SUM", Binary::Add, None),
    };
    let ids = e.reshape(x[1], e.ty(x[1]).dims[..1].to_vec())?;
    let segments = e.node(name, &[x[2], ids, e.scalar_size(&ty.dims[0])?], &[], ty);
    let merged = e.emit(merge, &[x[0], segments])?;
    match of_empty_segment {
        // An empty segment gives that finite bound, which must not replace an infinity.
        Some(bound) if ty.dtype.is_float() => {
            let is_empty = e.emit(Binary::Equal, &[segments, scalar_of_rank(e, ty, bound)?])?;
            e.emit(Select {}, &[is_empty, x[0], merged])
        }
        _ => Ok(merged),
    }
}

fn unary(e: &Emitter, op: Unary, x: ValueId, ty: &Type) -> Result<ValueId> {
    // An activation becomes an option of the op before it, where that op has room for one.
    if let Some(activation) = Activation::of(op)
        && let Some(fused) = e.absorb(x, ACTIVATION, &"NONE".into(), activation_name(activation).into(), ty)
    {
        return Ok(fused);
    }
    let plain = |name| e.node(name, &[x], &[], ty);
    Ok(match op {
        Unary::Abs => plain("ABS"),
        Unary::Neg => plain("NEG"),
        Unary::Sign => plain("SIGN"),
        Unary::Not => plain("LOGICAL_NOT"),
        Unary::Sqrt => plain("SQRT"),
        Unary::Rsqrt => plain("RSQRT"),
        Unary::Exp => plain("EXP"),
        Unary::Log => plain("LOG"),
        Unary::Sin => plain("SIN"),
        Unary::Cos => plain("COS"),
        Unary::Tanh => plain("TANH"),
        Unary::Sigmoid => plain("LOGISTIC"),
        Unary::Floor => plain("FLOOR"),
        Unary::Ceil => plain("CEIL"),
        Unary::Round => plain("ROUND"),
        Unary::Relu => plain("RELU"),
        Unary::Relu6 => plain("RELU6"),
        Unary::Elu => plain("ELU"),
        Unary::HardSwish => plain("HARD_SWISH"),
        Unary::LeakyRelu(alpha) => e.node("LEAKY_RELU", &[x], &[("alpha", alpha.0.into())], ty),
        Unary::Gelu => e.node("GELU", &[x], &[("approximate", false.into())], ty),
        Unary::GeluTanh => e.node("GELU", &[x], &[("approximate", true.into())], ty),
        Unary::Atan => {
            let ones = e.emit(Broadcast { dims: ty.dims.clone() }, &[scalar_of_rank(e, ty, 1.0)?])?;
            e.node("ATAN2", &[x, ones], &[], ty)
        }
        // `legalize` decomposes it.
        Unary::Erf => unsupported!("TFLite has no such op"),
    })
}

fn binary(e: &Emitter, op: Binary, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let plain = |name| e.node(name, x, &[], ty);
    let with_room_for_activation = |name| e.node(name, x, &[activation_attr(Activation::None)], ty);
    Ok(match op {
        Binary::Add => with_room_for_activation("ADD"),
        Binary::Sub => with_room_for_activation("SUB"),
        Binary::Mul => with_room_for_activation("MUL"),
        Binary::Div => with_room_for_activation("DIV"),
        Binary::FloorDiv => plain("FLOOR_DIV"),
        Binary::FloorMod => plain("FLOOR_MOD"),
        Binary::Pow => plain("POW"),
        Binary::Max => plain("MAXIMUM"),
        Binary::Min => plain("MINIMUM"),
        Binary::PRelu => plain("PRELU"),
        Binary::And => plain("LOGICAL_AND"),
        Binary::Or => plain("LOGICAL_OR"),
        Binary::BitXor => plain("BITWISE_XOR"),
        Binary::Equal => plain("EQUAL"),
        Binary::Less => plain("LESS"),
        Binary::LessEqual => plain("LESS_EQUAL"),
        // `legalize` decomposes them.
        Binary::BitAnd | Binary::BitOr => unsupported!("TFLite has no such op"),
    })
}

/// In TFLite, the scale and the zero point belong to the tensor of integers, and are no operands.
fn quantize(e: &Emitter, x: &[ValueId], ty: &Type) -> ValueId {
    let integers = e.node("QUANTIZE", &x[..1], &[], ty);
    if let Some(quantization) = e.quantization_of(x) {
        e.set_quantization(integers, &quantization);
    }
    integers
}

fn dequantize(e: &Emitter, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let integers = x[0];
    if e.quantization_of(x).is_some_and(|quantization| e.set_quantization(integers, &quantization)) {
        return Ok(e.node("DEQUANTIZE", &[integers], &[], ty));
    }
    // A tensor has one quantization, and these integers are read with a second. So the arithmetic is spelled out.
    let scale = x[1];
    let zero_point = x[2];
    let centred = e.emit(Binary::Sub, &[e.cast(integers, ty.dtype)?, e.cast(zero_point, ty.dtype)?])?;
    e.emit(Binary::Mul, &[centred, scale])
}

fn reshape(e: &Emitter, x: ValueId, ty: &Type) -> Result<ValueId> {
    // A reshape that drops the axes that a reduction kept becomes an option of that reduction.
    if let Some(reduced_axes) = e.producer(x).and_then(|producer| e.as_ints((*producer.inputs.get(1)?)?))
        && e.squeezes(x, &reduced_axes, &ty.dims)
        && let Some(squeezed) = e.absorb(x, "keep_dims", &true.into(), false.into(), ty)
    {
        return Ok(squeezed);
    }
    Ok(e.node("RESHAPE", &[x, e.reshape_target(ty.dims.clone())?], &[], ty))
}

fn reduce(e: &Emitter, op: &Reduce, x: ValueId, ty: &Type) -> Result<ValueId> {
    let name = match (op.kind, ty.dtype) {
        (Reduction::Sum, _) => "SUM",
        (Reduction::Mean, _) => "MEAN",
        (Reduction::Prod, _) => "REDUCE_PROD",
        (Reduction::Max, DType::Bool) => "REDUCE_ANY",
        (Reduction::Min, DType::Bool) => "REDUCE_ALL",
        (Reduction::Max, _) => "REDUCE_MAX",
        (Reduction::Min, _) => "REDUCE_MIN",
    };
    Ok(e.node(name, &[x, e.axes(&op.axes)?], &[("keep_dims", true.into())], ty))
}

/// TFLite's op drops the axis, which the primitive keeps.
fn arg_reduce(e: &Emitter, op: &ArgReduce, x: ValueId, ty: &Type) -> Result<ValueId> {
    let name = if op.largest { "ARG_MAX" } else { "ARG_MIN" };
    let axis = e.scalar(DType::I32, op.axis as f64)?;
    let squeezed = ty.with_dims([&ty.dims[..op.axis], &ty.dims[op.axis + 1..]].concat());
    let indices = e.node(name, &[x, axis], &[("output_type", op.dtype.into())], &squeezed);
    e.reshape(indices, ty.dims.clone())
}

fn matmul(e: &Emitter, op: &MatMul, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let weights = x[1];
    let bias = x.get(2).copied();
    let is_dense_layer = e.ty(weights).rank() == 2
        && (e.as_constant(weights).is_some() || bias.is_some() || op.activation != Activation::None);
    if !is_dense_layer {
        return Ok(e.node("BATCH_MATMUL", x, &[], ty));
    }
    let rows = e.transpose(weights, vec![1, 0])?;
    if let Some(rows) = dense_weights(e, rows)? {
        return Ok(fully_connected(e, [x[0], rows], bias, op.activation, ty));
    }
    match raise_blocks::product(e, op, x[0], rows, bias, ty)? {
        Some(product) => Ok(product),
        None => product_on_decoded(e, op, x[0], rows, bias, ty),
    }
}

/// The product of `x` with weights that have a row for each output.
pub fn fully_connected(
    e: &Emitter,
    [x, rows]: [ValueId; 2],
    bias: Option<ValueId>,
    activation: Activation,
    ty: &Type,
) -> ValueId {
    let attrs = [activation_attr(activation), ("keep_num_dims", (ty.rank() > 2).into())];
    e.node_with_gaps("FULLY_CONNECTED", vec![Some(x), Some(rows), bias], &attrs, ty)
}

/// A dense layer whose weights further ops decode. XNNPACK leaves a `FULLY_CONNECTED` on computed weights to a slower
/// kernel, and takes a `BATCH_MATMUL`.
fn product_on_decoded(
    e: &Emitter,
    op: &MatMul,
    x: ValueId,
    rows: ValueId,
    bias: Option<ValueId>,
    ty: &Type,
) -> Result<ValueId> {
    let mut result = e.node("BATCH_MATMUL", &[x, rows], &[("adj_y", true.into())], ty);
    if let Some(bias) = bias {
        result = binary(e, Binary::Add, &[result, bias], ty)?;
    }
    op.activation.unary().map_or(Ok(result), |activation| unary(e, activation, result, ty))
}

fn gather(e: &Emitter, op: &Gather, table: ValueId, indices: ValueId, ty: &Type) -> Result<ValueId> {
    if op.axis == 0 {
        if let Some(rows) = look_up(e, table, indices, ty)? {
            return Ok(rows);
        }
        if let Some(rows) = e.rows_of_blocks(table, indices)? {
            return Ok(rows);
        }
    }
    Ok(e.node("GATHER", &[table, indices], &[("axis", op.axis.into())], ty))
}

fn slice(e: &Emitter, op: &Slice, x: ValueId, ty: &Type) -> Result<ValueId> {
    let dims = e.ty(x).dims;
    let ranges = || op.axes.iter().zip(&dims);
    if ranges().all(|(range, length)| suits_plain_slice(range, length)) {
        let mut starts = Vec::new();
        let mut sizes = Vec::new();
        for (range, length) in ranges() {
            // A size of -1 takes the rest of the axis.
            let takes_rest = range.size.known().is_none() && reaches_end(range, length);
            starts.push(range.start.clone());
            sizes.push(if takes_rest { Dim::from(-1) } else { range.size.clone() });
        }
        return Ok(e.node("SLICE", &[x, e.sizes(&starts)?, e.sizes(&sizes)?], &[], ty));
    }
    let (starts, ends): (Vec<Dim>, Vec<Dim>) = ranges().map(|(range, length)| range.python_bounds(length)).unzip();
    let steps = e.ints(op.axes.iter().map(|range| range.step))?;
    Ok(e.node("STRIDED_SLICE", &[x, e.sizes(&starts)?, e.sizes(&ends)?, steps], &[], ty))
}

fn reaches_end(range: &SliceAxis, length: &Dim) -> bool {
    &range.start + &range.size == *length
}

fn suits_plain_slice(range: &SliceAxis, length: &Dim) -> bool {
    // SLICE refuses a start past the end, even where it takes nothing.
    let starts_inside = range.size.at_least(1) || length.at_least(&range.start);
    // A size from data would need clamping first, which STRIDED_SLICE does by itself.
    let needs_no_clamping = range.size.symbols().iter().all(Symbol::is_input) || reaches_end(range, length);
    range.step == 1 && range.start.known().is_some() && starts_inside && needs_no_clamping
}

fn pad(e: &Emitter, op: &Pad, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let amounts: Vec<Dim> = op.pads.iter().flat_map(|(before, after)| [before.clone(), after.clone()]).collect();
    let amounts = e.reshape(e.sizes(&amounts)?, vec![ty.rank().into(), 2.into()])?;
    let mirror = |mode: &str| e.node("MIRROR_PAD", &[x[0], amounts], &[("mode", mode.into())], ty);
    Ok(match op.mode {
        PadMode::Constant if is_zero(e, x[1]) => e.node("PAD", &[x[0], amounts], &[], ty),
        PadMode::Constant => e.node("PADV2", &[x[0], amounts, x[1]], &[], ty),
        PadMode::Reflect => mirror("REFLECT"),
        PadMode::Symmetric => mirror("SYMMETRIC"),
        // `legalize` decomposes them.
        PadMode::Edge | PadMode::Wrap => unsupported!("TFLite cannot pad this way"),
    })
}

/// Whether a value is a constant with no bit set, which -0.0 is not.
fn is_zero(e: &Emitter, value: ValueId) -> bool {
    let Some(constant) = e.as_constant(value) else { return false };
    constant.small().is_some_and(|tensor| tensor.bytes().iter().all(|&byte| byte == 0))
}
