//! What a target tells post-training quantization of its runtime's integer kernels.

use tensorlathe_ir::prim::{Prim, Resize};
use tensorlathe_ir::{DType, Dim, Graph, Quantization, Result};
use tensorlathe_passes::Pipeline;

use crate::TargetOptions;

/// The part of a [`Target`](crate::Target) that the quantizer asks.
pub trait QuantizedTarget: Sync {
    fn kernel_traits(&self) -> QuantizedTargetTraits;

    /// Changes or refuses the options, so that the result can hold activations of 16 bits.
    fn allow_16_bit_activations(&self, _options: &mut TargetOptions) -> Result<()> {
        Ok(())
    }

    /// The graph in the primitives that the result will hold, so that each of its tensors can be given a range.
    ///
    /// It fails as the conversion of the floats would, before any sample has run. That trial uses `trial_pipeline`.
    /// An option that was left to the target is fixed in `options`.
    fn legalize(
        &self,
        graph: &Graph,
        options: &mut TargetOptions,
        pipeline: &Pipeline,
        trial_pipeline: &Pipeline,
    ) -> Result<Graph>;

    /// The kernel for an op that could be quantized.
    fn integer_kernel(&self, _query: &KernelQuery) -> IntegerKernel {
        IntegerKernel::AnyQuantization
    }

    /// Whether the integer kernel of a resize would read from the wrong places in an input of these sizes.
    fn resizes_inexactly(&self, _resize: &Resize, _input: &[Dim]) -> bool {
        false
    }

    /// If the runtime rounds an op's float input, of `input_rank`, to multiply it by 8-bit weights: the first of the
    /// input's axes that share one scale.
    fn first_axis_of_one_scale(&self, op: &Prim, input_rank: usize, weight_shape: &[usize]) -> Option<usize>;

    /// The blocks nearest to those asked for that its runtime computes with, if it has any of so many bits.
    fn block_form(&self, query: &BlockQuery) -> Option<BlockForm>;
}

/// How a target's runtime treats quantized models.
#[derive(Clone, Copy, PartialEq)]
pub struct QuantizedTargetTraits {
    /// Goes into the checksum by which a stored recipe knows its model, and so must never change.
    pub recipe_key: &'static str,
    /// The type of 8-bit activations.
    pub byte_dtype: DType,
    /// Whether it has ops on 16-bit floats.
    pub computes_in_float16: bool,
    /// Whether it has kernels for 16-bit integers. Otherwise it dequantizes them, and no sum can overflow.
    pub computes_in_int16: bool,
    /// Whether a pool's result must have its operand's scale and zero point.
    pub pools_keep_quantization: bool,
    /// Whether its writer rounds each bias. Otherwise the quantized graph must hold them rounded.
    pub rounds_biases: bool,
    /// Whether its fused recurrent layers take weights that are stored in fewer bits.
    pub shrinks_recurrent_weights: bool,
    /// Whether its runtime rounds what it multiplies by 8-bit weights, though the file has no op that says so.
    pub rounds_inputs_unseen: bool,
    /// Whether a matmul of integers can give floats. Otherwise its result must be rounded too.
    pub matmuls_give_floats: bool,
}

/// A matmul's weights or a table, which the quantizer would like to store by block.
pub struct BlockQuery {
    /// 4 or 8.
    pub bits: usize,
    /// The length of the rows that the blocks lie along.
    pub columns: usize,
    /// A power of two.
    pub block_size: usize,
    /// Whether a matmul uses it. Otherwise it is only a table.
    pub is_multiplied: bool,
    /// Whether the weights are neither too small nor too large for scales of `float16`.
    pub suits_float16_scales: bool,
}

/// Blocks of integers with positive scales.
pub struct BlockForm {
    pub block_size: usize,
    pub has_zero_points: bool,
    pub has_float16_scales: bool,
    /// Whether the runtime rounds to 8 bits what it multiplies by them.
    pub is_hybrid: bool,
}

/// An op that the quantizer would like to run on integers.
pub struct KernelQuery<'a> {
    pub op: &'a Prim,
    /// The rank of its constant weights, if it is a convolution or a matmul that has such.
    pub weight_rank: Option<usize>,
    /// The type of its activations.
    pub dtype: DType,
}

/// Whether a runtime has an integer kernel for an op, and what the kernel demands of its result.
pub enum IntegerKernel {
    Missing,
    AnyQuantization,
    /// The kernel's result must have this scale and zero point.
    FixedQuantization(Quantization),
}
