//! Checks one model, or compares two.

use std::path::Path;

use serde_json::{Value, json};
use tensorlathe_core::{Check, Error, ErrorKind, Model, Result, Runtime, Severity, Verdict};
use tensorlathe_debug as debug;
use tensorlathe_language::{decoder, encoders};

use crate::backend::Backend;
use crate::inputs::Arrays;
use crate::job::Job;
use crate::{json, text};

/// The outcome of any kind of check.
pub struct Verified {
    pub passed: bool,
    pub text: String,
    /// It always has `passed`, `verdict` and `notes`. If the check did not pass, it also has an `error`.
    pub json: Value,
}

impl Verified {
    /// The last line of `text` is the verdict. `node` is the first that is to blame.
    pub(crate) fn new(model: &Model, passed: bool, text: String, node: Option<&str>, mut json: Value) -> Self {
        if !passed {
            let verdict = text.lines().next_back().unwrap_or_default();
            let mut error = Error::of_kind(ErrorKind::Check, verdict.into()).in_file(model.name());
            if let Some(node) = node {
                error = error.about_node(node);
            }
            json["error"] = json!(error);
        }
        Self { passed, text: text::printable(&text), json }
    }

    /// The outcome of a check of one model, which cannot be inconclusive.
    fn of_one(model: &Model, passed: bool, text: String, node: Option<&str>, notes: &[String]) -> Self {
        let verdict = if passed { Verdict::Agree } else { Verdict::Differ };
        Self::new(model, passed, text, node, json!({ "passed": passed, "verdict": verdict, "notes": notes }))
    }

    /// The outcome of a comparison. A failure is laid to the first model.
    fn of_two(models: [&Model; 2], check: &Check) -> Result<Self> {
        let text = text::check(check, models.map(Model::name));
        let [first_model, _] = models;
        let [divergent_node, _] = &check.first_nodes;
        Ok(Self::new(first_model, check.passed, text, divergent_node.as_deref(), json::of(check)?))
    }
}

/// Lists the problems that a model shows without being run. It passes if none of them is an error.
pub fn soundness(model: &Model) -> Verified {
    let diagnostics = model.inspect().diagnostics;
    let nan_warning = debug::stored_nans(model).map(|origin| format!("warning: {origin}"));
    let errors: Vec<_> = diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Error).collect();
    let warning_count = diagnostics.len() - errors.len() + usize::from(nan_warning.is_some());
    let notes: Vec<String> = text::diagnostics(&diagnostics).lines().map(String::from).chain(nan_warning).collect();
    let text = lines(&notes) + &format!("{} errors, {warning_count} warnings", errors.len());
    let node = errors.first().map(|error| error.node.as_str());
    Verified::of_one(model, errors.is_empty(), text, node, &notes)
}

fn lines(notes: &[String]) -> String {
    notes.iter().map(|note| format!("{note}\n")).collect()
}

impl Job<'_> {
    /// Compares two models.
    pub fn compare(&self, models: [&Model; 2], inputs: Option<Arrays>, backend: Option<Backend>) -> Result<Verified> {
        let gpu = self.accelerator(backend, false)?;
        let [first, second] = models;
        let inputs = if inputs.is_some() { inputs } else { decoder::inputs_to_check(first, second)? };
        let (first, notes) = encoders::source_to_check(first, second)?;
        let mut check = pollster::block_on(first.compare(second, inputs, gpu, &self.progress()))?;
        check.notes.extend(notes);
        Verified::of_two(models, &check)
    }

    /// Compares two models, each in a runtime of its own.
    pub fn compare_in_runtimes(
        &self,
        models: [&Model; 2],
        inputs: Option<Arrays>,
        runtimes: [&dyn Runtime; 2],
    ) -> Result<Verified> {
        let [first, second] = models;
        let check = pollster::block_on(first.compare_in_runtimes(second, inputs, runtimes, &self.progress()))?;
        Verified::of_two(models, &check)
    }

    /// Reads the outputs that a model's own runtime gave.
    pub fn read_expected(&self, path: &Path) -> Result<Arrays> {
        debug::arrays(&self.data(path)?)
    }

    /// Runs one model. It passes if its outputs agree with the `expected` ones or, without those, if they are finite.
    ///
    /// The expected outputs come with the name that an error should call them by.
    pub fn check_run(
        &self,
        model: &Model,
        inputs: Arrays,
        backend: Option<Backend>,
        expected: Option<(&str, Arrays)>,
    ) -> Result<Verified> {
        let trial = self.trial(model, Some(inputs), backend)?;
        let is_finite = trial.run.outputs.iter().all(|(_, output)| debug::is_finite(output));
        // These are the nodes where a NaN or an infinity first appears.
        let origins = if is_finite { vec![] } else { pollster::block_on(debug::not_finite(model, &trial.fed.inputs))? };
        let notes: Vec<String> = origins.iter().map(|origin| format!("In {}, {origin}.", model.name())).collect();
        let node = origins.first().map(|origin| origin.node.as_str());

        let Some((name, expected)) = expected else {
            let verdict = if is_finite { "The outputs are finite." } else { "An output is not finite." };
            return Ok(Verified::of_one(model, is_finite, lines(&notes) + verdict, node, &notes));
        };

        let differences = model.against(&trial.run.outputs, &expected).map_err(|error| error.in_file(name))?;
        let passed = differences.iter().all(|difference| difference.passed);
        let verdict =
            if passed { "The outputs agree with the saved ones." } else { "The outputs differ from the saved ones." };
        let table = text::differences("Against the saved outputs", &differences);
        let text = format!("{table}\n{}{verdict}", lines(&notes));
        let mut verified = Verified::of_one(model, passed, text.trim_start().into(), node, &notes);
        verified.json["outputs"] = json::of(&differences)?;
        Ok(verified)
    }

    /// Finds the first node at which a run on the GPU diverges from one on the CPU.
    pub fn check_against_cpu(
        &self,
        model: &Model,
        inputs: Option<Arrays>,
        backend: Option<Backend>,
    ) -> Result<Verified> {
        let trial = self.trial(model, inputs, backend)?;
        let debug::Divergence { first_nodes: [divergent_node, _], drift, remark, .. } =
            pollster::block_on(trial.divergence(None))?;
        let text = match &divergent_node {
            Some(node) => format!("The GPU parts from the CPU at node \"{node}\"."),
            None if drift.is_some() => format!("The GPU parts from the CPU. {remark}"),
            None => "The GPU and the CPU agree.".into(),
        };
        Ok(Verified::of_one(model, divergent_node.is_none() && drift.is_none(), text, divergent_node.as_deref(), &[]))
    }
}
