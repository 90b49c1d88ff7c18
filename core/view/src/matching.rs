//! Matches the items of two models.
//!
//! Convolutions and matmuls go by their weights, which survive fusion, quantization and a change of format. Other items go by
//! name, by having the same weights, and by their place beside items that have matched.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use tensorlathe_core::products::{Evidence, Pairing, Product, Weights, pairings, products};
use tensorlathe_ir::DType;
use tensorlathe_ir::prim::Prim;

use crate::Family;
use crate::matching_effects::{OTHER, PRODUCT, Work};
use crate::outline::{Kind, Outline};

/// Only a constant with more elements than this tells which node it belongs to.
const LARGEST_COMMON_CONSTANT: u64 = 8;
/// A neighbour is sought past at most this many light nodes.
pub const LONGEST_CHAIN: usize = 12;
/// The search past other nodes ends once it has come upon this many.
const MOST_PASSED: usize = 16;

/// Which items of two models belong together. Each vector has an entry for each item of its side.
pub struct Matching<'a> {
    pub work: [Work<'a>; 2],
    /// Each item's match on the other side.
    pub links: [Vec<Option<usize>>; 2],
    /// For a node that the other side has fused into another, that other node's match on this side.
    pub hosts: [Vec<Option<usize>>; 2],
    /// What is known of each convolution or matmul that has been paired as one.
    pub layers: [Vec<Option<Layer>>; 2],
    pub is_same_format: bool,
    /// Pairs whose neighbours are still to be looked at.
    pending: Vec<[usize; 2]>,
}

/// A node's convolution or matmul, beside its counterpart.
#[derive(Clone, Copy)]
pub struct Layer {
    /// The element type that its weights are stored in.
    pub dtype: Option<DType>,
    pub has_equal_weights: bool,
    /// Whether its weights have nothing to do with its counterpart's.
    pub has_unrelated_weights: bool,
    /// Whether both give as many elements.
    pub gives_as_much: bool,
}

impl<'a> Matching<'a> {
    #[inline(never)]
    pub fn new(sides: [&'a Outline; 2]) -> Self {
        let mut matching = Self {
            work: sides.map(Work::new),
            links: sides.map(|outline| vec![None; outline.items.len()]),
            hosts: sides.map(|outline| vec![None; outline.items.len()]),
            layers: sides.map(|outline| vec![None; outline.items.len()]),
            is_same_format: std::ptr::eq(sides[0].model.dialect(), sides[1].model.dialect()),
            pending: vec![],
        };
        matching.match_all();
        matching
    }

    /// Goes from the strongest evidence to the weakest.
    fn match_all(&mut self) {
        let products = self.work.each_ref().map(|work| products(&work.outline.model.lowered));
        let pairings = pairings([&products[0], &products[1]]);
        let pair_products = |matching: &mut Self, evidence: &[Evidence]| {
            for pairing in pairings.iter().filter(|pairing| evidence.contains(&pairing.evidence)) {
                matching.pair_products(&products, pairing);
            }
        };
        pair_products(self, &[Evidence::UniqueWeights]);

        // Numbered names shift when a node is added, so a name counts for more if the op agrees.
        if self.is_same_format {
            self.pair_by(|matching, side, item| Some((matching.name(side, item), matching.op_key(side, item))));
        }
        pair_products(self, &[Evidence::SharedWeights]);
        if self.is_same_format {
            self.pair_by(|matching, side, item| hash_of_weights(matching.work[side].outline, item));
        } else {
            self.pair_by(|matching, side, item| Some((stem(matching.name(side, item)), matching.op_key(side, item))));
        }
        self.spread(Spread::SameOp);
        pair_products(self, &[Evidence::Order, Evidence::OrderDespiteWeights]);
        self.spread(Spread::SameOp);
        self.spread_from_all(Spread::PastLightNodes);

        if !self.is_same_format {
            self.spread_from_all(Spread::PastAnyNodes);
            self.spread_from_all(Spread::PastLightNodes);
        }
        self.pair_by(Self::origin_of_output);

        // Being the only input or output left, the name alone, and the name of the first result.
        self.pair_by(|matching, side, item| matching.work[side].outline.items[item].is_port().then_some(()));
        self.spread(Spread::PastLightNodes);
        for pairing in &pairings {
            self.note_layer(&products, pairing);
        }
        self.find_fused();
        self.pair_by(|matching, side, item| Some(matching.name(side, item).trim_end_matches(":0")));
        self.pair_by(|matching, side, item| {
            let outline = matching.work[side].outline;
            Some(&outline.value(*outline.items[item].outputs.first()?).name)
        });
        self.spread(Spread::SameOp);
        if self.is_same_format {
            self.spread_from_all(Spread::SameOpOrSole);
        }
    }
}

/// Which unmatched neighbours of a matched pair are paired in turn.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    /// Those of one op, in order.
    SameOp,
    /// The same, where a light node that has no match also stands for its neighbours.
    PastLightNodes,
    /// Those of one op that are not light, past a few nodes that the formats spell out differently.
    PastAnyNodes,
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
    /// Formats name their ops differently, so between two of them it is the main work that compares.
    Work(u32),
    /// Where that is not known, the family does.
    Family(usize),
    /// The family of a node that only does arithmetic on sizes or constants.
    Arithmetic(usize),
    /// For a node that has no primitives, its op without capitals and underscores.
    Spelling(String),
}

/// Tells ports from nodes, and each kind of port from the other.
fn class(outline: &Outline, item: usize) -> std::mem::Discriminant<Kind> {
    std::mem::discriminant(&outline.items[item].kind)
}

impl<'a> Matching<'a> {
    fn name(&self, side: usize, item: usize) -> &'a str {
        &self.work[side].outline.items[item].name
    }

    /// `None` for a port or a group.
    fn op_key(&self, side: usize, item: usize) -> Option<OpKey<'a>> {
        let work = &self.work[side];
        let op = work.outline.node(item)?.op.as_str();
        Some(match work.effects[item] {
            _ if self.is_same_format => OpKey::Name(op),
            effects if effects & PRODUCT != 0 => OpKey::Work(PRODUCT.trailing_zeros()),
            _ if work.outline.items[item].is_arithmetic => OpKey::Arithmetic(Family::of(op) as usize),
            0 => OpKey::Spelling(op.replace('_', "").to_ascii_lowercase()),
            effects if effects & OTHER != 0 => OpKey::Family(Family::of(op) as usize),
            effects => OpKey::Work(effects.trailing_zeros()),
        })
    }

    /// The matched node that an output comes from, as an item of the first side.
    ///
    /// This follows the primitives, since several outputs may pass through one node on their way out.
    fn origin_of_output(&self, side: usize, item: usize) -> Option<usize> {
        let work = &self.work[side];
        let graph = &work.outline.model.lowered.graph;
        let output = Some(&work.outline.items[item]).filter(|output| output.kind == Kind::Output)?;
        let mut value = graph.outputs.iter().find(|port| port.name == output.name)?.value;
        for _ in 0..LONGEST_CHAIN {
            let node = graph.producer(value)?;
            let &origin = work.items.get(&*node.origin)?;
            if let Some(other) = self.links[side][origin] {
                return Some(if side == 0 { origin } else { other });
            }
            value = *node.operands.first()?;
        }
        None
    }

    fn is_unmatched(&self, side: usize, item: usize) -> bool {
        self.head(side, item).is_none()
    }

    /// Matches an item of the first side with one of the second, if both are unmatched and of one class.
    fn pair(&mut self, a: usize, b: usize) {
        let are_unmatched = self.is_unmatched(0, a) && self.is_unmatched(1, b);
        if are_unmatched && class(self.work[0].outline, a) == class(self.work[1].outline, b) {
            self.links[0][a] = Some(b);
            self.links[1][b] = Some(a);
            self.pending.push([a, b]);
        }
    }

    /// The nodes that two products come from.
    fn items_of(&self, products: &[Vec<Product>; 2], pairing: &Pairing) -> Option<[usize; 2]> {
        let item =
            |side: usize| self.work[side].items.get(&*products[side][pairing.products[side]].node.origin).copied();
        Some([item(0)?, item(1)?])
    }

    /// One node may hold several products, as a separable convolution does. It then hosts the nodes of all but the first.
    fn pair_products(&mut self, products: &[Vec<Product>; 2], pairing: &Pairing) {
        let Some(items) = self.items_of(products, pairing) else { return };
        self.pair(items[0], items[1]);
        for side in [0, 1] {
            let other = 1 - side;
            let holds_several = self.layers[other][items[other]].is_some();
            if holds_several && self.is_unmatched(side, items[side]) {
                self.hosts[side][items[side]] = self.links[other][items[other]];
                if let Some(layer) = &mut self.layers[other][items[other]] {
                    layer.has_equal_weights &= pairing.has_equal_weights;
                }
            }
        }
        self.note_layer(products, pairing);
    }

    /// Keeps what is known of two products, if their nodes are matched with each other.
    fn note_layer(&mut self, products: &[Vec<Product>; 2], pairing: &Pairing) {
        let Some(items) = self.items_of(products, pairing).filter(|&[a, b]| self.links[0][a] == Some(b)) else {
            return;
        };
        let pair = [0, 1].map(|side| &products[side][pairing.products[side]]);
        // A dense layer may have too few columns to tell other weights from the same ones in another order.
        let is_telling = |product: &Product| {
            !matches!(product.node.op, Prim::MatMul(_))
                || product.weights.is_some_and(|weights| weights.shows_reordering())
        };
        for side in [0, 1] {
            let dtype = pair[side].weights.map(|weights| stored_dtype(self.work[side].outline, items[side], weights));
            self.layers[side][items[side]].get_or_insert(Layer {
                dtype,
                has_equal_weights: pairing.has_equal_weights,
                has_unrelated_weights: pairing.evidence == Evidence::OrderDespiteWeights && is_telling(pair[side]),
                gives_as_much: pair[0].gives_as_much_as(pair[1]),
            });
        }
    }

    /// Pairs the unmatched items whose key is the same on both sides, and that no other has.
    fn pair_by<K: Hash + Eq>(&mut self, key: impl Fn(&Self, usize, usize) -> Option<K>) {
        // A bucket holds each side's items of one key. They stay in the order of first sight, so the result repeats.
        let mut buckets = Vec::<[Vec<usize>; 2]>::new();
        let mut bucket_of = HashMap::<_, usize>::new();
        for side in [0, 1] {
            let outline = self.work[side].outline;
            for item in (1..outline.first_layer).filter(|&item| self.is_unmatched(side, item)) {
                let Some(key) = key(self, side, item) else { continue };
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

    fn spread_from_all(&mut self, spread: Spread) {
        self.pending = self.links[0].iter().enumerate().filter_map(|(a, &b)| Some([a, b?])).collect();
        self.spread(spread);
    }

    /// Pairs the unmatched neighbours of the pending pairs, and then theirs, until none is left.
    fn spread(&mut self, spread: Spread) {
        while let Some([a, b]) = self.pending.pop() {
            for relation in [Relation::Producers, Relation::Consumers, Relation::Members] {
                let first = self.unmatched_neighbours(0, a, relation, spread);
                let second = self.unmatched_neighbours(1, b, relation, spread);
                if spread == Spread::SameOpOrSole {
                    self.pair_if_sole(&first, &second);
                }
                self.pair_same_ops(&first, &second);
            }
        }
    }

    /// The nearest come first.
    fn unmatched_neighbours(&self, side: usize, item: usize, relation: Relation, spread: Spread) -> Vec<usize> {
        let work = &self.work[side];
        let mut unmatched = Vec::new();
        let mut sources = vec![item];
        for _ in 0..=LONGEST_CHAIN {
            let start = unmatched.len();
            for source in sources {
                let found = neighbours(work.outline, source, relation).into_iter();
                unmatched.extend(found.filter(|&neighbour| self.is_unmatched(side, neighbour)));
            }
            sources = unmatched[start..].to_vec();
            sources.retain(|&neighbour| match spread {
                Spread::PastLightNodes => work.is_light(neighbour),
                Spread::PastAnyNodes => unmatched.len() < MOST_PASSED && !work.outline.items[neighbour].is_arithmetic,
                Spread::SameOp | Spread::SameOpOrSole => false,
            });
        }
        if spread == Spread::PastAnyNodes {
            unmatched.retain(|&neighbour| work.effects[neighbour] != 0 && !work.is_light(neighbour));
        }
        unmatched
    }

    /// Pairs each item of `first` with the next one of `second` that has its op.
    fn pair_same_ops(&mut self, first: &[usize], second: &[usize]) {
        let mut candidates = HashMap::<_, Vec<usize>>::new();
        for &b in second.iter().rev() {
            candidates.entry(self.op_key(1, b)).or_default().push(b);
        }
        for &a in first {
            if let Some(b) = candidates.get_mut(&self.op_key(0, a)).and_then(Vec::pop) {
                self.pair(a, b);
            }
        }
    }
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

/// The element type that the file stores a node's weights in. Lowering has widened those in 16 bits, and left no trace.
fn stored_dtype(outline: &Outline, item: usize, weights: Weights) -> DType {
    let inputs = &outline.items[item].inputs;
    let preparers =
        inputs.iter().filter_map(|&flow| outline.flows[flow].producer).map(|producer| &outline.items[producer]);
    let flows =
        inputs.iter().chain(preparers.filter(|preparer| preparer.is_arithmetic).flat_map(|preparer| &preparer.inputs));
    let is_halved = flows
        .filter_map(|&flow| outline.constant(flow))
        .any(|stored| stored.dtype() == DType::F16 && stored.count() == weights.constant.count());
    if is_halved { DType::F16 } else { weights.stored_dtype() }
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
