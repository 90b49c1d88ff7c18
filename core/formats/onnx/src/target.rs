//! What ONNX holds, and the steps of a conversion to it.

use std::ops::RangeInclusive;

use tensorlathe_format::draft::Draft;
use tensorlathe_format::raise::{Raised, edge_cases, shorten_names};
use tensorlathe_format::snippet::{Snippet, Usage};
use tensorlathe_format::{
    BlockForm, BlockQuery, Conversion, QuantizedTarget, QuantizedTargetTraits, Target, TargetOption, TargetOptions,
    TargetTraits,
};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Result};
use tensorlathe_passes::{Pipeline, any_node, everywhere, quantized};

use crate::annotations::Annotations;
use crate::legalize_transformer::opset_to_keep;
use crate::raise::{legalized, raise};
use crate::raise_blocks::WeightForms;
use crate::raise_quantized::WIDE_OPSET;
use crate::write::Writer;

/// The opsets that can be written.
const OPSETS: RangeInclusive<i64> = 13..=29;
const DEFAULT_OPSET: i64 = 17;
/// From this opset on, nothing is refused for want of a later one.
const ALL_OPS_OPSET: i64 = 18;

pub struct OnnxTarget;

impl Target for OnnxTarget {
    fn traits(&self) -> TargetTraits {
        TargetTraits {
            label: Some("ONNX"),
            extension: "onnx",
            holds_quantization: true,
            holds_default_inputs: true,
            holds_huge_files: false,
        }
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![
            TargetOption::Opset { first: *OPSETS.start(), last: *OPSETS.end() },
            TargetOption::ExternalData,
            TargetOption::Metadata,
        ]
    }

    fn holds_strings(&self) -> bool {
        true
    }

    fn prepare(&self, graph: Graph, conversion: &Conversion) -> Result<Graph> {
        if conversion.keeps_format {
            return Ok(graph);
        }
        // ONNX Runtime gives 0 for the mean of nothing, where the other frameworks give NaN.
        let graph = everywhere(&graph, &edge_cases::with_nan_for_empty_means)?;
        if !quantized::is_quantized(&graph) {
            return Ok(graph);
        }
        let graph =
            if conversion.reader.averages_integers() { everywhere(&graph, &quantized::tilted_pools)? } else { graph };
        everywhere(&graph, &|graph| quantized::unsigned(&quantized::unsigned_weights(graph)?))
    }

    fn check_ops(&self, graph: &Graph, conversion: &Conversion) -> Result<()> {
        let forms = WeightForms::new(conversion.options.opset.unwrap_or(ALL_OPS_OPSET), None);
        raise(graph, &forms, conversion.pipeline).map(drop)
    }

    fn write(&self, graph: &Graph, conversion: &Conversion, data_file: Option<&str>) -> Result<Vec<Draft>> {
        let (mut raised, opset) =
            raise_at_some_opset(graph, conversion.options.opset, Some(conversion), conversion.pipeline)?;
        shorten_names(&mut raised, &["QuantizeLinear", "DequantizeLinear"]);
        let writer = Writer {
            opset,
            labels: &conversion.lowered.labels,
            annotations: Annotations::of(conversion.source)
                .for_ports(conversion.renames, conversion.keeps_layout)
                .for_app(conversion.app),
            defaults: conversion.kept_defaults(),
            states: &conversion.lowered.graph.states,
            chunks_data: conversion.options.chunks_data,
        };
        let in_one_file = writer.write(&raised, None)?;
        if conversion.moves_weights_out(&in_one_file[0]) { writer.write(&raised, data_file) } else { Ok(in_one_file) }
    }

    fn snippets(&self, usage: &Usage) -> Vec<Snippet> {
        crate::target_snippets::snippets(usage)
    }

    fn quantized(&self) -> Option<&dyn QuantizedTarget> {
        Some(self)
    }
}

/// These are facts of ONNX Runtime. The specification leaves them open.
impl QuantizedTarget for OnnxTarget {
    fn kernel_traits(&self) -> QuantizedTargetTraits {
        QuantizedTargetTraits {
            recipe_key: "Onnx",
            // With unsigned bytes, its sums never saturate.
            byte_dtype: DType::U8,
            computes_in_float16: true,
            computes_in_int16: false,
            pools_keep_quantization: false,
            rounds_biases: false,
            shrinks_recurrent_weights: true,
            rounds_inputs_unseen: false,
            matmuls_give_floats: true,
        }
    }

    fn allow_16_bit_activations(&self, options: &mut TargetOptions) -> Result<()> {
        let opset = *options.opset.get_or_insert(WIDE_OPSET);
        ensure_option!(opset >= WIDE_OPSET, "16-bit activations need opset {WIDE_OPSET} or later");
        Ok(())
    }

    fn legalize(
        &self,
        graph: &Graph,
        options: &mut TargetOptions,
        pipeline: &Pipeline,
        trial_pipeline: &Pipeline,
    ) -> Result<Graph> {
        let (_, opset) = raise_at_some_opset(graph, options.opset, None, trial_pipeline)?;
        options.opset = Some(opset);
        legalized(graph, opset, pipeline)
    }

    fn first_axis_of_one_scale(&self, op: &Prim, _input_rank: usize, weight_shape: &[usize]) -> Option<usize> {
        (matches!(op, Prim::MatMul(_)) && weight_shape.len() == 2).then_some(0)
    }

    fn block_form(&self, query: &BlockQuery) -> Option<BlockForm> {
        const LEAST_BLOCK_SIZE: usize = 16;
        (query.columns >= LEAST_BLOCK_SIZE).then(|| BlockForm {
            // A row is padded to whole blocks.
            block_size: query.block_size.min(query.columns.next_power_of_two()),
            has_zero_points: query.bits < 8,
            has_float16_scales: query.suits_float16_scales,
            is_hybrid: false,
        })
    }
}

/// Raises at the `wanted` opset, or else at the first from the default on that takes the graph and the types of its
/// weights. Gives that opset too. A trial has no `conversion`.
fn raise_at_some_opset(
    graph: &Graph,
    wanted: Option<i64>,
    conversion: Option<&Conversion>,
    pipeline: &Pipeline,
) -> Result<(Raised, i64)> {
    let has_16_bit_integers = any_node(graph, &|graph, node| {
        matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_)) && graph.ty(node.operands[2]).dtype.size() == 2
    });
    let kept = conversion.and_then(|conversion| opset_to_keep(graph, conversion));
    let mut opset = wanted.or(kept).unwrap_or(if has_16_bit_integers { WIDE_OPSET } else { DEFAULT_OPSET });
    ensure_option!(OPSETS.contains(&opset), "opset {opset} is not one of {} to {}", OPSETS.start(), OPSETS.end());
    let earlier_changes = pipeline.changes.take();
    let earlier_warnings = pipeline.warnings.take();
    loop {
        // What the passes of a failed attempt changed is not reported.
        pipeline.changes.replace(earlier_changes.clone());
        pipeline.warnings.replace(earlier_warnings.clone());
        let forms = WeightForms::new(opset, conversion.map(|conversion| conversion.source));
        match raise(graph, &forms, pipeline) {
            Ok(_) if wanted.is_none() && forms.wanted_opset.get() > opset => opset = forms.wanted_opset.get(),
            Err(error) if wanted.is_none() && opset < ALL_OPS_OPSET && error.is_unsupported() => opset += 1,
            raised => return Ok((raised?, opset)),
        }
    }
}
