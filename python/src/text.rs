//! A language model's tokenizer and generator, which Python keeps from one call to the next.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use tensorlathe_cli::job::Job;
use tensorlathe_core::{Files, Result};
use tensorlathe_language::{attention, generate, tokenizer};

use crate::arrays::{self, Taken};
use crate::json::{parse_options, to_json};
use crate::model::{Model, OnProgress, parse_backend, side_file_supplier};
use crate::watch::{self, watched};

/// A model's path, if it has one, and the function that fetches the files beside it.
#[derive(FromPyObject)]
pub struct Place(Option<PathBuf>, Option<Py<PyAny>>);

impl Place {
    /// The files among which the model's tokenizer is sought.
    pub fn files(&self, job: &Job) -> Result<Files> {
        let Self(Some(path), supply) = self else { return Ok(Files::default()) };
        let supply = supply.as_ref().map(|supply| Python::attach(|py| supply.clone_ref(py)));
        job.tokenizer_files(path, supply.map(side_file_supplier))
    }
}

#[pyclass(frozen, module = "tensorlathe._engine")]
pub struct Tokenizer {
    tokenizer: tokenizer::Tokenizer,
    files: Files,
}

#[pymethods]
impl Tokenizer {
    #[new]
    fn new(py: Python, model: &Model, place: Place) -> PyResult<Self> {
        model.work(py, None, |job| {
            let files = place.files(job)?;
            Ok(Self { tokenizer: tokenizer::Tokenizer::of(&model.model, &files)?, files })
        })
    }

    fn inputs<'py>(&self, py: Python<'py>, model: &Model, texts: Vec<String>) -> PyResult<Vec<Taken<'py>>> {
        let inputs = model.work(py, None, |job| {
            arrays::widened(job.sentence_inputs(&model.model, &self.files, &self.tokenizer, &texts)?)
        })?;
        Ok(arrays::to_python(py, &inputs))
    }

    fn attention(
        &self,
        py: Python,
        model: &Model,
        tokens: Vec<u32>,
        layer: usize,
        backend_name: Option<&str>,
    ) -> PyResult<String> {
        model.work(py, None, |job| {
            let gpu = job.accelerator(parse_backend(backend_name)?, false)?;
            to_json(&pollster::block_on(attention::of_layer(&model.model, &self.tokenizer, &tokens, layer, gpu))?)
        })
    }

    fn encode(&self, py: Python, text: &str) -> PyResult<Vec<u32>> {
        watched(py, None, || self.tokenizer.encode(text))
    }
}

struct Movable(generate::Generator);

// SAFETY: a generator is not `Send` only because it counts references without atomics. This one has a clock and a GPU
// that nothing else has, since their job has been dropped, and it gives out nothing but plain data.
unsafe impl Send for Movable {}

#[pyclass(frozen, module = "tensorlathe._engine")]
pub struct Generator(Mutex<Movable>);

impl Generator {
    /// Work that was stopped poisons the lock, but has only ended its answer.
    fn lock(&self) -> MutexGuard<'_, Movable> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Generator {
    #[new]
    fn new(py: Python, model: &Model, place: Place, backend_name: Option<&str>) -> PyResult<Self> {
        model.work(py, None, |job| {
            let generator = job.generator(&model.model, &place.files(job)?, parse_backend(backend_name)?)?;
            Ok(Self(Mutex::new(Movable(generator))))
        })
    }

    fn start(
        &self,
        py: Python,
        prompt: &str,
        settings: &str,
        threads: Option<usize>,
        progress: OnProgress,
    ) -> PyResult<()> {
        watched(py, progress, || {
            watch::limit_threads(threads.unwrap_or(usize::MAX));
            let job = Job::new(&watch::Listener);
            let generator = &mut self.lock().0;
            pollster::block_on(generator.start(prompt, &parse_options(settings)?, &job.progress()))?;
            generator.generated().warnings.iter().for_each(|warning| job.warn(warning));
            Ok(())
        })
    }

    /// Gives the next token, which is `null` after the last.
    fn step(&self, py: Python, threads: Option<usize>) -> PyResult<String> {
        watched(py, None, || {
            watch::limit_threads(threads.unwrap_or(usize::MAX));
            to_json(&pollster::block_on(self.lock().0.step())?)
        })
    }

    fn generated(&self, py: Python) -> PyResult<String> {
        watched(py, None, || to_json(self.lock().0.generated()))
    }
}
