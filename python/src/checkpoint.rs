//! Open weights that have no graph, and each job that can be done with them.

use std::path::PathBuf;

use pyo3::prelude::*;
use serde_json::json;
use tensorlathe_cli::checkpoint::Query;
use tensorlathe_cli::disk::Disk;
use tensorlathe_cli::job::Job;
use tensorlathe_core::Result;

use crate::arrays::{self, Taken};
use crate::errors::exception;
use crate::json::to_json;
use crate::watch::{Listener, watched};

type OnProgress = Option<Py<PyAny>>;

/// The engine's side of `tensorlathe.Checkpoint`. Each report is JSON.
#[pyclass(frozen, module = "tensorlathe._engine")]
pub struct Checkpoint {
    pub checkpoint: tensorlathe_cli::checkpoint::Checkpoint,
    /// The files that it was read from, which no result may replace.
    pub disk: Disk,
}

impl Checkpoint {
    fn work<T: Send>(
        &self,
        py: Python,
        progress: OnProgress,
        work: impl FnOnce(&Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        watched(py, progress, || work(&Job { disk: self.disk.for_later_work(), ..Job::new(&Listener) }))
    }
}

#[pymethods]
impl Checkpoint {
    /// Its name, its format and its tensors' names.
    fn summary(&self) -> String {
        let names: Vec<&str> = self.checkpoint.tensors.iter().map(|entry| entry.name.as_str()).collect();
        json!({ "name": self.checkpoint.name(), "format": self.checkpoint.format, "names": names }).to_string()
    }

    fn files(&self, py: Python) -> PyResult<Vec<PathBuf>> {
        self.disk.unchanged_inputs().map_err(|error| exception(py, &error))
    }

    /// Raises the error that says how to export a graph.
    fn refuse(&self, py: Python) -> PyResult<()> {
        Err(exception(py, &self.checkpoint.lacks_a_graph()))
    }

    fn inspect(&self, py: Python, search: Option<String>, statistics: bool) -> PyResult<String> {
        self.work(py, None, |job| to_json(&self.checkpoint.inspect(&Query { search, statistics }, &job.progress())?))
    }

    /// A tensor's elements, and whether its last axis holds the parts of complex numbers.
    fn weight<'py>(&self, py: Python<'py>, name: String) -> PyResult<(Vec<Taken<'py>>, bool)> {
        let (values, is_complex) = self.work(py, None, |_| {
            let entry = self.checkpoint.tensor(&name)?;
            Ok((arrays::widened(vec![(name, entry.values()?)])?, entry.dtype.starts_with("complex")))
        })?;
        Ok((arrays::to_python(py, &values), is_complex))
    }

    fn convert(&self, py: Python, output: PathBuf, progress: OnProgress) -> PyResult<String> {
        self.work(py, progress, |job| to_json(&job.convert_checkpoint(&self.checkpoint, &output)?))
    }

    /// Gives JSON and plain text.
    fn compare(&self, py: Python, other: &Self, progress: OnProgress) -> PyResult<(String, String)> {
        self.work(py, progress, |job| {
            let verified = job.compare_checkpoints([&self.checkpoint, &other.checkpoint])?;
            Ok((verified.json.to_string(), verified.text))
        })
    }
}
