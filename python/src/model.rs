//! An open model, and each job that can be done with it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tensorlathe_cli::backend::Backend;
use tensorlathe_cli::disk::{Disk, Supplier};
use tensorlathe_cli::inputs::{Arrays, or_seeded};
use tensorlathe_cli::job::Job;
use tensorlathe_cli::verify::{self, Verified};
use tensorlathe_core::{DType, Dialect, Error, ImageLayout, OpenOptions, Result};

use crate::arrays::{self, Given, Taken};
use crate::errors::{exception, options, to_json};
use crate::runner::KeptRunner;
use crate::runtime::{OurKernels, OutsideRuntime};
use crate::watch::{self, Listener, in_python, watched};

type OnProgress = Option<Py<PyAny>>;

#[pyclass(frozen, module = "tensorlathe._engine")]
pub struct Model {
    model: tensorlathe_core::Model,
    options: OpenOptions,
    disk: Disk,
    input_types: HashMap<String, DType>,
    runner: Mutex<Option<KeptRunner>>,
}

#[derive(Deserialize)]
struct Verifying {
    backend: Option<Backend>,
    layout: Option<ImageLayout>,
    against_cpu: bool,
}

/// Arrays, or the file that holds them.
#[derive(FromPyObject)]
enum Expected {
    File(PathBuf),
    Arrays(Vec<Given>),
}

fn backend(name: Option<&str>) -> Result<Option<Backend>> {
    serde_json::from_value(name.into()).map_err(|error| Error::bad_option(error).within("backend"))
}

impl Model {
    fn of(model: tensorlathe_core::Model, options: OpenOptions, disk: Disk) -> Self {
        let report = model.overview();
        let ports = report.inputs.into_iter().chain(report.optional_inputs);
        let input_types = ports.filter_map(|port| Some((port.name, arrays::dtype(&port.dtype?)?))).collect();
        Self { model, options, disk, input_types, runner: Mutex::default() }
    }

    fn work<T: Send>(
        &self,
        py: Python,
        progress: OnProgress,
        work: impl FnOnce(&Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        watched(py, progress, || work(&Job { disk: self.disk.continued(), ..Job::new(&Listener) }))
    }

    fn inputs(&self, given: Option<Vec<Given>>) -> Result<Option<Arrays>> {
        let fitted = |(name, tensor)| match self.input_types.get(&name) {
            Some(&wanted) => Ok((name, arrays::fitted(tensor, wanted)?)),
            None => Ok((name, tensor)),
        };
        given.map(|given| arrays::tensors(given)?.into_iter().map(fitted).collect()).transpose()
    }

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
                job.check_run(&self.model, inputs, backend, Some((&path.to_string_lossy(), job.read_expected(&path)?)))
            }
            Some(Expected::Arrays(given)) => {
                job.check_run(&self.model, inputs, backend, Some(("expected", arrays::tensors(given)?)))
            }
        }
    }
}

#[pymethods]
impl Model {
    /// `decompositions` are names and texts. `supply` is called with the path of each side file before it is sought.
    #[new]
    fn open(
        py: Python,
        path: PathBuf,
        settings: &str,
        decompositions: Vec<(String, String)>,
        supply: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let supplier = supply.map(|supply| -> Supplier {
            Arc::new(move |side| _ = in_python(|py| supply.call1(py, (side,)).map(drop)))
        });
        watched(py, None, || {
            let mut options: OpenOptions = options(settings)?;
            for (name, text) in decompositions {
                options.add_decomposition(&name, text)?;
            }
            let job = Job::new(&Listener);
            let files = job.disk.model(&path, supplier, &|message| job.warn(message))?;
            Ok(Self::of(tensorlathe_core::Model::open(&files, &options)?, options, job.disk))
        })
    }

    /// Its name, its format, its ports and the options that it was opened with.
    fn summary(&self) -> String {
        let report = self.model.overview();
        json!({
            "name": self.model.name(),
            "format": report.format,
            "inputs": report.inputs,
            "outputs": report.outputs,
            "signatures": report.signatures,
            "options": self.options,
            "is_complete": self.model.is_complete(),
        })
        .to_string()
    }

    /// The files that it was read from or written to, if they are still the same.
    fn files(&self, py: Python) -> PyResult<Vec<PathBuf>> {
        self.disk.unchanged_inputs().map_err(|error| exception(py, &error))
    }

    fn inspect(&self, py: Python) -> PyResult<String> {
        self.work(py, None, |_| to_json(&self.model.inspect()))
    }

    fn convert(&self, py: Python, output: PathBuf, settings: &str, progress: OnProgress) -> PyResult<(Self, String)> {
        self.work(py, progress, |job| {
            let conversion = job.convert(&self.model, &output, &options(settings)?)?;
            // A large result still takes its weights from the source.
            let disk = self.disk.continued();
            let is_of_the_model =
                |path: &&Path| [output.as_path(), &output.with_added_extension("data")].contains(path);
            let paths = conversion.files.iter().map(|file| file.path.as_path());
            paths.filter(is_of_the_model).for_each(|path| disk.remember(path));
            let fields = to_json(&conversion)?;
            Ok((Self::of(conversion.model, OpenOptions::default(), disk), fields))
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
            let inputs = or_seeded(self.inputs(inputs)?, &self.model)?;
            let settings = (backend(backend_name)?, float16);
            // A run that was stopped has left the state as it was.
            let mut kept = self.runner.lock().unwrap_or_else(PoisonError::into_inner);
            let runner = match kept.as_mut() {
                Some(runner) if runner.settings == settings => runner,
                _ => kept.insert(KeptRunner::new(&self.model, settings)?),
            };
            arrays::widened(runner.run(&inputs)?)
        })?;
        Ok(arrays::taken(py, &outputs))
    }

    fn reset(&self, py: Python) {
        py.detach(|| *self.runner.lock().unwrap_or_else(PoisonError::into_inner) = None);
    }

    fn read_inputs<'py>(&self, py: Python<'py>, path: PathBuf, media: &str) -> PyResult<Vec<Taken<'py>>> {
        let inputs =
            self.work(py, None, |job| arrays::widened(job.read_inputs(&self.model, &path, &options(media)?)?))?;
        Ok(arrays::taken(py, &inputs))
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
            let Verifying { backend, layout, against_cpu } = options(settings)?;
            let inputs = self.inputs(inputs)?;
            // A result knows the layout that it was converted with.
            let other = other.map(|other| match layout {
                Some(_) => other.model.clone().converted_with(layout),
                None => other.model.clone(),
            });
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
            Ok(Self::of(job.gradient(&self.model, of, &wrt)?, self.options.clone(), self.disk.clone()))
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
            let (maps, _) =
                job.explain(&self.model, self.inputs(inputs)?, backend(backend_name)?, &options(settings)?)?;
            arrays::widened(maps)
        })?;
        Ok(arrays::taken(py, &maps))
    }

    fn bench(&self, py: Python, backend_name: Option<&str>, float16: bool, threads: Option<usize>) -> PyResult<String> {
        self.work(py, None, |job| {
            watch::limit_threads(threads.unwrap_or(usize::MAX));
            to_json(&job.profile(&self.model, backend(backend_name)?, float16)?)
        })
    }

    fn place(&self, py: Python, output: Option<PathBuf>) -> PyResult<String> {
        self.work(py, None, |job| to_json(&job.place(&self.model, &self.options, output.as_deref())?))
    }

    fn diff(&self, py: Python, other: &Self) -> PyResult<String> {
        use tensorlathe_cli::json::{diff, diff_of};
        self.work(py, None, |_| Ok(diff(&diff_of([&self.model, &other.model])).to_string()))
    }

    fn opt(&self, py: Python, passes: Vec<String>, dialect: Option<&str>) -> PyResult<String> {
        self.work(py, None, |_| {
            let dialect: Option<Dialect> = options(&json!(dialect).to_string())?;
            self.model.after_passes(&passes.iter().map(String::as_str).collect::<Vec<_>>(), dialect)
        })
    }
}
