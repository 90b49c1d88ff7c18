//! Makes a table of any elementwise ops on one or two tensors of bytes.

use tensorlathe_cpu::{self as cpu, Function, Task};
use tensorlathe_ir::prim::{Arithmetic, Binary, Integer, Prim, Quantize};
use tensorlathe_ir::{DType, Quantization, Result, Tensor, ValueId};

use super::bytes::{Bytes, Context, Target};

/// The most float ops that one table stands for.
const MOST_OPS: usize = 32;
/// A table of two operands is not worth making for fewer elements, unless it rounds in another way than the floats.
const FEWEST_ELEMENTS: u64 = 1 << 10;

/// The floats `x` as bytes of `target`, if they are a function of bytes.
pub fn of_bytes(context: &Context, x: ValueId, target: Target) -> Result<Option<ValueId>> {
    let r = context.r;
    let function = match context.arithmetic {
        Arithmetic::FixedPoint => litert_function(context, x, target),
        Arithmetic::FloatRatio => {
            let part = context.bytes_behind(x);
            part.map(|part| (Function::Concatenate { zero_point: part.affine.zero_point }, vec![part]))
        }
        Arithmetic::Float | Arithmetic::FloatAway => None,
    };
    let (inputs, table) = if let Some((function, inputs)) = function {
        let affines: Vec<_> = inputs.iter().map(|input| (input.dtype, input.affine)).collect();
        (inputs, function.table(&affines, target.scale, target.range)?)
    } else {
        let mut formula = Formula { context, inputs: vec![], ops: 0 };
        let is_small =
            r.ty(x).count().is_some_and(|count| count < FEWEST_ELEMENTS) && context.arithmetic == Arithmetic::Float;
        if formula.collect(x).is_none() || formula.inputs.is_empty() || (formula.inputs.len() == 2 && is_small) {
            return Ok(None);
        }
        let table = rounded(context, formula.evaluate(x)?, target)?;
        (formula.inputs, table)
    };
    let is_identity = table.dtype() == inputs[0].dtype && table.bytes().iter().copied().eq(0..=u8::MAX);
    if is_identity {
        return Ok(Some(inputs[0].value));
    }
    let operands: Vec<ValueId> = inputs.iter().map(|input| input.value).chain([r.constant(table)]).collect();
    context.emit(Integer::Table, &operands)
}

/// The kernel of LiteRT's that gives `x`, and its operands.
fn litert_function(context: &Context, x: ValueId, target: Target) -> Option<(Function, Vec<Bytes>)> {
    if let Some(input) = context.bytes_behind(x) {
        return Some((if target.is_clamped { Function::Rectify } else { Function::Requantize }, vec![input]));
    }
    let (op, mut operands) = context.r.producer(x)?;
    let function = match op {
        Prim::Binary(Binary::Mul)
            if operands[0] == operands[1]
                && let Some((Prim::Binary(Binary::Sub), terms)) = context.r.producer(operands[0]) =>
        {
            operands = terms;
            Function::SquaredDifference
        }
        op => Function::of(&op)?,
    };
    Some((function, operands.into_iter().map(|operand| context.bytes_behind(operand)).collect::<Option<_>>()?))
}

/// Unary and binary ops on dequantized bytes and on numbers.
struct Formula<'a> {
    context: &'a Context<'a>,
    inputs: Vec<Bytes>,
    ops: usize,
}

impl Formula<'_> {
    /// Finds the bytes that `x` depends on. Gives `None` if a table cannot stand for it.
    fn collect(&mut self, x: ValueId) -> Option<()> {
        if self.context.scalar(x).is_some() {
            return Some(());
        }
        if let Some(bytes) = self.context.bytes_behind(x) {
            if !self.inputs.contains(&bytes) {
                self.inputs.push(bytes);
            }
            return (self.inputs.len() <= 2).then_some(());
        }
        let (Prim::Unary(_) | Prim::Binary(_), operands) = self.context.r.producer(x)? else { return None };
        self.ops += 1;
        (self.ops <= MOST_OPS).then_some(())?;
        operands.into_iter().try_for_each(|operand| self.collect(operand))
    }

    /// The values of `x`, with an axis for each input.
    fn evaluate(&self, x: ValueId) -> Result<Tensor> {
        if let Some(number) = self.context.scalar(x) {
            return Tensor::new(&[1, 1], vec![number]);
        }
        if let Some(bytes) = self.context.bytes_behind(x) {
            let shape = if bytes == self.inputs[0] { [256, 1] } else { [1, 256] };
            let all_bytes = Tensor::from_bytes(bytes.dtype, &shape, (0..=u8::MAX).collect::<Vec<u8>>())?;
            return cpu::dequantize_tensor(all_bytes, &bytes.quantization());
        }
        let (op, operands) = self.context.r.producer(x).ok_or_else(|| invalid!("an operand has no value"))?;
        cpu::eval(&op, &operands.into_iter().map(|operand| self.evaluate(operand)).collect::<Result<Vec<_>>>()?)
    }
}

/// A table of the bytes of `target` that are nearest to `floats`.
fn rounded(context: &Context, floats: Tensor, target: Target) -> Result<Tensor> {
    let Target { scale, range, .. } = target;
    let op = if context.arithmetic == Arithmetic::Float {
        Quantize { bits: 8 }.into()
    } else {
        Integer::QuantizeAway.into()
    };
    let shape = vec![floats.count()];
    let [scale, zero_point] = Quantization::single(range.dtype, scale, range.zero_point.into()).tensors(1)?;
    let operands = [floats.reshaped(&shape)?, scale, zero_point];
    let bytes = cpu::run_task(&Task::Op(op), &operands, None, &[(range.dtype, shape.clone())])?.remove(0);
    if !target.is_clamped {
        return Ok(bytes);
    }
    let integers = bytes.cast(DType::I32)?;
    let clamped = integers.words().iter().map(|&integer: &i32| integer.clamp(range.low, range.high) as u8);
    Tensor::from_words(range.dtype, &shape, clamped.collect())
}
