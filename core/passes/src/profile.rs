//! The runtimes that a conversion can be narrowed to.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a result will run. It is given the forms that this runtime takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// TFLite Micro, on a microcontroller.
    Micro,
    /// Arm's Ethos-U, through its compiler Vela. TFLite Micro runs what that leaves.
    EthosU,
    /// LiteRT's default delegate for CPUs.
    Xnnpack,
    /// LiteRT's delegate for GPUs.
    GpuDelegate,
}

impl Profile {
    /// Every profile.
    pub const ALL: &[Self] = &[Self::Micro, Self::EthosU, Self::Xnnpack, Self::GpuDelegate];

    /// The runtime's name in a sentence.
    pub fn runtime(self) -> &'static str {
        match self {
            Self::Micro => "TFLite Micro",
            Self::EthosU => "the Ethos-U",
            Self::Xnnpack => "XNNPACK",
            Self::GpuDelegate => "the GPU delegate",
        }
    }

    /// Its name as the value of an option, such as `ethos-u`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Micro => "micro",
            Self::EthosU => "ethos-u",
            Self::Xnnpack => "xnnpack",
            Self::GpuDelegate => "gpu-delegate",
        }
    }

    /// Whether TFLite Micro is all that there is to fall back on.
    pub fn is_microcontroller(self) -> bool {
        matches!(self, Self::Micro | Self::EthosU)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
