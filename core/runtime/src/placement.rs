//! What a run tells of where its work was done, and how long that took.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Where a run's work was done. Only float ops that depend on the inputs' values are counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// How many ran on the GPU.
    pub gpu_ops: usize,
    /// How many ran on the CPU.
    pub cpu_ops: usize,
    /// The kinds of the model's ops that the GPU left to the CPU, in whole or in part.
    #[serde(default)]
    pub left_to_cpu: BTreeSet<String>,
    /// How the GPU failed, if it did and the CPU took over.
    #[serde(default)]
    pub gpu_failure: Option<String>,
    /// What else went wrong with the GPU: a shader that its compiler refused, or a loss before the run.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// How many shaders were dispatched.
    #[serde(default)]
    pub dispatches: usize,
    /// How often the CPU waited for results from the GPU. Once, for the outputs, is the least.
    #[serde(default)]
    pub readbacks: usize,
    /// The bytes copied to and from the GPU. A first run also copies the weights.
    #[serde(default)]
    pub bytes_copied: u64,
}

impl Placement {
    /// A warning for each way in which work that was meant for the GPU went to the CPU.
    #[doc(hidden)]
    pub fn fallbacks(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        if let Some(failure) = &self.gpu_failure {
            warnings.push(format!("the model ran on the CPU, since {failure}"));
        }
        if !self.left_to_cpu.is_empty() {
            let kinds: Vec<&str> = self.left_to_cpu.iter().map(String::as_str).collect();
            warnings.push(format!("the GPU left ops of these kinds to the CPU: {}", kinds.join(", ")));
        }
        warnings
    }

    /// Notes a warning, once.
    pub(crate) fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|earlier| earlier == warning) {
            self.warnings.push(warning.into());
        }
    }
}

impl std::ops::AddAssign<&Placement> for Placement {
    fn add_assign(&mut self, other: &Placement) {
        self.gpu_ops += other.gpu_ops;
        self.cpu_ops += other.cpu_ops;
        self.dispatches += other.dispatches;
        self.readbacks += other.readbacks;
        self.bytes_copied += other.bytes_copied;
        self.gpu_failure = self.gpu_failure.take().or(other.gpu_failure.clone());
        for warning in &other.warnings {
            self.warn(warning);
        }
        self.left_to_cpu.extend(other.left_to_cpu.iter().cloned());
    }
}

/// The time that one kernel of one node took. Nodes that are fused count for their convolution or matmul, or
/// else for the last of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub node: String,
    pub op: String,
    pub kernel: String,
    pub on_gpu: bool,
    pub ms: f64,
    /// The size of the operands and results.
    pub bytes: u64,
    /// The other nodes whose work is done in the same step, in running order.
    #[serde(default)]
    pub fused: Vec<String>,
}

/// Gives milliseconds since some fixed moment.
pub type Clock = std::rc::Rc<dyn Fn() -> f64>;
