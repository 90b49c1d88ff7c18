//! The verdict on a quantized model, in words.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How far a quantized model can stand in for its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Good,
    Fair,
    Poor,
    /// There were no samples, or none that could tell a good result from a poor one.
    #[default]
    Unmeasured,
}

/// The words that stand before an assessment's sentence, without their full stop.
impl fmt::Display for Grade {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Good => "Good",
            Self::Fair => "Fair",
            Self::Poor => "Poor",
            Self::Unmeasured => "Not measured",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    pub grade: Grade,
    /// One line, which does not repeat the grade.
    pub sentence: String,
}
