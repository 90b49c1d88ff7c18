//! The command line, as clap parses it. The doc comments of commands and options are the text of the help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use tensorlathe_core::{Dialect, ImageLayout, Profile};

use crate::checkpoint::Searching;
use crate::choices::{dialects, layouts, output_model_name, profiles};
use crate::convert::Converting;
use crate::divergence::OnText;
use crate::edit::Editing;
use crate::explain::Explaining;
use crate::generate::Generating;
use crate::inputs::Feeding;
use crate::picture::Viewing;
use crate::reading::Reading;
use crate::trace::Tracing;

const EXAMPLES: &str = "Examples:
  tensorlathe inspect model.onnx --shape image=1,3,h,w
  tensorlathe convert saved_model/ -o model.onnx
  tensorlathe convert model.keras -o model.tflite --quantize int8 --calibration pictures/
  tensorlathe convert weights.pth -o weights.safetensors
  tensorlathe edit model.onnx -o edited.onnx --batch batch --rename output0=scores
  tensorlathe verify saved_model/ model.onnx
  tensorlathe run model.tflite --input cat.jpg -o outputs.npz
  tensorlathe generate SmolLM2-135M-Instruct/ --prompt Hello
  tensorlathe serve model.onnx";

/// Inspect, convert, run and verify PyTorch, TensorFlow, Keras, TF.js, TFLite, ONNX, OpenVINO, Core ML and StableHLO
/// models.
///
/// MODEL is a file, a SavedModel folder or a zip or .tar.gz of either. The exit status is 0 on success, 1 when the
/// model or a check fails, and 2 on bad usage.
#[derive(Parser)]
#[command(name = "tensorlathe", bin_name = "tensorlathe", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result, or the error, as JSON. It has more than the text, such as the type or the time of every node
    // `execute` looks for this word itself, so that bad usage is reported as JSON too.
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a model's inputs, outputs, ops and problems, or a checkpoint's tensors
    Inspect {
        model: PathBuf,
        /// Also list the nodes that this runtime would refuse or leave to the CPU, and count the partitions
        #[arg(long = "for", value_name = "RUNTIME", value_parser = profiles())]
        profile: Option<Profile>,
        #[command(flatten)]
        searching: Searching,
        #[command(flatten)]
        reading: Reading,
    },
    /// Convert a model to TFLite, ONNX, Core ML, a frozen TensorFlow graph, StableHLO or other MLIR text; or a checkpoint to safetensors
    Convert {
        model: PathBuf,
        /// The file to write. Its extension chooses the format. A language model may also go to a FOLDER/ or a .zip, for
        /// onnxruntime-genai and transformers.js. A .cc file gets C++ for TFLite Micro, with a header beside it
        #[arg(short, long, value_name = output_model_name())]
        output: PathBuf,
        #[command(flatten)]
        converting: Converting,
        #[command(flatten)]
        reading: Reading,
    },
    /// Edit an ONNX or TFLite model or a frozen graph in place, and change nothing else
    Edit(Editing),
    /// Run a model and save its outputs
    Run {
        model: PathBuf,
        #[arg(short, long, value_name = "OUT.npz")]
        output: PathBuf,
        /// The names of the classes, one to a line [default: a .txt file in the folder of --input]
        #[arg(long, value_name = "FILE.txt", requires = "input")]
        labels: Option<PathBuf>,
        /// A sentence for the model's tokenizer to make the inputs of. Several are a batch
        #[arg(long, value_name = "TEXT", conflicts_with = "input", allow_hyphen_values = true)]
        text: Vec<String>,
        /// Let the GPU multiply large matrices in float16, if it can
        #[arg(long)]
        float16: bool,
        #[command(flatten)]
        feeding: Feeding,
        #[command(flatten)]
        reading: Reading,
    },
    /// Save tensors from inside a run, for each turn of the branch or the loop that they lie in
    Trace(Tracing),
    /// Generate text with a language model: a Hugging Face folder, a GGUF file, or an ONNX or TFLite decoder
    Generate {
        model: PathBuf,
        #[command(flatten)]
        generating: Generating,
        #[command(flatten)]
        reading: Reading,
    },
    /// Check one model's types or its run, or that two models compute the same and where they first do not
    Verify(Verifying),
    /// Write the gradient of an output's sum as a model, with an output d_NAME for each NAME
    Grad {
        model: PathBuf,
        #[arg(long, value_name = "OUTPUT")]
        of: String,
        /// Inputs, weights or other tensors
        #[arg(long, value_name = "NAME,…", value_delimiter = ',', required = true)]
        wrt: Vec<String>,
        #[arg(short, long, value_name = output_model_name())]
        output: PathBuf,
        #[command(flatten)]
        reading: Reading,
    },
    /// Save what an output depends on: saliency, integrated gradients, Grad-CAM, or each node's sensitivity
    Explain {
        model: PathBuf,
        #[command(flatten)]
        explaining: Explaining,
        #[arg(short, long, value_name = "OUT.npz")]
        output: PathBuf,
        #[command(flatten)]
        feeding: Feeding,
        #[command(flatten)]
        reading: Reading,
    },
    /// Time a model's runs, and each of its nodes
    Bench {
        model: PathBuf,
        /// Let the GPU multiply large matrices in float16, if it can
        #[arg(long)]
        float16: bool,
        /// How many threads the CPU kernels use [default: one for each core]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
        threads: Option<u16>,
        #[command(flatten)]
        feeding: Feeding,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show which nodes run on the GPU and which on the CPU, and what passes between them
    Place {
        model: PathBuf,
        /// Also write each cluster as a model: OUT.1.onnx, OUT.2.onnx and so on
        #[arg(short, long, value_name = output_model_name())]
        output: Option<PathBuf>,
        #[command(flatten)]
        reading: Reading,
    },
    /// List the nodes and weights that differ between two models, or between two checkpoints
    Diff {
        model: PathBuf,
        other: PathBuf,
        #[command(flatten)]
        reading: Reading,
    },
    /// Open the page, on this machine only
    Serve {
        model: Option<PathBuf>,
        /// [default: any that is free]
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
        /// The built site [default: the one in this program]
        #[arg(long, value_name = "FOLDER")]
        site: Option<PathBuf>,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print where the page draws each box and wire
    #[command(hide = true)]
    Picture {
        model: PathBuf,
        #[command(flatten)]
        viewing: Viewing,
        #[command(flatten)]
        reading: Reading,
    },
    /// List a format's supported ops, one to a line
    #[command(hide = true)]
    Ops { format: String },
    /// Run named passes on a model, and print the result as MLIR text
    Opt {
        #[arg(value_name = "FILE.mlir")]
        model: PathBuf,
        /// Of clean, dilate, merge, recognize, recognize-transformer, decompose-transformer, fuse, channels-last and channels-first
        #[arg(long, value_name = "NAME,…", value_delimiter = ',', required = true)]
        passes: Vec<String>,
        /// [default: that of the file, or prim]
        #[arg(long, value_parser = dialects())]
        dialect: Option<Dialect>,
        #[command(flatten)]
        reading: Reading,
    },
}

#[derive(Args)]
pub struct Verifying {
    pub model: PathBuf,
    pub other: Option<PathBuf>,
    /// The layout that OTHER was converted with
    #[arg(long, requires = "other", value_parser = layouts())]
    pub layout: Option<ImageLayout>,
    /// OTHER was converted with --pixels, and with the --mean, --std and --bgr that are given here
    #[arg(long, requires = "other")]
    pub scaled_inside: bool,
    /// Compare with outputs that the model's own runtime gave for the input
    #[arg(long, value_name = "OUT.npz", requires = "input", conflicts_with = "other")]
    pub expected: Option<PathBuf>,
    /// Find the first node where a run on the GPU parts from one on the CPU
    #[arg(long, requires = "backend", conflicts_with_all = ["other", "expected"])]
    pub against_cpu: bool,
    #[command(flatten)]
    pub feeding: Feeding,
    #[command(flatten)]
    pub on_text: OnText,
    #[command(flatten)]
    pub reading: Reading,
}
