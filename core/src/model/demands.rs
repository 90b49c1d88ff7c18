//! What a model demands of its inputs' free dimensions, as far as that follows from the graph.
//!
//! Each op sets conditions on its operands' sizes. Those on a single dimension are tried at every size up to
//! `PROBED`, and the sizes that pass are described. Those that tie dimensions together are given as they stand.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_format::lower::Lowered;
use tensorlathe_ir::prim::{Prim, SliceAxis};
use tensorlathe_ir::{Dim, Graph, Node, Symbol};

const PROBED: i64 = 2048;
/// The allowed sizes are searched for a pattern that repeats within this many.
const LONGEST_PERIOD: i64 = 256;
/// Up to this many allowed sizes are simply listed.
const MOST_LISTED: usize = 3;
/// A condition with longer expressions than this explains nothing.
const HEAVIEST_SHOWN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    Equal,
    /// Equal, or one of the two is 1.
    Broadcasts,
    AtLeast,
}

/// A relation that must hold between two sizes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Condition {
    relation: Relation,
    left: Dim,
    right: Dim,
}

impl Condition {
    /// The same relation between each size of `left` and the size of `right` on that axis.
    fn on_each_axis(relation: Relation, left: &[Dim], right: &[Dim]) -> Vec<Self> {
        left.iter()
            .zip(right)
            .map(|(left, right)| Self { relation, left: left.clone(), right: right.clone() })
            .collect()
    }

    /// Whether some sizes may not meet it.
    fn is_open(&self) -> bool {
        let Self { relation, left, right } = self;
        match relation {
            Relation::Equal => left != right,
            Relation::Broadcasts => left != right && !left.is(1) && !right.is(1),
            Relation::AtLeast => !left.at_least_unless_empty(right),
        }
    }

    fn symbols(&self) -> BTreeSet<Symbol> {
        self.left.symbols().into_iter().chain(self.right.symbols()).collect()
    }

    fn holds(&self, size_of: &dyn Fn(&Symbol) -> i64) -> bool {
        let evaluate = |dim: &Dim| dim.substitute(&|symbol| Some(size_of(symbol).into())).known();
        let (Some(left), Some(right)) = (evaluate(&self.left), evaluate(&self.right)) else { return false };
        match self.relation {
            Relation::Equal => left == right,
            Relation::Broadcasts => left == right || left == 1 || right == 1,
            Relation::AtLeast => left >= right,
        }
    }

    /// The condition as it stands. Symmetric ones name their sides in a fixed order, so that repeats read the same.
    fn sentence(&self) -> String {
        let Self { relation, left, right } = self;
        let first = left.min(right);
        let second = left.max(right);
        match relation {
            Relation::Equal => format!("{first} and {second} must be equal"),
            Relation::Broadcasts => format!("{first} and {second} must be equal, unless one is 1"),
            Relation::AtLeast => format!("{left} must be at least {right}"),
        }
    }
}

/// What one op demands of its operands' sizes.
fn conditions(graph: &Graph, node: &Node) -> Vec<Condition> {
    let operands = graph.types(&node.operands);
    let (Some(x), Some(result)) = (operands.first(), node.results.first().map(|&result| &graph.ty(result).dims)) else {
        return vec![];
    };
    let pairs = Condition::on_each_axis;
    let result_is_not_empty = || pairs(Relation::AtLeast, result, &vec![Dim::ONE; result.len()]);
    match &node.op {
        Prim::Binary(_) | Prim::Select(_) => {
            operands.windows(2).flat_map(|pair| pairs(Relation::Broadcasts, &pair[0].dims, &pair[1].dims)).collect()
        }
        Prim::Broadcast(_) => pairs(Relation::Broadcasts, &x.dims, result),
        Prim::Concat(op) => {
            let across = |dims: &[Dim]| [&dims[..op.axis], &dims[op.axis + 1..]].concat();
            operands.iter().flat_map(|part| pairs(Relation::Equal, &across(&x.dims), &across(&part.dims))).collect()
        }
        Prim::MatMul(_) => {
            let left = &x.dims;
            let (batch, rows) = operands[1].dims.split_at(operands[1].rank() - 2);
            [pairs(Relation::Broadcasts, left, batch), pairs(Relation::Equal, &left[left.len() - 1..], rows)].concat()
        }
        Prim::Conv(op) => {
            let channels = x.dims[op.window.layout.channel_axis(x.rank())].clone();
            let filter_channels = &operands[1].dims[x.rank() - 2] * op.groups;
            let mut conditions = result_is_not_empty();
            conditions.push(Condition { relation: Relation::Equal, left: channels, right: filter_channels });
            conditions
        }
        Prim::Pool(_) => result_is_not_empty(),
        Prim::Reshape(_) | Prim::DepthToSpace(_) => {
            // The sizes that are on both sides cancel out.
            let mut before = Vec::new();
            let mut after = result.clone();
            for size in &x.dims {
                if let Some(position) = after.iter().position(|other| other == size) {
                    after.remove(position);
                } else {
                    before.push(size.clone());
                }
            }
            vec![Condition { relation: Relation::Equal, left: Dim::product(&before), right: Dim::product(&after) }]
        }
        Prim::Slice(op) => {
            let taken = op.axes.iter().zip(&x.dims).filter(|(range, _)| range.size.at_least_unless_empty(1));
            let stays_within = |(range, length): (&SliceAxis, &Dim)| {
                let furthest = if range.step > 0 { range.last() } else { range.start.clone() };
                Condition { relation: Relation::AtLeast, left: length - 1, right: furthest }
            };
            taken.map(stays_within).collect()
        }
        _ => vec![],
    }
}

/// The conditions that some sizes may not meet.
fn open_conditions(graph: &Graph) -> BTreeSet<Condition> {
    graph.nodes().iter().flat_map(|node| conditions(graph, node)).filter(Condition::is_open).collect()
}

/// Chooses sizes that meet a graph's demands.
pub struct Sizer {
    /// What the graph demands.
    needed: Vec<Condition>,
    /// That, and what its branches and loops demand, with no size of 1 that broadcasts. Models are meant for
    /// such sizes.
    preferred: Vec<Condition>,
}

/// The open conditions of a graph, and of the branches and loops in it.
fn nested_conditions(graph: &Graph) -> Vec<Condition> {
    let regions = graph.nodes().iter().flat_map(|node| node.op.regions());
    open_conditions(graph).into_iter().chain(regions.flat_map(nested_conditions)).collect()
}

impl Sizer {
    pub fn new(lowered: &Lowered) -> Self {
        let graph = &lowered.graph;
        let mut preferred = nested_conditions(graph);
        for Condition { relation, left, right } in &mut preferred {
            if *relation == Relation::Broadcasts && left.symbol().is_some() && right.symbol().is_some() {
                *relation = Relation::Equal;
            }
        }
        let mut needed: Vec<Condition> = open_conditions(graph).into_iter().collect();
        for demand in &lowered.size_demands {
            let stated = Condition { relation: Relation::AtLeast, left: demand.holds.clone(), right: Dim::ONE };
            preferred.push(stated.clone());
            needed.push(stated);
        }
        Self { needed, preferred }
    }

    /// A size for `symbol` near to `wish` that goes with those already `chosen`, or `wish` if there is none.
    pub fn nearest(&self, symbol: &Symbol, wish: i64, chosen: &BTreeMap<Symbol, i64>) -> i64 {
        let applies = |condition: &&Condition| {
            let symbols = condition.symbols();
            symbols.contains(symbol) && symbols.iter().all(|other| other == symbol || chosen.contains_key(other))
        };
        let meeting = |conditions: &Vec<Condition>| {
            let conditions: Vec<Condition> = conditions.iter().filter(applies).cloned().collect();
            let above = wish..=wish + LONGEST_PERIOD;
            let far_above = (above.end() + 1..=PROBED).chain(large_constants(&conditions));
            let mut sizes = above.chain((1..wish).rev()).chain(far_above);
            sizes.find(|&size| passes(&conditions, &|other| *chosen.get(other).unwrap_or(&size)))
        };
        [&self.preferred, &self.needed].into_iter().find_map(meeting).unwrap_or(wish)
    }
}

/// One sentence for each demand.
pub fn demands(graph: &Graph) -> Vec<String> {
    let mut by_symbol = BTreeMap::<Symbol, Vec<Condition>>::new();
    let mut ties = BTreeSet::new();
    for condition in open_conditions(graph) {
        let symbols = condition.symbols();
        let Some(first) = symbols.first() else { continue };
        if !symbols.iter().all(Symbol::is_input) {
            continue;
        }
        if symbols.len() == 1 {
            by_symbol.entry(first.clone()).or_default().push(condition);
        } else if condition.left.weight() + condition.right.weight() <= HEAVIEST_SHOWN {
            ties.insert(condition.sentence());
        }
    }
    by_symbol.iter().filter_map(|(symbol, conditions)| describe(symbol.name(), conditions)).chain(ties).collect()
}

/// The sizes in the conditions that probing does not reach.
fn large_constants(conditions: &[Condition]) -> impl Iterator<Item = i64> {
    let constants = conditions.iter().filter_map(|condition| condition.left.known().or(condition.right.known()));
    constants.filter(|&size| size > PROBED)
}

fn passes(conditions: &[Condition], size_of: &dyn Fn(&Symbol) -> i64) -> bool {
    conditions.iter().all(|condition| condition.holds(size_of))
}

/// A sentence on the sizes of the dimension `name` that meet `conditions`, if there is a pattern to them.
fn describe(name: &str, conditions: &[Condition]) -> Option<String> {
    let sizes = (1..=PROBED).chain(large_constants(conditions));
    let allowed: BTreeSet<i64> = sizes.filter(|&size| passes(conditions, &|_| size)).collect();
    let first = *allowed.first()?;
    let last = *allowed.last()?;
    if allowed.len() <= MOST_LISTED {
        return Some(format!("{name} must be {}", one_of(allowed.iter().copied())));
    }
    // The pattern is read from the upper half, since small sizes can pass by broadcasting.
    let top = last.min(PROBED);
    let has = |size: i64| allowed.contains(&size);
    let repeats = |period: &i64| ((first + top) / 2..=top - period).all(|size| has(size) == has(size + period));
    let period = (1..=LONGEST_PERIOD.min((top - first) / 4).max(1)).find(repeats)?;
    let last_period = top - period + 1..=top;
    let remainders: BTreeSet<i64> = last_period.filter(|&size| has(size)).map(|size| size % period).collect();
    let fits_pattern = |size: i64| remainders.contains(&(size % period));

    let mut parts = Vec::new();
    if period > 1 {
        parts.push(describe_pattern(period, &remainders));
    }
    if (1..first).any(fits_pattern) {
        parts.push(format!("at least {first}"));
    }
    if last < PROBED - period {
        parts.push(format!("at most {last}"));
    }
    if parts.is_empty() {
        return None;
    }
    let last_exception = (first..=top).rev().find(|&size| has(size) && !fits_pattern(size));
    let scope = last_exception.map_or(String::new(), |size| format!("above {size}, "));
    Some(format!("{scope}{name} must be {}", parts.join(", and ")))
}

/// Words for the sizes that leave one of `remainders` when they are divided by `period`.
fn describe_pattern(period: i64, remainders: &BTreeSet<i64>) -> String {
    let slack = remainders.len() as i64 - 1;
    let ends_at_a_multiple = (0..=slack).all(|less| remainders.contains(&((period - less) % period)));
    if !ends_at_a_multiple {
        format!("{} more than a multiple of {period}", one_of(remainders.iter().copied()))
    } else if slack == 0 {
        format!("a multiple of {period}")
    } else {
        format!("a multiple of {period}, or up to {slack} less")
    }
}

fn one_of(sizes: impl Iterator<Item = i64>) -> String {
    sizes.map(|size| size.to_string()).collect::<Vec<_>>().join(" or ")
}
