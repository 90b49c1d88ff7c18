//! The command line.

use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use tensorlathe_core::{Device, Format, ImageLayout, Model, OpenOptions, Result, Size};

use crate::inside::{Explaining, Given};

const EXAMPLES: &str = "Examples:
  tensorlathe inspect model.onnx --shape image=1,3,h,w
  tensorlathe convert saved_model/ -o model.onnx
  tensorlathe convert model.keras -o model.tflite --quantize int8 --calibration pictures/
  tensorlathe verify saved_model/ model.onnx
  tensorlathe run model.tflite --input cat.jpg -o outputs.npz
  tensorlathe serve model.onnx";

/// Inspect, convert, run and verify TensorFlow, Keras, TF.js, TFLite, ONNX and StableHLO models.
///
/// MODEL is a file, a SavedModel folder or a zip or .tar.gz of either. The exit status is 0 on success, 1 when the
/// model or a check fails, and 2 on bad usage.
#[derive(Parser)]
#[command(name = "tensorlathe", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a model's inputs, outputs, ops and problems
    Inspect {
        model: PathBuf,
        /// Print JSON, which also has the type of every value
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        reading: Reading,
    },
    /// Convert a model to TFLite, ONNX, a frozen TensorFlow graph, StableHLO or other MLIR text
    Convert {
        model: PathBuf,
        /// The file to write. Its extension chooses the format
        #[arg(short, long, value_name = "OUT.{tflite,onnx,pb,mlir}")]
        output: PathBuf,
        /// The ONNX opset [default: 17, or a later one if the model needs it]
        #[arg(long, value_parser = clap::value_parser!(i64).range(13..=29))]
        opset: Option<i64>,
        /// The dialect of an .mlir file [default: stablehlo]
        #[arg(long)]
        dialect: Option<Dialect>,
        /// Give the inputs and outputs that are images this layout
        #[arg(long)]
        layout: Option<Layout>,
        /// Use TFLite's fused LSTM, which keeps its state from one run to the next
        #[arg(long)]
        fuse_lstm: bool,
        /// Put the weights in OUT.onnx.data, or after a TFLite file's tables [default: only past 2 GiB]
        #[arg(long, conflicts_with = "asked")]
        external_data: bool,
        #[command(flatten)]
        quantizing: Box<crate::quantize::Options>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Run a model and save its outputs
    Run {
        model: PathBuf,
        #[arg(short, long, value_name = "OUT.npz")]
        output: PathBuf,
        /// Let the GPU multiply large matrices in float16, if it can
        #[arg(long)]
        float16: bool,
        #[command(flatten)]
        given: Given,
        #[command(flatten)]
        reading: Reading,
    },
    /// Check one model's types or its run, or that two models compute the same and where they first do not
    Verify {
        model: PathBuf,
        other: Option<PathBuf>,
        /// The layout that OTHER was converted with
        #[arg(long, requires = "other")]
        layout: Option<Layout>,
        /// Compare with outputs that the model's own runtime gave for the input
        #[arg(long, value_name = "OUT.npz", requires = "input", conflicts_with = "other")]
        expected: Option<PathBuf>,
        /// Find the first node where a run on the GPU parts from one on the CPU
        #[arg(long, requires = "backend", conflicts_with_all = ["other", "expected"])]
        against_cpu: bool,
        #[command(flatten)]
        given: Given,
        #[command(flatten)]
        reading: Reading,
    },
    /// Write the gradient of an output's sum as a model, with an output d_NAME for each NAME
    Grad {
        model: PathBuf,
        #[arg(long, value_name = "OUTPUT")]
        of: String,
        /// Inputs, weights or other tensors
        #[arg(long, value_name = "NAME,…", value_delimiter = ',', required = true)]
        wrt: Vec<String>,
        #[arg(short, long, value_name = "OUT.{tflite,onnx}")]
        output: PathBuf,
        #[command(flatten)]
        reading: Reading,
    },
    /// Save what an output depends on: saliency, integrated gradients, Grad-CAM, or each node's sensitivity
    Explain {
        model: PathBuf,
        #[command(flatten)]
        explaining: Explaining,
        #[command(flatten)]
        given: Given,
        #[command(flatten)]
        reading: Reading,
    },
    /// Time a model's runs on seeded inputs, and each of its ops
    Bench {
        model: PathBuf,
        /// [default: the GPU if there is a hardware one]
        #[arg(long)]
        backend: Option<Backend>,
        /// Let the GPU multiply large matrices in float16, if it can
        #[arg(long)]
        float16: bool,
        /// How many threads the CPU kernels use [default: one for each core]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
        threads: Option<u16>,
        /// Print JSON, which has the time of every node
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show which nodes run on the GPU and which on the CPU, and what passes between them
    Place {
        model: PathBuf,
        #[arg(long)]
        json: bool,
        /// Also write each cluster as a model: OUT.1.onnx, OUT.2.onnx and so on
        #[arg(short, long, value_name = "OUT.{tflite,onnx,pb}")]
        output: Option<PathBuf>,
        #[command(flatten)]
        reading: Reading,
    },
    /// List the nodes and weights that differ between two models
    Diff {
        model: PathBuf,
        other: PathBuf,
        #[arg(long)]
        json: bool,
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
        #[arg(long)]
        open_all: bool,
        #[arg(long)]
        flat: bool,
        #[arg(long)]
        hide_arithmetic: bool,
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
        /// Of clean, dilate, merge, recognize, fuse, channels-last and channels-first
        #[arg(long, value_name = "NAME,…", value_delimiter = ',', required = true)]
        passes: Vec<String>,
        /// [default: that of the file, or prim]
        #[arg(long)]
        dialect: Option<Dialect>,
        #[command(flatten)]
        reading: Reading,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Backend {
    Gpu,
    Cpu,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Dialect {
    /// StableHLO, as JAX and XLA take it
    Stablehlo,
    /// Tensorlathe's own primitives
    Prim,
    /// TensorFlow's ops
    Tf,
    /// TFLite's ops
    Tfl,
}

impl From<Dialect> for tensorlathe_core::Dialect {
    fn from(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Stablehlo => Self::StableHlo,
            Dialect::Prim => Self::Prim,
            Dialect::Tf => Self::Tf,
            Dialect::Tfl => Self::Tfl,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Layout {
    Nchw,
    Nhwc,
}

impl From<Layout> for ImageLayout {
    fn from(layout: Layout) -> Self {
        match layout {
            Layout::Nchw => Self::Nchw,
            Layout::Nhwc => Self::Nhwc,
        }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the model")]
pub struct Reading {
    /// Set an input's shape; a dimension may be a name. Repeatable
    #[arg(long, value_name = "NAME=1,224,224,3", value_parser = parse_shape)]
    shape: Vec<(String, Vec<Size>)>,
    /// The signature to use
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Make these tensors inputs
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    inputs: Vec<String>,
    /// Make these tensors the outputs
    #[arg(long, value_name = "C,D", value_delimiter = ',')]
    outputs: Vec<String>,
    /// Rename an input or output. The other options go by the old name. Repeatable
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_rename)]
    rename: Vec<(String, String)>,
    /// MLIR functions that stand for the unsupported ops of their names. Repeatable
    #[arg(long, value_name = "FILE.mlir")]
    decompose: Vec<PathBuf>,
    /// Run a node, or all in a name scope, on this device when there is a GPU. Repeatable
    #[arg(long, value_name = "NODE={gpu,cpu}", value_parser = parse_pin)]
    pin: Vec<(String, Device)>,
}

impl Reading {
    pub fn open(&self, path: &Path) -> Result<Model> {
        let options = self.options()?;
        Model::open(&crate::disk::model(path)?, &options)
    }

    pub fn options(&self) -> Result<OpenOptions> {
        let mut options = OpenOptions::default();
        options.pins = self.pin.iter().cloned().collect();
        options.shapes = self.shape.iter().cloned().collect();
        options.renames = self.rename.iter().cloned().collect();
        (options.signature, options.inputs, options.outputs) =
            (self.signature.clone(), self.inputs.clone(), self.outputs.clone());
        for file in &self.decompose {
            crate::disk::remember(file);
            let text = std::fs::read_to_string(file).map_err(|error| crate::disk::failed(file, error))?;
            options.add_decomposition(&file.to_string_lossy(), text)?;
        }
        Ok(options)
    }
}

fn parse_shape(text: &str) -> std::result::Result<(String, Vec<Size>), String> {
    let (name, shape) = text.rsplit_once('=').ok_or("expected NAME=SIZE,SIZE,…")?;
    Ok((name.to_string(), Size::parse_shape(shape).map_err(|error| error.to_string())?))
}

fn parse_pin(text: &str) -> std::result::Result<(String, Device), String> {
    match text.rsplit_once('=').map(|(node, device)| (node.to_string(), device.to_lowercase())) {
        Some((node, device)) if device == "gpu" => Ok((node, Device::Gpu)),
        Some((node, device)) if device == "cpu" => Ok((node, Device::Cpu)),
        _ => Err("expected NODE=gpu or NODE=cpu".into()),
    }
}

fn parse_rename(text: &str) -> std::result::Result<(String, String), String> {
    text.rsplit_once('=').map(|(old, new)| (old.into(), new.into())).ok_or("expected OLD=NEW".into())
}

/// The format that an output's name asks for. Exits with a usage error if the options do not fit it.
pub fn target(output: &Path, opset: Option<i64>, dialect: Option<Dialect>) -> Format {
    let extension = output.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let problem = match (extension.as_str(), opset, dialect) {
        ("onnx", _, None) => return Format::Onnx,
        ("tflite", None, None) => return Format::Tflite,
        ("pb", None, None) => return Format::GraphDef,
        ("mlir", None, None | Some(Dialect::Stablehlo)) => return Format::StableHlo,
        ("mlir", None, Some(_)) => return Format::Mlir,
        ("onnx" | "tflite" | "pb" | "mlir", ..) => "--opset is for .onnx files, and --dialect for .mlir files",
        _ => "the output's name must end in .tflite, .onnx, .pb or .mlir",
    };
    Cli::command().error(ErrorKind::InvalidValue, problem).exit()
}
