//! Groups ops for colouring, by their names. The formats name their ops much alike.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// An input or an output.
    Port,
    Group,
    /// Arithmetic on sizes or constants.
    Sizes,
    Layer,
    Pooling,
    Normalization,
    Activation,
    Movement,
    Other,
}

/// The first family with a word that occurs in an op's name takes the op.
const WORDS: &[(Family, &str)] = &[
    (
        Family::Layer,
        "conv matmul gemm fullyconnected dense einsum lstm gru rnn attention embedding treeensemble classifier regressor",
    ),
    (Family::Pooling, "pool reduce mean argmax argmin resize upsample"),
    (Family::Normalization, "norm lrn quantize"),
    (Family::Activation, "activation elu sigmoid logistic tanh softmax softplus softsign silu swish mish clip erf"),
    (
        Family::Movement,
        "shape transpose concat slice split squeeze expand flatten pad pack tile \
         gather scatter space broadcast reverse identity cast",
    ),
];

impl Family {
    pub const ALL: [Family; 9] = [
        Self::Port,
        Self::Group,
        Self::Sizes,
        Self::Layer,
        Self::Pooling,
        Self::Normalization,
        Self::Activation,
        Self::Movement,
        Self::Other,
    ];

    pub fn of(op: &str) -> Self {
        let name = op.replace('_', "").to_ascii_lowercase();
        // As a word, this also ends the names of ops that quantize or resize.
        if name == "linear" {
            return Self::Layer;
        }
        WORDS
            .iter()
            .find(|(_, words)| words.split(' ').any(|word| name.contains(word)))
            .map_or(Self::Other, |(family, _)| *family)
    }
}
