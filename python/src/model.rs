//! An open model, and each job that can be done with it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tensorlathe_cli::backend::Backend;
use tensorlathe_cli::checkpoint::Opened;
use tensorlathe_cli::diff::Comparison;
use tensorlathe_cli::disk::{Disk, Supplier};
use tensorlathe_cli::fit::Inspected;
use tensorlathe_cli::inputs::{Arrays, given_or_seeded};
use tensorlathe_cli::job::Job;
use tensorlathe_cli::verify::{self, Verified};
use tensorlathe_core::{DType, Dialect, Error, ImageLayout, OpenOptions, PictureScaling, Result};

use crate::arrays::{self, Given, Taken};
use crate::checkpoint::Checkpoint;
use crate::edit::{Editing, Edits};
use crate::errors::exception;
use crate::json::{parse_options, to_json};
use crate::runner::{KeptRunner, Settings};
use crate::runtime::{OurKernels, OutsideRuntime};
use crate::text::Place;
use crate::watch::{self, Listener, in_python, watched};

/// A Python function that takes the share of the work that is done.
pub type OnProgress = Option<Py<PyAny>>;

/// The engine's side of `tensorlathe.Model`. Each `settings` parameter is JSON, and so is each report.
#[pyclass(frozen, module = "tensorlathe._engine")]
pub struct Model {
    pub model: tensorlathe_core::Model,
    /// The options that it was opened with.
    options: OpenOptions,
    /// The files that it was read from, which no result may replace.
    disk: Disk,
    /// The edits that lead to it from its file, if it was made by any.
    editing: Option<Editing>,
    input_types: HashMap<String, DType>,
    /// It is made by the first run, and holds the values of the variables.
    runner: Mutex<Option<KeptRunner>>,
}

/// The options of `verify` that cross as JSON.
#[derive(Deserialize)]
struct Verifying {
    backend: Option<Backend>,
    layout: Option<ImageLayout>,
    scaled_inside: Option<PictureScaling>,
    against_cpu: bool,
}

/// The outputs that a run should give: arrays, or the file that holds them.
#[derive(FromPyObject)]
enum Expected {
    File(PathBuf),
    Arrays(Vec<Given>),
}

pub fn parse_backend(name: Option<&str>) -> Result<Option<Backend>> {
    serde_json::from_value(name.into()).map_err(|error| Error::bad_option(error).within("backend"))
}

/// If `supply` raises, `in_python` stops the work, so the error need not be passed on here.
pub fn side_file_supplier(supply: Py<PyAny>) -> Supplier {
    Arc::new(move |side_path| {
        in_python(|py| supply.call1(py, (side_path,)).map(drop)).ok();
    })
}

/// What [`open`] gives to Python.
#[derive(IntoPyObject)]
pub enum ModelOrCheckpoint {
    Model(Py<Model>),
    Checkpoint(Py<Checkpoint>),
}

/// `decompositions` are names and texts. `supply` is called with the path of each side file before it is sought.
#[pyfunction]
pub fn open(
    py: Python,
    path: PathBuf,
    settings: &str,
    decompositions: Vec<(String, String)>,
    supply: Option<Py<PyAny>>,
) -> PyResult<ModelOrCheckpoint> {
    let supplier = supply.map(side_file_supplier);
    let (opened, options, disk) = watched(py, None, || {
        let mut options: OpenOptions = parse_options(settings)?;
        for (name, text) in decompositions {
            options.add_decomposition(&name, text)?;
        }
        let job = Job::new(&Listener);
        let files = job.disk.model(&path, supplier, &|message| job.warn(message))?;
        Ok((Opened::of(&files, &options)?, options, job.disk))
    })?;
    Ok(match opened {
        Opened::Model(model) => ModelOrCheckpoint::Model(Py::new(py, Model::wrap(*model, options, disk))?),
        Opened::Checkpoint(checkpoint) => {
            ModelOrCheckpoint::Checkpoint(Py::new(py, Checkpoint { checkpoint: *checkpoint, disk })?)
        }
    })
}

impl Model {
    fn wrap(model: tensorlathe_core::Model, options: OpenOptions, disk: Disk) -> Self {
        let report = model.overview();
        let ports = report.inputs.into_iter().chain(report.optional_inputs);
        let input_types = ports.filter_map(|port| Some((port.name, arrays::dtype(&port.dtype?)?))).collect();
        Self { model, options, disk, editing: None, input_types, runner: Mutex::default() }
    }

    /// Does `work` without the GIL, as a job that will not write over this model's files.
    pub fn work<T: Send>(
        &self,
        py: Python,
        progress: OnProgress,
        work: impl FnOnce(&Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        watched(py, progress, || {
            let job = Job { disk: self.disk.for_later_work(), ..Job::new(&Listener) };
            work(&job)
        })
    }

    fn editing(&self) -> Result<&Editing> {
        self.editing.as_ref().ok_or_else(|| Error::bad_option("this model has no edits"))
    }

    /// The given arrays as tensors, each fitted to the type of its input.
    fn inputs(&self, given: Option<Vec<Given>>) -> Result<Option<Arrays>> {
        let Some(given) = given else { return Ok(None) };
        let mut inputs = Arrays::new();
        for (name, mut tensor) in arrays::from_python(given)? {
            if let Some(&input_type) = self.input_types.get(&name) {
                tensor = arrays::fitted(tensor, input_type)?;
            }
            inputs.push((name, tensor));
        }
        Ok(Some(inputs))
    }

    /// A run that was stopped poisons the lock, but has left the state as it was.
    fn lock_runner(&self) -> MutexGuard<'_, Option<KeptRunner>> {
        self.runner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks this model by itself: its run if there are inputs, and otherwise what shows without one.
    fn verify_alone(
        &self,
        job: &Job,
        inputs: Option<Arrays>,
        expected: Option<Expected>,
        backend: Option<Backend>,
    ) -> Result<Verified> {
        let Some(inputs) = inputs else { return Ok(verify::soundness(&self.model)) };
        match expected {
            None => job.check_run(&self.model, inputs, backend, None),
            Some(Expected::File(path)) => {
                let outputs = job.read_expected(&path)?;
                job.check_run(&self.model, inputs, backend, Some((&path.to_string_lossy(), outputs)))
            }
            Some(Expected::Arrays(given)) => {
                let outputs = arrays::from_python(given)?;
                job.check_run(&self.model, inputs, backend, Some(("expected", outputs)))
            }
        }
    }
}

#[pymethods]
impl Model {
    /// Its name, its format, its ports and the options that it was opened with.
    fn summary(&self) -> String {
        let report = self.model.overview();
        let further_inputs = self.model.further_entries().iter().map(|entry| {
            let names: Vec<String> = entry.inputs().into_iter().map(|port| port.name).collect();
            (entry.source.signatures.first().cloned().unwrap_or_default(), json!(names))
        });
        json!({
            "name": self.model.name(),
            "format": report.format,
            "inputs": report.inputs,
            "outputs": report.outputs,
            "signatures": report.signatures,
            "further_inputs": further_inputs.collect::<serde_json::Map<_, _>>(),
            "options": self.options,
            "is_complete": self.model.is_complete(),
        })
        .to_string()
    }

    /// The files that it was read from or written to, if they are still the same.
    fn files(&self, py: Python) -> PyResult<Vec<PathBuf>> {
        self.disk.unchanged_inputs().map_err(|error| exception(py, &error))
    }

    /// `profile` is JSON: a name, or `null`.
    fn inspect(&self, py: Python, profile: &str) -> PyResult<String> {
        self.work(py, None, |_| to_json(&Inspected::of(&self.model, parse_options(profile)?)?))
    }

    fn snippets(&self, py: Python) -> PyResult<String> {
        self.work(py, None, |_| to_json(&self.model.snippets()?))
    }

    /// The model with further edits, from the `text` of a list or from its `file`. `path` is that of its own file.
    #[pyo3(signature = (path, supply, text, file))]
    fn edit(
        &self,
        py: Python,
        path: PathBuf,
        supply: Option<Py<PyAny>>,
        text: Option<String>,
        file: Option<PathBuf>,
    ) -> PyResult<Self> {
        let edits = file.map_or(Edits::Text(text.unwrap_or_default()), Edits::File);
        self.work(py, None, |job| {
            let mut options = self.options.clone();
            let mut editing = match self.editing.clone() {
                Some(editing) => editing,
                None => Editing::start(job, path, supply.map(side_file_supplier), &mut options)?,
            };
            let model = editing.apply(job, &edits, &options)?;
            Ok(Self { editing: Some(editing), ..Self::wrap(model, options, job.disk.clone()) })
        })
    }

    fn edits(&self, py: Python) -> PyResult<String> {
        self.work(py, None, |_| self.editing()?.edits())
    }

    fn save(&self, py: Python, output: PathBuf, keeps_broken: bool, progress: OnProgress) -> PyResult<String> {
        self.work(py, progress, |job| self.editing()?.save(job, &output, keeps_broken))
    }

    /// Gives the converted model, and the conversion's report.
    fn convert(&self, py: Python, output: PathBuf, settings: &str, progress: OnProgress) -> PyResult<(Self, String)> {
        self.work(py, progress, |job| {
            let conversion = job.convert(&self.model, &output, &parse_options(settings)?)?;
            // A large result still takes its weights from the source.
            let disk = self.disk.for_later_work();
            // A saved recipe or report is no part of the model.
            let weights_path = output.with_added_extension("data");
            for file in &conversion.files {
                if file.path == output || file.path == weights_path {
                    disk.remember(&file.path);
                }
            }
            let fields = to_json(&conversion)?;
            let model = Job { disk: disk.clone(), ..Job::new(job.console) }.converted_model(&conversion)?;
            Ok((Self::wrap(model, OpenOptions::default(), disk), fields))
        })
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Option<Vec<Given>>,
        backend_name: Option<&str>,
        float16: bool,
        progress: OnProgress,
    ) -> PyResult<Vec<Taken<'py>>> {
        let outputs = watched(py, progress, || {
            let inputs = given_or_seeded(self.inputs(inputs)?, &self.model)?;
            let settings = Settings { backend: parse_backend(backend_name)?, float16 };
            let mut kept = self.lock_runner();
            let runner = match kept.as_mut() {
                Some(runner) if runner.settings == settings => runner,
                _ => kept.insert(KeptRunner::new(&self.model, settings)?),
            };
            arrays::widened(runner.run(&inputs)?)
        })?;
        Ok(arrays::to_python(py, &outputs))
    }

    /// Forgets the values that runs have given the variables.
    fn reset(&self, py: Python) {
        py.detach(|| *self.lock_runner() = None);
    }

    fn read_inputs<'py>(&self, py: Python<'py>, path: PathBuf, media: &str) -> PyResult<Vec<Taken<'py>>> {
        let inputs = self.work(py, None, |job| {
            let inputs = job.read_inputs(&self.model, &path, &parse_options(media)?)?;
            arrays::widened(inputs)
        })?;
        Ok(arrays::to_python(py, &inputs))
    }

    /// Gives the summary of a run on files.
    fn try_on(
        &self,
        py: Python,
        path: PathBuf,
        labels: Option<PathBuf>,
        media: &str,
        backend_name: Option<&str>,
    ) -> PyResult<String> {
        self.work(py, None, |job| {
            let backend = parse_backend(backend_name)?;
            to_json(&job.try_on(&self.model, &path, labels.as_deref(), &parse_options(media)?, backend)?)
        })
    }

    /// Gives the same as `verify` for two decoders, or `None` if the usual check serves them better.
    fn verify_on_text(
        &self,
        py: Python,
        other: &Self,
        places: [Place; 2],
        settings: &str,
        backend_name: Option<&str>,
        progress: OnProgress,
    ) -> PyResult<Option<(String, String)>> {
        self.work(py, progress, |job| {
            let models = [&self.model, &other.model];
            let files_of = |side: usize| places[side].files(job);
            let verified =
                job.compare_on_text(models, &files_of, &parse_options(settings)?, parse_backend(backend_name)?)?;
            Ok(verified.map(|verified| (verified.json.to_string(), verified.text)))
        })
    }

    /// Gives the check's fields, and its text.
    #[expect(clippy::too_many_arguments, reason = "they cannot cross as JSON")]
    fn verify(
        &self,
        py: Python,
        other: Option<&Self>,
        inputs: Option<Vec<Given>>,
        expected: Option<Expected>,
        runtimes: Vec<OutsideRuntime>,
        settings: &str,
        progress: OnProgress,
    ) -> PyResult<(String, String)> {
        self.work(py, progress, |job| {
            let Verifying { backend, layout, scaled_inside, against_cpu } = parse_options(settings)?;
            let inputs = self.inputs(inputs)?;
            // A conversion's result already knows its layout, so that is set only if the caller names one.
            let other = other.map(|other| match layout {
                Some(_) => other.model.clone().converted_with(layout),
                None => other.model.clone(),
            });
            let other =
                if scaled_inside.is_some() { other.map(|other| other.scaling_inside(scaled_inside)) } else { other };
            let verified = match (&other, &runtimes[..]) {
                (None, [runtime]) => {
                    let ours = OurKernels { model: &self.model, options: &self.options, job, backend };
                    job.compare_in_runtimes([&self.model; 2], inputs, [runtime, &ours])?
                }
                (Some(other), [first, second]) => {
                    job.compare_in_runtimes([&self.model, other], inputs, [first, second])?
                }
                (Some(other), _) => job.compare([&self.model, other], inputs, backend)?,
                (None, _) if against_cpu => job.check_against_cpu(&self.model, inputs, backend)?,
                (None, _) => self.verify_alone(job, inputs, expected, backend)?,
            };
            Ok((verified.json.to_string(), verified.text))
        })
    }

    fn gradient(&self, py: Python, of: &str, wrt: Vec<String>) -> PyResult<Self> {
        self.work(py, None, |job| {
            let gradient = job.gradient(&self.model, of, &wrt)?;
            Ok(Self::wrap(gradient, self.options.clone(), self.disk.clone()))
        })
    }

    fn explain<'py>(
        &self,
        py: Python<'py>,
        inputs: Option<Vec<Given>>,
        backend_name: Option<&str>,
        settings: &str,
        progress: OnProgress,
    ) -> PyResult<Vec<Taken<'py>>> {
        let maps = self.work(py, progress, |job| {
            let inputs = self.inputs(inputs)?;
            let backend = parse_backend(backend_name)?;
            let (maps, _summary) = job.explain(&self.model, inputs, backend, &parse_options(settings)?)?;
            arrays::widened(maps)
        })?;
        Ok(arrays::to_python(py, &maps))
    }

    fn trace<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        turn: Option<usize>,
        inputs: Option<Vec<Given>>,
        backend_name: Option<&str>,
    ) -> PyResult<Vec<Taken<'py>>> {
        let turns = self.work(py, None, |job| {
            let turns = job.trace(&self.model, name, turn, self.inputs(inputs)?, parse_backend(backend_name)?)?;
            let numbers = (0..).map(|number: usize| number.to_string());
            arrays::widened(numbers.zip(turns.tensors).collect())
        })?;
        Ok(arrays::to_python(py, &turns))
    }

    fn bench(
        &self,
        py: Python,
        inputs: Option<Vec<Given>>,
        backend_name: Option<&str>,
        float16: bool,
        threads: Option<usize>,
    ) -> PyResult<String> {
        self.work(py, None, |job| {
            watch::limit_threads(threads.unwrap_or(usize::MAX));
            to_json(&job.profile(&self.model, self.inputs(inputs)?, parse_backend(backend_name)?, float16)?)
        })
    }

    fn place(&self, py: Python, output: Option<PathBuf>) -> PyResult<String> {
        self.work(py, None, |job| to_json(&job.place(&self.model, &self.options, output.as_deref())?))
    }

    fn diff(&self, py: Python, other: &Self) -> PyResult<String> {
        self.work(py, None, |_| Ok(Comparison::new([&self.model, &other.model]).json().to_string()))
    }

    fn opt(&self, py: Python, passes: Vec<String>, dialect: Option<&str>) -> PyResult<String> {
        self.work(py, None, |_| {
            let dialect: Option<Dialect> = parse_options(&json!(dialect).to_string())?;
            let passes: Vec<&str> = passes.iter().map(String::as_str).collect();
            self.model.after_passes(&passes, dialect)
        })
    }
}
