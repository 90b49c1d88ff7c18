//! What the quantizer is told of Core ML. It only rounds weights for it, so nothing here concerns integer kernels.

use tensorlathe_format::{BlockForm, BlockQuery, QuantizedTarget, QuantizedTargetTraits, TargetOptions};
use tensorlathe_ir::prim::{Layout, Prim};
use tensorlathe_ir::{DType, Graph, Result};
use tensorlathe_passes::{Pipeline, layers, native, quantized};

use crate::raise::raise;
use crate::raise_many;
use crate::target_limits::FIRST_IOS;

/// In smaller blocks, the scales take much of what 4 bits save.
const LEAST_BLOCK_SIZE: usize = 16;

pub struct RoundedWeights;

impl QuantizedTarget for RoundedWeights {
    fn kernel_traits(&self) -> QuantizedTargetTraits {
        QuantizedTargetTraits {
            recipe_key: "CoreMl",
            byte_dtype: DType::I8,
            computes_in_float16: true,
            computes_in_int16: false,
            pools_keep_quantization: false,
            rounds_biases: false,
            shrinks_recurrent_weights: true,
            rounds_inputs_unseen: false,
            matmuls_give_floats: true,
        }
    }

    /// Only the steps that decide what the weights are. Later ones bring in Core ML's ops, which no sample can run.
    fn legalize(
        &self,
        graph: &Graph,
        options: &mut TargetOptions,
        pipeline: &Pipeline,
        trial_pipeline: &Pipeline,
    ) -> Result<Graph> {
        raise(graph, options.ios.unwrap_or(FIRST_IOS), trial_pipeline)?;
        let graph = if quantized::is_quantized(graph) { quantized::normalize(graph)? } else { graph.clone() };
        let graph = pipeline.run("recognize", &graph, layers::everywhere)?;
        let graph = pipeline
            .run("native", &graph, |graph| native::run(graph, &|r, fused, _| Ok(raise_many::takes(r, fused))))?;
        pipeline.simplify(&graph, Layout::ChannelsFirst)
    }

    fn first_axis_of_one_scale(&self, _op: &Prim, _input_rank: usize, _weight_shape: &[usize]) -> Option<usize> {
        None
    }

    /// Bytes get a scale for each channel instead, which older versions of iOS take too. Blocks must divide a row.
    fn block_form(&self, query: &BlockQuery) -> Option<BlockForm> {
        let block_size = if query.columns <= query.block_size {
            query.columns.next_power_of_two()
        } else {
            query.block_size.min(1 << query.columns.trailing_zeros())
        };
        (query.bits == 4 && block_size.min(query.columns) >= LEAST_BLOCK_SIZE).then_some(BlockForm {
            block_size,
            has_zero_points: true,
            has_float16_scales: query.suits_float16_scales,
            is_hybrid: false,
        })
    }
}
