//! What TFLite holds, and the steps of a conversion to it.

use bytes::Bytes;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::lower::Lowered;
use tensorlathe_format::snippet::{Snippet, Usage};
use tensorlathe_format::source::Source;
use tensorlathe_format::{
    BlockForm, BlockQuery, Conversion, Firmware, IntegerKernel, Judgement, KernelQuery, Profile, QuantizedTarget,
    QuantizedTargetTraits, Target, TargetOption, TargetOptions, TargetTraits,
};
use tensorlathe_ir::prim::{Binary, Coordinates, Interpolation, Prim, Resize, Unary};
use tensorlathe_ir::{DType, Dim, Graph, Result};
use tensorlathe_passes::{Pipeline, everywhere, quantized};

use crate::legalize_profile::with_plain_weights;
use crate::raise::{legalized, raise};
use crate::raise_hash_tables;
use crate::raise_state::shared_initializer;
use crate::target_kernels::{fixed_quantization, kernel_of, resize_drifts};
use crate::target_micro_firmware::{MicroFirmware, plan_memory};
use crate::target_profiles::judge;
use crate::write::{LargeWeights, draft};
use crate::write_detection::Detection;
use crate::write_header::{Header, Signature};
use crate::write_metadata::Metadata;
use crate::write_sparse::densify;
use crate::write_zip::append_files;

pub struct TfliteTarget;

impl Target for TfliteTarget {
    fn traits(&self) -> TargetTraits {
        TargetTraits {
            label: Some("TFLite"),
            extension: "tflite",
            holds_quantization: true,
            holds_default_inputs: false,
            holds_huge_files: true,
        }
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![
            TargetOption::Profile,
            TargetOption::FusedLstm,
            TargetOption::ExternalData,
            TargetOption::Signatures,
            TargetOption::Metadata,
        ]
    }

    fn holds_state(&self, _options: &TargetOptions) -> bool {
        true
    }

    fn kept_ending(&self, source: &Source) -> Option<Vec<String>> {
        Some(Detection::of(&source.graph)?.names_of_cut())
    }

    fn holds_strings(&self) -> bool {
        true
    }

    fn prepare(&self, mut graph: Graph, conversion: &Conversion) -> Result<Graph> {
        if conversion.pipeline.profile.is_some_and(Profile::is_microcontroller) {
            graph = with_plain_weights(&graph)?;
        }
        if !quantized::is_quantized(&graph) {
            return Ok(graph);
        }
        everywhere(&graph, &|graph| quantized::signed(&quantized::level_pools(graph)?))
    }

    fn check_ops(&self, graph: &Graph, conversion: &Conversion) -> Result<()> {
        raise(graph, conversion.pipeline).map(drop)
    }

    fn write(&self, graph: &Graph, conversion: &Conversion, _data_file: Option<&str>) -> Result<Vec<Draft>> {
        self.write_entries(&[(graph, conversion)])
    }

    fn write_entries(&self, entries: &[(&Graph, &Conversion)]) -> Result<Vec<Draft>> {
        let [(first_graph, first), ..] = entries else { bail!("it has no entry") };
        let mut graphs = Vec::new();
        let mut signatures = Vec::new();
        let mut states = Vec::new();
        for (graph, conversion) in entries {
            let mut raised = raise(graph, conversion.pipeline)?;
            densify(&mut raised);
            if conversion.keeps_ending
                && let Some(detection) = Detection::of(&conversion.source.graph)
            {
                detection.append_to(&mut raised, conversion)?;
            }
            graphs.push(raised);
            signatures.push(Signature::new(conversion));
            states.push(&graph.states[..]);
        }
        raise_hash_tables::number(&mut graphs, &mut vec![]);
        let is_described = first.app.is_asked();
        let described =
            is_described.then(|| Metadata::new(first)?.finish(first_graph, &graphs[0], first)).transpose()?;
        let initializer = shared_initializer(&mut graphs, &states);
        let mut header = Header::new(first, signatures, described);
        if first.pipeline.profile == Some(Profile::Micro) {
            ensure_option!(entries.len() == 1, "TFLite Micro runs only one signature; choose that");
            let unplanned = draft(&graphs, initializer.as_ref(), &header, LargeWeights::Inside)?;
            ensure_option!(!first.moves_weights_out(&unplanned), "TFLite Micro reads no weights outside the graph");
            header.metadata.push(plan_memory(&unplanned.finish(&|_| {})?, &mut graphs[0].graph.nodes)?);
        }
        let with_weights = |large_weights| draft(&graphs, initializer.as_ref(), &header, large_weights);
        let with_weights_inside = with_weights(LargeWeights::Inside)?;
        let has_room = first.app.labels.is_empty() || with_weights_inside.fits_in_memory();
        ensure_limit!(has_room, "labels are stored only in a file within the limit of 2 GiB");
        if first.moves_weights_out(&with_weights_inside) {
            return Ok(vec![with_weights(LargeWeights::Appended)?]);
        }
        Ok(vec![with_weights_inside])
    }

    fn finish(&self, file: Bytes, conversion: &Conversion) -> Result<Bytes> {
        append_files(file, conversion)
    }

    fn snippets(&self, usage: &Usage) -> Vec<Snippet> {
        crate::target_snippets::snippets(usage)
    }

    fn firmware(&self) -> Option<&dyn Firmware> {
        Some(&MicroFirmware)
    }

    fn judge(&self, source: &Source, lowered: &Lowered, profile: Profile) -> Result<Judgement> {
        Ok(judge(source, lowered, profile))
    }

    fn quantized(&self) -> Option<&dyn QuantizedTarget> {
        Some(&Kernels { profile: None })
    }

    fn quantized_for(&self, profile: Profile) -> Option<&dyn QuantizedTarget> {
        Some(match profile {
            Profile::Micro => &Kernels { profile: Some(Profile::Micro) },
            Profile::EthosU => &Kernels { profile: Some(Profile::EthosU) },
            Profile::Xnnpack => &Kernels { profile: Some(Profile::Xnnpack) },
            Profile::GpuDelegate => &Kernels { profile: Some(Profile::GpuDelegate) },
        })
    }
}

/// LiteRT's integer kernels, or those of a profile's runtime.
struct Kernels {
    profile: Option<Profile>,
}

impl QuantizedTarget for Kernels {
    fn kernel_traits(&self) -> QuantizedTargetTraits {
        QuantizedTargetTraits {
            // A profile folds factors into layers, so a tensor of the same name may have another range.
            recipe_key: self.profile.map_or("Tflite", Profile::name),
            byte_dtype: DType::I8,
            computes_in_float16: false,
            computes_in_int16: true,
            pools_keep_quantization: true,
            rounds_biases: true,
            // Its fused LSTM would need another kernel.
            shrinks_recurrent_weights: false,
            rounds_inputs_unseen: true,
            matmuls_give_floats: false,
        }
    }

    fn legalize(
        &self,
        graph: &Graph,
        _options: &mut TargetOptions,
        pipeline: &Pipeline,
        trial_pipeline: &Pipeline,
    ) -> Result<Graph> {
        // A trial finds what cannot be converted at all.
        raise(graph, trial_pipeline)?;
        legalized(graph, pipeline)
    }

    fn integer_kernel(&self, query: &KernelQuery) -> IntegerKernel {
        let Some(builtin) = builtin_for(query) else { return IntegerKernel::Missing };
        if kernel_of(builtin, query.dtype).is_none() {
            return IntegerKernel::Missing;
        }
        match fixed_quantization(builtin, query.dtype) {
            Some(quantization) => IntegerKernel::FixedQuantization(quantization),
            None => IntegerKernel::AnyQuantization,
        }
    }

    fn resizes_inexactly(&self, resize: &Resize, input: &[Dim]) -> bool {
        let aligns_corners = resize.coordinates == Coordinates::AlignCorners;
        resize.interpolation == Interpolation::Linear
            && resize.axes.iter().any(|side| resize_drifts(&input[side.axis], &side.size, aligns_corners))
    }

    fn first_axis_of_one_scale(&self, op: &Prim, input_rank: usize, weight_shape: &[usize]) -> Option<usize> {
        match op {
            Prim::MatMul(_) if weight_shape.len() == 2 => Some(input_rank - 1),
            Prim::Conv(conv) if input_rank == 4 && (conv.groups == 1 || weight_shape[2] == 1) => Some(1),
            _ => None,
        }
    }

    fn block_form(&self, query: &BlockQuery) -> Option<BlockForm> {
        let BlockQuery { bits, columns, is_multiplied, .. } = *query;
        if bits == 8 {
            // Bytes have one scale for each row.
            let block_size = columns;
            return Some(BlockForm { block_size, has_zero_points: false, has_float16_scales: false, is_hybrid: false });
        }
        if self.profile.is_some_and(Profile::is_microcontroller) {
            return None;
        }
        let least_block_size = if is_multiplied { 32 } else { 16 };
        let block_size = query.block_size.max(least_block_size).min(1 << columns.trailing_zeros());
        let form = BlockForm { block_size, has_zero_points: false, has_float16_scales: true, is_hybrid: is_multiplied };
        (block_size >= least_block_size && query.suits_float16_scales).then_some(form)
    }
}

/// The builtin op that a primitive becomes, or one whose integer kernels are alike.
fn builtin_for(query: &KernelQuery) -> Option<&'static str> {
    Some(match query.op {
        Prim::Conv(_) if query.weight_rank == Some(4) => "CONV_2D",
        Prim::ConvTranspose(_) => "TRANSPOSE_CONV",
        Prim::MatMul(_) if query.weight_rank == Some(2) => "FULLY_CONNECTED",
        Prim::MatMul(_) => "BATCH_MATMUL",
        Prim::Gather(_) => "GATHER",
        Prim::Unary(op) => builtin_for_unary(*op)?,
        Prim::Binary(op) => builtin_for_binary(*op)?,
        Prim::Concat(_) => "MAXIMUM",
        Prim::Pad(_) => "PADV2",
        Prim::Pool(_) => "AVERAGE_POOL_2D",
        Prim::Resize(_) => "RESIZE_BILINEAR",
        Prim::Reduce(_) => "MEAN",
        Prim::Softmax(softmax) if softmax.log => "LOG_SOFTMAX",
        Prim::Softmax(_) => "SOFTMAX",
        Prim::Conv(_)
        | Prim::Const(_)
        | Prim::Opaque(_)
        | Prim::If(_)
        | Prim::While(_)
        | Prim::Fused(_)
        | Prim::Sizes(_)
        | Prim::Bind(_)
        | Prim::Iota(_)
        | Prim::Select(_)
        | Prim::Cast(_)
        | Prim::Quantize(_)
        | Prim::Dequantize(_)
        | Prim::Reshape(_)
        | Prim::Transpose(_)
        | Prim::Broadcast(_)
        | Prim::Slice(_)
        | Prim::Tile(_)
        | Prim::GatherNd(_)
        | Prim::DepthToSpace(_)
        | Prim::ArgReduce(_)
        | Prim::CumSum(_)
        | Prim::LayerNorm(_)
        | transformer_prims!()
        | Prim::Fourier(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Lookup(_)
        | Prim::Suppress(_)
        | Prim::Scatter(_)
        | Prim::Random(_) => return None,
    })
}

pub fn builtin_for_unary(op: Unary) -> Option<&'static str> {
    Some(match op {
        Unary::Relu | Unary::Relu6 => "RELU",
        Unary::LeakyRelu(_) => "LEAKY_RELU",
        Unary::HardSwish => "HARD_SWISH",
        Unary::Gelu | Unary::GeluTanh => "GELU",
        Unary::Sigmoid => "LOGISTIC",
        Unary::Tanh => "TANH",
        Unary::Elu => "ELU",
        Unary::Abs => "ABS",
        Unary::Exp => "EXP",
        Unary::Rsqrt => "RSQRT",
        Unary::Neg
        | Unary::Sign
        | Unary::Not
        | Unary::Sqrt
        | Unary::Log
        | Unary::Sin
        | Unary::Cos
        | Unary::Atan
        | Unary::Erf
        | Unary::Floor
        | Unary::Ceil
        | Unary::Round => return None,
    })
}

pub fn builtin_for_binary(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add | Binary::Sub | Binary::Mul => "ADD",
        Binary::PRelu => "PRELU",
        Binary::Max | Binary::Min => "MAXIMUM",
        Binary::Div
        | Binary::FloorDiv
        | Binary::FloorMod
        | Binary::Pow
        | Binary::And
        | Binary::Or
        | Binary::BitAnd
        | Binary::BitOr
        | Binary::BitXor
        | Binary::Equal
        | Binary::Less
        | Binary::LessEqual => return None,
    })
}
