//! Running a model on the user's own input, and explaining the result.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use tensorlathe_core::inside::{self, Explanation, Fed, Feed, Trial};
use tensorlathe_core::quantize::samples::Kind;
use tensorlathe_core::quantize::{Fit, Images};
use tensorlathe_core::{Model, Result, Tensor};

use crate::args::Backend;
use crate::console::{tell, warn};
use crate::{disk, npz, outputs, text};

const SENSITIVITIES_SHOWN: usize = 10;

/// How pictures and sound become an input.
#[derive(Args)]
#[command(next_help_heading = "Pictures and sound")]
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
    #[arg(long, value_parser = crate::quantize::named::<Fit>(&["stretch", "crop"]))]
    fit: Option<Fit>,
    /// The size of pictures, where the input's is free [default: their own]
    #[arg(long, num_args = 2, value_names = ["HEIGHT", "WIDTH"])]
    image_size: Vec<u32>,
    /// The rate that the model takes sound at, to which WAV files are resampled [default: their own]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    pub sample_rate: Option<u32>,
}

impl Media {
    /// `images`, with what was given in place of its settings.
    pub fn over(&self, mut images: Images) -> Images {
        images.bgr |= self.bgr;
        images.fit = self.fit.unwrap_or(images.fit);
        images.size = self.image_size.last_chunk().copied().or(images.size);
        for (own, given) in [(&mut images.mean, &self.mean), (&mut images.std, &self.std)] {
            if !given.is_empty() {
                own.clone_from(given);
            }
        }
        images
    }
}

#[derive(Args)]
pub struct Given {
    /// Arrays by input name, or an .npy, CSV, picture or WAV file, or a folder of such [default: seeded random inputs]
    #[arg(long, value_name = "IN.npz")]
    pub input: Option<PathBuf>,
    /// [default: the GPU if there is a hardware one]
    #[arg(long)]
    pub backend: Option<Backend>,
    #[command(flatten)]
    media: Media,
}

impl Given {
    /// An .npz file must have every input just as the model takes it.
    pub fn inputs(&self, model: &Model) -> Result<Option<Vec<(String, Tensor)>>> {
        let Some(path) = &self.input else { return Ok(None) };
        let kind = path.file_name().and_then(|name| Kind::of(&name.to_string_lossy()));
        if !path.is_dir() && matches!(kind, None | Some(Kind::Npz)) {
            return npz::read(path).map(Some);
        }
        let images = self.media.over(Images::default());
        let feed = Feed { images, sample_rate: self.media.sample_rate, ..Feed::default() };
        let Fed { inputs, origins, notes, .. } = feed.inputs(model, &disk::data(path)?)?;
        for ((name, tensor), origin) in inputs.iter().zip(origins) {
            tell(&format!("{name} {}: {origin}", tensor.ty()));
        }
        notes.iter().for_each(|note| warn(note));
        Ok(Some(inputs))
    }

    pub fn inputs_or_random(&self, model: &Model) -> Result<Vec<(String, Tensor)>> {
        self.inputs(model)?.map_or_else(|| Ok(model.sample_inputs()?.remove(0)), Ok)
    }

    async fn trial(&self, model: &Model) -> Result<Trial> {
        let given = self.inputs_or_random(model)?;
        let ordered =
            model.inputs().into_iter().filter_map(|port| given.iter().find(|own| own.0 == port.name).cloned());
        let inputs = if ordered.clone().count() == given.len() { ordered.collect() } else { given.clone() };
        let fed = Fed { inputs, ..Fed::default() };
        Trial::new(model, fed, crate::accelerator(self.backend, false).await?, &|_| {}).await
    }
}

/// Runs one model. Says whether its outputs are finite, or if some are `expected` whether they are those.
pub async fn verify(model: &Model, given: &Given, expected: Option<&Path>) -> Result<(String, bool)> {
    let (trial, mut lines) = (given.trial(model).await?, String::new());
    let mut has_passed = trial.run.outputs.iter().all(|own| inside::is_finite(&own.1));
    if !has_passed {
        let starts = inside::not_finite(model, &trial.fed.inputs).await?;
        lines = starts.iter().map(|own| format!("In {}, {own}.\n", model.name())).collect();
    }
    let Some(path) = expected else {
        return Ok((
            lines + if has_passed { "The outputs are finite." } else { "An output is not finite." },
            has_passed,
        ));
    };
    let saved = inside::arrays(&disk::data(path)?)?;
    let differences = model.against(&trial.run.outputs, &saved).map_err(|error| disk::failed(path, error))?;
    has_passed = differences.iter().all(|own| own.passed);
    let verdict =
        if has_passed { "The outputs agree with the saved ones." } else { "The outputs differ from the saved ones." };
    Ok((
        format!("{}\n{lines}{verdict}", text::differences("Against the saved outputs", &differences))
            .trim_start()
            .into(),
        has_passed,
    ))
}

/// Where a run on the GPU parts from one on the CPU.
pub async fn against_the_cpu(model: &Model, given: &Given) -> Result<(String, bool)> {
    let [first, _] = given.trial(model).await?.parting(None).await?.first_nodes;
    let text = first
        .as_ref()
        .map_or("The GPU and the CPU agree.".into(), |own| format!("The GPU parts from the CPU at node \"{own}\"."));
    Ok((text, first.is_none()))
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Method {
    /// The size of the gradient
    Saliency,
    /// Integrated gradients, from an input of zeros in 32 steps
    Integrated,
    /// Grad-CAM
    Gradcam,
    /// For each node, the signal-to-noise ratio that rounding its result to 8 bits would leave
    Sensitivity,
}

#[derive(Args)]
pub struct Explaining {
    #[arg(long, default_value = "saliency")]
    method: Method,
    /// The tensor to explain [default: the first output of floats]
    #[arg(long, value_name = "OUTPUT")]
    of: Option<String>,
    /// Its element, such as a class [default: the greatest]
    #[arg(long, value_name = "N")]
    element: Option<usize>,
    /// The input, or for Grad-CAM the layer [default: the first input of floats, or the last layer with maps]
    #[arg(long, value_name = "NAME")]
    wrt: Option<String>,
    #[arg(short, long, value_name = "OUT.npz")]
    output: PathBuf,
}

impl Explaining {
    pub async fn run(&self, model: &Model, given: &Given) -> Result<String> {
        outputs::check([self.output.as_path()])?;
        let trial = given.trial(model).await?;
        let mut lines = vec![];
        model.gradient_warning().inspect(|warning| warn(warning));
        let method = match self.method {
            Method::Saliency => Some(inside::Method::Saliency),
            Method::Integrated => Some(inside::Method::Integrated),
            Method::Gradcam => Some(inside::Method::GradCam),
            Method::Sensitivity => None,
        };
        let arrays = if let Some(method) = method {
            let asked = Explanation { method, of: self.of.clone(), element: self.element, by: self.wrt.clone() };
            let found = trial.explain(&asked, &crate::progress_bar()).await?;
            lines.push(format!("element {} of {}, by {}", found.element, found.of, found.by));
            vec![(found.by, found.map)]
        } else {
            let found = trial.sensitivities(self.of.as_deref(), &crate::progress_bar()).await?;
            lines.extend(found.iter().take(SENSITIVITIES_SHOWN).map(|(node, ratio)| format!("{ratio:6.1} dB  {node}")));
            found
                .into_iter()
                .map(|(node, ratio)| Ok((node, Tensor::new(&[], vec![ratio as f32])?)))
                .collect::<Result<_>>()?
        };
        outputs::write(&self.output, &npz::encode(&arrays)?)?;
        Ok(lines.join("\n"))
    }
}
