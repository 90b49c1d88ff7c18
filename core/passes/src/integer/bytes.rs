//! What the rules share: the bytes behind floats, the bytes that a result is to have, and the way to emit an op.

use std::ops::Range;
use std::sync::Arc;

use tensorlathe_cpu::Affine;
use tensorlathe_ir::prim::{Activation, Arithmetic, Binary, ByteRange, Dequantize, Integer, Prim};
use tensorlathe_ir::{DType, Node, Quantization, Result, Type, ValueId};

use crate::rewriting::Rewriter;

/// With these scales, no product or ratio of two leaves the range of `float32`.
const SCALES: Range<f32> = 1e-18..1e18;

/// What the pass must know of the model's source, and of where it runs. Nodes go by the names of their origins.
pub struct Options<'a> {
    pub arithmetic_of: &'a dyn Fn(&str) -> Arithmetic,
    /// Whether the device that a node runs on has a kernel for an op on operands of these types.
    pub has_kernel: &'a dyn Fn(&str, &Prim, &[&Type]) -> bool,
}

/// The node that a rule is replacing.
pub struct Context<'a> {
    pub r: &'a Rewriter,
    pub arithmetic: Arithmetic,
    options: &'a Options<'a>,
    origin: Arc<str>,
}

pub fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

/// A tensor of bytes with one constant scale and zero point.
#[derive(Clone, Copy, PartialEq)]
pub struct Bytes {
    pub value: ValueId,
    pub dtype: DType,
    pub affine: Affine,
}

fn affine_of(quantization: &Quantization) -> Option<Affine> {
    let (lowest, highest) = quantization.dtype.range();
    let is_usable = quantization.is_single()
        && is_byte(quantization.dtype)
        && SCALES.contains(&quantization.scales[0])
        && (lowest..=highest).contains(&(quantization.zero_points[0] as f64));
    is_usable.then(|| Affine { scale: quantization.scales[0], zero_point: quantization.zero_points[0] as i32 })
}

impl<'a> Context<'a> {
    pub fn new(r: &'a Rewriter, options: &'a Options, node: &Node) -> Self {
        Self { r, arithmetic: (options.arithmetic_of)(&node.origin), options, origin: node.origin.clone() }
    }

    /// Whether the device that the node runs on has a kernel for the op.
    pub fn has_kernel(&self, op: &Prim, operands: &[&Type]) -> bool {
        (self.options.has_kernel)(&self.origin, op, operands)
    }

    /// Lets the ops that are emitted from now on count for the source node that gives `value`.
    pub fn count_for(&self, value: ValueId) {
        if let Some(origin) = self.r.origin_of(value) {
            self.r.set_origin(origin);
        }
    }

    /// Emits an op that has one result, unless the device has no kernel for it.
    pub fn emit(&self, op: Integer, operands: &[ValueId]) -> Result<Option<ValueId>> {
        Ok(self.emit_all(op, operands)?.map(|results| results[0]))
    }

    pub fn emit_all(&self, op: Integer, operands: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let op = Prim::from(op);
        let types: Vec<Type> = operands.iter().map(|&operand| self.r.ty(operand)).collect();
        let has_kernel = self.has_kernel(&op, &types.iter().collect::<Vec<_>>());
        has_kernel.then(|| self.r.emit_all(op, operands)).transpose()
    }

    /// The bytes that the `float32` tensor `x` has just been dequantized from, or that it is stored as.
    pub fn bytes_behind(&self, x: ValueId) -> Option<Bytes> {
        let r = self.r;
        if r.dtype(x) != DType::F32 {
            return None;
        }
        let (value, affine) = match r.producer(x)? {
            (Prim::Dequantize(Dequantize { bits: 8 }), operands) => {
                (operands[0], affine_of(&r.quantization_of(&operands)?)?)
            }
            (Prim::Const(constant), _) => {
                let stored = constant.stored_form()?;
                let affine = affine_of(stored.quantization.as_ref()?)?;
                (r.constant(stored.values.clone()), affine)
            }
            _ => return None,
        };
        Some(Bytes { value, dtype: r.dtype(value), affine })
    }

    /// The number that a constant of one element holds.
    pub fn scalar(&self, x: ValueId) -> Option<f32> {
        self.r.splat(x).filter(|_| self.r.ty(x).count() == Some(1)).map(|number| number as f32)
    }
}

impl Bytes {
    pub fn quantization(&self) -> Quantization {
        Quantization::single(self.dtype, self.affine.scale, self.affine.zero_point.into())
    }
}

/// The bytes that a result is to have.
#[derive(Clone, Copy)]
pub struct Target {
    pub scale: f32,
    pub range: ByteRange,
    /// Whether a clamp has gone into the range, even if it has left that whole.
    pub is_clamped: bool,
}

impl Target {
    pub fn of(quantization: &Quantization) -> Option<Self> {
        let Affine { scale, zero_point } = affine_of(quantization)?;
        let (low, high) = quantization.dtype.range();
        let range = ByteRange { dtype: quantization.dtype, zero_point, low: low as i32, high: high as i32 };
        Some(Self { scale, range, is_clamped: false })
    }

    /// Whether these bytes mean what `bytes` do.
    pub fn is_like(&self, bytes: &Bytes) -> bool {
        bytes.dtype == self.range.dtype
            && bytes.affine == Affine { scale: self.scale, zero_point: self.range.zero_point }
    }

    /// The target for floats that are first clamped to these bounds.
    pub fn clamping(self, context: &Context, (low, high): (f32, f32)) -> Self {
        let ByteRange { zero_point, low: least, high: most, .. } = self.range;
        let integer = |bound: f32| {
            let steps = bound / self.scale;
            let steps = if context.arithmetic == Arithmetic::Float { steps.round_ties_even() } else { steps.round() };
            (steps as i32).saturating_add(zero_point).clamp(least, most)
        };
        Self { range: ByteRange { low: integer(low), high: integer(high), ..self.range }, is_clamped: true, ..self }
    }

    /// The floats before the clamps that give `x`, and the target that does the work of those too.
    pub fn before_clamps(mut self, context: &Context, mut x: ValueId) -> (ValueId, Self) {
        while let Some((op, operands)) = context.r.sole_producer(x) {
            let bound = operands.get(1).and_then(|&bound| context.scalar(bound)).filter(|bound| !bound.is_nan());
            let bounds = match (op, bound) {
                (Prim::Unary(op), _) if let Some(activation) = Activation::of(op) => activation.bounds(),
                (Prim::Binary(Binary::Max), Some(low)) => (low, f32::INFINITY),
                (Prim::Binary(Binary::Min), Some(high)) => (f32::NEG_INFINITY, high),
                _ => break,
            };
            self = self.clamping(context, bounds);
            x = operands[0];
        }
        (x, self)
    }
}
