//! Times a model's runs, and each node in further ones.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{Result, Tensor};
pub use tensorlathe_runtime::Timing;
use tensorlathe_runtime::{Accelerator, Clock, Placement};

use super::run_steps::fused_steps;
use super::{Model, Runner};

/// Runs are timed for this long, within the bounds on their number.
const TIME_BUDGET_MS: f64 = 2000.0;
const RUN_COUNTS: RangeInclusive<usize> = 3..=1000;

/// A node's time is the median of its mean times in this many rounds. A browser's clock ticks only every 0.1 ms, so the
/// median of single runs would be a whole number of ticks, and mostly none.
const ROUNDS: usize = 5;
/// A model that is too slow to fill the time budget with that many gets fewer.
const ROUNDS_IF_SLOW: usize = 3;
/// A round lasts about this long, within the bounds on its number of runs.
const ROUND_MS: f64 = 100.0;
const RUNS_IN_A_ROUND: RangeInclusive<usize> = 1..=100;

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
    /// The median time of the runs in which each node was timed.
    pub profiled_ms: f64,
    /// The median times of the nodes. They add up to no more than `median_ms`.
    pub profile: Vec<Timing>,
}

/// The steps that share a node, a kernel and a device, which add up to one timing.
struct Tally {
    timing: Timing,
    /// Their time in a run, for each round.
    times: Vec<f64>,
}

/// Sorts the times.
fn median(times: &mut [f64]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

impl Model {
    /// Times the model on these inputs.
    #[doc(hidden)]
    pub async fn profile_on(
        &self,
        inputs: &[(String, Tensor)],
        gpu: Option<Rc<dyn Accelerator>>,
        clock: Clock,
    ) -> Result<Profile> {
        let mut runner = self.runner(gpu.clone());
        let start = clock();
        let mut placement = runner.run(inputs, &|_| {}).await?.placement;
        let first_ms = clock() - start;

        let deadline = clock() + TIME_BUDGET_MS;
        let mut times = vec![];
        let mut first_failure = None;
        while times.len() < *RUN_COUNTS.start() || (times.len() < *RUN_COUNTS.end() && clock() < deadline) {
            first_failure = first_failure.or(placement.gpu_failure);
            let before = clock();
            placement = runner.run(inputs, &|_| {}).await?.placement;
            times.push(clock() - before);
        }
        if let Some(failure) = first_failure
            && placement.gpu_failure.is_none()
        {
            placement.warnings.push(format!("some of these runs were on the CPU, since {failure}"));
        }
        let mean_ms = times.iter().sum::<f64>() / times.len() as f64;
        let median_ms = median(&mut times);

        let NodeTimes { mut timings, run_ms } = time_nodes(&mut runner, inputs, &clock, mean_ms).await?;
        fit_within(&mut timings, median_ms.min(run_ms));
        self.name_nodes(&mut timings, &runner);
        Ok(Profile {
            profiled_ms: run_ms,
            median_ms,
            least_ms: times[0],
            first_ms,
            runs: times.len(),
            gpu: gpu.map(|gpu| gpu.name()),
            inputs: inputs.iter().map(|(name, tensor)| format!("{name} {}", tensor.ty())).collect(),
            placement,
            profile: timings,
        })
    }

    /// Gives each timing its node's op, and the nodes that are fused with it.
    fn name_nodes(&self, timings: &mut [Timing], runner: &Runner) {
        let ops: HashMap<&str, &str> =
            self.source.graph.all_nodes().map(|node| (&*node.name, node.shown_op())).collect();
        let steps = runner.last_session().map_or(vec![], |session| fused_steps(&self.lowered.graph, session));
        let nodes_by_main: HashMap<&str, &[&str]> = steps.iter().map(|step| (step.main, &step.nodes[..])).collect();
        for timing in timings {
            timing.op = ops.get(&*timing.node).copied().unwrap_or("input or output").into();
            // A change of layout is a step of its own, under the name of the node that needs it.
            if !matches!(&*timing.kernel, "transpose" | "reshape") {
                let nodes = nodes_by_main.get(&*timing.node).copied().unwrap_or_default();
                timing.fused = nodes.iter().filter(|&&name| name != timing.node).map(ToString::to_string).collect();
            }
        }
    }
}

/// The median time of each node, and of the runs in which they were timed.
struct NodeTimes {
    timings: Vec<Timing>,
    run_ms: f64,
}

/// Times the nodes in several rounds of runs. `expected_ms` is how long a run takes.
async fn time_nodes(
    runner: &mut Runner,
    inputs: &[(String, Tensor)],
    clock: &Clock,
    expected_ms: f64,
) -> Result<NodeTimes> {
    let rounds = if expected_ms * ROUNDS as f64 > TIME_BUDGET_MS { ROUNDS_IF_SLOW } else { ROUNDS };
    let runs = ((ROUND_MS / expected_ms) as usize).clamp(*RUNS_IN_A_ROUND.start(), *RUNS_IN_A_ROUND.end());
    let mut run_times = Vec::new();
    let mut tallies = Vec::<Tally>::new();
    let mut positions = HashMap::new();
    for round in 0..rounds {
        let before = clock();
        let steps = runner.time_steps(inputs, clock.clone(), runs).await?;
        run_times.push((clock() - before) / runs as f64);
        for step in steps {
            let position =
                *positions.entry((step.node.clone(), step.kernel.clone(), step.on_gpu)).or_insert(tallies.len());
            if position == tallies.len() {
                tallies.push(Tally { timing: Timing { bytes: 0, ..step.clone() }, times: vec![0.0; rounds] });
            }
            tallies[position].times[round] += step.ms / runs as f64;
            tallies[position].timing.bytes += step.bytes;
        }
    }
    let timing_of = |Tally { timing, mut times }| Timing {
        ms: median(&mut times),
        bytes: timing.bytes / (rounds * runs) as u64,
        ..timing
    };
    Ok(NodeTimes { timings: tallies.into_iter().map(timing_of).collect(), run_ms: median(&mut run_times) })
}

/// Reading the clock at each step slows a run. If the nodes' times then pass the total, all shrink alike.
fn fit_within(timings: &mut [Timing], total_ms: f64) {
    let sum: f64 = timings.iter().map(|timing| timing.ms).sum();
    // A run that is shorter than a tick of the clock has the median 0, which bounds nothing.
    if sum > total_ms && total_ms > 0.0 {
        // The factor is rounded down, lest the new sum pass the total in its last digit.
        let factor = total_ms / sum * (1.0 - 1e-9);
        for timing in timings {
            timing.ms *= factor;
        }
    }
}
