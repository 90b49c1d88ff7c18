//! Times a model's runs, and each node in one more.

use std::ops::RangeInclusive;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::Result;
use tensorlathe_runtime::{Accelerator, Clock, Placement, Timing};

use super::Model;

/// Runs are timed for this long, within the bounds on their number.
const TIME_BUDGET_MS: f64 = 2000.0;
const RUN_COUNTS: RangeInclusive<usize> = 3..=1000;

/// How long a model's runs take, and where that time goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub median_ms: f64,
    pub least_ms: f64,
    /// The time of the first run, which also prepares the weights and the shaders.
    pub first_ms: f64,
    /// How many runs the median and the least time come from.
    pub runs: usize,
    pub gpu: Option<String>,
    /// The name and type of each input.
    pub inputs: Vec<String>,
    /// Where the ops of the last timed run ran.
    pub placement: Placement,
    /// The time of the run in which each node was timed.
    pub profiled_ms: f64,
    pub profile: Vec<Timing>,
}

impl Model {
    /// Times the model on seeded inputs.
    #[doc(hidden)]
    pub async fn profile(&self, gpu: Option<Rc<dyn Accelerator>>, clock: Clock) -> Result<Profile> {
        let inputs = self.sample_inputs()?.remove(0);
        let mut runner = self.runner(gpu.clone());
        let start = clock();
        let mut placement = runner.run(&inputs, &|_| {}).await?.placement;
        let first_ms = clock() - start;

        let deadline = clock() + TIME_BUDGET_MS;
        let mut times = vec![];
        let mut first_failure = None;
        while times.len() < *RUN_COUNTS.start() || (times.len() < *RUN_COUNTS.end() && clock() < deadline) {
            first_failure = first_failure.or(placement.gpu_failure);
            let before = clock();
            placement = runner.run(&inputs, &|_| {}).await?.placement;
            times.push(clock() - before);
        }
        if let Some(failure) = first_failure
            && placement.gpu_failure.is_none()
        {
            placement.warnings.push(format!("some of these runs were on the CPU, since {failure}"));
        }
        times.sort_by(f64::total_cmp);

        let before = clock();
        let profile = runner.profile(&inputs, clock.clone()).await?;
        Ok(Profile {
            profiled_ms: clock() - before,
            median_ms: times[times.len() / 2],
            least_ms: times[0],
            first_ms,
            runs: times.len(),
            gpu: gpu.map(|gpu| gpu.name()),
            inputs: inputs.iter().map(|(name, tensor)| format!("{name} {}", tensor.ty())).collect(),
            placement,
            profile,
        })
    }
}
