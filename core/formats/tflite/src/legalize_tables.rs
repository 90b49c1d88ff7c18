//! Looks a function of bytes up in a table of its 256 results, where TFLite Micro has no integer kernel for it.

use tensorlathe_builder::Builder;
use tensorlathe_format::Profile;
use tensorlathe_ir::prim::{Prim, Unary};
use tensorlathe_ir::{DType, Dim, Graph, Quantization, Result, Tensor, ValueId};
use tensorlathe_passes::rewrite;

use crate::target::builtin_for_unary;
use crate::target_profiles::has_kernel;

/// Looking up takes two tensors of `int32`, and so eight times the bytes' memory. A large tensor goes in this many
/// pieces, one after another.
const MOST_PIECES: u64 = 8;
/// For a smaller piece, the records of its ops would take more memory than it saves.
const LEAST_PIECE: u64 = 1024;

#[inline(never)]
pub fn tabulate(graph: &Graph) -> Result<Graph> {
    let is_of_bytes = |quantization: &Quantization| quantization.dtype == DType::I8 && quantization.is_single();
    rewrite(graph, |r, node, operands| {
        if matches!(&node.op, Prim::Quantize(quantize) if quantize.bits == 8)
            && let Some((Prim::Unary(function), arguments)) = r.producer(operands[0])
            && !builtin_for_unary(function).is_some_and(|op| has_kernel(Profile::Micro, op, DType::I8))
            && let Some(input) = r.quantization_under(arguments[0]).filter(is_of_bytes)
            && let Some(output) = r.quantization_of(operands).filter(is_of_bytes)
            && let Some(count @ 1..) = r.ty(arguments[0]).count()
        {
            let table = Table { results: results_of(r, function, &input, &output)?, input, output };
            return table.look_up(r, arguments[0], count).map(Some);
        }
        Ok(None)
    })
}

/// The function's result for each byte, from the least on.
fn results_of(b: &Builder, function: Unary, input: &Quantization, output: &Quantization) -> Result<ValueId> {
    let bytes = b.constant(Tensor::new(&[256], (i8::MIN..=i8::MAX).collect::<Vec<_>>())?);
    let results = b.quantize(b.unary(function, b.dequantize(bytes, input)?)?, output)?;
    let results = b.as_constant(results).ok_or_else(|| invalid!("its table cannot be computed"))?;
    Ok(b.constant(results.tensor()?))
}

struct Table {
    results: ValueId,
    input: Quantization,
    output: Quantization,
}

impl Table {
    /// The bytes of the results for `x`, which has `count` elements.
    fn look_up(&self, b: &Builder, x: ValueId, count: u64) -> Result<ValueId> {
        // A cast and a gather say nothing of scales. With a reshape at each end, an input or an output keeps its.
        let mut flat_dims = vec![Dim::from(count as usize)];
        if b.rank(x) == 1 {
            flat_dims.push(Dim::ONE);
        }
        let flat = b.reshape(x, flat_dims)?;
        let piece_length = count.div_ceil((count / LEAST_PIECE).clamp(1, MOST_PIECES)) as usize;
        let mut pieces = vec![];
        for start in (0..count as usize).step_by(piece_length) {
            let piece = b.narrow(flat, 0, start, piece_length.min(count as usize - start))?;
            let indices = b.add(b.cast(b.quantize(piece, &self.input)?, DType::I32)?, -f64::from(i8::MIN))?;
            pieces.push(b.dequantize(b.gather(self.results, indices, 0, 0)?, &self.output)?);
        }
        let joined = b.fake_quantize(b.concat(&pieces, 0)?, &self.output)?;
        b.quantize(b.reshape(joined, b.dims(x))?, &self.output)
    }
}
