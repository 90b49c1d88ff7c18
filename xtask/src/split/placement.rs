//! Decides the part of each function and of each byte of data.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::plan::{MAIN, PartId, Plan};
use super::program::{Function, FunctionId, Program};
use super::references::{ItemId, References};

/// Longer functions are seldom the same by chance.
const MOST_MERGED_BYTES: usize = 400;

pub struct Placement {
    /// The part of each item.
    pub parts: Vec<PartId>,
    /// The pieces of data that no part needs.
    left_out: BTreeSet<ItemId>,
}

impl Placement {
    /// A pinned function goes to its part. Any other item goes to the last part that is loaded with all its users.
    ///
    /// Data is never pinned. That is what makes splitting it safe: whatever holds its address has it loaded.
    pub fn new(plan: &Plan, program: &Program, references: &References) -> Self {
        let mut pins: Vec<Option<PartId>> = vec![None; references.targets.len()];
        for (pin, function) in pins.iter_mut().zip(&program.functions) {
            *pin = plan.pin_of(function);
        }
        for &root in &references.roots {
            pins[root] = Some(MAIN);
        }
        for function in likely_merged(program, references) {
            pins[function] = pins[function].filter(|&part| part == MAIN);
        }
        Self::around(&pins, plan, references)
    }

    fn around(pins: &[Option<PartId>], plan: &Plan, references: &References) -> Self {
        let mut parts = pins.to_vec();
        let pinned = (0..pins.len()).filter(|&item| pins[item].is_some());
        spread(plan, references, pins, &mut parts, pinned.collect());
        // wasm-bindgen's JavaScript calls some functions by their slots, so nothing in the module refers to those.
        let unreached: Vec<ItemId> = (0..references.callees.len()).filter(|&item| parts[item].is_none()).collect();
        for &function in &unreached {
            parts[function] = Some(MAIN);
        }
        spread(plan, references, pins, &mut parts, unreached);
        let left_out = references.optional_data.iter().copied().filter(|&data| parts[data].is_none()).collect();
        Self { parts: parts.into_iter().map(|part| part.unwrap_or(MAIN)).collect(), left_out }
    }

    /// For each item, the parts of those that refer to it.
    fn parts_of_users(&self, references: &References) -> Vec<BTreeSet<PartId>> {
        let mut parts_of_users = vec![BTreeSet::new(); references.targets.len()];
        for (user, targets) in references.targets.iter().enumerate() {
            for &target in targets {
                parts_of_users[target].insert(self.parts[user]);
            }
        }
        parts_of_users
    }

    /// The part of each byte of memory up to `end`, if any needs it. Where pieces of data overlap, a byte is of both.
    pub fn parts_of_bytes(&self, plan: &Plan, references: &References, end: usize) -> Vec<Option<PartId>> {
        let bytes_of = |data: ItemId| {
            let addresses = references.addresses_of(data);
            addresses.start.min(end)..addresses.end.min(end)
        };
        let pieces = references.callees.len()..self.parts.len();
        // Bytes that no symbol covers stay in the main module.
        let mut parts_of_bytes = vec![Some(MAIN); end];
        for data in pieces.clone() {
            parts_of_bytes[bytes_of(data)].fill(None);
        }
        for data in pieces.filter(|data| !self.left_out.contains(data)) {
            let part = self.parts[data];
            for byte in &mut parts_of_bytes[bytes_of(data)] {
                *byte = Some(byte.map_or(part, |other| plan.shared_by(part, other)));
            }
        }
        parts_of_bytes
    }

    /// A line for each function: its part, its size, the parts that would fetch it, its module and its path.
    pub fn report(&self, plan: &Plan, program: &Program, references: &References) -> String {
        let parts_of_users = self.parts_of_users(references);
        let mut functions: Vec<(FunctionId, &Function)> = program.functions.iter().enumerate().collect();
        functions.retain(|(_, function)| function.original.is_none());
        functions.sort_by_key(|(id, function)| (self.parts[*id], std::cmp::Reverse(function.size())));
        let mut report = String::new();
        for (id, function) in functions {
            let part = self.parts[id];
            let fetchers = parts_of_users[id].iter().filter(|&&user| !plan.is_loaded_with(part, user));
            let fetchers: Vec<&str> = fetchers.map(|&user| plan.parts[user].name.as_str()).collect();
            let columns = [
                &plan.parts[part].name,
                &function.size().to_string(),
                &fetchers.join(","),
                &function.home(),
                &function.path(),
            ];
            _ = writeln!(report, "{}", columns.map(String::as_str).join("\t"));
        }
        report
    }
}

/// Hands the parts of the `changed` items on to what they refer to, until nothing changes.
fn spread(
    plan: &Plan,
    references: &References,
    pins: &[Option<PartId>],
    parts: &mut [Option<PartId>],
    mut changed: Vec<ItemId>,
) {
    while let Some(user) = changed.pop() {
        let Some(users_part) = parts[user] else { continue };
        for &target in references.targets[user].iter().filter(|&&target| pins[target].is_none()) {
            let part = Some(parts[target].map_or(users_part, |part| plan.shared_by(part, users_part)));
            if part != parts[target] {
                parts[target] = part;
                changed.push(target);
            }
        }
    }
}

/// The compiler merges functions that have the same code, under the name of one of them. If that name pinned them, a
/// TFLite model could fetch all of ONNX for one short rule. These are the short functions that may be such.
fn likely_merged(program: &Program, references: &References) -> Vec<FunctionId> {
    let mut users: Vec<BTreeSet<ItemId>> = vec![BTreeSet::new(); references.targets.len()];
    for (user, targets) in references.targets.iter().enumerate() {
        for &target in targets {
            users[target].insert(user);
        }
    }
    let is_likely_merged = |&function: &FunctionId| {
        // Readers may share the method that gives their tables of rules. Unpinned, it would take those into the main module.
        let is_shared = users[function].len() > 1 && !program.functions[function].path().contains("Reader>::");
        let may_be_shared = is_shared || references.targets[function].is_empty();
        let is_of_one_handler = program.functions[function].dropped_future().is_some();
        may_be_shared && !is_of_one_handler && program.functions[function].size() <= MOST_MERGED_BYTES
    };
    (0..program.functions.len()).filter(is_likely_merged).collect()
}
