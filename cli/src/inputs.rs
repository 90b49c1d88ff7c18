//! A run's inputs, from the user's files or else seeded.

use std::path::{Path, PathBuf};

use clap::Args;
use serde::Deserialize;
use tensorlathe_core::{Model, Result, Tensor};
use tensorlathe_data::samples::Kind;
use tensorlathe_data::{Fit, Images};
use tensorlathe_debug::{Fed, Feed, Trial};

use crate::args::named;
use crate::backend::Backend;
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
    /// `images`, with what was given in place of its settings.
    pub(crate) fn over(&self, mut images: Images) -> Images {
        images.bgr |= self.bgr;
        images.fit = self.fit.unwrap_or(images.fit);
        images.size = self.image_size.last_chunk().copied().or(images.size);
        for (setting, given) in [(&mut images.mean, &self.mean), (&mut images.std, &self.std)] {
            if !given.is_empty() {
                setting.clone_from(given);
            }
        }
        images
    }
}

#[derive(Args)]
pub(crate) struct Given {
    /// Arrays by input name, or an .npy, CSV, picture or WAV file, or a folder of such [default: seeded random inputs]
    #[arg(long, value_name = "IN.npz")]
    input: Option<PathBuf>,
    /// [default: the GPU if there is a hardware one]
    #[arg(long)]
    pub backend: Option<Backend>,
    #[command(flatten)]
    media: Media,
}

impl Given {
    pub fn inputs(&self, job: &Job, model: &Model) -> Result<Option<Arrays>> {
        self.input.as_ref().map(|path| job.read_inputs(model, path, &self.media)).transpose()
    }
}

pub fn or_seeded(inputs: Option<Arrays>, model: &Model) -> Result<Arrays> {
    inputs.map_or_else(|| Ok(model.sample_inputs()?.remove(0)), Ok)
}

impl Job<'_> {
    /// An .npz file must have every input just as the model takes it.
    pub fn read_inputs(&self, model: &Model, path: &Path, media: &Media) -> Result<Arrays> {
        let kind = path.file_name().and_then(|name| Kind::of(&name.to_string_lossy()));
        if !path.is_dir() && matches!(kind, None | Some(Kind::Npz)) {
            self.disk.remember(path);
            return npz::read(path);
        }
        let feed = Feed { images: media.over(Images::default()), sample_rate: media.sample_rate, ..Feed::default() };
        let Fed { inputs, origins, notes, .. } = feed.inputs(model, &self.data(path)?)?;
        for ((name, tensor), origin) in inputs.iter().zip(origins) {
            match origin.as_str() {
                "random" => self.warn(&format!("{name} {}: random, since no file is for this input", tensor.ty())),
                _ => self.tell(&format!("{name} {}: {origin}", tensor.ty())),
            }
        }
        notes.iter().for_each(|note| self.warn(note));
        Ok(inputs)
    }

    pub(crate) fn data(&self, path: &Path) -> Result<tensorlathe_core::Files> {
        self.disk.data(path, &|message| self.warn(message))
    }

    /// A run that can be looked into.
    pub(crate) fn trial(&self, model: &Model, inputs: Option<Arrays>, backend: Option<Backend>) -> Result<Trial> {
        let given = or_seeded(inputs, model)?;
        let find = |wanted: &str| given.iter().find(|(name, _)| name == wanted).cloned();
        let ordered: Arrays = model.inputs().iter().filter_map(|port| find(&port.name)).collect();
        let inputs = if ordered.len() == given.len() { ordered } else { given };
        let fed = Fed { inputs, ..Fed::default() };
        pollster::block_on(Trial::new(model, fed, self.accelerator(backend, false)?, &|_| {}))
    }
}
