//! Checks one model, or compares two.

use std::path::Path;

use serde_json::{Value, json};
use tensorlathe_core::{Check, Error, ErrorKind, Model, Result, Runtime, Severity, Verdict};
use tensorlathe_debug as debug;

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
    fn new(model: &Model, passed: bool, text: String, node: Option<&str>, mut json: Value) -> Self {
        if !passed {
            let verdict = text.lines().next_back().unwrap_or_default();
            let error = Error::of_kind(ErrorKind::Check, verdict.into()).in_file(model.name());
            json["error"] = json!(node.map_or(error.clone(), |node| error.about_node(node)));
        }
        Self { passed, text: text::printable(&text), json }
    }

    /// For a check that cannot be inconclusive.
    fn of_one(model: &Model, passed: bool, text: String, node: Option<&str>, notes: &[String]) -> Self {
        let verdict = if passed { Verdict::Agree } else { Verdict::Differ };
        Self::new(model, passed, text, node, json!({ "passed": passed, "verdict": verdict, "notes": notes }))
    }

    fn of_two(models: [&Model; 2], check: &Check) -> Result<Self> {
        let text = text::check(check, models.map(Model::name));
        Ok(Self::new(models[0], check.passed, text, check.first_nodes[0].as_deref(), json::of(check)?))
    }
}

/// What is wrong with a model as it lies. It passes if none of that is an error.
pub fn soundness(model: &Model) -> Verified {
    let diagnostics = model.inspect().diagnostics;
    let nan = debug::stored_nans(model).map(|start| format!("warning: {start}"));
    let errors: Vec<_> = diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Error).collect();
    let warnings = diagnostics.len() - errors.len() + nan.iter().count();
    let notes: Vec<String> = text::diagnostics(&diagnostics).lines().map(String::from).chain(nan).collect();
    let text = lines(&notes) + &format!("{} errors, {warnings} warnings", errors.len());
    Verified::of_one(model, errors.is_empty(), text, errors.first().map(|error| error.node.as_str()), &notes)
}

fn lines(notes: &[String]) -> String {
    notes.iter().map(|note| format!("{note}\n")).collect()
}

impl Job<'_> {
    /// Compares two models.
    pub fn compare(&self, models: [&Model; 2], inputs: Option<Arrays>, backend: Option<Backend>) -> Result<Verified> {
        let gpu = self.accelerator(backend, false)?;
        Verified::of_two(models, &pollster::block_on(models[0].compare(models[1], inputs, gpu, &self.progress()))?)
    }

    /// Compares two models, each in a runtime of its own.
    pub fn compare_in_runtimes(
        &self,
        models: [&Model; 2],
        inputs: Option<Arrays>,
        runtimes: [&dyn Runtime; 2],
    ) -> Result<Verified> {
        let check = pollster::block_on(models[0].compare_in_runtimes(models[1], inputs, runtimes, &self.progress()))?;
        Verified::of_two(models, &check)
    }

    /// Outputs that a model's own runtime gave.
    pub fn read_expected(&self, path: &Path) -> Result<Arrays> {
        debug::arrays(&self.data(path)?)
    }

    /// Runs one model. It passes if its outputs are finite, or if some are `expected` if they are those.
    ///
    /// Those come with the name by which their user knows them.
    pub fn check_run(
        &self,
        model: &Model,
        inputs: Arrays,
        backend: Option<Backend>,
        expected: Option<(&str, Arrays)>,
    ) -> Result<Verified> {
        let trial = self.trial(model, Some(inputs), backend)?;
        let is_finite = trial.run.outputs.iter().all(|(_, output)| debug::is_finite(output));
        let starts = if is_finite { vec![] } else { pollster::block_on(debug::not_finite(model, &trial.fed.inputs))? };
        let notes: Vec<String> = starts.iter().map(|start| format!("In {}, {start}.", model.name())).collect();
        let node = starts.first().map(|start| start.node.as_str());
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

    /// Finds where a run on the GPU parts from one on the CPU.
    pub fn check_against_cpu(
        &self,
        model: &Model,
        inputs: Option<Arrays>,
        backend: Option<Backend>,
    ) -> Result<Verified> {
        let [first, _] = pollster::block_on(self.trial(model, inputs, backend)?.divergence(None))?.first_nodes;
        let text = match &first {
            Some(node) => format!("The GPU parts from the CPU at node \"{node}\"."),
            None => "The GPU and the CPU agree.".into(),
        };
        Ok(Verified::of_one(model, first.is_none(), text, first.as_deref(), &[]))
    }
}
