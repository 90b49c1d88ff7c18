//! Quantizes several signatures for one file. Each is calibrated and graded by itself, and they share their weights.

use std::collections::HashSet;

use tensorlathe_files::Files;
use tensorlathe_ir::{Constant, Error, Graph, Result};
use tensorlathe_quantize::{Cause, Grade, Recipe, Report, SharedBlocks};

use super::variables::variables_in_turn;
use super::{Job, QUANTIZING_SHARE, Quantized, QuantizedEntry};
use crate::convert::entries::drafts_of_graphs;
use crate::model::Model;

/// A constant of fewer elements is a bias or the like, which each signature rounds in its way.
const LEAST_WEIGHT_ELEMENTS: u64 = 1024;
const IN_TURN_NOTICE: &str = "The signatures share variables, so their ranges were measured with each run in turn.";

impl Model {
    pub(super) async fn quantize_entries(&self, job: &Job<'_>) -> Result<Quantized> {
        ensure_option!(
            job.recipe.max_size.is_none(),
            "a largest size is met for one signature at a time; choose a mode"
        );
        let entries = self.entries();
        let data = data_of_each(&entries, job.data)?;
        let recipes = self.recipe_of_each(job.recipe)?;
        let variables = variables_in_turn(&entries, job.recipe, &data).await?;
        let share_of = |index: usize, share: f32| (index as f32 + share) / entries.len() as f32;

        let mut parts = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let progress = |share| (job.progress)(QUANTIZING_SHARE * share_of(index, share / QUANTIZING_SHARE));
            let job = Job { recipe: &recipes[index], data: data[index].as_ref(), progress: &progress, ..job.clone() };
            // Without inputs there are no samples, and such a signature mostly sets variables.
            let part = if entry.lowered.inputs.is_empty() && job.recipe.needs_measuring() {
                entry.left_in_float(&job)
            } else {
                entry.quantized_entry(&job, variables[index].clone()).await
            };
            parts.push(part.map_err(|error| within(error, entry))?);
        }
        if job.recipe.mode.is_by_block() {
            let blocks = SharedBlocks::default();
            for part in &mut parts {
                part.quantized = blocks.share(&part.quantized)?;
            }
            if job.data.is_some() {
                job.pipeline.warn(
                    "the samples only grade the result, since rounding that suits one signature's would not be shared",
                );
            }
        }
        warn_of_unshared_weights(&parts, job);

        let options = &parts[0].options;
        let conversions =
            entries.iter().zip(&parts).map(|(entry, part)| entry.conversion(&part.lowered, options, job.pipeline));
        let conversions: Vec<_> = conversions.collect();
        let graphs: Vec<Graph> = parts.iter().map(|part| part.quantized.clone()).collect();
        let drafts = drafts_of_graphs(graphs, conversions.iter().collect(), options)?;
        let suffix = Some(job.recipe.label());
        let converted =
            self.finished(&drafts[0], parts[0].quantized.clone(), &conversions[0], options, suffix, &|_| {})?;
        let sizes = self.sizes(&converted, parts.iter().any(|part| part.has_quantization), job.options);

        let mut recipe = job.recipe.of_signature(None);
        recipe.target = Some(job.options.recipe_target());
        if job.data.is_some() {
            recipe.random_samples = 0;
        }
        let mut reports = Vec::new();
        for (index, (entry, part)) in entries.iter().zip(parts).enumerate() {
            recipe.add_signature(entry.key(), &part.saved);
            let job = Job { recipe: &recipes[index], data: data[index].as_ref(), progress: &|_| {}, ..job.clone() };
            let result = converted.model.at_signature(entry.key())?;
            let report = entry.graded(part, &result, sizes, &job).await.map_err(|error| within(error, entry))?;
            reports.push((entry.key(), report));
        }
        let mut report = joined(reports);
        report
            .causes
            .extend(variables.iter().any(Option::is_some).then(|| Cause::new("variables", None, IN_TURN_NOTICE)));
        Ok(Quantized { converted, report, recipe })
    }

    fn left_in_float(&self, job: &Job) -> Result<QuantizedEntry> {
        let (lowered, graph) = self.prepared_for(job, job.options)?;
        Ok(QuantizedEntry {
            lowered,
            quantized: graph.clone(),
            graph,
            options: job.options.clone(),
            has_quantization: false,
            calibration: None,
            report: Report::default(),
            saved: job.recipe.of_signature(None),
        })
    }

    /// The recipe for each entry, with what was measured for it, and with the layers to keep in float that it has.
    fn recipe_of_each(&self, recipe: &Recipe) -> Result<Vec<Recipe>> {
        let entries = self.entries();
        let find = |entry: &Model, name: &String| entry.kept_layers(std::slice::from_ref(name), &Default::default());
        for name in &recipe.keep_float {
            if !entries.iter().any(|entry| find(entry, name).is_ok()) {
                find(self, name)?;
            }
        }
        let recipe_of = |entry: &&Model| {
            let mut recipe = recipe.of_signature(Some(entry.key()));
            recipe.keep_float.retain(|name| find(entry, name).is_ok());
            recipe
        };
        Ok(entries.iter().map(recipe_of).collect())
    }
}

fn within(error: Error, entry: &Model) -> Error {
    error.within(format!("the signature \"{}\"", entry.key()))
}

/// The files for each entry: those that have its key as their name or as that of a folder, and those that have no
/// signature's.
fn data_of_each(entries: &[&Model], data: Option<&Files>) -> Result<Vec<Option<Files>>> {
    let keys = &entries[0].source.signatures;
    let key_of = |path: &str| {
        let without_extension = path.rsplit_once('.').map_or(path, |(stem, _)| stem);
        without_extension.rsplit('/').find_map(|part| keys.iter().find(|key| *key == part))
    };
    let files_of = |entry: &&Model| {
        let files = data?.only(&|file| key_of(&file.path).is_none_or(|key| key == entry.key()));
        (!files.all().is_empty() && !entry.lowered.inputs.is_empty()).then_some(files)
    };
    let files: Vec<Option<Files>> = entries.iter().map(files_of).collect();
    ensure_option!(data.is_none() || files.iter().any(Option::is_some), "the calibration data is for other signatures");
    Ok(files)
}

/// Smoothing and equalising fit a weight to one signature's samples, and keeping a layer in float may apply to one alone.
fn warn_of_unshared_weights(parts: &[QuantizedEntry], job: &Job) {
    let shared_before = shared_elements(parts.iter().map(|part| &part.graph).collect());
    let shared_after = shared_elements(parts.iter().map(|part| &part.quantized).collect());
    if shared_after < shared_before {
        job.pipeline.warn(format!(
            "{} parameters that the signatures share are stored again, since they were quantized differently for each",
            shared_before - shared_after
        ));
    }
}

/// How many fewer elements the graphs' weights have together than apart.
fn shared_elements(graphs: Vec<&Graph>) -> u64 {
    let mut seen = HashSet::<&Constant>::new();
    let mut shared = 0;
    for graph in graphs {
        let weights = graph.live_nodes().into_iter().filter_map(|node| graph.constant(*node.results.first()?));
        for weight in weights.filter(|weight| weight.count() >= LEAST_WEIGHT_ELEMENTS).collect::<HashSet<_>>() {
            if !seen.insert(weight) {
                shared += weight.count();
            }
        }
    }
    shared
}

/// One report, which has the worst grade. A signature in which nothing is quantized has no say, unless all are such.
fn joined(mut reports: Vec<(&str, Report)>) -> Report {
    if reports.iter().any(|(_, report)| !report.layers.is_empty()) {
        reports.retain(|(_, report)| !report.layers.is_empty());
    }
    let doubt = |report: &Report| match report.assessment.grade {
        Grade::Poor => 0,
        Grade::Unmeasured => 1,
        Grade::Fair => 2,
        Grade::Good => 3,
    };
    let Some((worst_key, worst)) = reports.iter().min_by_key(|(_, report)| doubt(report)) else {
        return Report::default();
    };
    let mut joined = worst.clone();
    if reports.iter().any(|(_, report)| report.assessment != worst.assessment) {
        joined.assessment.sentence += &format!(" That is for the signature \"{worst_key}\", and no other fares worse.");
    }
    joined.samples = 0;
    joined.outputs.clear();
    joined.layers.clear();
    joined.tensors.clear();
    joined.causes.clear();
    for (key, report) in reports {
        joined.samples += report.samples;
        joined.outputs.extend(report.outputs.into_iter().map(|(name, ratio)| (format!("{key}: {name}"), ratio)));
        // Nodes of one name are kept in float together, and so are listed once.
        let listed: HashSet<String> = joined.layers.iter().map(|layer| layer.node.clone()).collect();
        joined.layers.extend(report.layers.into_iter().filter(|layer| !listed.contains(&layer.node)));
        joined.tensors.extend(report.tensors);
        for cause in report.causes {
            if !joined.causes.contains(&cause) {
                joined.causes.push(cause);
            }
        }
    }
    joined
}
