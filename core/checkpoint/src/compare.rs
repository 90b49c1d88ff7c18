//! Pairs the tensors of two checkpoints by their names, and compares each pair's elements.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tensorlathe_core::Verdict;
use tensorlathe_ir::{Result, list};
use tensorlathe_view::Status;

use crate::wording::counted;
use crate::{Checkpoint, Entry};

/// Elements are widened this many at a time, which are whole blocks of any type.
const CHUNK: usize = 1 << 16;
/// A wrapper puts at most this many parts before each name, as in `state_dict.module.`.
const MOST_PREFIX_PARTS: usize = 3;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Whether there are tensors, and both have the same ones: by name, type, shape and every bit.
    pub passed: bool,
    pub verdict: Verdict,
    pub summary: String,
    pub counts: Counts,
    /// The tensors that are not the same.
    pub weights: Vec<Difference>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub same: usize,
    pub changed: usize,
    pub removed: usize,
    pub added: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub status: Status,
    /// Its name in the first checkpoint, unless only the second has it.
    pub name: String,
    /// What differs, in words.
    pub change: String,
    /// How many elements differ. This and the next two are there if the values were compared.
    pub differing: Option<u64>,
    /// The largest difference between finite numbers.
    pub largest: Option<f64>,
    /// The norm of those differences, over that of the first tensor. There is none if that is 0.
    pub relative: Option<f64>,
}

impl Difference {
    fn new(status: Status, entry: &Entry, change: String) -> Self {
        Self { status, name: entry.name.clone(), change, differing: None, largest: None, relative: None }
    }
}

/// How far two tensors of one shape are apart.
#[derive(Default)]
struct Distance {
    differing: u64,
    /// The elements that are NaN or infinite in one, and something else in the other.
    not_finite: u64,
    largest: f64,
    squared_error: f64,
    squared_norm: f64,
}

impl Checkpoint {
    /// Reads both checkpoints' tensors, a pair at a time.
    pub fn compare(&self, other: &Self, progress: &dyn Fn(f32)) -> Result<Comparison> {
        let [prefix, other_prefix] = prefixes(self, other);
        let mut unpaired = by_name(other, other_prefix);
        let mut paired_names = HashSet::new();
        let mut counts = Counts::default();
        let mut weights = vec![];
        let all_bytes: f32 = self.tensors.iter().map(|entry| entry.bytes as f32).sum();
        let mut done_bytes = 0.0;
        for entry in &self.tensors {
            progress(done_bytes / all_bytes.max(1.0));
            done_bytes += entry.bytes as f32;
            let Some(counterpart) = entry.name.strip_prefix(prefix).and_then(|name| unpaired.remove(name)) else {
                counts.removed += 1;
                weights.push(Difference::new(Status::Removed, entry, entry.type_text()));
                continue;
            };
            paired_names.insert(&counterpart.name);
            match difference(entry, counterpart)? {
                Some(difference) => weights.push(difference),
                None => counts.same += 1,
            }
        }
        counts.changed = weights.len() - counts.removed;
        for entry in other.tensors.iter().filter(|entry| !paired_names.contains(&entry.name)) {
            counts.added += 1;
            weights.push(Difference::new(Status::Added, entry, entry.type_text()));
        }

        let mut notes = vec![];
        for (checkpoint, prefix) in [(self, prefix), (other, other_prefix)] {
            let name = checkpoint.name();
            if !prefix.is_empty() {
                notes.push(format!("The names in {name} are matched without the \"{prefix}\" that they start with."));
            }
            notes.extend(checkpoint.remark_on_unread().map(|remark| format!("In {name}, {remark}.")));
        }
        let verdict = if !weights.is_empty() || prefix != other_prefix {
            Verdict::Differ
        } else if counts.same == 0 || !notes.is_empty() {
            Verdict::Inconclusive
        } else {
            Verdict::Agree
        };
        let Counts { same, changed, removed, added } = counts;
        let summary = format!("{same} same, {changed} changed, {removed} removed, {added} added");
        Ok(Comparison { passed: verdict == Verdict::Agree, verdict, summary, counts, weights, notes })
    }
}

fn by_name<'a>(checkpoint: &'a Checkpoint, prefix: &str) -> HashMap<&'a str, &'a Entry> {
    checkpoint.tensors.iter().filter_map(|entry| Some((entry.name.strip_prefix(prefix)?, entry))).collect()
}

/// What to leave out of each side's names: nothing, unless leaving it out of one pairs more than twice as many.
fn prefixes<'a>(first: &'a Checkpoint, second: &'a Checkpoint) -> [&'a str; 2] {
    let (first_prefix, first_pairs, plain_pairs) = best_prefix(first, second);
    let (second_prefix, second_pairs, _) = best_prefix(second, first);
    if first_pairs.max(second_pairs) <= 2 * plain_pairs {
        ["", ""]
    } else if first_pairs >= second_pairs {
        [first_prefix, ""]
    } else {
        ["", second_prefix]
    }
}

/// The prefix without which the most of `wrapped`'s names are in `plain`; how many then are; and how many are as is.
fn best_prefix<'a>(wrapped: &'a Checkpoint, plain: &Checkpoint) -> (&'a str, usize, usize) {
    let names = by_name(plain, "");
    let mut pairs = HashMap::<&str, usize>::new();
    let mut best = "";
    for Entry { name, .. } in &wrapped.tensors {
        let ends = name.match_indices('.').take(MOST_PREFIX_PARTS).map(|(dot, _)| dot + 1);
        for end in [0].into_iter().chain(ends).filter(|&end| names.contains_key(&name[end..])) {
            let prefix = &name[..end];
            *pairs.entry(prefix).or_default() += 1;
            if pairs.get(prefix) > pairs.get(best) {
                best = prefix;
            }
        }
    }
    let count = |prefix| pairs.get(prefix).copied().unwrap_or_default();
    (best, count(best), count(""))
}

fn difference(first: &Entry, second: &Entry) -> Result<Option<Difference>> {
    let changed = |change: String| Difference::new(Status::Changed, first, change);
    let is_retyped = first.dtype != second.dtype;
    let mut clauses = vec![];
    if is_retyped {
        clauses.push(format!("{} → {}", first.dtype, second.dtype));
    }
    if first.shape != second.shape {
        clauses.push(format!("{} → {}", list(&first.shape), list(&second.shape)));
        return Ok(Some(changed(clauses.join("; "))));
    }
    // A quantized tensor's integers mean nothing without its scale.
    let numbers_in = |entry: &Entry| entry.number_type().filter(|_| !(is_retyped && entry.dtype.starts_with('q')));
    let per_element = [first, second].map(|entry| numbers_in(entry).map(|(_, count)| count));
    let are_comparable = per_element[0].is_some() && per_element[0] == per_element[1];
    if is_retyped && !are_comparable {
        return Ok(Some(changed(format!("{}; the values are not compared", clauses[0]))));
    }

    let mut distance = Distance::default();
    let mut are_bits_equal = true;
    let has_blocks = first.is_in_blocks() || second.is_in_blocks();
    // Blocks of two types have no pieces in common.
    let pieces = first.pieces(first.unit_bytes().max(second.unit_bytes())).filter(|_| !(has_blocks && is_retyped));
    for (start, count) in pieces {
        let pieces = [first.read(start, count)?, second.read(start, count)?];
        are_bits_equal &= pieces[0] == pieces[1];
        // Equal pieces count towards the norm only if another piece differs.
        let is_whole = count * first.unit_bytes() == first.bytes;
        if are_comparable && !has_blocks && (is_retyped || !are_bits_equal || !is_whole) {
            distance.add_pieces([first, second], pieces)?;
        }
    }
    if are_bits_equal && !is_retyped {
        return Ok(None);
    }
    if !are_comparable {
        return Ok(Some(changed(format!("the bytes differ; {} is not decoded", first.dtype))));
    }
    if has_blocks {
        distance.add_decoded([first, second])?;
    }
    clauses.push(distance.clause(first.count()));
    let Distance { differing, largest, .. } = distance;
    let relative = distance.relative();
    Ok(Some(Difference { differing: Some(differing), largest: Some(largest), relative, ..changed(clauses.join("; ")) }))
}

impl Distance {
    fn add_pieces(&mut self, entries: [&Entry; 2], pieces: [Bytes; 2]) -> Result<()> {
        let widths = entries.map(|entry| entry.unit_bytes() as usize);
        let has_one_type = entries[0].dtype == entries[1].dtype;
        let count = pieces[0].len() / widths[0];
        for start in (0..count).step_by(CHUNK) {
            let end = count.min(start + CHUNK);
            let bytes = [0, 1].map(|side| pieces[side].slice(start * widths[side]..end * widths[side]));
            let first = entries[0].numbers(bytes[0].clone())?.to_floats();
            let second = entries[1].numbers(bytes[1].clone())?.to_floats();
            let per_element = first.len() / (end - start);
            for (index, (first, second)) in first.chunks(per_element).zip(second.chunks(per_element)).enumerate() {
                let mut differs = false;
                for (&first, &second) in first.iter().zip(second) {
                    differs |= self.add_numbers(first, second);
                }
                // Bits also tell apart large integers, and zeros of either sign.
                let bits_of = |side: usize| &bytes[side][index * widths[side]..][..widths[side]];
                self.differing += u64::from(if has_one_type { bits_of(0) != bits_of(1) } else { differs });
            }
        }
        Ok(())
    }

    /// Compares by value alone, as it must where an element has no bits of its own.
    fn add_decoded(&mut self, entries: [&Entry; 2]) -> Result<()> {
        let count = entries[0].count();
        for start in (0..count).step_by(CHUNK) {
            let length = (count - start).min(CHUNK as u64);
            let first = entries[0].numbers_at(start, length)?.to_floats();
            let second = entries[1].numbers_at(start, length)?.to_floats();
            for (first, second) in first.into_iter().zip(second) {
                self.differing += u64::from(self.add_numbers(first, second));
            }
        }
        Ok(())
    }

    /// Gives whether the two differ.
    fn add_numbers(&mut self, first: f64, second: f64) -> bool {
        let differs = first != second && !(first.is_nan() && second.is_nan());
        if first.is_finite() && second.is_finite() {
            let error = (first - second).abs();
            self.largest = self.largest.max(error);
            self.squared_error += error * error;
            self.squared_norm += first * first;
        } else {
            self.not_finite += u64::from(differs);
        }
        differs
    }

    fn relative(&self) -> Option<f64> {
        Some((self.squared_error / self.squared_norm).sqrt()).filter(|ratio| ratio.is_finite())
    }

    fn clause(&self, count: u64) -> String {
        if self.differing == 0 {
            return "the values are equal".into();
        }
        let mut clause = format!("{} of {count} differ", self.differing);
        if self.largest > 0.0 {
            clause += &format!(", by up to {:.2e}", self.largest);
            clause.extend(self.relative().map(|relative| format!(" (relative error {relative:.2e})")));
        }
        if self.not_finite > 0 {
            clause += &format!("; {} NaN or infinite on one side", counted(self.not_finite as usize, "number"));
        }
        clause
    }
}
