//! Pairs the convolutions and matmuls of two models. Both the viewer's comparison and the check start from these pairs.
//!
//! Whatever a converter fuses, renames or lays out anew, it keeps these *products*. As primitives their weights have one
//! layout, and are floats even where the file has integers. So a `sketch` of the weights tells which two belong together.

mod sketch;

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use tensorlathe_format::lower::Lowered;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Dim, Graph, Node, ValueId};

use sketch::{Resemblance, Sketch};

/// A product is compared with this many of its size, around its place in the order.
const MOST_CANDIDATES: usize = 128;

/// A convolution or a matmul.
pub struct Product<'a> {
    /// The model's graph, or the region that the product lies in.
    pub graph: &'a Graph,
    pub node: &'a Node,
    /// `None` if both operands are computed, as in attention.
    pub weights: Option<Weights<'a>>,
    place: Place,
}

/// What tells apart products that share their weights. Each free size counts as 1.
#[derive(Clone, Copy)]
struct Place {
    /// The number of elements in its computed operands.
    operand_count: u64,
    result_count: u64,
    /// How many products lie on the longest way to it.
    depth: usize,
}

/// A product's weights, as a matrix that has a column for each output channel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Weights<'a> {
    pub constant: &'a Constant,
    pub rows: usize,
    pub columns: usize,
    /// Whether they are a matmul's first operand, whose output channels run along the last axis but one.
    is_on_left: bool,
}

/// Two products that belong together.
pub struct Pairing {
    /// Their positions among each model's products.
    pub products: [usize; 2],
    pub evidence: Evidence,
    /// Whether a sample of their weights holds the very same numbers.
    pub has_equal_weights: bool,
}

/// Why two products are taken to belong together, from the strongest reason down.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// Their weights are alike, and like no others.
    UniqueWeights,
    /// Their weights are like others too, so their sizes, depths and order have decided.
    SharedWeights,
    /// They have no weights, or too few to tell, and the same place among the products of their size.
    Order,
    /// The same, though their weights are unlike.
    OrderDespiteWeights,
}

impl<'a> Weights<'a> {
    fn of(graph: &'a Graph, node: &Node) -> Option<Self> {
        let on_right = graph.constant(node.operands[1]);
        let on_left = graph.constant(node.operands[0]).filter(|_| matches!(node.op, Prim::MatMul(_)));
        let constant = on_right.or(on_left).filter(|constant| constant.count() > 0)?;
        let count = usize::try_from(constant.count()).ok()?;
        let last_size = *constant.shape().last()?;
        let is_on_left = on_right.is_none();
        let rows = if is_on_left { last_size } else { count / last_size };
        Some(Self { constant, rows, columns: count / rows, is_on_left })
    }

    /// Where an element lies in the constant.
    pub fn position(&self, row: usize, column: usize) -> usize {
        if self.is_on_left { column * self.rows + row } else { row * self.columns + column }
    }

    /// Whether they would be known again with their rows in another order.
    pub fn shows_reordering(&self) -> bool {
        self.columns >= sketch::LEAST_BALANCES
    }

    /// The element type that the file stores them in.
    pub fn stored_dtype(&self) -> DType {
        self.constant.stored_form().map_or(self.constant, |stored| &stored.values).dtype()
    }
}

impl Product<'_> {
    /// The rows and columns of its weights. Only products that share these can be paired.
    fn size(&self) -> [usize; 2] {
        self.weights.map_or([0, 0], |weights| [weights.rows, weights.columns])
    }

    /// Whether the results of both have as many elements.
    pub fn gives_as_much_as(&self, other: &Product) -> bool {
        self.place.result_count == other.place.result_count
    }
}

/// The products that a model's outputs need, in running order, with those in its branches and loops.
#[inline(never)]
pub fn products(lowered: &Lowered) -> Vec<Product<'_>> {
    let mut products = Vec::new();
    collect(&lowered.graph, lowered.needed_primitives(), &mut products);
    products
}

fn collect<'a>(graph: &'a Graph, nodes: Vec<&'a Node>, products: &mut Vec<Product<'a>>) {
    let size = |dim: &Dim| dim.substitute(&|_| Some(Dim::ONE)).known().unwrap_or(1).max(1) as u64;
    let count = |value: &ValueId| graph.ty(*value).dims.iter().map(size).fold(1, u64::saturating_mul);
    let mut depths = vec![0; graph.value_count()];
    for node in nodes {
        let depth = node.operands.iter().map(|operand| depths[operand.index()]).max().unwrap_or(0);
        for result in &node.results {
            depths[result.index()] = depth + usize::from(node.op.is_product());
        }
        for region in node.op.regions() {
            collect(region, region.live_nodes(), products);
        }
        if node.op.is_product() {
            let computed = node.operands.iter().filter(|&&operand| graph.constant(operand).is_none());
            let operand_count = computed.map(count).fold(0, u64::saturating_add);
            let place = Place { operand_count, result_count: count(&node.results[0]), depth };
            products.push(Product { graph, node, weights: Weights::of(graph, node), place });
        }
    }
}

/// Pairs each product with at most one of the other model's.
#[inline(never)]
pub fn pairings(products: [&[Product]; 2]) -> Vec<Pairing> {
    // The classes stay in the order of first sight, so that the result repeats.
    let mut classes = Vec::<[Vec<Member>; 2]>::new();
    let mut class_of = HashMap::new();
    let mut sketches = HashMap::new();
    for (side, products) in products.into_iter().enumerate() {
        for (position, product) in products.iter().enumerate() {
            let class = *class_of.entry(product.size()).or_insert(classes.len());
            if class == classes.len() {
                classes.push(Default::default());
            }
            let sketch = product.weights.and_then(|weights| {
                sketches.entry(weights).or_insert_with(|| Sketch::of(weights).map(Rc::new)).clone()
            });
            classes[class][side].push(Member {
                position,
                sketch,
                place: product.place,
                lookalikes: 0,
                is_paired: false,
            });
        }
    }
    let mut pairings = Vec::new();
    for mut class in classes {
        pair_by_weights(&mut class, &mut pairings);
        pair_by_order(&mut class, &mut pairings);
    }
    pairings
}

/// One of the products of a size.
struct Member {
    /// Its position among all its model's products.
    position: usize,
    sketch: Option<Rc<Sketch>>,
    place: Place,
    /// How many products of the other model have weights that are closely like its weights.
    lookalikes: usize,
    is_paired: bool,
}

/// Two members with like weights. The best is the least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    is_remote: bool,
    differs_in_result: bool,
    differs_in_operand: bool,
    depth_gap: usize,
    resemblance: Resemblance,
    /// How far apart their places in the order are.
    displacement: usize,
    members: [usize; 2],
}

fn pair_by_weights(class: &mut [Vec<Member>; 2], pairings: &mut Vec<Pairing>) {
    let [first, second] = class;
    let mut candidates = Vec::new();
    for index in 0..first.len() {
        let middle = (index as u64 * second.len() as u64 / first.len() as u64) as usize;
        for other in window(second.len(), middle, MOST_CANDIDATES) {
            let sketches = first[index].sketch.as_ref().zip(second[other].sketch.as_ref());
            let Some(resemblance) = sketches.and_then(|(ours, theirs)| ours.resemblance(theirs)) else { continue };
            let is_remote = resemblance > Resemblance::Close;
            first[index].lookalikes += usize::from(!is_remote);
            second[other].lookalikes += usize::from(!is_remote);
            let ours = first[index].place;
            let theirs = second[other].place;
            candidates.push(Candidate {
                is_remote,
                differs_in_result: ours.result_count != theirs.result_count,
                differs_in_operand: ours.operand_count != theirs.operand_count,
                depth_gap: ours.depth.abs_diff(theirs.depth),
                resemblance,
                displacement: middle.abs_diff(other),
                members: [index, other],
            });
        }
    }
    candidates.sort_unstable();
    for Candidate { resemblance, is_remote, members: [index, other], .. } in candidates {
        let ours = &mut first[index];
        let theirs = &mut second[other];
        if !ours.is_paired && !theirs.is_paired {
            let is_unique = !is_remote && ours.lookalikes == 1 && theirs.lookalikes == 1;
            let evidence = if is_unique { Evidence::UniqueWeights } else { Evidence::SharedWeights };
            pairings.push(pair(ours, theirs, evidence, resemblance == Resemblance::Equal));
        }
    }
}

/// Pairs the members that are left, if both models have as many.
fn pair_by_order(class: &mut [Vec<Member>; 2], pairings: &mut Vec<Pairing>) {
    let [first, second] = class;
    first.retain(|member| !member.is_paired);
    second.retain(|member| !member.is_paired);
    if first.len() != second.len() {
        return;
    }
    for (ours, theirs) in first.iter_mut().zip(second) {
        let is_despite_weights = ours.sketch.is_some() && theirs.sketch.is_some();
        let evidence = if is_despite_weights { Evidence::OrderDespiteWeights } else { Evidence::Order };
        pairings.push(pair(ours, theirs, evidence, false));
    }
}

fn pair(ours: &mut Member, theirs: &mut Member, evidence: Evidence, has_equal_weights: bool) -> Pairing {
    ours.is_paired = true;
    theirs.is_paired = true;
    Pairing { products: [ours.position, theirs.position], evidence, has_equal_weights }
}

/// Up to `width` indices below `length`, centred on `middle` as far as the ends allow.
///
/// Both models have their tensors and weights in much the same order, so a counterpart is sought only nearby.
pub(crate) fn window(length: usize, middle: usize, width: usize) -> Range<usize> {
    let start = middle.saturating_sub(width / 2).min(length.saturating_sub(width));
    start..length.min(start + width)
}
