//! The table of formats. It is the only place that names a format's crate.
//!
//! To add a format, write a crate that gives a [`Plugin`], make it an optional dependency, and give it a row here.
//! `core/formats/toy` is a whole example.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tensorlathe_format::Plugin;
use tensorlathe_tree::Tree;

/// Each row is a variant of [`Format`] with its number, the name that users see, the feature that builds it in, and its
/// plug-in. A number never changes. Lists of formats have the order of the rows.
macro_rules! formats {
    ($($(#[doc = $doc:literal])* $(#[cfg($only:meta)])? $variant:ident = $number:literal, $title:literal, $feature:literal, $plugin:path;)*) => {
        /// A kind of model file.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[non_exhaustive]
        pub enum Format {
            $($(#[doc = $doc])* $(#[cfg($only)])? $variant = $number,)*
        }

        impl Format {
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$($(#[cfg($only)])? Self::$variant,)*];

            fn title(self) -> &'static str {
                match self {
                    $($(#[cfg($only)])? Self::$variant => $title,)*
                }
            }

            /// Its code, unless its feature is off.
            pub(crate) fn plugin(self) -> Option<&'static Plugin> {
                match self {
                    $(
                        #[cfg(feature = $feature)]
                        Self::$variant => Some(&$plugin),
                        $(#[cfg($only)])?
                        #[cfg(not(feature = $feature))]
                        Self::$variant => None,
                    )*
                }
            }
        }
    };
}

formats! {
    /// A TFLite FlatBuffer.
    Tflite = 5, "TFLite", "tflite", tensorlathe_tflite::PLUGIN;
    /// An ONNX model, whose weights may lie in other files.
    Onnx = 6, "ONNX", "onnx", tensorlathe_onnx::PLUGIN;
    /// A Core ML model or package.
    CoreMl = 12, "Core ML", "coreml", tensorlathe_coreml::PLUGIN;
    /// A program that `torch.export` has saved.
    PyTorch = 9, "PyTorch .pt2", "pytorch", tensorlathe_pytorch::PLUGIN;
    /// OpenVINO's intermediate representation: an `.xml` file, with its weights in a `.bin` file.
    OpenVino = 13, "OpenVINO", "openvino", tensorlathe_openvino::PLUGIN;
    /// A language model's folder, as Hugging Face's transformers saves it.
    Hub = 10, "Hugging Face", "hub", tensorlathe_hub::PLUGIN;
    /// A language model for llama.cpp.
    Gguf = 11, "GGUF", "gguf", tensorlathe_gguf::PLUGIN;
    /// A TensorFlow frozen graph.
    GraphDef = 0, "TensorFlow frozen graph", "tensorflow", tensorlathe_tensorflow::GRAPH_DEF;
    /// A TensorFlow SavedModel.
    SavedModel = 1, "TensorFlow SavedModel", "tensorflow", tensorlathe_tensorflow::SAVED_MODEL;
    /// A TensorFlow MetaGraph, with its checkpoint.
    MetaGraph = 2, "TensorFlow MetaGraph", "tensorflow", tensorlathe_tensorflow::META_GRAPH;
    /// A `.keras` archive or an HDF5 file.
    Keras = 3, "Keras", "keras", tensorlathe_keras::PLUGIN;
    /// A TF.js graph model or layers model.
    Tfjs = 4, "TF.js", "tfjs", tensorlathe_tfjs::PLUGIN;
    /// StableHLO, as text, as portable bytecode or from `jax.export`.
    StableHlo = 8, "StableHLO", "stablehlo", tensorlathe_stablehlo::PLUGIN;
    /// MLIR text.
    Mlir = 7, "MLIR", "mlir", tensorlathe_mlir::PLUGIN;
    /// The example of a format. It is built only for its test.
    #[cfg(feature = "toy")]
    Toy = 100, "Toy", "toy", tensorlathe_toy::PLUGIN;
}

impl Format {
    /// What makes an empty tree, for the formats that can be edited in place.
    #[doc(hidden)]
    pub fn tree_maker(self) -> Option<fn() -> Arc<dyn Tree>> {
        match self {
            #[cfg(feature = "onnx")]
            Self::Onnx => Some(tensorlathe_onnx::empty_tree),
            #[cfg(feature = "tflite")]
            Self::Tflite => Some(tensorlathe_tflite::empty_tree),
            #[cfg(feature = "tensorflow")]
            Self::GraphDef => Some(tensorlathe_tensorflow::empty_tree),
            _ => None,
        }
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.title())
    }
}
