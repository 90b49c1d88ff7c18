//! The conversion of a language model as a task, and the command line that does the same.

use js_sys::Array;
use tensorlathe_core::TargetListing;
use tensorlathe_language::convert::Report;
use tensorlathe_web::FileEntries;
use tensorlathe_web::language_requests::{ConvertLanguage, ConvertedLanguage};
use tensorlathe_web::requests::Open;
use yew::Callback;

use crate::bridge::files::{self, Download};
use crate::bridge::{Client, Incidental, Reporter, Task, settled};
use crate::panels::shell::{flag, path_argument};

#[derive(Clone, PartialEq)]
pub struct Conversion {
    pub opening: Open,
    pub request: ConvertLanguage,
    /// Is given the files as soon as they are made.
    pub on_files: Incidental<Callback<Array>>,
}

pub struct Converted {
    pub downloads: Vec<Download>,
    /// The same files, as a worker opens them.
    pub files: FileEntries,
    pub report: Report,
}

impl Task for Conversion {
    type Output = Converted;

    async fn run(self, client: Client, reporter: Reporter<Converted>) -> Result<Converted, String> {
        client.ask(&self.opening).await?;
        let ConvertedLanguage { files, report } = client.ask_with_progress(&self.request, reporter.on_progress).await?;
        let downloads = files.iter().filter_map(|file| Download::of(file.into())).collect();
        let entries = FileEntries(settled(files::gather(&files)).await?);
        let Incidental(on_files) = &self.on_files;
        on_files.emit(files);
        Ok(Converted { downloads, files: entries, report })
    }
}

/// `source` is the path of the model of this name.
pub fn command_line(source: &str, model_name: &str, request: &ConvertLanguage, target: &TargetListing) -> String {
    let result = request.result_name(model_name, target);
    let mut text = format!("tensorlathe convert {} -o {}", path_argument(source), path_argument(&result));
    let mut add = |name: &str, value: Option<String>| text.extend(value.map(|value| flag(name, &value)));
    add("opset", request.target.opset.map(|opset| opset.to_string()));
    add("context", request.context.map(|context| context.to_string()));
    add("quantize", request.precision.map(|precision| precision.name().into()));
    for name in request.calibration.iter().flat_map(files::picked_names) {
        add("calibration", Some(name));
    }
    add("calibration", request.calibration_text.as_ref().map(|_| ConvertLanguage::TEXT_FILE.into()));
    text
}
