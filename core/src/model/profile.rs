//! Times a model's runs, and each node in one more.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::Result;
use tensorlathe_runtime::{Accelerator, Clock, Placement, Timing};

use super::Model;

/// Runs are timed for this long, within the bounds on their number.
const PATIENCE_MS: f64 = 2000.0;
const RUNS: std::ops::RangeInclusive<usize> = 3..=1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub median_ms: f64,
    pub least_ms: f64,
    /// With the preparation of weights and shaders.
    pub first_ms: f64,
    pub runs: usize,
    pub gpu: Option<String>,
    pub inputs: Vec<String>,
    /// That of the last timed run.
    pub placement: Placement,
    /// The time of the run in which each node was timed.
    pub profiled_ms: f64,
    pub profile: Vec<Timing>,
}

impl Model {
    /// Runs on seeded inputs.
    #[doc(hidden)]
    pub async fn profile(&self, gpu: Option<Rc<dyn Accelerator>>, clock: Clock) -> Result<Profile> {
        let inputs = self.sample_inputs()?.remove(0);
        let mut runner = self.runner(gpu.clone());
        let start = clock();
        let mut placement = runner.run(&inputs, &|_| {}).await?.placement;
        let first_ms = clock() - start;
        let deadline = clock() + PATIENCE_MS;
        let mut times = vec![];
        let mut first_failure = None;
        while times.len() < *RUNS.start() || (times.len() < *RUNS.end() && clock() < deadline) {
            first_failure = first_failure.or(placement.gpu_failure);
            let before = clock();
            placement = runner.run(&inputs, &|_| {}).await?.placement;
            times.push(clock() - before);
        }
        if let (Some(failure), None) = (first_failure, &placement.gpu_failure) {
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
