//! The options that say how to read a model.

use std::path::{Path, PathBuf};

use clap::Args;
use tensorlathe_core::{Device, Model, OpenOptions, Result, Size};

use crate::job::Job;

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
    pub fn open(&self, job: &Job, path: &Path) -> Result<Model> {
        let options = self.options(job)?;
        Model::open(&job.disk.model(path, None, &|message| job.warn(message))?, &options)
    }

    /// The second model may be a sibling of the first, to which the options apply too, or its conversion, which already
    /// has the shapes and cuts and no longer the names that they refer to.
    pub fn open_counterpart(&self, job: &Job, path: &Path) -> Result<Model> {
        self.open(job, path).or_else(|_| Self::default().open(job, path))
    }

    pub fn options(&self, job: &Job) -> Result<OpenOptions> {
        let mut options = OpenOptions::default();
        options.pins = self.pin.iter().cloned().collect();
        options.shapes = self.shape.iter().cloned().collect();
        options.renames = self.rename.iter().cloned().collect();
        options.signature = self.signature.clone();
        options.inputs = self.inputs.clone();
        options.outputs = self.outputs.clone();
        for file in &self.decompose {
            options.add_decomposition(&file.to_string_lossy(), job.disk.text(file)?)?;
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
