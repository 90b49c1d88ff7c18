//! CPU kernels. They fold constants, stand in where there is no GPU, and take the ops that a GPU cannot run.
//!
//! `float32` has SIMD kernels. Other types are computed in `f64` or `i64`, except by the windowed and normalising
//! ops, which go through `float32`.

#[macro_use]
extern crate tensorlathe_ir;

mod conv;
mod depthwise;
mod elementwise;
mod gemm;
mod geometry;
mod layers;
mod linear;
mod math;
mod movement;
mod packed;
mod program;
mod quantize;
mod reduce;
mod search;
mod simd;
mod spread;
mod task;
mod threads;
mod view;

pub use geometry::{Geometry, Sweep, around, gather_rows, pad_sources, reduction_stages};
pub use linear::pack;
use linear::{Linear, Weights};
use program::{Epilogue, run_program};
pub use quantize::{dequantize_tensor, quantize_tensor};
pub use task::{Argument, Form, Instruction, Program, Task};
use tensorlathe_ir::prim::{Fused, Interpolation, Layout, Pooling, Prim, Transpose};
use tensorlathe_ir::{DType, Dim, Result, Tensor, Type, element_count};
pub use view::{View, collapse, dense_strides};

pub use packed::Packed;
pub use search::{random, search};
#[cfg(not(target_arch = "wasm32"))]
pub use threads::{limit_threads, set_threads};

/// Runs one op whose attributes hold no symbols.
pub fn eval(op: &Prim, operands: &[Tensor]) -> Result<Tensor> {
    let types: Vec<Type> = operands.iter().map(Tensor::ty).collect();
    let Ok([(dtype, shape)]) = <[Form; 1]>::try_from(concrete_results(op, &types)?) else {
        unsupported!("cannot run {}", op.name())
    };
    if let Some((Layout::ChannelsFirst, channels_last)) = op.in_layout(Layout::ChannelsLast) {
        let turn = |x: &Tensor, perm| eval(&Transpose { perm }.into(), std::slice::from_ref(x));
        let mut operands = operands.to_vec();
        operands[0] = turn(&operands[0], Layout::ChannelsFirst.transpose_to(Layout::ChannelsLast, shape.len()))?;
        let back = Layout::ChannelsLast.transpose_to(Layout::ChannelsFirst, shape.len());
        return turn(&eval(&channels_last, &operands)?, back);
    }
    run(op, operands, dtype, &shape)
}

/// Checks an op against concrete operand types, and gives its results'.
pub fn concrete_results(op: &Prim, operands: &[Type]) -> Result<Vec<Form>> {
    let types = op.infer(&operands.iter().collect::<Vec<_>>())?;
    if !op.used_symbols().is_empty() {
        unsupported!("cannot run {}", op.name());
    }
    let form = |ty: Type| {
        let shape = ty.shape().ok_or_else(|| invalid!("the size of {ty} is not known"))?;
        element_count(ty.dtype, &shape).map(|_| (ty.dtype, shape))
    };
    types.into_iter().map(form).collect()
}

/// Runs a checked, channels-last task. `packed` stands for the second operand, which `operands` then lacks.
/// `forms` are the results', unless only running tells those.
pub fn run_task(task: &Task, operands: &[Tensor], packed: Option<&Packed>, forms: &[Form]) -> Result<Vec<Tensor>> {
    if let Some(found) = task.op().and_then(|op| search(op, operands)) {
        return found;
    }
    let dtype = forms[0].0;
    let shape = &forms[0].1;
    let result = match task {
        Task::Op(Prim::Fused(Fused::Recurrence(cell))) => return layers::recurrence(*cell, operands),
        _ if shape.contains(&0) => Tensor::from_bytes(dtype, shape, vec![]),
        Task::Fused(program) => run_program(program, operands, shape),
        Task::Op(op) if packed.is_none() => run(op, operands, dtype, shape),
        Task::Op(op) => linear(op, operands, packed, None).run(dtype, shape),
        Task::Finished { op, arity, epilogue } => {
            let (own, others) = operands.split_at(arity - usize::from(packed.is_some()));
            linear(op, own, packed, Some(&Epilogue::new(epilogue, true, others, shape)?)).run(dtype, shape)
        }
    };
    Ok(vec![result?])
}

fn linear<'a>(op: &'a Prim, x: &'a [Tensor], packed: Option<&'a Packed>, epilogue: Option<&'a Epilogue>) -> Linear<'a> {
    let (weights, bias) =
        packed.map_or_else(|| (Weights::Plain(&x[1]), x.get(2)), |own| (Weights::Packed(own), x.get(1)));
    Linear { op, x: &x[0], weights, bias, epilogue }
}

fn run(op: &Prim, operands: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    if shape.contains(&0) {
        return Tensor::from_bytes(dtype, shape, vec![]);
    }
    if let Some(view) = operands.first().and_then(|x| View::of(op, x.shape(), shape)) {
        return movement::copy(&operands[0], &view, shape);
    }
    let in_f32 = |kernel: &dyn Fn(&[Tensor]) -> Result<Vec<f32>>| {
        let operands = operands.iter().map(|x| x.cast(DType::F32)).collect::<Result<Vec<_>>>()?;
        Tensor::new(shape, kernel(&operands)?)?.cast(dtype)
    };
    match op {
        Prim::Const(constant) => constant.tensor(),
        Prim::Sizes(sizes) => Tensor::from_ints(dtype, shape, sizes.values.iter().filter_map(Dim::known).collect()),
        Prim::Iota(_) => Tensor::new(shape, (0..shape[0] as i32).collect()),
        Prim::Reshape(_) => operands[0].reshaped(shape),
        Prim::Cast(_) => operands[0].cast(dtype),
        Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_) => elementwise::run(op, operands, dtype, shape),
        Prim::Concat(concat) => movement::concat(operands, concat.axis, shape),
        Prim::Pad(pad) => movement::pad(pad, operands, shape),
        Prim::Gather(_) | Prim::GatherNd(_) => movement::gather(op, &operands[0], &operands[1], shape),
        Prim::Resize(resize) if matches!(resize.interpolation, Interpolation::Nearest(_)) || dtype.is_float() => {
            movement::resize(resize, &operands[0], shape)
        }
        Prim::Scatter(op) => search::scatter(op, operands),
        Prim::Reduce(op) => reduce::reduce(op, &operands[0], shape),
        Prim::ArgReduce(op) => reduce::arg_reduce(op, &operands[0], shape),
        Prim::CumSum(op) => reduce::cumsum(op, &operands[0]),
        Prim::Softmax(op) => in_f32(&|x| Ok(reduce::softmax(&x[0], op.log))),
        Prim::LayerNorm(op) => in_f32(&|x| Ok(reduce::layer_norm(x, op.epsilon.0))),
        Prim::MatMul(_) | Prim::Conv(_) | Prim::ConvTranspose(_) => linear(op, operands, None, None).run(dtype, shape),
        Prim::Fused(Fused::Attention { scale }) => layers::attention(scale.0, operands, shape),
        Prim::Fused(Fused::Histogram { bins }) => search::histogram(operands, *bins),
        Prim::Quantize(op) => quantize::quantize(op, operands),
        Prim::Dequantize(_) => quantize::dequantize(operands),
        Prim::Pool(pool) if dtype.is_float() || (pool.kind == Pooling::Max && dtype.size() <= 2) => {
            in_f32(&|x| conv::pool(op, pool.kind, &x[0], shape))
        }
        _ => unsupported!("there is no {} kernel for {dtype}", op.name()),
    }
}
