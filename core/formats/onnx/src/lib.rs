//! ONNX, as a source and as a target.
//!
//! The file is specified at <https://onnx.ai/onnx/repo-docs/IR.html>, and its ops at <https://onnx.ai/onnx/operators/>.
//! ONNX Runtime's further ops are at <https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md>.

#[macro_use]
extern crate tensorlathe_ir;

mod annotations;
mod detect;
mod functions;
mod legalize;
mod lower_attention;
mod lower_contrib;
mod lower_control;
mod lower_images;
mod lower_math;
mod lower_nn;
mod lower_quantized;
mod lower_recurrent;
mod lower_resize;
mod lower_search;
mod lower_sequence;
mod lower_signal;
mod lower_tensor;
mod raise;
mod raise_fused;
mod raise_many;
mod raise_quantized;
mod read;
mod skim;
mod sparse;
mod target;
mod write;

use tensorlathe_format::Plugin;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::FormatId;
use tensorlathe_ir::DType;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

const ID: FormatId = FormatId("onnx");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::OnnxReader), target: Some(&target::OnnxTarget) };

/// The attribute that says how many of a node's last inputs are what its subgraphs use from outside. It is in no file.
const CAPTURES: &str = "captures";
/// The attributes that hold subgraphs, in the order of a node's regions.
const REGIONS: [&str; 3] = ["then_branch", "else_branch", "body"];

/// The opsets that can be written.
const OPSETS: std::ops::RangeInclusive<i64> = 13..=29;
const DEFAULT_OPSET: i64 = 17;
/// From this opset on, nothing is refused for want of a later one.
const ALL_OPS_OPSET: i64 = 18;

static DIALECT: Dialect = Dialect {
    rules: &[
        lower_math::RULES,
        lower_nn::RULES,
        lower_search::RULES,
        lower_tensor::RULES,
        lower_attention::RULES,
        lower_contrib::RULES,
        lower_images::RULES,
        lower_quantized::RULES,
        lower_sequence::RULES,
        lower_signal::RULES,
    ],
    multi_rules: &[
        lower_search::MULTI_RULES,
        lower_tensor::MULTI_RULES,
        lower_attention::MULTI_RULES,
        lower_contrib::MULTI_RULES,
        lower_nn::MULTI_RULES,
        lower_quantized::MULTI_RULES,
        lower_recurrent::RULES,
        lower_signal::MULTI_RULES,
    ],
    idle_attrs: Some(&[
        CAPTURES,
        "consumed_inputs",
        "is_test",
        "kernel_shape",
        "momentum",
        "ratio",
        "round_mode",
        "saturate",
        "seed",
        "storage_order",
    ]),
    ..Dialect::EMPTY
};

/// Element types, from code 1 on.
const DTYPES: [DType; 26] = {
    use DType::*;
    [
        F32,
        U8,
        I8,
        U16,
        I16,
        I32,
        I64,
        Other("string"),
        Bool,
        F16,
        F64,
        U32,
        U64,
        Other("complex64"),
        Other("complex128"),
        BF16,
        Other("float8_e4m3fn"),
        Other("float8_e4m3fnuz"),
        Other("float8_e5m2"),
        Other("float8_e5m2fnuz"),
        Other("uint4"),
        Other("int4"),
        Other("float4_e2m1"),
        Other("float8_e8m0"),
        Other("uint2"),
        Other("int2"),
    ]
};

/// The element type that an attribute names, if it does.
fn dtype_or(c: &tensorlathe_format::lower::Cx, name: &str, default: DType) -> tensorlathe_ir::Result<DType> {
    Ok(Some(c.int(name, 0)?).filter(|&code| code != 0).map_or(default, dtype_of))
}

fn dtype_of(code: i64) -> DType {
    let known = usize::try_from(code).ok().and_then(|code| DTYPES.get(code.checked_sub(1)?));
    known.copied().unwrap_or(DType::Other("unknown"))
}

fn code_of(dtype: DType) -> i32 {
    DTYPES.iter().position(|&known| known == dtype).map_or(0, |at| at as i32 + 1)
}
