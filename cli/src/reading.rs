//! The options that say how to read a model.

use std::path::{Path, PathBuf};

use clap::Args;
use tensorlathe_core::{DType, Device, Error, Model, OpenOptions, Result, Size};
use tensorlathe_edit::Edit;

use crate::checkpoint::Opened;
use crate::job::Job;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reading the model")]
pub struct Reading {
    /// Apply a saved list of edits, before all the options below. Of two models, it edits the first. Repeatable
    #[arg(long, value_name = "FILE.json")]
    edits: Vec<PathBuf>,
    /// Apply one more edit, as a list of edits spells it. Repeatable
    #[arg(long, value_name = "JSON", value_parser = parse_edit)]
    edit: Vec<Edit>,
    /// Set an input's shape; a dimension may be a name. Repeatable
    #[arg(long, value_name = "NAME=1,224,224,3", value_parser = parse_shape)]
    shape: Vec<(String, Vec<Size>)>,
    /// Set a named size in every input that has it. Repeatable
    #[arg(long, value_name = "batch=1", value_parser = parse_dim)]
    dim: Vec<(String, i64)>,
    /// Set an input's element type. Repeatable
    #[arg(long, value_name = "NAME=float32", value_parser = parse_dtype)]
    dtype: Vec<(String, DType)>,
    /// The model to use in a .task bundle [default: the first]
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// The signature to use. For a conversion to TFLite, and its check, it is repeatable
    #[arg(long, value_name = "KEY")]
    signature: Vec<String>,
    /// Convert all signatures into one TFLite file, over shared weights and variables
    #[arg(long)]
    all_signatures: bool,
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
    pub fn open(&self, job: &Job, path: &Path) -> Result<Model> {
        self.open_any(job, path)?.model()
    }

    /// Opens a model, or weights without a graph.
    pub fn open_any(&self, job: &Job, path: &Path) -> Result<Opened> {
        if self.signature.len() > 1 || self.all_signatures {
            return Err(Error::bad_option("only a conversion and its check take several signatures; choose one"));
        }
        self.open_entries(job, path)
    }

    /// The same, with as many signatures as are asked for.
    pub fn open_entries(&self, job: &Job, path: &Path) -> Result<Opened> {
        let options = self.options(job)?;
        let files = job.disk.model(path, None, &|message| job.warn(message))?;
        let mut edits = Vec::new();
        for list in &self.edits {
            edits.extend(job.read_edits(list)?);
        }
        edits.extend(self.edit.iter().cloned());
        job.open_edited(&files, &options, &edits)
    }

    /// The same, but gives a language model as its weights alone if those are wanted.
    pub fn open_preferring_weights(&self, job: &Job, path: &Path, is_wanted: bool) -> Result<Opened> {
        match self.open_entries(job, path)? {
            model @ Opened::Model(_) if is_wanted => {
                Ok(job.open_checkpoint(path).map_or(model, |checkpoint| Opened::Checkpoint(checkpoint.into())))
            }
            opened => Ok(opened),
        }
    }

    /// Opens the second of two models: with the options if they apply to it, and otherwise without.
    ///
    /// It may be a sibling of the first, which needs the same options. Or it may be the first one's conversion, which
    /// already has the shapes and cuts, and no longer has the names that the options refer to.
    pub fn open_counterpart(&self, job: &Job, path: &Path) -> Result<Model> {
        Self { edits: vec![], edit: vec![], ..self.clone() }
            .open(job, path)
            .or_else(|_| Self::default().open(job, path))
    }

    pub fn options(&self, job: &Job) -> Result<OpenOptions> {
        let mut options = OpenOptions::default();
        options.pins = self.pin.iter().cloned().collect();
        options.shapes = self.shape.iter().cloned().collect();
        options.dims = self.dim.iter().cloned().collect();
        options.dtypes = self.dtype.iter().cloned().collect();
        options.renames = self.rename.iter().cloned().collect();
        options.member = self.member.clone();
        options.signature = self.signature.first().cloned();
        options.further_signatures = self.signature.iter().skip(1).cloned().collect();
        options.all_signatures = self.all_signatures;
        options.inputs = self.inputs.clone();
        options.outputs = self.outputs.clone();
        for file in &self.decompose {
            options.add_decomposition(&file.to_string_lossy(), job.disk.text(file)?)?;
        }
        Ok(options)
    }
}

fn parse_edit(text: &str) -> std::result::Result<Edit, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

fn parse_shape(text: &str) -> std::result::Result<(String, Vec<Size>), String> {
    let (name, shape) = text.rsplit_once('=').ok_or("expected NAME=SIZE,SIZE,…")?;
    Ok((name.to_string(), Size::parse_shape(shape).map_err(|error| error.to_string())?))
}

fn parse_dim(text: &str) -> std::result::Result<(String, i64), String> {
    let (name, size) = text.rsplit_once('=').ok_or("expected NAME=SIZE, as in batch=1")?;
    match size.trim().parse() {
        Ok(size @ 0..) => Ok((name.into(), size)),
        _ => Err(format!("\"{size}\" is not a size")),
    }
}

fn parse_dtype(text: &str) -> std::result::Result<(String, DType), String> {
    let (name, dtype) = text.rsplit_once('=').ok_or("expected NAME=TYPE, as in x=float32")?;
    match DType::from_name(dtype) {
        Some(dtype) => Ok((name.into(), dtype)),
        None => Err(format!("\"{dtype}\" is not one of {}", DType::NUMERIC.map(DType::name).join(", "))),
    }
}

fn parse_pin(text: &str) -> std::result::Result<(String, Device), String> {
    const EXPECTED: &str = "expected NODE=gpu or NODE=cpu";
    let (node, device) = text.rsplit_once('=').ok_or(EXPECTED)?;
    match device.to_lowercase().as_str() {
        "gpu" => Ok((node.into(), Device::Gpu)),
        "cpu" => Ok((node.into(), Device::Cpu)),
        _ => Err(EXPECTED.into()),
    }
}

fn parse_rename(text: &str) -> std::result::Result<(String, String), String> {
    let (old, new) = text.rsplit_once('=').ok_or("expected OLD=NEW")?;
    Ok((old.into(), new.into()))
}
