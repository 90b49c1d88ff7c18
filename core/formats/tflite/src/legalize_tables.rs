//! Looks a function of bytes up in a table of its 256 results, where TFLite Micro has no integer kernel for it.

use std::collections::BTreeMap;

use tensorlathe_builder::Builder;
use tensorlathe_format::Profile;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Dim, Graph, Quantization, Result, Tensor, ValueId};
use tensorlathe_passes::rewrite;

use crate::target::{builtin_for_binary, builtin_for_unary};
use crate::target_profiles::has_kernel;

/// Looking up takes two tensors of `int32`, and so eight times the bytes' memory. A large tensor goes in this many
/// pieces, one after another.
const MOST_PIECES: u64 = 8;
/// For a smaller piece, the records of its ops would take more memory than it saves.
const LEAST_PIECE: u64 = 1024;
/// No formula of more ops than this is looked into.
const MOST_OPS: usize = 256;

#[inline(never)]
pub fn tabulate(graph: &Graph) -> Result<Graph> {
    let is_of_bytes = |quantization: &Quantization| quantization.dtype == DType::I8 && quantization.is_single();
    rewrite(graph, |r, node, operands| {
        if matches!(&node.op, Prim::Quantize(quantize) if quantize.bits == 8)
            && let Some(formula) = Formula::ending_in(r, operands[0])
            && !formula.ops.values().all(|(op, _)| has_integer_kernel(op))
            && let Some(input) = r.quantization_under(formula.argument).filter(is_of_bytes)
            && let Some(output) = r.quantization_of(operands).filter(is_of_bytes)
            && let Some(count @ 1..) = r.ty(formula.argument).count()
        {
            let table = Table { results: formula.results(r, &input, &output)?, input, output };
            return table.look_up(r, formula.argument, count).map(Some);
        }
        Ok(None)
    })
}

fn has_integer_kernel(op: &Prim) -> bool {
    let builtin = match *op {
        Prim::Unary(op) => builtin_for_unary(op),
        Prim::Binary(op) => builtin_for_binary(op),
        _ => None,
    };
    builtin.is_some_and(|builtin| has_kernel(Profile::Micro, builtin, DType::I8))
}

/// Elementwise ops on one tensor and on single numbers.
struct Formula {
    argument: ValueId,
    /// Each op with its operands, by its result, and so in running order.
    ops: BTreeMap<ValueId, (Prim, Vec<ValueId>)>,
}

impl Formula {
    fn ending_in(b: &Builder, result: ValueId) -> Option<Self> {
        let mut argument = None;
        let mut ops = BTreeMap::new();
        let mut pending = vec![result];
        while let Some(value) = pending.pop() {
            match b.producer(value)? {
                _ if ops.contains_key(&value) => {}
                (Prim::Const(number), _) if number.count() == 1 => {}
                (Prim::Dequantize(_), _) if *argument.get_or_insert(value) == value => {}
                (op @ (Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_)), operands) if ops.len() < MOST_OPS => {
                    pending.extend(&operands);
                    ops.insert(value, (op, operands));
                }
                _ => return None,
            }
        }
        Some(Self { argument: argument?, ops })
    }

    /// Its result for each byte, from the least on.
    fn results(&self, b: &Builder, input: &Quantization, output: &Quantization) -> Result<ValueId> {
        let bytes = b.constant(Tensor::new(&[256], (i8::MIN..=i8::MAX).collect::<Vec<_>>())?);
        let mut last = b.dequantize(bytes, input)?;
        let mut vectors = BTreeMap::from([(self.argument, last)]);
        for (&result, (op, operands)) in &self.ops {
            let as_vector = |&operand: &ValueId| vectors.get(&operand).map_or_else(|| b.flatten(operand), |&it| Ok(it));
            last = b.emit(op.clone(), &operands.iter().map(as_vector).collect::<Result<Vec<_>>>()?)?;
            vectors.insert(result, last);
        }
        let results =
            b.as_constant(b.quantize(last, output)?).ok_or_else(|| invalid!("its table cannot be computed"))?;
        Ok(b.constant(results.tensor()?))
    }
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
