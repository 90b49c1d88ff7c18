//! A format's own runtime, as the check sees it. `_runtimes.py` is the other side.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tensorlathe_cli::backend::Backend;
use tensorlathe_cli::inputs::Arrays;
use tensorlathe_cli::job::Job;
use tensorlathe_core::{Error, Model, OpenOptions, Result, Runtime, Tensor};

use crate::arrays::{self, Given};
use crate::watch::in_python;

/// A runtime that Python drives, such as ONNX Runtime.
#[derive(FromPyObject)]
pub struct OutsideRuntime {
    name: String,
    /// Takes the inputs, and the names of the inner tensors that are wanted or `None` for the outputs.
    exchange: Py<PyAny>,
}

/// What a call of the runtime came to.
enum Answer {
    Arrays(Vec<Given>),
    /// The message of the exception that it raised.
    Failure(String),
}

impl OutsideRuntime {
    /// An exception from the runtime becomes an error for the check to weigh. Ctrl+C stops the work instead.
    fn exchange(&self, inputs: &[(String, Tensor)], names: Option<&[&str]>) -> Result<Arrays> {
        let answer = in_python(|py| match self.exchange.call1(py, (arrays::to_python(py, inputs), names)) {
            Ok(outputs) => Ok(Answer::Arrays(outputs.extract(py)?)),
            Err(raised) if raised.is_instance_of::<PyException>(py) => {
                Ok(Answer::Failure(raised.value(py).to_string()))
            }
            Err(raised) => Err(raised),
        })?;
        match answer {
            Answer::Arrays(outputs) => arrays::from_python(outputs),
            Answer::Failure(message) => Err(Error::new(on_one_line(&message))),
        }
    }
}

fn on_one_line(message: &str) -> String {
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Runtime for OutsideRuntime {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn run(&self, inputs: &[(String, Tensor)]) -> Result<Arrays> {
        self.exchange(inputs, None)
    }

    fn inner_tensors(&self, inputs: &[(String, Tensor)], names: &[&str]) -> Result<Arrays> {
        self.exchange(inputs, Some(names))
    }
}

/// Tensorlathe's kernels as a runtime. They are the other side when one model is checked against its own runtime.
pub struct OurKernels<'a> {
    pub model: &'a Model,
    /// The options that the model was opened with.
    pub options: &'a OpenOptions,
    pub job: &'a Job<'a>,
    pub backend: Option<Backend>,
}

impl OurKernels<'_> {
    fn outputs(&self, model: &Model, inputs: &[(String, Tensor)]) -> Result<Arrays> {
        let mut runner = model.runner(self.job.accelerator(self.backend, false)?);
        Ok(pollster::block_on(runner.run(inputs, &|_| {}))?.outputs)
    }
}

impl Runtime for OurKernels<'_> {
    fn name(&self) -> String {
        "Tensorlathe".into()
    }

    fn run(&self, inputs: &[(String, Tensor)]) -> Result<Arrays> {
        self.outputs(self.model, inputs)
    }

    fn inner_tensors(&self, inputs: &[(String, Tensor)], names: &[&str]) -> Result<Arrays> {
        // The model is cut at the wanted tensors. That part uses the names in the file, and may need fewer inputs.
        let mut options = self.options.clone();
        options.renames.clear();
        options.outputs = names.iter().map(ToString::to_string).collect();
        let part = self.model.edited(&options)?;

        let ports = part.inputs();
        let mut needed_inputs = Arrays::new();
        for (name, tensor) in inputs {
            let old_name = self.options.old_name(name);
            if ports.iter().any(|port| port.name == old_name) {
                needed_inputs.push((old_name.to_string(), tensor.clone()));
            }
        }
        self.outputs(&part, &needed_inputs)
    }
}
