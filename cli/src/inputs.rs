//! A run's inputs, from the user's files or else seeded.

use std::path::{Path, PathBuf};

use clap::Args;
use serde::Deserialize;
use tensorlathe_core::{Files, Model, PictureScaling, Result, Tensor};
use tensorlathe_data::samples::Kind;
use tensorlathe_data::{Fit, Images};
use tensorlathe_debug::{FedInputs, Feed, Trial};

use crate::backend::Backend;
use crate::choices::named;
use crate::job::Job;
use crate::npz;

/// Tensors, with their names.
pub type Arrays = Vec<(String, Tensor)>;

/// How pictures and sound become an input.
#[derive(Args, Default, Deserialize)]
#[command(next_help_heading = "Pictures and sound")]
#[serde(default, deny_unknown_fields)]
pub struct Media {
    /// Pictures become (pixel - mean) / std [default: 0]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_negative_numbers = true)]
    mean: Vec<f32>,
    /// [default: 255]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    std: Vec<f32>,
    /// The model takes blue first
    #[arg(long)]
    bgr: bool,
    /// How pictures get the input's proportions [default: stretch]
    #[arg(long, value_parser = named::<Fit>(["stretch", "crop"]))]
    fit: Option<Fit>,
    /// The size of pictures, where the input's is free [default: their own]
    #[arg(long, num_args = 2, value_names = ["HEIGHT", "WIDTH"])]
    image_size: Vec<u32>,
    /// The rate that the model takes sound at, to which WAV files are resampled [default: their own]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) sample_rate: Option<u32>,
}

impl Media {
    /// The scaling of `images` under these settings, if they say anything of it.
    pub fn scaling(&self, images: Images) -> Option<PictureScaling> {
        let Images { mean, std, bgr, .. } = self.applied_to(images);
        (self.bgr || !self.mean.is_empty() || !self.std.is_empty()).then_some(PictureScaling { mean, std, bgr })
    }

    /// Gives `images`, with each setting that the user gave in place of the one that it has.
    pub(crate) fn applied_to(&self, mut images: Images) -> Images {
        images.bgr |= self.bgr;
        images.fit = self.fit.unwrap_or(images.fit);
        images.size = self.image_size.last_chunk().copied().or(images.size);
        if !self.mean.is_empty() {
            images.mean.clone_from(&self.mean);
        }
        if !self.std.is_empty() {
            images.std.clone_from(&self.std);
        }
        images
    }
}

/// What a model is run on, and where.
#[derive(Args)]
pub(crate) struct Feeding {
    /// Arrays by input name, or an .npy, CSV, picture or WAV file, or a folder of such, whose pictures are a batch [default: seeded random inputs]
    #[arg(long, value_name = "IN.npz")]
    input: Option<PathBuf>,
    /// [default: the GPU if there is a hardware one]
    #[arg(long)]
    pub backend: Option<Backend>,
    #[command(flatten)]
    pub media: Media,
}

impl Feeding {
    /// The inputs from `--input`, if it was given.
    pub fn inputs(&self, job: &Job, model: &Model) -> Result<Option<Arrays>> {
        self.input.as_ref().map(|path| job.read_inputs(model, path, &self.media)).transpose()
    }

    /// Like [`Feeding::inputs`], but with every turn of a batch, and what is needed to read the outputs.
    pub fn fed(&self, job: &Job, model: &Model) -> Result<Option<FedInputs>> {
        self.input.as_ref().map(|path| job.feed(model, path, &self.media)).transpose()
    }
}

/// The given inputs, or else seeded random ones.
pub fn given_or_seeded(inputs: Option<Arrays>, model: &Model) -> Result<Arrays> {
    match inputs {
        Some(inputs) => Ok(inputs),
        None => Ok(model.sample_inputs()?.remove(0)),
    }
}

impl Job<'_> {
    /// Reads the inputs of one run from a file or a folder, and says where each came from.
    pub fn read_inputs(&self, model: &Model, path: &Path, media: &Media) -> Result<Arrays> {
        let fed = self.feed(model, path, media)?;
        if let Some(warning) = fed.first_turn_warning() {
            self.warn(&warning);
        }
        Ok(fed.inputs)
    }

    /// An .npz file is not fitted to the model, so it must have every input just as the model takes it.
    pub(crate) fn feed(&self, model: &Model, path: &Path, media: &Media) -> Result<FedInputs> {
        let kind = path.file_name().and_then(|name| Kind::of(&name.to_string_lossy()));
        if !path.is_dir() && matches!(kind, None | Some(Kind::Npz)) {
            self.disk.remember(path);
            let mut fed = FedInputs::of(in_model_order(npz::read(path)?, model));
            fed.sample_rate = media.sample_rate;
            return Ok(fed);
        }
        let feed = Feed {
            images: media.applied_to(Images::default()),
            is_scaling_chosen: !media.mean.is_empty() || !media.std.is_empty(),
            sample_rate: media.sample_rate,
            ..Feed::default()
        };
        let fed = feed.inputs(model, &self.data(path)?)?;
        for ((name, tensor), origin) in fed.inputs.iter().zip(&fed.origins) {
            match origin.as_str() {
                "random" => self.warn(&format!("{name} {}: random, since no file is for this input", tensor.ty())),
                _ => self.tell(&format!("{name} {}: {origin}", tensor.ty())),
            }
        }
        for note in &fed.notes {
            self.warn(note);
        }
        Ok(fed)
    }

    /// The files of samples or inputs at `path`.
    pub(crate) fn data(&self, path: &Path) -> Result<Files> {
        self.disk.data(path, &|message| self.warn(message))
    }

    /// Runs a model in such a way that its inner tensors can be examined afterwards.
    pub(crate) fn trial(&self, model: &Model, inputs: Option<Arrays>, backend: Option<Backend>) -> Result<Trial> {
        let inputs = in_model_order(given_or_seeded(inputs, model)?, model);
        let fed = FedInputs::of(inputs);
        let gpu = self.accelerator(backend, false)?;
        pollster::block_on(Trial::new(model, fed, gpu, &|_| {}))
    }
}

/// Sorts arrays as the model's inputs are. If one of them is for no input, they are left as they are.
fn in_model_order(given: Arrays, model: &Model) -> Arrays {
    let array_named = |wanted: &str| given.iter().find(|(name, _)| name == wanted).cloned();
    let ordered: Arrays = model.inputs().iter().filter_map(|port| array_named(&port.name)).collect();
    if ordered.len() == given.len() { ordered } else { given }
}
