//! Keeps a model's weights ready, and its state, from one run to the next.

use tensorlathe_cli::backend::Backend;
use tensorlathe_cli::console::Console;
use tensorlathe_cli::inputs::Arrays;
use tensorlathe_cli::job::Job;
use tensorlathe_core::{Model, Result, Runner};

use crate::watch::Listener;

/// What a runner is made for. A run that asks for anything else needs a new one.
#[derive(Clone, Copy, PartialEq)]
pub struct Settings {
    pub backend: Option<Backend>,
    /// Whether the GPU may multiply in `float16`.
    pub float16: bool,
}

/// A runner that a Python object can hold, and so any thread may use.
pub struct KeptRunner {
    pub settings: Settings,
    runner: Runner,
    /// What the last run warned of. A loop of runs says it once.
    fallbacks: Vec<String>,
}

// SAFETY: a runner is not `Send` only because it counts references without atomics. This one has a GPU of its own,
// whose job has been dropped, and it gives out nothing but tensors. So all of its counts move with it.
unsafe impl Send for KeptRunner {}

impl KeptRunner {
    pub fn new(model: &Model, settings: Settings) -> Result<Self> {
        let gpu = Job::new(&Listener).accelerator(settings.backend, settings.float16)?;
        let runner = model.runner(gpu);
        Ok(Self { settings, runner, fallbacks: vec![] })
    }

    pub fn run(&mut self, inputs: &Arrays) -> Result<Arrays> {
        let run = pollster::block_on(self.runner.run(inputs, &|share| Listener.progress(share)))?;
        let fallbacks = run.placement.fallbacks();
        if fallbacks != self.fallbacks {
            for fallback in &fallbacks {
                Listener.warn(fallback);
            }
            self.fallbacks = fallbacks;
        }
        Ok(run.outputs)
    }
}
