//! Times a model, and gives the profile as text.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use tensorlathe_core::profile::Profile;
use tensorlathe_core::{Model, Result};

use crate::backend::Backend;
use crate::job::Job;
use crate::text::{placement, printable, table};

const SLOWEST_SHOWN: usize = 10;

impl Job<'_> {
    pub fn profile(&self, model: &Model, backend: Option<Backend>, float16: bool) -> Result<Profile> {
        let gpu = self.accelerator(backend, float16)?;
        let start = Instant::now();
        pollster::block_on(model.profile(gpu, Rc::new(move || start.elapsed().as_secs_f64() * 1e3)))
    }
}

pub(crate) fn text(own: &Profile) -> String {
    let mut by_kernel = BTreeMap::<&str, f64>::new();
    let total = own.profile.iter().map(|node| node.ms).sum::<f64>();
    own.profile.iter().for_each(|node| *by_kernel.entry(&node.kernel).or_default() += node.ms);
    let table = |title, mut rows: Vec<(&str, f64)>, most| {
        rows.sort_by(|a, b| b.1.total_cmp(&a.1));
        let row = |(name, ms): (&str, f64)| (name.into(), format!("{ms:9.3} ms {:5.1}%", ms / total * 100.0));
        table(title, rows.into_iter().take(most).map(row).collect())
    };
    let run = &own.placement;
    let megabytes = own.profile.iter().map(|node| node.bytes as f64).sum::<f64>() / 1e6;
    let traffic = own.gpu.as_ref().map_or(String::new(), |_| {
        format!("; {} dispatches, {} readbacks, {} bytes copied", run.dispatches, run.readbacks, run.bytes_copied)
    });
    printable(&format!(
        "{:.3} ms, the median of {} runs; the first took {:.1} ms\nWith {}; {}\n\
         Kernels read and write {megabytes:.1} MB{traffic}\n{}{}",
        own.median_ms,
        own.runs,
        own.first_ms,
        own.inputs.join(", "),
        placement(own.gpu.as_deref(), run),
        table("By kernel", by_kernel.into_iter().collect(), usize::MAX),
        table("Slowest nodes", own.profile.iter().map(|node| (node.node.as_str(), node.ms)).collect(), SLOWEST_SHOWN),
    ))
}
