//! The way into the kernels for quantized ops, and those that are too short for a file of their own.
//!
//! - `integer_product` picks `integer_gemm`, `integer_depthwise` or `integer_spread`. `integer_weights` and
//!   `integer_rows` lay out their operands, and `integer_finish` scales their sums.
//! - `integer_conversion`, `integer_pool` and `integer_resize` each hold a family of kernels.
//! - `integer_lanes` hides the differences between processors, and `litert` has LiteRT's formulas.

use tensorlathe_ir::prim::{Dequantize, Fused, Integer, Pooling, Prim, Quantize};
use tensorlathe_ir::{Constant, DType, Result, Tensor};

use crate::integer_conversion::{dequantize, quantize, range};
use crate::integer_finish::sign_bit;
use crate::integer_lanes::Instructions;
use crate::integer_product::{self, Product, Weights};
use crate::integer_weights::ByteWeights;
use crate::litert::{self, Softmax};
use crate::program::Epilogue;
use crate::threads::each_part;
use crate::{Task, View, collapse, integer_pool, integer_resize};

/// How many elements of a table's operands are broadcast at a time.
const BLOCK: usize = 1024;

/// Packs the constant second operand of an op, if its kernel takes that packed.
#[inline(never)]
pub fn pack(op: &Integer, weights: &Constant) -> Result<Option<ByteWeights>> {
    let Integer::Product(product) = op else { return Ok(None) };
    Ok(integer_product::pack(Instructions::fastest(), product, &weights.tensor()?))
}

/// Whether [`run`] takes this op. Besides the integer ops, it has faster kernels for a few ordinary ones on bytes.
pub fn takes(op: &Prim, operands: &[Tensor]) -> bool {
    let is_bytes = |x: &Tensor| matches!(x.dtype(), DType::I8 | DType::U8);
    match op {
        Prim::Fused(Fused::Integer(_)) => true,
        Prim::Quantize(Quantize { bits: 8 }) | Prim::Dequantize(Dequantize { bits: 8 }) => {
            operands[1].dtype() == DType::F32 && operands[1].count() == 1 && is_bytes(&operands[2])
        }
        Prim::Pool(pool) => pool.kind == Pooling::Max && is_bytes(&operands[0]),
        _ => false,
    }
}

/// Runs a task whose `op` this module [`takes`], and whose results have `shape`, which is not empty.
/// `packed` stands for the second operand, which `operands` then lacks.
#[inline(never)]
pub fn run(
    task: &Task,
    op: &Prim,
    operands: &[Tensor],
    packed: Option<&ByteWeights>,
    shape: &[usize],
) -> Result<Vec<Tensor>> {
    let x = &operands[0];
    let integer = match op {
        Prim::Fused(Fused::Integer(integer)) => &**integer,
        Prim::Quantize(_) => return Ok(vec![quantize(operands, false)?]),
        Prim::Dequantize(_) => return Ok(vec![dequantize(operands)?]),
        _ => return Ok(vec![integer_pool::max_pool(op, x, shape)?]),
    };
    let result = match integer {
        Integer::Product(product) => {
            let weights = packed.map_or_else(|| Weights::Plain(&operands[1]), Weights::Packed);
            let [zero_point, multipliers, bias, further @ ..] = &operands[if packed.is_some() { 1 } else { 2 }..]
            else {
                bail!("{} has too few operands", op.name())
            };
            let epilogue = match task {
                Task::WithEpilogue { epilogue, .. } => Some(Epilogue::new(epilogue, true, further, shape)?),
                _ => None,
            };
            let instructions = Instructions::fastest();
            Product { instructions, product, x, weights, zero_point, multipliers, bias, epilogue: epilogue.as_ref() }
                .run(shape)
        }
        Integer::Average(average) => integer_pool::average(average, x, shape),
        Integer::Table => look_up(operands, shape),
        Integer::Softmax { scale, factor, log } => softmax(x, f64::from(scale.0) * f64::from(factor.0), *log),
        Integer::ReduceProd(product) => litert::reduce_prod(product, x, shape),
        Integer::L2Normalize { zero_point } => litert::l2_normalize(x, *zero_point),
        Integer::Resize(Prim::Resize(resize)) if x.dtype() == DType::U8 => {
            litert::resize_unsigned(x, resize.coordinates, shape)
        }
        Integer::Resize(Prim::Resize(resize)) => integer_resize::resize(x, resize.coordinates, shape),
        Integer::Resize(other) => unsupported!("{} is no resize", other.name()),
        Integer::QuantizeAway => quantize(operands, true),
        Integer::Range => {
            return range(Instructions::fastest(), x.words())
                .into_iter()
                .map(|end| Tensor::new(shape, vec![end]))
                .collect();
        }
    };
    Ok(vec![result?])
}

fn look_up(operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let (table, operands) = operands.split_last().ok_or_else(|| invalid!("there is no table"))?;
    let views = operands.iter().map(|x| collapse(vec![View::broadcast(x.shape(), shape)]).remove(0));
    let sources: Vec<(&[u8], View)> = operands.iter().map(Tensor::bytes).zip(views).collect();
    let entries = table.bytes();
    ensure!(entries.len() == 1 << (8 * sources.len()), "{} is no table for {} operands", table.ty(), sources.len());
    let mut out = vec![0u8; shape.iter().product()];
    each_part(&mut out, 1, 16, |first, out| {
        let [(left, left_view), (right, right_view)] = &sources[..] else {
            let entries = &entries[..1 << 8];
            let (bytes, _) = sources[0];
            return out.iter_mut().zip(&bytes[first..]).for_each(|(out, &byte)| *out = entries[usize::from(byte)]);
        };
        let entries = &entries[..1 << 16];
        let mut block = [0; BLOCK];
        for (start, out) in (first..).step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
            left_view.read(left, start, out);
            right_view.read(right, start, &mut block[..out.len()]);
            for (out, &right) in out.iter_mut().zip(&block) {
                *out = entries[(usize::from(*out) << 8) | usize::from(right)];
            }
        }
    });
    Tensor::from_words(table.dtype(), shape, out)
}

fn softmax(x: &Tensor, scale: f64, is_log: bool) -> Result<Tensor> {
    let flip = sign_bit(x.dtype());
    let length = x.shape()[x.shape().len() - 1];
    let mut out = x.bytes().to_vec();
    each_part(&mut out, length, 64, |_, out| {
        let mut softmax = Softmax::new(scale);
        for row in out.chunks_mut(length) {
            let largest = row.iter().fold(0, |largest, byte| (byte ^ flip).max(largest));
            row.iter_mut().for_each(|byte| *byte = largest - (*byte ^ flip));
            if is_log {
                softmax.log_probabilities(row)
            } else {
                softmax.probabilities(row)
            }
            row.iter_mut().for_each(|byte| *byte ^= flip);
        }
    });
    Tensor::from_words(x.dtype(), x.shape(), out)
}
