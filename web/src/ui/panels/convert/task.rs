//! The work of the Convert tab: a conversion with its check, or a quantization with its measurements.

use js_sys::Array;
use tensorlathe_core::{Change, Check, Fit, Footprint};
use tensorlathe_quantize::{Recipe, Report};
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{Convert, ConvertWith, Converted, Extras, Open, Verify};
use yew::Callback;

use super::quantizing::quantize;
use crate::bridge::files::Download;
use crate::bridge::{Client, Incidental, Reporter, Shared, Task};

#[derive(Clone, PartialEq)]
pub struct Conversion {
    pub opening: Open,
    pub target: Convert,
    pub extras: Extras,
    pub quantizing: Option<Quantizing>,
    /// Is given the files as soon as they are made.
    pub on_files: Incidental<Callback<Array>>,
}

#[derive(Clone, PartialEq)]
pub struct Quantizing {
    pub recipe: Recipe,
    pub data: Option<FileEntries>,
    /// The same recipe with the ranges that were found on the same data, which saves finding them again.
    pub calibrated: Incidental<Option<Recipe>>,
}

/// A conversion's files, and what is to be said of them.
pub struct Written {
    pub downloads: Vec<Download>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    pub fit: Option<Shared<Fit>>,
    pub firmware: Option<Firmware>,
}

/// What comes with a result for a microcontroller.
pub struct Firmware {
    pub footprint: Footprint,
    pub sources: Vec<Download>,
}

pub struct Outcome {
    pub written: Shared<Written>,
    pub evidence: Evidence,
}

/// What is known of whether the files are right.
pub enum Evidence {
    /// The files are offered while the check still runs, and stay if it is cancelled.
    Unchecked,
    Checked(Box<Check>),
    Measured(Shared<Measurement>),
}

pub struct Measurement {
    pub report: Report,
    /// The recipe with what was measured, as JSON.
    pub recipe: String,
}

impl Outcome {
    pub fn measurement(&self) -> Option<&Shared<Measurement>> {
        match &self.evidence {
            Evidence::Measured(measurement) => Some(measurement),
            Evidence::Unchecked | Evidence::Checked(_) => None,
        }
    }
}

impl Conversion {
    /// The same conversion, with other nodes kept in float.
    pub fn keeping_in_float(&self, nodes: Vec<String>) -> Self {
        let mut conversion = self.clone();
        if let Some(quantizing) = &mut conversion.quantizing {
            quantizing.recipe.keep_float = nodes;
        }
        conversion
    }

    pub fn kept_in_float(&self) -> &[String] {
        self.quantizing.as_ref().map_or(&[], |quantizing| &quantizing.recipe.keep_float)
    }

    /// Takes along the ranges of a measurement that differs only in the nodes that it kept in float.
    pub fn with_ranges_of(mut self, measurement: &Measurement) -> Self {
        if let Some(quantizing) = &mut self.quantizing
            && let Ok(mut calibrated) = Recipe::from_json(&measurement.recipe)
        {
            calibrated.keep_float = quantizing.recipe.keep_float.clone();
            quantizing.calibrated = Incidental(Some(calibrated));
        }
        self
    }

    pub fn accept(&self, Converted { files, changes, warnings, fit, firmware }: Converted) -> Shared<Written> {
        let downloads_of = |files: &Array| files.iter().filter_map(|file| Download::of(file.into())).collect();
        let downloads = downloads_of(&files);
        let firmware =
            firmware.map(|sent| Firmware { footprint: sent.footprint, sources: downloads_of(&sent.sources) });
        let Incidental(on_files) = &self.on_files;
        on_files.emit(files);
        Written { downloads, changes, warnings, fit: fit.map(Shared::from), firmware }.into()
    }
}

impl Task for Conversion {
    type Output = Outcome;

    async fn run(self, client: Client, reporter: Reporter<Outcome>) -> Result<Outcome, String> {
        client.ask(&self.opening).await?;
        let Reporter { on_progress, on_partial } = reporter;
        if let Some(quantizing) = self.quantizing.clone() {
            return quantize(self, quantizing, client, on_progress).await;
        }
        let request = ConvertWith { target: self.target, extras: self.extras.clone() };
        let written = self.accept(client.ask_with_progress(&request, on_progress.clone()).await?);
        on_partial.emit(Outcome { written: written.clone(), evidence: Evidence::Unchecked });
        let check = client.ask_with_progress(&Verify::default(), on_progress).await?;
        Ok(Outcome { written, evidence: Evidence::Checked(Box::new(check)) })
    }
}
