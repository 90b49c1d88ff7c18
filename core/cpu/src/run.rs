//! Checks an op or a task against its operands, and picks the kernel for it.

use tensorlathe_ir::prim::{Fused, Interpolation, Layout, Pooling, Prim, Transpose};
use tensorlathe_ir::{DType, Dim, Result, Tensor, Type, element_count};

use crate::attention::attention;
use crate::linear::{Linear, Weights};
use crate::program::{Epilogue, run_program};
use crate::transformer;
use crate::weights::Form;
use crate::{
    ConcreteType, PackedWeights, Task, View, conv, elementwise, integer, layers, movement, quantize, reduce, search,
    strings, table,
};

/// Runs one op whose attributes hold no symbols.
pub fn eval(op: &Prim, operands: &[Tensor]) -> Result<Tensor> {
    let types: Vec<Type> = operands.iter().map(Tensor::ty).collect();
    let Ok([(dtype, shape)]) = <[ConcreteType; 1]>::try_from(concrete_results(op, &types)?) else {
        unsupported!("cannot run {}", op.name())
    };
    // The kernels are all channels-last, so other data is transposed on its way in and out.
    if let Some((Layout::ChannelsFirst, channels_last)) = op.in_layout(Layout::ChannelsLast) {
        let transpose = |x: &Tensor, from: Layout, to: Layout| {
            let perm = from.transpose_to(to, shape.len());
            eval(&Transpose { perm }.into(), std::slice::from_ref(x))
        };
        let mut operands = operands.to_vec();
        operands[0] = transpose(&operands[0], Layout::ChannelsFirst, Layout::ChannelsLast)?;
        let result = eval(&channels_last, &operands)?;
        return transpose(&result, Layout::ChannelsLast, Layout::ChannelsFirst);
    }
    run_op(op, operands, dtype, &shape)
}

/// Checks an op against concrete operand types, and gives the type and shape of each result.
pub fn concrete_results(op: &Prim, operands: &[Type]) -> Result<Vec<ConcreteType>> {
    let types = op.infer(&operands.iter().collect::<Vec<_>>())?;
    if !op.used_symbols().is_empty() {
        unsupported!("cannot run {}", op.name());
    }
    let form = |ty: Type| {
        let shape = ty.shape().ok_or_else(|| invalid!("the size of {ty} is not known"))?;
        element_count(ty.dtype, &shape)?;
        Ok((ty.dtype, shape))
    };
    types.into_iter().map(form).collect()
}

/// Runs a checked, channels-last task. `packed` stands for one operand, which `operands` then lacks.
/// A gather also takes its table's transpose as that is packed for a matmul.
/// `forms` describes the results, unless only running tells their sizes.
pub fn run_task(
    task: &Task,
    operands: &[Tensor],
    packed: Option<&PackedWeights>,
    forms: &[ConcreteType],
) -> Result<Vec<Tensor>> {
    if let Some(results) = task.op().and_then(|op| search::search(op, operands)) {
        return results;
    }
    let (dtype, ref shape) = forms[0];
    if let Some(op) = task.op().filter(|op| integer::takes(op, operands) && !shape.contains(&0)) {
        let bytes = if let Some(PackedWeights(Form::Bytes(bytes))) = packed { Some(bytes) } else { None };
        return integer::run(task, op, operands, bytes, shape);
    }
    let packed = match packed.map(|packed| &packed.0) {
        Some(Form::Table(table)) => match task.op() {
            Some(op) if !shape.contains(&0) => return Ok(vec![table.gather(op, &operands[0], shape)?]),
            _ => None,
        },
        Some(Form::Matrix(matrix)) => Some(Weights::Packed(matrix)),
        Some(Form::Bytes(_)) | None => None,
    };
    let result = match task {
        Task::Op(Prim::Fused(Fused::Recurrence(cell))) => return layers::recurrence(*cell, operands),
        _ if shape.contains(&0) => Tensor::from_bytes(dtype, shape, vec![]),
        Task::Elementwise(program) => run_program(program, operands, shape),
        Task::Op(op) if packed.is_none() => run_op(op, operands, dtype, shape),
        Task::Op(op @ Prim::Gather(_)) if let Some(Weights::Packed(matrix)) = packed => {
            table::gather_columns(matrix, op, &operands[0], shape)?.cast(dtype)
        }
        Task::Op(op) => linear(op, operands, packed, None).run(dtype, shape),
        Task::WithEpilogue { op, arity, epilogue } => {
            let (op_operands, epilogue_operands) = operands.split_at(arity - usize::from(packed.is_some()));
            let is_in_place = true;
            let epilogue = Epilogue::new(epilogue, is_in_place, epilogue_operands, shape)?;
            linear(op, op_operands, packed, Some(&epilogue)).run(dtype, shape)
        }
    };
    Ok(vec![result?])
}

/// Sorts the operands of a matmul or a convolution into data, weights and bias.
fn linear<'a>(
    op: &'a Prim,
    operands: &'a [Tensor],
    packed: Option<Weights<'a>>,
    epilogue: Option<&'a Epilogue>,
) -> Linear<'a> {
    let (weights, bias) = match packed {
        Some(packed) => (packed, operands.get(1)),
        None => (Weights::Plain(&operands[1]), operands.get(2)),
    };
    Linear { op, x: &operands[0], weights, bias, epilogue }
}

/// Runs a checked, channels-last op that has one result, of `dtype` and `shape`.
///
/// The match names every primitive, so that a new one does not compile until it is given a kernel or refused here.
fn run_op(op: &Prim, operands: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    if shape.contains(&0) {
        return Tensor::from_bytes(dtype, shape, vec![]);
    }
    if operands.iter().any(|operand| operand.dtype() == DType::STRING) {
        return strings::run(op, operands, shape);
    }
    let no_kernel = || unsupported!("there is no {} kernel for {dtype}", op.name());
    let in_f32 = |kernel: &dyn Fn(&[Tensor]) -> Result<Vec<f32>>| {
        if dtype == DType::F32 && operands.iter().all(|x| x.dtype() == dtype) {
            return Tensor::new(shape, kernel(operands)?);
        }
        let operands = operands.iter().map(|x| x.cast(DType::F32)).collect::<Result<Vec<_>>>()?;
        Tensor::new(shape, kernel(&operands)?)?.cast(dtype)
    };
    match op {
        Prim::Const(constant) => constant.tensor(),
        Prim::Sizes(sizes) => Tensor::from_ints(dtype, shape, sizes.values.iter().filter_map(Dim::known).collect()),
        Prim::Iota(_) => Tensor::new(shape, (0..shape[0] as i32).collect()),

        Prim::Cast(_) => elementwise::cast(&operands[0], dtype),
        Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_) => elementwise::run(op, operands, dtype, shape),
        Prim::Quantize(op) => quantize::quantize(op, operands),
        Prim::Dequantize(_) => quantize::dequantize(operands),

        Prim::Reshape(_) => operands[0].reshaped(shape),
        Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_) | Prim::Tile(_) | Prim::DepthToSpace(_) => {
            let Some(view) = View::of(op, operands[0].shape(), shape) else { return no_kernel() };
            movement::copy(&operands[0], &view, shape)
        }
        Prim::Concat(concat) => movement::concat(operands, concat.axis, shape),
        Prim::Pad(pad) => movement::pad(pad, operands, shape),
        Prim::Gather(_) | Prim::GatherNd(_) => movement::gather(op, &operands[0], &operands[1], shape),
        Prim::Scatter(op) => search::scatter(op, operands),
        Prim::Resize(resize) if matches!(resize.interpolation, Interpolation::Nearest(_)) || dtype.is_float() => {
            movement::resize(resize, &operands[0], shape)
        }

        Prim::Reduce(op) => reduce::reduce(op, &operands[0], shape),
        Prim::ArgReduce(op) => reduce::arg_reduce(op, &operands[0], shape),
        Prim::CumSum(op) => reduce::cumsum(op, &operands[0]),
        Prim::Softmax(op) => in_f32(&|operands| Ok(reduce::softmax(&operands[0], op.log))),
        Prim::LayerNorm(op) => in_f32(&|operands| Ok(reduce::layer_norm(operands, op.epsilon.0))),

        Prim::MatMul(_) | Prim::Conv(_) | Prim::ConvTranspose(_) => linear(op, operands, None, None).run(dtype, shape),
        // Integers of up to 16 bits are exact in `float32`, and so is their maximum.
        Prim::Pool(pool) if dtype.is_float() || (pool.kind == Pooling::Max && dtype.size() <= 2) => {
            in_f32(&|operands| conv::pool(op, pool.kind, &operands[0], shape))
        }
        Prim::Attention(op) => attention(op, operands, operands[1].shape()[2], shape),
        Prim::CacheWrite(op) => transformer::cache_write(op, operands, shape),
        Prim::RmsNorm(op) => in_f32(&|operands| Ok(transformer::rms_norm(operands, op.epsilon.0))),
        Prim::Rotary(op) => in_f32(&|operands| Ok(transformer::rotary(op, operands))),
        Prim::Fused(Fused::Histogram { bins }) => search::histogram(operands, *bins),

        // These lack a kernel for the types that the arms above leave out.
        Prim::Resize(_) | Prim::Pool(_) => no_kernel(),
        // Its operands are strings, which have been dealt with above.
        Prim::Lookup(_) => no_kernel(),
        // These have several results, or one whose length only running tells. `run_task` runs them.
        Prim::NonZero(_) | Prim::TopK(_) | Prim::Unique(_) | Prim::Suppress(_) | Prim::Fused(Fused::Recurrence(_)) => {
            no_kernel()
        }
        // `run_task` runs these, so that what folds constants need not hold their kernels.
        Prim::Fused(Fused::Integer(_)) => no_kernel(),
        // These need a session, which keeps the regions, the symbols' values and the random generator.
        Prim::If(_) | Prim::While(_) | Prim::Bind(_) | Prim::Random(_) => no_kernel(),
        // These have no kernel at all.
        Prim::Opaque(_)
        | Prim::Fourier(_)
        | Prim::Fused(
            Fused::Lstm { .. }
            | Fused::Gru { .. }
            | Fused::Log1p
            | Fused::Fence
            | Fused::Watch(_)
            | Fused::Slopes
            | Fused::Target(_),
        ) => no_kernel(),
    }
}
