//! Matches the items of two models: by name, then by having the same weights, and then by their place beside items
//! that have matched.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Family;
use crate::outline::{Kind, Outline};

/// Only a constant with more elements than this tells which node it belongs to.
const LARGEST_COMMON_CONSTANT: u64 = 8;

/// For each item of each side, its match on the other.
#[inline(never)]
pub fn links(sides: [&Outline; 2], is_same_format: bool) -> [Vec<Option<usize>>; 2] {
    let links = sides.map(|outline| vec![None; outline.items.len()]);
    let mut matcher = Matcher { sides, links, pending: vec![], is_same_format };

    // Numbered names shift when a node is added, so a name counts for more if the op agrees.
    matcher.pair_by(|outline, item| Some((&outline.items[item].name, op_key(outline, item, is_same_format))));
    if is_same_format {
        matcher.pair_by(hash_of_weights);
    } else {
        matcher.pair_by(|outline, item| Some((stem(&outline.items[item].name), op_key(outline, item, is_same_format))));
    }
    matcher.spread(Spread::SameOp);

    // Weaker evidence: the name alone, the name of the first result, and being the only input or output left.
    matcher.pair_by(|outline, item| Some(outline.items[item].name.trim_end_matches(":0")));
    matcher.pair_by(|outline, item| Some(&outline.value(*outline.items[item].outputs.first()?).name));
    matcher.pair_by(|outline, item| outline.items[item].is_port().then_some(()));
    matcher.spread(Spread::SameOp);

    if is_same_format {
        matcher.pending = matcher.links[0].iter().enumerate().filter_map(|(a, &b)| Some([a, b?])).collect();
        matcher.spread(Spread::SameOpOrSole);
    }
    matcher.links
}

/// Which unmatched neighbours of a matched pair are paired in turn.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    /// Those of one op, in order.
    SameOp,
    /// Also the only ones on each side, whatever their ops.
    SameOpOrSole,
}

#[derive(Clone, Copy)]
enum Relation {
    Producers,
    Consumers,
    /// The regions of a branch or a loop, and the inputs of a region.
    Members,
}

/// What two nodes must share to count as the same op.
#[derive(PartialEq, Eq, Hash)]
enum OpKey<'a> {
    Name(&'a str),
    /// Formats name their ops differently, so between two of them only the families compare.
    Family(usize),
}

struct Matcher<'a> {
    sides: [&'a Outline; 2],
    links: [Vec<Option<usize>>; 2],
    /// Pairs whose neighbours are still to be looked at.
    pending: Vec<[usize; 2]>,
    is_same_format: bool,
}

/// Tells ports from nodes, and each kind of port from the other.
fn class(outline: &Outline, item: usize) -> std::mem::Discriminant<Kind> {
    std::mem::discriminant(&outline.items[item].kind)
}

impl<'a> Matcher<'a> {
    /// Matches an item of the first side with one of the second, if both are unmatched and of one class.
    fn pair(&mut self, a: usize, b: usize) {
        let are_unmatched = self.links[0][a].is_none() && self.links[1][b].is_none();
        if are_unmatched && class(self.sides[0], a) == class(self.sides[1], b) {
            self.links[0][a] = Some(b);
            self.links[1][b] = Some(a);
            self.pending.push([a, b]);
        }
    }

    /// Pairs the unmatched items whose key is the same on both sides, and that no other has.
    fn pair_by<K: Hash + Eq>(&mut self, key: impl Fn(&'a Outline, usize) -> Option<K>) {
        // A bucket holds each side's items of one key. They stay in the order of first sight, so the result repeats.
        let mut buckets = Vec::<[Vec<usize>; 2]>::new();
        let mut bucket_of = HashMap::<_, usize>::new();
        for (side, outline) in self.sides.into_iter().enumerate() {
            for item in (1..outline.items.len()).filter(|&item| self.links[side][item].is_none()) {
                let Some(key) = key(outline, item) else { continue };
                let bucket = *bucket_of.entry((class(outline, item), key)).or_insert(buckets.len());
                if bucket == buckets.len() {
                    buckets.push(Default::default());
                }
                buckets[bucket][side].push(item);
            }
        }
        for [first, second] in buckets {
            self.pair_if_sole(&first, &second);
        }
    }

    fn pair_if_sole(&mut self, first: &[usize], second: &[usize]) {
        if let [a] = *first
            && let [b] = *second
        {
            self.pair(a, b);
        }
    }

    /// Pairs the unmatched neighbours of the pending pairs, and then theirs, until none is left.
    fn spread(&mut self, spread: Spread) {
        while let Some([a, b]) = self.pending.pop() {
            for relation in [Relation::Producers, Relation::Consumers, Relation::Members] {
                let first = self.unmatched_neighbours(0, a, relation);
                let second = self.unmatched_neighbours(1, b, relation);
                if spread == Spread::SameOpOrSole {
                    self.pair_if_sole(&first, &second);
                }
                self.pair_same_ops(&first, &second);
            }
        }
    }

    fn unmatched_neighbours(&self, side: usize, item: usize, relation: Relation) -> Vec<usize> {
        let mut unmatched = neighbours(self.sides[side], item, relation);
        unmatched.retain(|&neighbour| self.links[side][neighbour].is_none());
        unmatched
    }

    /// Pairs each item of `first` with the next one of `second` that has its op.
    fn pair_same_ops(&mut self, first: &[usize], second: &[usize]) {
        let mut candidates = HashMap::<_, Vec<usize>>::new();
        for &b in second.iter().rev() {
            candidates.entry(op_key(self.sides[1], b, self.is_same_format)).or_default().push(b);
        }
        for &a in first {
            if let Some(b) = candidates.get_mut(&op_key(self.sides[0], a, self.is_same_format)).and_then(Vec::pop) {
                self.pair(a, b);
            }
        }
    }
}

/// `None` for a port or a group.
fn op_key(outline: &Outline, item: usize, is_same_format: bool) -> Option<OpKey<'_>> {
    let op = outline.node(item)?.op.as_str();
    Some(if is_same_format { OpKey::Name(op) } else { OpKey::Family(Family::of(op) as usize) })
}

fn neighbours(outline: &Outline, id: usize, relation: Relation) -> Vec<usize> {
    let item = &outline.items[id];
    let mut neighbours: Vec<usize> = match relation {
        Relation::Producers => item.inputs.iter().filter_map(|&flow| outline.flows[flow].producer).collect(),
        Relation::Consumers => item.outputs.iter().flat_map(|&flow| &outline.flows[flow].consumers).copied().collect(),
        Relation::Members if item.is_group() => {
            item.children.iter().copied().filter(|&child| outline.items[child].kind == Kind::Input).collect()
        }
        Relation::Members => item.children.clone(),
    };
    neighbours.dedup();
    neighbours
}

/// A hash of the bytes of an item's weights, if it has any.
fn hash_of_weights(outline: &Outline, item: usize) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    let mut has_weights = false;
    for constant in outline.items[item].inputs.iter().filter_map(|&flow| outline.constant(flow)) {
        if constant.count() > LARGEST_COMMON_CONSTANT
            && let Ok(tensor) = constant.tensor()
        {
            hasher.write(tensor.bytes());
            has_weights = true;
        }
    }
    has_weights.then(|| hasher.finish())
}

/// A name without what a conversion adds to it: `:0`, and a count such as `__2`.
fn stem(name: &str) -> &str {
    let name = name.trim_end_matches(":0");
    match name.rsplit_once("__") {
        Some((stem, count)) if count.parse::<u32>().is_ok() => stem,
        _ => name,
    }
}
