//! The options of `convert` that make a result ready for an app.

use std::path::PathBuf;

use clap::Args;
use serde::Deserialize;
use tensorlathe_core::{AppOptions, Error, Language, Model, PixelType, Result};
use tensorlathe_debug::Labels;

use crate::choices::named;
use crate::disk::Disk;

#[derive(Args, Default, Deserialize)]
#[command(next_help_heading = "For an app")]
#[serde(default, deny_unknown_fields)]
pub struct ForApp {
    /// Store the names of the classes, one to a line, and the scaling that --mean and --std give
    #[arg(long, value_name = "FILE.txt")]
    labels: Option<PathBuf>,
    /// Python may give the names themselves.
    #[arg(skip)]
    label_names: Vec<String>,
    /// Store what the model is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Take a picture's RGB levels, from 0 to 255, in this type. The model then does what --mean, --std and --bgr say
    #[arg(long, value_name = "TYPE", value_parser = named::<PixelType>(["uint8", "float32"]))]
    pixels: Option<PixelType>,
    /// Print the few lines that load the result and run it
    #[arg(long, value_name = "LANGUAGE", value_parser = named::<Language>(["python", "javascript", "kotlin", "cpp", "swift"]))]
    pub(crate) snippet: Option<Language>,
}

impl ForApp {
    pub(crate) fn is_asked(&self) -> bool {
        self.labels.is_some() || !self.label_names.is_empty() || self.description.is_some() || self.pixels.is_some()
    }

    /// All but the scaling, which a recipe may have a say in.
    pub(crate) fn options(&self, disk: &Disk) -> Result<AppOptions> {
        let mut options = AppOptions::default();
        options.description.clone_from(&self.description);
        options.pixels = self.pixels;
        options.labels.clone_from(&self.label_names);
        if let Some(path) = &self.labels {
            options.labels = Labels::names_in(&disk.text(path)?);
            if options.labels.is_empty() {
                return Err(Error::bad_option("it holds no labels").in_file(&path.to_string_lossy()));
            }
        }
        Ok(options)
    }
}

/// The code that loads `result`, or else a warning that says why there is none.
pub(crate) fn snippet_of(result: &Model, language: Language) -> std::result::Result<String, String> {
    let snippets = result.snippets().map_err(|error| format!("there is no code to load the result: {error}"))?;
    let labels: Vec<&str> = snippets.iter().map(|snippet| snippet.language.label()).collect();
    let others = if labels.is_empty() { String::new() } else { format!("; there is for {}", labels.join(", ")) };
    let found = snippets.into_iter().find(|snippet| snippet.language == language).map(|snippet| snippet.code);
    let advice = "Some runtimes take only fixed shapes, or few types";
    found.ok_or_else(|| format!("there is no code in {} that loads this result{others}. {advice}", language.label()))
}
