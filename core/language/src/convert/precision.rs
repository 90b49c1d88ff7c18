//! The precisions that a language model's weights can be written in.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Format;
use tensorlathe_gguf::FileType;

/// How the matrices of a result are stored. Norms and biases stay `float32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    #[serde(alias = "float16")]
    F16,
    Bf16,
    Q8_0,
    Q4_0,
    #[serde(rename = "iq4_nl")]
    Iq4Nl,
    #[serde(rename = "q4_k_m")]
    Q4KM,
    #[serde(rename = "int8-weights")]
    Int8Weights,
    Int4,
}

impl Precision {
    /// Those that a format has.
    pub fn offered(format: Format) -> &'static [Self] {
        match format {
            Format::Gguf => &[Self::F32, Self::F16, Self::Bf16, Self::Q8_0, Self::Q4_0, Self::Iq4Nl, Self::Q4KM],
            Format::Onnx | Format::Tflite => &[Self::F32, Self::F16, Self::Int8Weights, Self::Int4],
            _ => &[],
        }
    }

    /// Its name in options and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Q8_0 => "q8_0",
            Self::Q4_0 => "q4_0",
            Self::Iq4Nl => "iq4_nl",
            Self::Q4KM => "q4_k_m",
            Self::Int8Weights => "int8-weights",
            Self::Int4 => "int4",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let name = if name == "float16" { Self::F16.name() } else { name };
        let mut all = [Format::Gguf, Format::Onnx].into_iter().flat_map(Self::offered);
        all.find(|precision| precision.name().eq_ignore_ascii_case(name)).copied()
    }

    /// Whether it rounds weights to blocks of a few bits, which is what calibration helps with.
    pub fn is_rounded(self) -> bool {
        !matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    pub(crate) fn file_type(self) -> Option<FileType> {
        Some(match self {
            Self::F32 => FileType::F32,
            Self::F16 => FileType::F16,
            Self::Bf16 => FileType::Bf16,
            Self::Q8_0 => FileType::Q8_0,
            Self::Q4_0 => FileType::Q4_0,
            Self::Iq4Nl => FileType::Iq4Nl,
            Self::Q4KM => FileType::Q4KM,
            Self::Int8Weights | Self::Int4 => return None,
        })
    }

    /// The bits of its integers, if it is one of ONNX's and TFLite's that have such.
    pub(crate) fn integer_bits(self) -> Option<usize> {
        match self {
            Self::Int8Weights => Some(8),
            Self::Int4 => Some(4),
            _ => None,
        }
    }
}
