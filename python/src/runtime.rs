//! A format's own runtime, as the check sees it. `_runtimes.py` is the other side.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tensorlathe_cli::backend::Backend;
use tensorlathe_cli::inputs::Arrays;
use tensorlathe_cli::job::Job;
use tensorlathe_core::{Error, Model, OpenOptions, Result, Runtime, Tensor};

use crate::arrays::{self, Given};
use crate::watch::in_python;

#[derive(FromPyObject)]
pub struct OutsideRuntime {
    name: String,
    /// Takes the inputs, and the names of the inner tensors that are wanted or `None` for the outputs.
    exchange: Py<PyAny>,
}

impl OutsideRuntime {
    /// What the runtime raises is an error for the check to weigh. Ctrl+C is not.
    fn exchange(&self, inputs: &[(String, Tensor)], names: Option<&[&str]>) -> Result<Arrays> {
        let answer = in_python(|py| match self.exchange.call1(py, (arrays::taken(py, inputs), names)) {
            Ok(given) => given.extract::<Vec<Given>>(py).map(Ok),
            Err(raised) if raised.is_instance_of::<PyException>(py) => Ok(Err(raised.value(py).to_string())),
            Err(raised) => Err(raised),
        });
        let on_one_line = |message: String| Error::new(message.split_whitespace().collect::<Vec<_>>().join(" "));
        arrays::tensors(answer?.map_err(on_one_line)?)
    }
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

/// Stands on the other side, when one model is checked against its own runtime.
pub struct OurKernels<'a> {
    pub model: &'a Model,
    /// Those that the model was opened with.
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
        let mut options = self.options.clone();
        options.renames.clear();
        options.outputs = names.iter().map(ToString::to_string).collect();
        let part = self.model.edited(&options)?;
        let with_old_name = |(name, input): &(String, Tensor)| (self.options.old_name(name).to_string(), input.clone());
        let ports = part.inputs();
        let is_needed = |(name, _): &(String, Tensor)| ports.iter().any(|port| port.name == *name);
        self.outputs(&part, &inputs.iter().map(with_old_name).filter(is_needed).collect::<Arrays>())
    }
}
