//! Runs a model on the user's files, and says what its outputs mean.

use std::borrow::Cow;
use std::path::Path;

use serde_json::{Value, json};
use tensorlathe_core::{Model, Result};
use tensorlathe_debug::{Class, Detection, FedInputs, Output, Ranking, Reading, Summary, Trial};

use crate::backend::Backend;
use crate::inputs::{Media, given_or_seeded};
use crate::job::Job;
use crate::outputs::Outputs;
use crate::printer::Printer;
use crate::{json, npz, text};

/// Runs a model, saves its outputs as an .npz file, and lists the classes and the boxes in them.
pub(crate) fn run(
    printer: &Printer,
    model: &Model,
    given: Option<FedInputs>,
    backend: Option<Backend>,
    labels: Option<&Path>,
    float16: bool,
    output: &Path,
) -> Result<()> {
    let job = printer.job;
    // The classes of random numbers mean nothing.
    let is_worth_reading = given.is_some();
    let mut fed = match given {
        Some(fed) => fed,
        None => FedInputs::of(given_or_seeded(None, model)?),
    };
    job.add_labels(&mut fed, labels)?;
    let files = Outputs::new(&job.disk, [output])?;
    let gpu = job.accelerator(backend, float16)?;
    let trial = pollster::block_on(Trial::new(model, fed, gpu.clone(), &job.progress()))?;
    let outputs = trial.outputs();
    files.finish_with(output, &npz::encode(&outputs)?)?;

    let gpu_name = gpu.map(|gpu| gpu.name());
    let placement = &trial.run.placement;
    job.tell(&text::placement(gpu_name.as_deref(), placement));
    let (read, notes) = if is_worth_reading { trial.findings()? } else { Default::default() };
    for note in &notes {
        job.warn(note);
    }
    let findings: Vec<Value> = read.iter().flat_map(findings_json).collect();
    let mut fields =
        json!({ "outputs": json::types(&outputs), "gpu": gpu_name, "placement": placement, "findings": findings });
    let mut lines = Vec::new();
    for (position, (name, tensor)) in outputs.iter().enumerate() {
        let Some(strings) = tensor.strings() else { continue };
        let strings: Vec<_> = strings.into_iter().map(String::from_utf8_lossy).collect();
        fields["outputs"][position]["strings"] = json!(strings);
        lines.push(strings_line(name, &strings));
    }
    lines.extend(read.iter().flat_map(findings_text));
    printer.result(&fields, || text::printable(&lines.concat()))
}

fn strings_line(output: &str, strings: &[Cow<str>]) -> String {
    const MOST_SHOWN: usize = 16;
    let shown: Vec<String> = strings.iter().take(MOST_SHOWN).map(|string| json!(string).to_string()).collect();
    let more =
        if strings.len() > MOST_SHOWN { format!(" and {} more", strings.len() - MOST_SHOWN) } else { String::new() };
    format!("{output}: {}{more}\n", shown.join(", "))
}

impl Job<'_> {
    /// Runs a model on the files at `path`, and gives what the page would show.
    pub fn try_on(
        &self,
        model: &Model,
        path: &Path,
        labels: Option<&Path>,
        media: &Media,
        backend: Option<Backend>,
    ) -> Result<Summary> {
        let mut fed = self.feed(model, path, media)?;
        self.add_labels(&mut fed, labels)?;
        let already_said = fed.notes.len();
        let gpu = self.accelerator(backend, false)?;
        let trial = pollster::block_on(Trial::new(model, fed, gpu, &self.progress()))?;
        let summary = trial.summary()?;
        for note in summary.notes[already_said..].iter().filter(|note| !trial.notes_on_batch().contains(note)) {
            self.warn(note);
        }
        Ok(summary)
    }

    fn add_labels(&self, fed: &mut FedInputs, path: Option<&Path>) -> Result<()> {
        path.map_or(Ok(()), |path| fed.read_labels(&self.data(path)?))
    }
}

fn findings_json(Output { name, readings, .. }: &Output) -> Vec<Value> {
    let finding = |reading: &Reading| match reading {
        Reading::Classes(rankings) => Some(json!({ "output": name, "classes": rankings })),
        Reading::Boxes { detections, caption, .. } => {
            Some(json!({ "output": name, "boxes": { "detections": detections, "caption": caption } }))
        }
        _ => None,
    };
    readings.iter().filter_map(finding).collect()
}

/// Lines, each with its ending.
fn findings_text(Output { name, readings, .. }: &Output) -> Vec<String> {
    let mut lines = Vec::new();
    for reading in readings {
        match reading {
            Reading::Classes(rankings) => lines.extend(rankings.iter().map(|ranking| ranking_line(name, ranking))),
            Reading::Boxes { detections, caption, .. } => {
                lines.push(format!("{name}: {caption}\n"));
                lines.extend(detections.iter().map(detection_line));
            }
            _ => {}
        }
    }
    lines
}

fn ranking_line(output: &str, Ranking { of, classes }: &Ranking) -> String {
    let entry = |Class { index, label, score, .. }: &Class| match label {
        Some(label) => format!("{label} {score:.3}"),
        None => format!("class {index} {score:.3}"),
    };
    let row = of.as_ref().map(|row| format!(" of {row}")).unwrap_or_default();
    format!("{output}{row}: {}\n", classes.iter().map(entry).collect::<Vec<_>>().join(", "))
}

fn detection_line(Detection { left, top, right, bottom, label, score }: &Detection) -> String {
    let score = score.map(|score| format!(" {score:.3}")).unwrap_or_default();
    format!("  {label}{score}: x from {left:.3} to {right:.3}, y from {top:.3} to {bottom:.3}\n")
}
