//! The ways to colour a graph's nodes, and the measurements that some of them need.

use serde::{Deserialize, Serialize};
use tensorlathe_quantize::Layer;
use tensorlathe_runtime::Timing;
use tensorlathe_view::Measure;

/// What the colour of a node stands for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Colouring {
    /// Its kind of op.
    #[default]
    Family,
    Cost(Measure),
    /// How it differs in the other model.
    Difference,
    /// The device that would run it.
    Placement,
    /// The device that the file names for it.
    StoredDevice,
    Time,
    /// The noise that quantizing this layer alone gives.
    NoiseAlone,
    /// The noise that quantizing has given by the end of this layer.
    NoiseAccumulated,
    /// Its relative error against another run.
    Error,
    /// How much an output would suffer if this node's result were rounded.
    Sensitivity,
    /// Its layer's share of what a language model's conversion lost.
    Loss,
    /// Whether a device's runtime would take it, leave it to the CPU, or refuse it.
    Fit,
}

impl Colouring {
    /// Whether it shows [`Readings`].
    pub fn needs_readings(self) -> bool {
        matches!(
            self,
            Self::Time
                | Self::NoiseAlone
                | Self::NoiseAccumulated
                | Self::Error
                | Self::Sensitivity
                | Self::Loss
                | Self::Fit
        )
    }
}

/// A figure for each of some nodes, with the node's name.
pub type NodeFigures = Vec<(String, f64)>;

/// What was measured of the first model's nodes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Readings {
    Times(Vec<Timing>),
    Noise(Vec<Layer>),
    /// Relative errors, for the nodes of both models.
    Errors([NodeFigures; 2]),
    Sensitivities(NodeFigures),
    /// The shares of a language model's layers, by their scopes' names.
    Losses(NodeFigures),
    /// The nodes that a device's runtime does not take, each with whether it is refused.
    Misfits(Vec<(String, bool)>),
}

impl Readings {
    /// The colourings that these readings make possible. The first is shown at once.
    pub fn colourings(&self) -> &'static [Colouring] {
        match self {
            Self::Times(_) => &[Colouring::Time],
            Self::Noise(_) => &[Colouring::NoiseAlone, Colouring::NoiseAccumulated],
            Self::Errors(_) => &[Colouring::Error],
            Self::Sensitivities(_) => &[Colouring::Sensitivity],
            Self::Losses(_) => &[Colouring::Loss],
            Self::Misfits(_) => &[Colouring::Fit],
        }
    }
}
