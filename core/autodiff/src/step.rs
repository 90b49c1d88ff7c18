//! One node of the backward pass, and the table of the gradient rule for each primitive.

use std::ops::Deref;

use tensorlathe_builder::{Builder, transformer_formulas};
use tensorlathe_ir::prim::{CumSum, DepthToSpace, Fused, Prim, inverse};
use tensorlathe_ir::{Result, ValueId};
use tensorlathe_passes::decompose;

use crate::backward::through;
use crate::shapes::unbroadcast;
use crate::{control, elementwise, movement, reductions, windows};

/// For each operand or result, its gradient. `None` is zero.
pub type Gradients = Vec<Option<ValueId>>;

/// What a gradient rule knows of its node. It dereferences to the builder.
pub struct Step<'a> {
    pub b: &'a Builder,
    pub operands: &'a [ValueId],
    pub results: &'a [ValueId],
    pub result_gradients: &'a [Option<ValueId>],
    /// For each operand, whether it needs a gradient.
    pub needs_gradient: &'a [bool],
}

impl Deref for Step<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.b
    }
}

/// The gradients of an op that has one only for its first operand.
fn first_only(gradient: ValueId) -> Gradients {
    vec![Some(gradient)]
}

impl Step<'_> {
    /// The match lists every primitive, so that a new one does not compile until its gradient is decided.
    pub fn operand_gradients(&self, op: &Prim) -> Result<Gradients> {
        let x = self.operands[0];
        // Ops that only move elements take `moved()`. All others take `g()`, which refuses quantized integers.
        let moved = || self.first_result_gradient();
        let g = || self.arithmetic_gradient();
        let only_first_varies = !self.needs_gradient[1..].contains(&true);
        Ok(match op {
            Prim::If(op) => control::branch(self, op)?,
            Prim::While(op) => control::repeat(self, op)?,

            Prim::Fused(Fused::Watch(_)) | Prim::Dequantize(_) if only_first_varies => first_only(moved()?),
            Prim::Quantize(op) if only_first_varies => first_only(elementwise::quantize(self, op, moved()?)?),
            // The backward pass reshapes each gradient to its operand's shape.
            Prim::Reshape(_) => first_only(moved()?),
            Prim::Transpose(op) => first_only(self.transpose(moved()?, &inverse(&op.perm))?),
            Prim::Broadcast(_) => first_only(unbroadcast(self, moved()?, &self.dims(x))?),
            Prim::Slice(op) => first_only(movement::slice(self, op, moved()?)?),
            Prim::Concat(op) => movement::concat(self, op.axis, moved()?)?,
            Prim::Pad(op) => movement::pad(self, op, moved()?)?,
            Prim::Tile(op) => first_only(movement::tile(self, op, moved()?)?),
            Prim::Gather(op) => first_only(movement::gather(self, op, moved()?)?),
            Prim::GatherNd(_) => first_only(movement::gather_nd(self, moved()?)?),
            Prim::DepthToSpace(op) => first_only(self.emit(DepthToSpace { inverse: !op.inverse, ..*op }, &[moved()?])?),

            Prim::Fused(Fused::Slopes) => elementwise::slopes(self, g()?)?,
            Prim::Cast(_) => first_only(self.cast(g()?, self.dtype(x))?),
            Prim::Unary(op) => vec![elementwise::unary(self, *op, x, self.results[0], g()?)?],
            Prim::Binary(op) => elementwise::binary(self, *op, g()?)?,
            Prim::Select(_) => elementwise::select(self, g()?)?,
            Prim::Reduce(op) => first_only(reductions::reduce(self, op, g()?)?),
            Prim::CumSum(op) => first_only(self.emit(CumSum { reverse: !op.reverse, ..*op }, &[g()?])?),
            Prim::Softmax(op) => first_only(reductions::softmax(self, op, g()?)?),
            Prim::TopK(_) => first_only(movement::top_k(self, g()?)?),
            Prim::Scatter(op) => reductions::scatter(self, op, g()?)?,
            Prim::MatMul(op) => reductions::matmul(self, elementwise::before_activation(self, op.activation, g()?)?)?,
            Prim::Fourier(_) => reductions::fourier(self)?,
            Prim::Conv(op) => windows::conv(self, op, elementwise::before_activation(self, op.activation, g()?)?)?,
            Prim::ConvTranspose(op) => windows::conv_transpose(self, op, g()?)?,
            Prim::Pool(op) => windows::pool(self, op, g()?)?,
            Prim::LayerNorm(op) => {
                self.through_decomposition(&|operands| decompose::layer_norm(self, operands, op.epsilon.0))?
            }
            transformer_prims!() => {
                self.through_decomposition(&|operands| transformer_formulas::formula(self, op, operands))?
            }
            Prim::Resize(op) => {
                self.through_decomposition(&|operands| decompose::resize_by_gathering(self, op, operands[0]))?
            }

            Prim::Const(_)
            | Prim::Opaque(_)
            | Prim::Sizes(_)
            | Prim::Bind(_)
            | Prim::Iota(_)
            | Prim::Random(_)
            | Prim::Quantize(_)
            | Prim::Dequantize(_)
            | Prim::ArgReduce(_)
            | Prim::NonZero(_)
            | Prim::Unique(_)
            | Prim::Lookup(_)
            | Prim::Suppress(_)
            | Prim::Fused(
                Fused::Watch(_)
                | Fused::Lstm { .. }
                | Fused::Gru { .. }
                | Fused::Target(_)
                | Fused::Log1p
                | Fused::Recurrence(_)
                | Fused::Fence
                | Fused::Integer(_)
                | Fused::Histogram { .. },
            ) => {
                self.arithmetic_gradient()?;
                unsupported!("{} has no gradient", op.name())
            }
        })
    }

    fn first_result_gradient(&self) -> Result<ValueId> {
        self.result_gradients[0].ok_or_else(|| invalid!("its first result has no gradient"))
    }

    /// The first result's gradient, for an op that computes with its operands. Those that vary must be floats.
    fn arithmetic_gradient(&self) -> Result<ValueId> {
        let gradient = self.first_result_gradient()?;
        for (&operand, &is_needed) in self.operands.iter().zip(self.needs_gradient) {
            if is_needed && !self.dtype(operand).is_float() {
                unsupported!("arithmetic on quantized integers has no gradient");
            }
        }
        Ok(gradient)
    }

    /// Asks for the gradient of each operand that needs one, by its index.
    pub fn for_operands(&self, gradient_of: impl Fn(usize) -> Result<ValueId>) -> Result<Gradients> {
        (0..self.operands.len())
            .map(|index| self.needs_gradient[index].then(|| gradient_of(index)).transpose())
            .collect()
    }

    /// Like `for_operands`, for operands that were broadcast. `gradient_of` gives the result's shape, or `None`.
    pub fn for_broadcast_operands(&self, gradient_of: impl Fn(usize) -> Result<Option<ValueId>>) -> Result<Gradients> {
        let mut gradients = vec![None; self.operands.len()];
        for (index, &operand) in self.operands.iter().enumerate() {
            if self.needs_gradient[index]
                && let Some(gradient) = gradient_of(index)?
            {
                gradients[index] = Some(unbroadcast(self, gradient, &self.dims(operand))?);
            }
        }
        Ok(gradients)
    }

    /// Differentiates the op's decomposition into other primitives.
    pub fn through_decomposition(&self, decomposition: &dyn Fn(&[ValueId]) -> Result<ValueId>) -> Result<Gradients> {
        self.arithmetic_gradient()?;
        let function = |operands: &[ValueId]| Ok(vec![decomposition(operands)?]);
        through(self, self.operands, self.needs_gradient, self.result_gradients, &function)
    }
}
