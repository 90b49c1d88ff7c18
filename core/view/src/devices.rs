//! Where each item runs, or where its file says that it should, how long it takes, and what else was measured of it.

use std::collections::BTreeSet;

use tensorlathe_core::Device;
use tensorlathe_core::plan::Plan;
use tensorlathe_runtime::Timing;

use crate::View;
use crate::costs::heat_of;

/// Stored device names past this many share the last colour.
pub const MOST_DEVICE_NAMES: usize = 6;
const CLEAN: f64 = 50.0;
/// The tint of a group whose nodes have several.
const MIXED: u8 = 255;

impl View {
    /// Each item's own tint, or else the one that all within it share. 0 is none.
    fn shared_tints(&self, own: impl Fn(usize) -> Option<u8>) -> Vec<u8> {
        let tints = (0..self.outline.items.len()).map(|item| own(item).unwrap_or(0)).collect();
        self.outline.roll_up(tints, |a, b| if a == b || a.min(b) == 0 { a.max(b) } else { MIXED })
    }

    /// For each item, 1 for the GPU and 2 for the CPU.
    pub fn placement_tints(&self, plan: &Plan) -> Vec<u8> {
        self.shared_tints(|item| Some(1 + u8::from(*plan.devices.get(&self.outline.node(item)?.name)? == Device::Cpu)))
    }

    /// For each flow, whether it goes from one device to the other.
    pub fn transfers(&self, plan: &Plan) -> Vec<u8> {
        let device = |item: usize| plan.devices.get(&self.outline.node(item)?.name);
        let crosses = |giver: usize, user: usize| device(giver).zip(device(user)).is_some_and(|(a, b)| a != b);
        let flows = self.outline.flows.iter();
        flows
            .map(|flow| flow.giver.is_some_and(|giver| flow.users.iter().any(|&user| crosses(giver, user))).into())
            .collect()
    }

    fn stored_device(&self, item: usize) -> Option<&str> {
        self.outline.node(item)?.attrs.iter().find(|(name, _)| name == "device")?.1.as_text()
    }

    /// The device names that a TensorFlow graph stores.
    pub fn device_names(&self) -> Vec<&str> {
        let names: BTreeSet<&str> = (0..self.outline.items.len()).filter_map(|item| self.stored_device(item)).collect();
        names.into_iter().collect()
    }

    /// For each item, its stored device's number among the names, from 1 on.
    pub fn device_tints(&self) -> Vec<u8> {
        let names = self.device_names();
        let number = |name| names.binary_search(&name).ok().map(|at| (at + 1).min(MOST_DEVICE_NAMES) as u8);
        self.shared_tints(|item| number(self.stored_device(item)?))
    }

    /// From the first step of the scale at `CLEAN` decibels to the last at none.
    pub fn noise_tints(&self, ratios: &[(String, f64)]) -> Vec<u8> {
        self.scale_tints(ratios, |ratio| 1.0 - ratio / CLEAN)
    }

    /// `place` puts each node's figure on the scale, from 0 to 1. A group has its highest node's.
    pub fn scale_tints(&self, figures: &[(String, f64)], place: impl Fn(f64) -> f64) -> Vec<u8> {
        let names = self.outline.by_name();
        let mut tints = vec![0; self.outline.items.len()];
        for (name, figure) in figures {
            let tint = (255.0 * place(*figure)).max(1.0) as u8;
            names.get(name.as_str()).into_iter().for_each(|&item| tints[item] = tint);
        }
        self.outline.roll_up(tints, u8::max)
    }

    pub fn time_tints(&self, timings: &[Timing]) -> Vec<u8> {
        let names = self.outline.by_name();
        let mut times = vec![0.0; self.outline.items.len()];
        for timing in timings {
            names.get(timing.node.as_str()).into_iter().for_each(|&item| times[item] += timing.ms);
        }
        heat_of(&self.outline, &self.outline.roll_up(times, |a, b| a + b))
    }
}
