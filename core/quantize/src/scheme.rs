//! What a graph is quantized for, and the part that each node plays in that.

use tensorlathe_format::{Profile, QuantizedTarget, QuantizedTargetTraits};
use tensorlathe_ir::{DType, Quantization};

use crate::Mode;

/// The mode of quantization, and the target whose kernels it is for.
#[derive(Clone, Copy)]
pub struct Scheme {
    pub mode: Mode,
    pub target: &'static dyn QuantizedTarget,
    /// Whether only convolutions and matmuls with weights become integer ops.
    pub only_products: bool,
    /// The runtime that the result is for.
    pub profile: Option<Profile>,
    pub recurrence: Recurrence,
}

/// What becomes of the LSTMs and GRUs that the target hands over as fused ops.
#[derive(Clone, Copy, PartialEq)]
pub enum Recurrence {
    /// They stay as they are, in float.
    Float,
    /// Each step becomes integer ops.
    Steps,
    /// An LSTM becomes one integer op if it can, and otherwise steps.
    Fused,
}

impl Scheme {
    pub fn kernels(self) -> QuantizedTargetTraits {
        self.target.kernel_traits()
    }

    /// The type of weights, and of 8-bit activations.
    pub fn byte_dtype(self) -> DType {
        self.kernels().byte_dtype
    }

    /// The type of activations.
    pub fn dtype(self) -> DType {
        if self.mode == Mode::Int16x8 { DType::I16 } else { self.byte_dtype() }
    }

    pub fn is_for_microcontroller(self) -> bool {
        self.profile.is_some_and(Profile::is_microcontroller)
    }

    /// Whether the target looks up in a table what has no integer kernel.
    pub fn is_tabled(self) -> bool {
        self.profile == Some(Profile::Micro) && self.has_8_bit_activations()
    }

    /// Whether each tensor, and each channel's scale, takes memory that is scarce.
    pub fn spares_arena(self) -> bool {
        self.profile == Some(Profile::Micro)
    }

    pub fn has_8_bit_activations(self) -> bool {
        self.dtype().size() == 1
    }
}

/// How a node is quantized.
#[derive(Clone, PartialEq)]
pub enum Role {
    /// Only its constants shrink.
    Stored,
    /// A convolution or a matmul with constant weights.
    Weighted,
    /// It gathers from a constant, whose quantization its result has.
    Lookup,
    /// Each operand and the result have quantizations of their own.
    Free,
    /// Its result has its operand's quantization.
    Keeps,
    /// Its operands have its result's quantization.
    Joins,
    /// An LSTM or a GRU with constant weights.
    Recurrent,
    /// The target's kernel dictates its result's quantization.
    Fixed(Quantization),
}
