//! What a recipe saves of a calibration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::smooth::Factors;
use crate::{Method, Precision};

/// What calibration decided. Backends differ in the last bits, so only this makes a result repeatable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Measured {
    /// A checksum of the weights, the target and the settings that it holds for.
    pub model: u32,
    /// A checksum of the samples.
    pub data: u32,
    pub method: Method,
    /// The layers that the search kept in float.
    pub kept: Vec<String>,
    /// Each tensor's least and greatest value. This and the following maps go by `Layers::name`.
    pub ranges: BTreeMap<String, [f32; 2]>,
    /// What equalisation divides each channel by.
    pub factors: BTreeMap<String, Vec<f32>>,
    /// What bias correction adds to each channel's bias.
    pub shifts: BTreeMap<String, Vec<f32>>,
    /// Whether the ranges are those of a transformer's products alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_products: bool,
    /// What smoothing divides each channel by.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub smoothing: Factors,
    /// Whether the weights' rounding was fitted to the samples. That is not saved, since it is as large as the model.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_compensated: bool,
    /// What was chosen for each weight to fit a size, by `Weight::name`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub precisions: BTreeMap<String, Precision>,
}
