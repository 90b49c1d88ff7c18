//! Keeps a model's weights ready, and its state, from one run to the next.

use tensorlathe_cli::backend::Backend;
use tensorlathe_cli::console::Console;
use tensorlathe_cli::inputs::Arrays;
use tensorlathe_cli::job::Job;
use tensorlathe_core::{Model, Result, Runner};

use crate::watch::Listener;

/// The backend, and whether it may multiply in `float16`.
pub type Settings = (Option<Backend>, bool);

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
        let (backend, float16) = settings;
        let runner = model.runner(Job::new(&Listener).accelerator(backend, float16)?);
        Ok(Self { settings, runner, fallbacks: vec![] })
    }

    pub fn run(&mut self, inputs: &Arrays) -> Result<Arrays> {
        let run = pollster::block_on(self.runner.run(inputs, &|share| Listener.progress(share)))?;
        let fallbacks = run.placement.fallbacks();
        if fallbacks != self.fallbacks {
            fallbacks.iter().for_each(|fallback| Listener.warn(fallback));
            self.fallbacks = fallbacks;
        }
        Ok(run.outputs)
    }
}
