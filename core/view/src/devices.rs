//! Where each item runs, or where its file says that it should, how long it takes, and what else was measured of it.
//!
//! Each answer is a tint for each item: a byte that the page turns into a colour.

use std::collections::BTreeSet;

use tensorlathe_core::Device;
use tensorlathe_core::plan::Plan;
use tensorlathe_runtime::Timing;

use crate::View;
use crate::costs::heat_of;
use crate::outline::Flow;
use crate::outline::Item;

/// Stored device names past this many share the last colour.
pub const MOST_DEVICE_NAMES: usize = 6;
/// A signal-to-noise ratio of this many decibels or more has the first tint of the scale.
const CLEAN: f64 = 50.0;
const NO_TINT: u8 = 0;
/// The tint of a group whose nodes have several.
const MIXED: u8 = 255;

impl View {
    /// Each item's tint, or else the one that all within it share.
    fn shared_tints(&self, tint_of: impl Fn(usize) -> Option<u8>) -> Vec<u8> {
        let tints = (0..self.outline.items.len()).map(|item| tint_of(item).unwrap_or(NO_TINT)).collect();
        self.outline.roll_up(tints, |a, b| match (a, b) {
            (NO_TINT, tint) | (tint, NO_TINT) => tint,
            _ if a == b => a,
            _ => MIXED,
        })
    }

    fn planned_device<'a>(&self, plan: &'a Plan, item: usize) -> Option<&'a Device> {
        plan.devices.get(&self.outline.node(item)?.name)
    }

    /// For each item, 1 for the GPU and 2 for the CPU.
    #[inline(never)]
    pub fn placement_tints(&self, plan: &Plan) -> Vec<u8> {
        self.shared_tints(|item| {
            let device = self.planned_device(plan, item)?;
            Some(if *device == Device::Cpu { 2 } else { 1 })
        })
    }

    /// For each flow, whether it goes from one device to the other.
    #[inline(never)]
    pub fn transfers(&self, plan: &Plan) -> Vec<u8> {
        let is_transfer = |flow: &Flow| {
            let Some(source) = flow.producer.and_then(|producer| self.planned_device(plan, producer)) else {
                return false;
            };
            let mut destinations = flow.consumers.iter().filter_map(|&consumer| self.planned_device(plan, consumer));
            destinations.any(|destination| destination != source)
        };
        self.outline.flows.iter().map(|flow| is_transfer(flow).into()).collect()
    }

    fn stored_device(&self, item: usize) -> Option<&str> {
        let (_, device) = self.outline.node(item)?.attrs.iter().find(|(name, _)| name == "device")?;
        device.as_text()
    }

    /// The device names that a TensorFlow graph stores.
    #[inline(never)]
    pub fn device_names(&self) -> Vec<&str> {
        // Collecting into a set would sort first, and each kind of sort adds to the page's download.
        let mut names = BTreeSet::new();
        names.extend((0..self.outline.items.len()).filter_map(|item| self.stored_device(item)));
        names.into_iter().collect()
    }

    /// For each item, its stored device's number among the names, from 1 on.
    #[inline(never)]
    pub fn device_tints(&self) -> Vec<u8> {
        let names = self.device_names();
        self.shared_tints(|item| {
            let index = names.binary_search(&self.stored_device(item)?).ok()?;
            Some((index + 1).min(MOST_DEVICE_NAMES) as u8)
        })
    }

    /// For each item, 1 if a device's runtime takes it, 2 if it is left to the CPU, and 3 if it is refused. `misfits`
    /// has the names of the last two kinds, each with whether it is refused. A group has its worst node's.
    #[inline(never)]
    pub fn fit_tints(&self, misfits: &[(String, bool)]) -> Vec<u8> {
        let names = self.outline.by_name();
        let computes = |item| self.outline.node(item).is_some_and(|node| !node.inputs.is_empty());
        let mut tints: Vec<u8> = (0..self.outline.items.len()).map(|item| computes(item).into()).collect();
        for (name, is_refused) in misfits {
            if let Some(&item) = names.get(name.as_str()) {
                tints[item] = tints[item].max(if *is_refused { 3 } else { 2 });
            }
        }
        self.outline.roll_up(tints, u8::max)
    }

    /// From the first step of the scale at `CLEAN` decibels to the last at none.
    #[inline(never)]
    pub fn noise_tints(&self, ratios: &[(String, f64)]) -> Vec<u8> {
        self.scale_tints(ratios, |ratio| 1.0 - ratio / CLEAN)
    }

    /// `place` puts each node's figure on the scale, from 0 to 1. A group has its highest node's.
    #[inline(never)]
    pub fn scale_tints(&self, figures: &[(String, f64)], place: impl Fn(f64) -> f64) -> Vec<u8> {
        let names = self.outline.by_name();
        let mut tints = vec![0; self.outline.items.len()];
        for (name, figure) in figures {
            if let Some(&item) = names.get(name.as_str()) {
                tints[item] = (255.0 * place(*figure)).max(1.0) as u8;
            }
        }
        self.outline.roll_up(tints, u8::max)
    }

    /// Each figure is for the nodes of an outermost name scope, and the greatest is at the top of the scale.
    #[inline(never)]
    pub fn scope_tints(&self, figures: &[(String, f64)]) -> Vec<u8> {
        let greatest = figures.iter().map(|(_, figure)| *figure).fold(f64::MIN_POSITIVE, f64::max);
        let tint_of = |item: &Item| {
            let scope = item.name.split('/').next().filter(|_| item.is_node())?;
            let (_, figure) = figures.iter().find(|(name, _)| name == scope)?;
            Some((255.0 * figure / greatest).max(1.0) as u8)
        };
        self.outline.roll_up(self.outline.items.iter().map(|item| tint_of(item).unwrap_or(0)).collect(), u8::max)
    }

    /// For each item, how long it took, on the scale of `heat`.
    #[inline(never)]
    pub fn time_tints(&self, timings: &[Timing]) -> Vec<u8> {
        let names = self.outline.by_name();
        let mut times = vec![0.0; self.outline.items.len()];
        for timing in timings {
            if let Some(&item) = names.get(timing.node.as_str()) {
                times[item] += timing.ms;
            }
        }
        heat_of(&self.outline, &self.outline.roll_up(times, |a, b| a + b))
    }
}
