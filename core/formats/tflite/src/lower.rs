//! Lowers TFLite's builtin ops. Many have a twin in TensorFlow, and share its rule.
//!
//! The ops are listed at <https://www.tensorflow.org/mlir/tfl_ops>.

use tensorlathe_builder::Fourier;
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{
    Activation, Binary, Conv, DepthToSpace, Interpolation, Layout, Pool, Pooling, Reduction, Rounding, Unary, Window,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};
use tensorlathe_tensorflow_ops::common::{linear, search, tensors as shared};
use tensorlathe_tensorflow_ops::lower_state as variables;

use crate::schema::ACTIVATION;

pub const RULES: &[(&str, Rule)] = &[
    ("ABS", |c| c.apply(Unary::Abs)),
    ("NEG", |c| c.apply(Unary::Neg)),
    ("SIGN", |c| c.apply(Unary::Sign)),
    ("LOGICAL_NOT", |c| c.apply(Unary::Not)),
    ("SQRT", |c| c.apply(Unary::Sqrt)),
    ("RSQRT", |c| c.apply(Unary::Rsqrt)),
    ("EXP", |c| c.apply(Unary::Exp)),
    ("LOG", |c| c.apply(Unary::Log)),
    ("SIN", |c| c.apply(Unary::Sin)),
    ("COS", |c| c.apply(Unary::Cos)),
    ("TANH", |c| c.apply(Unary::Tanh)),
    ("LOGISTIC", |c| c.apply(Unary::Sigmoid)),
    ("FLOOR", |c| c.apply(Unary::Floor)),
    ("CEIL", |c| c.apply(Unary::Ceil)),
    ("ROUND", |c| c.apply(Unary::Round)),
    ("RELU", |c| c.apply(Unary::Relu)),
    ("RELU6", |c| c.apply(Unary::Relu6)),
    ("ELU", |c| c.apply(Unary::Elu)),
    ("HARD_SWISH", |c| c.apply(Unary::HardSwish)),
    ("GELU", |c| c.apply(if c.flag("approximate")? { Unary::GeluTanh } else { Unary::Gelu })),
    ("RELU_N1_TO_1", |c| c.clamp(c.x()?, -1.0, 1.0)),
    ("RELU_0_TO_1", |c| c.clamp(c.x()?, 0.0, 1.0)),
    ("LEAKY_RELU", |c| c.leaky_relu(c.x()?, c.float("alpha", 0.0)? as f32)),
    ("ATAN2", |c| c.atan2(c.x()?, c.arg(1)?)),
    ("BITWISE_XOR", |c| c.apply_binary(Binary::BitXor)),
    ("RIGHT_SHIFT", |c| search::shift(c, false)),
    ("WHERE", |c| c.non_zero(c.x()?)),
    ("SCATTER_ND", search::scatter),
    ("SPARSE_TO_DENSE", search::sparse_to_dense),
    ("SEGMENT_SUM", search::sorted_segments),
    ("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD", search::unsorted_segments),
    ("REVERSE_SEQUENCE", search::reverse_sequence),
    ("RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", |c| search::random(c, DType::F32)),
    ("MULTINOMIAL", |c| c.multinomial(c.x()?, only(c.sizes_at(1)?)?, result_dtype(c))),
    ("BITCAST", |c| c.bitcast(c.x()?, result_dtype(c))),
    ("MATRIX_DIAG", linear::diagonal_matrix),
    ("MATRIX_SET_DIAG", linear::set_diagonal),
    ("DYNAMIC_UPDATE_SLICE", linear::update_slice),
    ("BUCKETIZE", linear::bucketize),
    ("FAKE_QUANT", linear::fake_quantize),
    ("RFFT2D", |c| linear::fourier(c, 2, Fourier::FromReal)),
    ("REAL IMAG", |c| linear::part(c, c.is("REAL"))),
    ("COMPLEX_ABS", |c| c.magnitude(c.complex_parts(c.x()?)?)),
    ("CONV_3D_TRANSPOSE", conv_transpose),
    ("VAR_HANDLE Variable", variables::handle),
    ("READ_VARIABLE", variables::read),
    ("SQUARE", |c| c.square(c.x()?)),
    // Quantizing and dequantizing surround every rule, and sparse tensors are spread out as they are read.
    ("CAST DEQUANTIZE DENSIFY", |c| c.cast(c.x()?, result_dtype(c))),
    ("QUANTIZE", |c| c.cast(c.x()?, DType::F32)),
    ("ADD", |c| fused_activation(c, c.apply_binary(Binary::Add)?)),
    ("SUB", |c| fused_activation(c, c.apply_binary(Binary::Sub)?)),
    ("MUL", |c| fused_activation(c, c.apply_binary(Binary::Mul)?)),
    ("DIV", |c| fused_activation(c, c.apply_binary(Binary::Div)?)),
    ("FLOOR_DIV", floor_div),
    ("FLOOR_MOD", |c| c.apply_binary(Binary::FloorMod)),
    ("POW", |c| c.apply_binary(Binary::Pow)),
    ("MAXIMUM", |c| c.apply_binary(Binary::Max)),
    ("MINIMUM", |c| c.apply_binary(Binary::Min)),
    ("PRELU", |c| c.apply_binary(Binary::PRelu)),
    ("LOGICAL_AND", |c| c.apply_binary(Binary::And)),
    ("LOGICAL_OR", |c| c.apply_binary(Binary::Or)),
    ("EQUAL", |c| c.apply_binary(Binary::Equal)),
    ("NOT_EQUAL", |c| c.not_equal(c.x()?, c.arg(1)?)),
    ("LESS", |c| c.apply_binary(Binary::Less)),
    ("LESS_EQUAL", |c| c.apply_binary(Binary::LessEqual)),
    ("GREATER", |c| c.apply_swapped(Binary::Less)),
    ("GREATER_EQUAL", |c| c.apply_swapped(Binary::LessEqual)),
    ("SQUARED_DIFFERENCE", shared::squared_difference),
    ("ADD_N", |c| c.combine(Binary::Add, &c.args())),
    ("SELECT", shared::select_rows),
    ("SELECT_V2", |c| c.select(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("SUM", |c| shared::reduce(c, Reduction::Sum)),
    ("MEAN", |c| shared::reduce(c, Reduction::Mean)),
    ("REDUCE_PROD", |c| shared::reduce(c, Reduction::Prod)),
    ("REDUCE_MAX REDUCE_ANY", |c| shared::reduce(c, Reduction::Max)),
    ("REDUCE_MIN REDUCE_ALL", |c| shared::reduce(c, Reduction::Min)),
    ("ARG_MAX ARG_MIN", |c| c.arg_reduce(c.is("ARG_MAX"), c.x()?, c.int_at(1)?, result_dtype(c), false)),
    ("CUMSUM", shared::cumsum),
    ("SHAPE", |c| shared::shape(c, c.x()?, result_dtype(c))),
    ("RANK", shared::rank),
    ("BROADCAST_ARGS", shared::broadcast_args),
    ("FILL", shared::fill),
    ("ZEROS_LIKE", shared::zeros_like),
    ("RANGE", |c| c.range(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("ONE_HOT", |c| shared::one_hot(c, 0)),
    ("RESHAPE", reshape),
    ("EXPAND_DIMS", shared::expand_dims),
    ("SQUEEZE", shared::squeeze),
    ("TRANSPOSE", shared::transpose),
    ("BROADCAST_TO", shared::broadcast_to),
    ("TILE", shared::tile),
    ("REVERSE_V2", shared::reverse),
    ("CONCATENATION", |c| fused_activation(c, c.concat(&c.args(), c.int("axis", 0)?)?)),
    ("PACK", |c| c.stack(&c.args(), c.int("axis", 0)?)),
    ("SLICE", shared::slice),
    ("STRIDED_SLICE", shared::strided_slice),
    ("PAD PADV2", shared::pad),
    ("MIRROR_PAD", shared::mirror_pad),
    ("GATHER", |c| shared::gather(c, c.int("axis", 0)?)),
    ("GATHER_ND", shared::gather_nd),
    ("EMBEDDING_LOOKUP", |c| c.gather(c.arg(1)?, c.x()?, 0, 0)),
    ("SPACE_TO_BATCH_ND", shared::space_to_batch),
    ("BATCH_TO_SPACE_ND", shared::batch_to_space),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", |c| {
        let block = c.required_int("block_size")?;
        let inverse = c.is("SPACE_TO_DEPTH");
        c.emit(DepthToSpace { block, inverse, layout: Layout::ChannelsLast }, &[c.x()?])
    }),
    ("RESIZE_BILINEAR", |c| shared::resize(c, c.x()?, Interpolation::Linear)),
    ("RESIZE_NEAREST_NEIGHBOR", |c| shared::resize(c, c.x()?, Interpolation::Nearest(Rounding::Floor))),
    ("FULLY_CONNECTED", fully_connected),
    ("BATCH_MATMUL", |c| c.matmul_transposed((c.x()?, c.flag("adj_x")?), (c.arg(1)?, c.flag("adj_y")?))),
    // A filter is transposed so that its spatial axes come first, and then its input and its output channels.
    ("CONV_2D", |c| conv(c, c.transpose(c.arg(1)?, &[1, 2, 3, 0])?)),
    ("DEPTHWISE_CONV_2D", |c| conv(c, c.transpose(c.arg(1)?, &[1, 2, 0, 3])?)),
    ("CONV_3D", |c| conv(c, c.arg(1)?)),
    ("TRANSPOSE_CONV", conv_transpose),
    ("MAX_POOL_2D", |c| fused_activation(c, pool(c, Pooling::Max, c.x()?)?)),
    ("AVERAGE_POOL_2D", |c| fused_activation(c, pool(c, Pooling::Average, c.x()?)?)),
    ("L2_POOL_2D", |c| fused_activation(c, c.unary(Unary::Sqrt, pool(c, Pooling::Average, c.square(c.x()?)?)?)?)),
    ("SOFTMAX", |c| {
        let beta = c.float("beta", 0.0)?;
        c.softmax(if beta == 1.0 { c.x()? } else { c.mul(c.x()?, beta)? }, -1, false)
    }),
    ("LOG_SOFTMAX", |c| c.softmax(c.x()?, -1, true)),
    ("L2_NORMALIZATION", |c| {
        let norm = c.unary(Unary::Sqrt, c.reduce(Reduction::Sum, c.square(c.x()?)?, &[-1], true)?)?;
        fused_activation(c, c.div(c.x()?, c.max(norm, 1e-6)?)?)
    }),
    ("LOCAL_RESPONSE_NORMALIZATION", |c| {
        let radius = c.int("radius", 0)?;
        let terms = [c.float("bias", 0.0)?, c.float("alpha", 0.0)?, c.float("beta", 0.0)?];
        c.local_response(c.x()?, 3, (radius, radius), terms)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("SPLIT", shared::split),
    ("SPLIT_V", shared::split_by_sizes),
    ("UNPACK", shared::unpack),
    ("TOPK_V2", |c| search::top_k(c, only(c.sizes_at(1)?)?, index_dtype(c))),
    ("UNIQUE", |c| search::unique(c, index_dtype(c))),
    ("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", suppress),
    ("ASSIGN_VARIABLE", |c| variables::write(c, c.arg(1)?)),
    ("CALL_ONCE", |c| c.initialize_variables(|| c.region(0, &[])).map(|()| vec![])),
    ("IF", |c| c.two_way_branch()),
    ("WHILE", shared::repeat),
];

/// The type that the file gives to the op's first result.
fn result_dtype(c: &Cx) -> DType {
    c.stored().dtype.unwrap_or(DType::F32)
}

/// The type that the file gives to the op's second result, which holds indices.
fn index_dtype(c: &Cx) -> DType {
    c.all_stored().nth(1).and_then(|stored| stored.dtype).unwrap_or(DType::I32)
}

/// LiteRT floors the exact quotient of floats, and TensorFlow the rounded one: `1 // 0.1` is 9 here, and 10 there.
fn floor_div(c: &Cx) -> Result<ValueId> {
    let dividend = c.x()?;
    let divisor = c.arg(1)?;
    // A whole divisor cannot round a quotient up to a whole number.
    if !c.dtype(dividend).is_float() || c.splat(divisor).is_some_and(|divisor| divisor.fract() == 0.0) {
        return c.apply_binary(Binary::FloorDiv);
    }
    c.unary(Unary::Round, c.div(c.sub(dividend, c.apply_binary(Binary::FloorMod)?)?, divisor)?)
}

/// Unlike TensorFlow's, this kernel also drops a box whose overlap equals the threshold.
fn suppress(c: &Cx) -> Result<Vec<ValueId>> {
    // So the threshold becomes the next float down.
    let overlap = c.sub(c.mul(c.arg(3)?, 1.0 - f64::from(f32::EPSILON) / 2.0)?, 1e-37)?;
    search::suppress(c, overlap, true, c.is("NON_MAX_SUPPRESSION_V5"))
}

/// Applies the activation that the op's options name.
pub fn fused_activation(c: &Cx, x: ValueId) -> Result<ValueId> {
    match c.text(ACTIVATION, "NONE")? {
        "NONE" => Ok(x),
        "RELU" => c.unary(Unary::Relu, x),
        "RELU6" => c.unary(Unary::Relu6, x),
        "RELU_N1_TO_1" => c.clamp(x, -1.0, 1.0),
        "TANH" if c.node.op.contains("LSTM") || c.node.op.contains("RNN") || c.is("SVDF") => c.unary(Unary::Tanh, x),
        other => unsupported!("the fused activation {other} is not supported"),
    }
}

fn reshape(c: &Cx) -> Result<ValueId> {
    if c.optional(1).is_some_and(|shape| c.rank(shape) == 1) {
        return c.reshape_inferring(c.x()?, c.values_at(1)?);
    }
    // Old files spell a scalar's shape as [0].
    let sizes = c.ints("new_shape")?.filter(|sizes| sizes != &[0]).unwrap_or_default();
    c.reshape_inferring(c.x()?, sizes.into_iter().map(Dim::from).collect())
}

fn fully_connected(c: &Cx) -> Result<ValueId> {
    if c.flag("weights_format")? {
        unsupported!("shuffled weights are not supported");
    }
    let weights = c.transpose(c.arg(1)?, &[1, 0])?;
    let x = if c.flag("keep_num_dims")? {
        c.x()?
    } else {
        c.reshape_inferring(c.x()?, vec![(-1).into(), c.dims(weights).remove(0)])?
    };
    let mut sums = c.matmul(x, weights)?;
    if let Some(bias) = c.optional(2) {
        sums = c.add(sums, c.reshape(bias, vec![Dim::product(&c.dims(bias))])?)?;
    }
    fused_activation(c, sums)
}

/// A window of this kernel size, with the strides, dilations and padding of the op's options.
pub fn window(c: &Cx, kernel: Vec<i64>) -> Result<Window> {
    let axes = &["d", "h", "w"][3usize.saturating_sub(kernel.len())..];
    let strides = axes.iter().map(|axis| c.required_int(&format!("stride_{axis}"))).collect::<Result<_>>()?;
    let dilations = axes.iter().map(|axis| c.int(&format!("dilation_{axis}_factor"), 1)).collect::<Result<_>>()?;
    Ok(Window { layout: Layout::ChannelsLast, padding: shared::padding(c, kernel.len())?, kernel, strides, dilations })
}

fn conv(c: &Cx, filter: ValueId) -> Result<ValueId> {
    let input_type = c.ty(c.x()?);
    let (_, _, channels) = Layout::ChannelsLast.split(&input_type)?;
    let groups = c.groups_of(channels, filter);
    let op = Conv { window: window(c, c.kernel_of(filter)?)?, groups, activation: Activation::None };
    let mut operands = vec![c.x()?, filter];
    operands.extend(c.optional(2));
    fused_activation(c, c.emit(op, &operands)?)
}

/// The inputs are the result's shape, the filter, the data and an optional bias.
fn conv_transpose(c: &Cx) -> Result<ValueId> {
    let permutation: &[usize] = if c.is("TRANSPOSE_CONV") { &[1, 2, 3, 0] } else { &[0, 1, 2, 4, 3] };
    let sizes = c.sizes_at(0)?;
    let filter = c.transpose(c.arg(1)?, permutation)?;
    ensure!(sizes.len() == permutation.len(), "{} is not the shape of its result", list(&sizes));
    let spatial_sizes = sizes[1..permutation.len() - 1].to_vec();
    let op = shared::conv_transpose(window(c, c.kernel_of(filter)?)?, spatial_sizes)?;
    let mut operands = vec![c.arg(2)?, filter];
    operands.extend(c.optional(3));
    fused_activation(c, c.emit(op, &operands)?)
}

fn pool(c: &Cx, kind: Pooling, x: ValueId) -> Result<ValueId> {
    let kernel = vec![c.required_int("filter_height")?, c.required_int("filter_width")?];
    c.emit(Pool { kind, window: window(c, kernel)?, ceil: false }, &[x])
}
