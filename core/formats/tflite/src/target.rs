//! What TFLite holds, and the steps of a conversion to it.

use bytes::Bytes;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::{
    Conversion, IntegerKernel, KernelQuery, QuantizedTarget, QuantizedTargetTraits, Target, TargetOption,
    TargetOptions, TargetTraits,
};
use tensorlathe_ir::prim::{Binary, Coordinates, Interpolation, Prim, Resize, Unary};
use tensorlathe_ir::{DType, Dim, Graph, Result};
use tensorlathe_passes::{Pipeline, everywhere, quantized};

use crate::header::{Header, kept_attachments};
use crate::raise::{legalized, raise};
use crate::write::draft;
use crate::{integer, metadata};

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
        vec![TargetOption::FusedLstm, TargetOption::ExternalData]
    }

    fn holds_state(&self, _options: &TargetOptions) -> bool {
        true
    }

    fn prepare(&self, graph: Graph, _conversion: &Conversion) -> Result<Graph> {
        if !quantized::is_quantized(&graph) {
            return Ok(graph);
        }
        everywhere(&graph, &|graph| quantized::signed(&quantized::level_pools(graph)?))
    }

    fn check_ops(&self, graph: &Graph, conversion: &Conversion) -> Result<()> {
        raise(graph, conversion.pipeline).map(drop)
    }

    fn write(&self, graph: &Graph, conversion: &Conversion, _data_file: Option<&str>) -> Result<Vec<Draft>> {
        let header = Header::new(conversion);
        let raised = raise(graph, conversion.pipeline)?;
        let with_weights_inside = draft(&raised, &header, false)?;
        if conversion.moves_weights_out(&with_weights_inside) {
            return Ok(vec![draft(&raised, &header, true)?]);
        }
        Ok(vec![with_weights_inside])
    }

    fn finish(&self, file: Bytes, conversion: &Conversion) -> Result<Bytes> {
        metadata::append_files(file, &kept_attachments(conversion))
    }

    fn quantized(&self) -> Option<&dyn QuantizedTarget> {
        Some(self)
    }
}

impl QuantizedTarget for TfliteTarget {
    fn kernel_traits(&self) -> QuantizedTargetTraits {
        QuantizedTargetTraits {
            recipe_key: "Tflite",
            byte_dtype: DType::I8,
            computes_in_float16: false,
            computes_in_int16: true,
            pools_keep_quantization: true,
            rounds_biases: true,
            // Its fused LSTM would need another kernel.
            shrinks_recurrent_weights: false,
            rounds_inputs_unseen: true,
        }
    }

    fn legalize(
        &self,
        graph: &Graph,
        _options: &mut TargetOptions,
        pipeline: &Pipeline,
        trial_pipeline: &Pipeline,
    ) -> Result<Graph> {
        raise(graph, trial_pipeline)?;
        legalized(graph, pipeline)
    }

    fn integer_kernel(&self, query: &KernelQuery) -> IntegerKernel {
        let Some(builtin) = builtin_for(query).filter(|builtin| integer::has_kernel(builtin, query.dtype)) else {
            return IntegerKernel::Missing;
        };
        integer::fixed_quantization(builtin, query.dtype)
            .map_or(IntegerKernel::AnyQuantization, IntegerKernel::FixedQuantization)
    }

    fn resizes_inexactly(&self, resize: &Resize, input: &[Dim]) -> bool {
        let aligns_corners = resize.coordinates == Coordinates::AlignCorners;
        resize.interpolation == Interpolation::Linear
            && resize.axes.iter().any(|side| integer::resize_drifts(&input[side.axis], &side.size, aligns_corners))
    }

    fn first_axis_of_one_scale(&self, op: &Prim, input_rank: usize, weight_shape: &[usize]) -> Option<usize> {
        match op {
            Prim::MatMul(_) if weight_shape.len() == 2 => Some(input_rank - 1),
            Prim::Conv(conv) if input_rank == 4 && (conv.groups == 1 || weight_shape[2] == 1) => Some(1),
            _ => None,
        }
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
        Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul) => "ADD",
        Prim::Binary(Binary::PRelu) => "PRELU",
        Prim::Binary(Binary::Max | Binary::Min) | Prim::Concat(_) => "MAXIMUM",
        Prim::Pad(_) => "PADV2",
        Prim::Pool(_) => "AVERAGE_POOL_2D",
        Prim::Resize(_) => "RESIZE_BILINEAR",
        Prim::Reduce(_) => "MEAN",
        Prim::Softmax(softmax) if softmax.log => "LOG_SOFTMAX",
        Prim::Softmax(_) => "SOFTMAX",
        Prim::Unary(Unary::Relu | Unary::Relu6) => "RELU",
        Prim::Unary(Unary::LeakyRelu(_)) => "LEAKY_RELU",
        Prim::Unary(Unary::HardSwish) => "HARD_SWISH",
        Prim::Unary(Unary::Gelu | Unary::GeluTanh) => "GELU",
        Prim::Unary(Unary::Sigmoid) => "LOGISTIC",
        Prim::Unary(Unary::Tanh) => "TANH",
        Prim::Unary(Unary::Elu) => "ELU",
        Prim::Unary(Unary::Abs) => "ABS",
        Prim::Unary(Unary::Exp) => "EXP",
        Prim::Unary(Unary::Rsqrt) => "RSQRT",
        _ => return None,
    })
}
