//! CPU kernels. They fold constants, stand in where there is no GPU, and take the ops that a GPU cannot run.
//!
//! `float32` has SIMD kernels. Other types are computed in `f64` or `i64`, except by the windowed and normalising
//! ops, which go through `float32`.

mod conv;
mod elementwise;
mod gemm;
mod math;
mod movement;
mod reduce;
mod search;
mod simd;
mod threads;

pub use elementwise::run_program;
pub use gemm::Packed;
pub use search::{random, search};
#[cfg(not(target_arch = "wasm32"))]
pub use threads::set_threads;

use crate::Result;
use crate::exec::View;
use crate::ir::{DType, Dim, Tensor, Type, element_count};
use crate::prim::{Interpolation, Layout, Pooling, Prim, Transpose};

type FloatKernel<'a> = &'a dyn Fn(&[Tensor], &mut Option<Packed>) -> Result<Vec<f32>>;

/// Runs one op whose attributes hold no symbols.
pub fn eval(op: &Prim, operands: &[Tensor]) -> Result<Tensor> {
    let types: Vec<Type> = operands.iter().map(Tensor::ty).collect();
    let (dtype, shape) = concrete_result(op, &types)?;
    if let Some((Layout::ChannelsFirst, channels_last)) = op.in_layout(Layout::ChannelsLast) {
        let turn = |x: &Tensor, perm| eval(&Transpose { perm }.into(), std::slice::from_ref(x));
        let mut operands = operands.to_vec();
        operands[0] = turn(&operands[0], Layout::ChannelsFirst.transpose_to(Layout::ChannelsLast, shape.len()))?;
        let back = Layout::ChannelsLast.transpose_to(Layout::ChannelsFirst, shape.len());
        return turn(&eval(&channels_last, &operands)?, back);
    }
    run(op, operands, dtype, &shape, &mut None)
}

/// Checks an op against concrete operand types, and gives its result's.
pub fn concrete_result(op: &Prim, operands: &[Type]) -> Result<(DType, Vec<usize>)> {
    let types = op.infer(&operands.iter().collect::<Vec<_>>())?;
    let ([ty], true) = (types.as_slice(), op.used_symbols().is_empty()) else {
        unsupported!("cannot run {}", op.name())
    };
    let shape = ty.shape().ok_or_else(|| invalid!("the size of {ty} is not known"))?;
    element_count(ty.dtype, &shape)?;
    Ok((ty.dtype, shape))
}

/// Runs a checked, channels-last op. `packed` keeps its rearranged weights between calls.
pub fn run(
    op: &Prim,
    operands: &[Tensor],
    dtype: DType,
    shape: &[usize],
    packed: &mut Option<Packed>,
) -> Result<Tensor> {
    if shape.contains(&0) {
        return Tensor::from_bytes(dtype, shape, vec![]);
    }
    if let Some(view) = operands.first().and_then(|x| View::of(op, x.shape(), shape)) {
        return movement::copy(&operands[0], &view, shape);
    }
    let mut in_f32 = |kernel: FloatKernel| {
        let operands = operands.iter().map(|x| x.cast(DType::F32)).collect::<Result<Vec<_>>>()?;
        Tensor::new(shape, kernel(&operands, packed)?)?.cast(dtype)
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
        Prim::Softmax(op) => in_f32(&|x, _| Ok(reduce::softmax(&x[0], op.log))),
        Prim::LayerNorm(op) => in_f32(&|x, _| Ok(reduce::layer_norm(x, op.epsilon.0))),
        Prim::MatMul(op) if dtype.is_float() && dtype != DType::F64 => {
            in_f32(&|x, packed| Ok(gemm::matmul(x, op.activation, shape, packed)))
        }
        Prim::MatMul(op) => gemm::wide_matmul(operands, op.activation, shape),
        Prim::Conv(_) | Prim::ConvTranspose(_) => in_f32(&|x, packed| conv::convolve(op, x, shape, packed)),
        Prim::Pool(pool) if dtype.is_float() || (pool.kind == Pooling::Max && dtype.size() <= 2) => {
            in_f32(&|x, _| conv::pool(op, pool.kind, &x[0], shape))
        }
        _ => unsupported!("there is no {} kernel for {dtype}", op.name()),
    }
}
