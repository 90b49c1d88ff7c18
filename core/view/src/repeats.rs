//! Finds blocks that follow one another with the same ops, settings, sizes and wiring, and gathers each run of them.
//!
//! The units are put in running order, and each gets a hash. A run of blocks is then a repeat in that sequence.

use std::collections::HashMap;

use tensorlathe_format::source::Attr;

use crate::grouping::Grouping;
use crate::layer_kind::LayerKind;
use crate::layout::sort_indices;
use crate::outline::{Kind, ROOT};

/// A block is as long as the distance from its first unit to one of the next few that are like it.
const MOST_LENGTHS_TRIED: usize = 16;
/// A run is folded only if that takes this many boxes out of the picture.
const LEAST_SAVED: usize = 4;
/// The search ends once it has made this many comparisons for each unit, so that it takes linear time.
const STEPS_PER_UNIT: usize = 64;

/// The units in running order. Each vector has an entry for each. The first stands for all that is left out.
struct Sequence {
    units: Vec<usize>,
    hashes: Vec<u64>,
    /// The position of the next unit that has the same hash, or else 0.
    next_alike: Vec<usize>,
    /// The positions of the units that give its operands.
    sources: Vec<Vec<usize>>,
    /// How many earlier units have results that it or a later one takes.
    live_counts: Vec<usize>,
    steps_left: usize,
}

#[derive(Clone, Copy, Default)]
struct Run {
    start: usize,
    /// How many units a block has.
    length: usize,
    count: usize,
}

impl Run {
    fn end(self) -> usize {
        self.start + self.length * self.count
    }
}

/// Blocks whose nodes have different `severities` are not alike, so that no problem is folded away.
pub fn find_repeats(grouping: &mut Grouping, severities: &[u8]) {
    let mut sequence = Sequence::new(grouping, severities);
    let mut position = 1;
    while position < sequence.units.len() {
        let Some(run) = sequence.run_from(position) else {
            position += 1;
            continue;
        };
        let mut blocks = vec![];
        for members in sequence.units[run.start..run.end()].chunks(run.length) {
            let title = format!("Block {}", blocks.len() + 1);
            blocks.push(grouping.add_layer(LayerKind::Block, &title, members.to_vec()));
        }
        grouping.add_layer(LayerKind::Repeat, &format!("Block ×{}", run.count), blocks);
        position = run.end();
    }
}

impl Sequence {
    fn new(grouping: &Grouping, severities: &[u8]) -> Self {
        let outline = &*grouping.outline;
        let mut units = vec![ROOT];
        let mut positions = vec![0; outline.items.len()];
        for node in 0..outline.first_layer {
            // The mask that all blocks share may be made in the midst of the first.
            let unit = grouping.unit_of(node);
            let is_mask = outline.items[unit].layer == Some(LayerKind::Mask);
            if grouping.is_unit(unit) && outline.last_node(unit) == node && !is_mask {
                positions[unit] = units.len();
                units.push(unit);
            }
        }

        let count = units.len();
        let mut hashes = vec![0; count];
        let mut next_alike = vec![0; count];
        let mut sources = vec![vec![]; count];
        let mut last_uses: Vec<usize> = (0..count).collect();
        let mut first_with_hash = HashMap::<u64, usize>::new();
        for position in (1..count).rev() {
            hashes[position] = hash_of(grouping, units[position], severities);
            next_alike[position] = std::mem::replace(first_with_hash.entry(hashes[position]).or_default(), position);
            sources[position] = grouping.sources(units[position]);
            for source in &mut sources[position] {
                *source = positions[*source];
                last_uses[*source] = last_uses[*source].max(position);
            }
            if units[position] >= outline.first_layer {
                sort_indices(&mut sources[position], &|a, b| a.cmp(&b));
            }
        }
        let live_counts = live_counts(&last_uses);
        Self { units, hashes, next_alike, sources, live_counts, steps_left: STEPS_PER_UNIT * count }
    }

    /// The run worth folding that starts within a block's length of a position.
    fn run_from(&mut self, start: usize) -> Option<Run> {
        let mut best = Run::default();
        let mut spare_units = 0;
        let mut alike = start;
        for _ in 0..MOST_LENGTHS_TRIED {
            alike = self.next_alike[alike];
            if alike == 0 {
                break;
            }
            let length = alike - start;
            let pairs = self.hashes[start..].iter().zip(&self.hashes[alike..]).take(self.steps_left);
            let matched = pairs.take_while(|(earlier, later)| earlier == later).count();
            self.steps_left -= matched;
            let run = Run { start, length, count: 1 + matched / length };
            if run.count > 1 && run.end() > best.end() {
                best = run;
                spare_units = matched % length;
            }
        }
        // Where the repeat is longer than its whole blocks, they are cut where the fewest tensors pass. Of such places
        // the last is taken, since what comes before a run often ends as its blocks do.
        for later in start..=start + spare_units {
            if best.count > 1 && self.live_counts[later + best.length] <= self.live_counts[best.start + best.length] {
                best.start = later;
            }
        }
        best.count = 1 + (1..best.count).take_while(|&block| self.is_wired_alike(best, block)).count();
        ((best.count - 1) * best.length >= LEAST_SAVED).then_some(best)
    }

    /// Whether a block takes a result of the one before it, and is wired as that one is.
    fn is_wired_alike(&self, run: Run, block: usize) -> bool {
        let block_start = run.start + block * run.length;
        let mut follows_on = false;
        for position in block_start..block_start + run.length {
            // Units with the same hash have as many operands, but some may be fixed in only one.
            let earlier_sources = &self.sources[position - run.length];
            if earlier_sources.len() != self.sources[position].len() {
                return false;
            }
            for (&earlier, &source) in earlier_sources.iter().zip(&self.sources[position]) {
                let are_from_outside = earlier < run.start && source < block_start;
                if earlier + run.length != source && !are_from_outside {
                    return false;
                }
                follows_on |= (block_start - run.length..block_start).contains(&source);
            }
        }
        follows_on
    }
}

/// For each position, how many earlier units are last used there or later.
fn live_counts(last_uses: &[usize]) -> Vec<usize> {
    let mut ending_counts = vec![0; last_uses.len()];
    let mut counts = vec![0];
    for (position, &last_use) in last_uses.iter().enumerate() {
        ending_counts[last_use] += 1;
        counts.push(counts[position] + 1 - ending_counts[position]);
    }
    counts
}

struct Hash(u64);

impl Hash {
    fn add(&mut self, number: u64) {
        self.0 = (self.0.rotate_left(23) ^ number).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn add_text(&mut self, text: &str) {
        text.bytes().for_each(|byte| self.add(byte.into()));
    }

    fn add_attr(&mut self, attr: &Attr) {
        match attr {
            Attr::Text(text) => self.add_text(text),
            Attr::List(items) => items.iter().for_each(|item| self.add_attr(item)),
            _ => self.add(attr.as_float().unwrap_or(0.0).to_bits().into()),
        }
    }
}

/// A hash of a unit's ops and settings, and of the types of its weights and results. Free sizes all count as one.
/// The order of a layer's nodes does not count, since an exporter may give each block's branches in another.
fn hash_of(grouping: &Grouping, unit: usize, severities: &[u8]) -> u64 {
    let outline = &*grouping.outline;
    let mut sum: u64 = 0;
    for id in outline.nodes_of(unit) {
        let mut hash = Hash(0);
        let item = &outline.items[id];
        let (Kind::Node { graph, .. }, Some(node), false) = (item.kind, outline.node(id), item.has_children()) else {
            // A port, a branch or a loop is like nothing else.
            return id as u64;
        };
        hash.add(graph as u64);
        hash.add(severities[id].into());
        hash.add_text(&item.title);
        for (_, attr) in node.attrs.iter().filter(|(name, _)| !name.starts_with('_') && !name.ends_with("name")) {
            hash.add_attr(attr);
        }
        for &flow in item.inputs.iter().filter(|&&flow| !grouping.is_computed(flow)).chain(&item.outputs) {
            hash.add_text(outline.inferred(flow).and_then(|inferred| inferred.dtype).map_or("", |dtype| dtype.name()));
            for size in outline.dims(flow) {
                hash.add(size.known().unwrap_or(-1) as u64);
            }
        }
        sum = sum.wrapping_add(hash.0);
    }
    sum
}
