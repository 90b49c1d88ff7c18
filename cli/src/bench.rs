//! Times a model, and gives the profile as text.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use tensorlathe_core::profile::{Profile, Timing};
use tensorlathe_core::{Model, Placement, Result};

use crate::backend::Backend;
use crate::inputs::{Arrays, given_or_seeded};
use crate::job::Job;
use crate::text::{self, Row, printable, table};

const SLOWEST_SHOWN: usize = 10;

impl Job<'_> {
    /// Times runs of a model, and each of its nodes. With no `inputs`, seeded ones are used.
    pub fn profile(
        &self,
        model: &Model,
        inputs: Option<Arrays>,
        backend: Option<Backend>,
        float16: bool,
    ) -> Result<Profile> {
        let inputs = given_or_seeded(inputs, model)?;
        let gpu = self.accelerator(backend, float16)?;
        let start = Instant::now();
        let elapsed_ms = move || start.elapsed().as_secs_f64() * 1e3;
        pollster::block_on(model.profile_on(&inputs, gpu, Rc::new(elapsed_ms)))
    }
}

pub(crate) fn profile_text(profile: &Profile) -> String {
    let Profile { median_ms, first_ms, runs, profile: nodes, placement, .. } = profile;
    let mut text = format!("{median_ms:.3} ms, the median of {runs} runs; the first took {first_ms:.1} ms\n");
    text += &format!("With {}; {}\n", profile.inputs.join(", "), text::placement(profile.gpu.as_deref(), placement));
    text += &traffic_line(profile);

    let total_ms: f64 = nodes.iter().map(|node| node.ms).sum();
    let mut ms_by_kernel = BTreeMap::<&str, f64>::new();
    for node in nodes {
        *ms_by_kernel.entry(&node.kernel).or_default() += node.ms;
    }
    text += &table("By kernel", slowest_first(ms_by_kernel.into_iter().collect(), total_ms));

    text += &table("Slowest nodes", slowest_nodes(nodes, total_ms));
    printable(&text)
}

/// A row for each of the slowest nodes, with the time of all its kernels.
fn slowest_nodes(timings: &[Timing], total_ms: f64) -> Vec<Row> {
    let mut by_node = BTreeMap::<&str, Timing>::new();
    for timing in timings {
        let sum = by_node.entry(&timing.node).or_insert_with(|| Timing { ms: 0.0, ..timing.clone() });
        sum.ms += timing.ms;
        if sum.fused.is_empty() {
            sum.fused.clone_from(&timing.fused);
        }
    }
    let mut sums: Vec<Timing> = by_node.into_values().collect();
    sums.sort_by(|first, second| second.ms.total_cmp(&first.ms));
    let row = |sum: &Timing| (sum.node.clone(), format!("{}  {}", time_and_share(sum.ms, total_ms), work_of(sum)));
    sums.iter().take(SLOWEST_SHOWN).map(row).collect()
}

/// A node's op, and the nodes that are fused with it. Those are named without their name scopes, which can be long.
fn work_of(Timing { op, fused, .. }: &Timing) -> String {
    let names: Vec<&str> = fused.iter().filter_map(|name| name.rsplit('/').next()).collect();
    if names.is_empty() { op.clone() } else { format!("{op}, with {}", names.join(", ")) }
}

fn time_and_share(ms: f64, total_ms: f64) -> String {
    format!("{ms:9.3} ms {:5.1}%", ms / total_ms * 100.0)
}

/// How much memory the kernels touch, and what passes to and from the GPU.
fn traffic_line(profile: &Profile) -> String {
    let megabytes = profile.profile.iter().map(|node| node.bytes as f64).sum::<f64>() / 1e6;
    let mut line = format!("Kernels read and write {megabytes:.1} MB");
    if profile.gpu.is_some() {
        let Placement { dispatches, readbacks, bytes_copied, .. } = profile.placement;
        line += &format!("; {dispatches} dispatches, {readbacks} readbacks, {bytes_copied} bytes copied");
    }
    line + "\n"
}

/// A row for each name, with its milliseconds and its share of the total.
fn slowest_first(mut times: Vec<(&str, f64)>, total_ms: f64) -> Vec<Row> {
    times.sort_by(|(_, first_ms), (_, second_ms)| second_ms.total_cmp(first_ms));
    times.into_iter().map(|(name, ms)| (name.into(), time_and_share(ms, total_ms))).collect()
}
