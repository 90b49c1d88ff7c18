//! What the UI asks about one run of a model, which the engine keeps, and what it is answered.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Difference;
use tensorlathe_debug::{Divergence, Explanation, Feed, Look, Method, Reading, Start, Summary, Turn};

use crate::{NodeFigures, Packed};

/// A question about a run. Some need files, which come beside it in the request.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum TrialQuestion {
    /// Makes the run that the other questions are about, on inputs from the files.
    Run(Feed),
    /// One page of a tensor's feature maps, and one of its elements. Only a tensor in a branch or a loop has turns.
    Look {
        tensor: usize,
        turn: usize,
        first_map: usize,
        first_element: usize,
    },
    /// A tensor as a `.npy` file.
    Npy {
        tensor: usize,
        turn: usize,
    },
    Explain(Explanation),
    /// What rounding each node's result would do to an output.
    Sensitivities {
        output: Option<String>,
    },
    /// Where NaN or infinity first appears.
    FirstNotFinite,
    /// Where the run diverges from that of the model in the files, or without files from a run on the CPU.
    Divergence,
    /// How the outputs differ from the arrays in the files.
    AgainstSaved,
}

impl TrialQuestion {
    /// Asks for the first page of a tensor.
    pub fn look_at(tensor: usize) -> Self {
        Self::Look { tensor, turn: 0, first_map: 0, first_element: 0 }
    }
}

/// The answer to the [`TrialQuestion`] in the same position. Each holds all that is needed to show it.
#[derive(Serialize, Deserialize)]
pub enum TrialAnswer {
    Ran(Summary),
    Look { tensor: usize, turn: Option<Turn>, look: Look },
    NotComputed { name: String },
    File { name: String, bytes: Packed },
    Explained { method: Method, overlay: Reading, gradient_warning: Option<String> },
    Sensitivities(NodeFigures),
    FirstNotFinite(Vec<Start>),
    Diverged { is_from_other_model: bool, divergence: Divergence },
    AgainstSaved(Vec<Difference>),
}
