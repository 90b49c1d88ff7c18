//! Times a model's runs, and each op in one more.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tensorlathe_core::exec::Timing;
use tensorlathe_core::{Accelerator, Model, Placement, Result};

/// Runs are timed for this long, within the bounds on their number.
const PATIENCE: Duration = Duration::from_secs(2);
const RUNS: std::ops::RangeInclusive<usize> = 3..=1000;
const SLOWEST_SHOWN: usize = 10;

pub struct Bench {
    gpu: Option<String>,
    inputs: Vec<String>,
    /// With the preparation of weights and shaders.
    first_ms: f64,
    /// In ascending order.
    runs_ms: Vec<f64>,
    placement: Placement,
    profiled_ms: f64,
    profile: Vec<Timing>,
}

pub async fn measure(model: &Model, gpu: Option<Rc<dyn Accelerator>>) -> Result<Bench> {
    let (inputs, mut runner, start) = (model.sample_inputs()?.remove(0), model.runner(gpu.clone()), Instant::now());
    let now = move || start.elapsed().as_secs_f64() * 1e3;
    let placement = runner.run(&inputs, &|_| {}).await?.placement;
    let (first_ms, deadline, mut runs_ms) = (now(), Instant::now() + PATIENCE, vec![]);
    while runs_ms.len() < *RUNS.start() || (runs_ms.len() < *RUNS.end() && Instant::now() < deadline) {
        let before = now();
        runner.run(&inputs, &|_| {}).await?;
        runs_ms.push(now() - before);
    }
    runs_ms.sort_by(f64::total_cmp);
    let (before, profile) = (now(), runner.profile(&inputs, Rc::new(now)).await?);
    let inputs = inputs.iter().map(|(name, tensor)| format!("{name} {}", tensor.ty())).collect();
    Ok(Bench {
        gpu: gpu.map(|gpu| gpu.name()),
        inputs,
        first_ms,
        runs_ms,
        placement,
        profiled_ms: now() - before,
        profile,
    })
}

impl Bench {
    fn median_ms(&self) -> f64 {
        self.runs_ms[self.runs_ms.len() / 2]
    }

    pub fn json(&self) -> Value {
        let Self { gpu, inputs, first_ms, runs_ms, placement, profiled_ms, profile } = self;
        json!({
            "median_ms": self.median_ms(), "least_ms": runs_ms[0], "first_ms": first_ms, "runs": runs_ms.len(),
            "gpu": gpu, "inputs": inputs, "placement": placement, "profiled_ms": profiled_ms, "profile": profile,
        })
    }

    pub fn text(&self) -> String {
        let (mut by_kernel, total) = (BTreeMap::<&str, f64>::new(), self.profile.iter().map(|own| own.ms).sum::<f64>());
        self.profile.iter().for_each(|own| *by_kernel.entry(own.kernel).or_default() += own.ms);
        let table = |title, mut rows: Vec<(&str, f64)>, most| {
            rows.sort_by(|a, b| b.1.total_cmp(&a.1));
            let row = |(name, ms): (&str, f64)| (name.into(), format!("{ms:9.3} ms {:5.1}%", ms / total * 100.0));
            crate::text::table(title, rows.into_iter().take(most).map(row).collect())
        };
        crate::text::printable(&format!(
            "{:.3} ms, the median of {} runs; the first took {:.1} ms\nWith {}; {}\n{}{}",
            self.median_ms(),
            self.runs_ms.len(),
            self.first_ms,
            self.inputs.join(", "),
            crate::text::placement(self.gpu.as_deref(), &self.placement),
            table("By kernel", by_kernel.into_iter().collect(), usize::MAX),
            table("Slowest nodes", self.profile.iter().map(|own| (own.node.as_str(), own.ms)).collect(), SLOWEST_SHOWN),
        ))
    }
}
