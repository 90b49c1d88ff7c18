//! What a model demands of its inputs' free dimensions, as far as that follows from the graph.
//!
//! Each op sets conditions on its operands' sizes. Those on a single dimension are tried at every size up to
//! `PROBED`, and the sizes that pass are described. Those that tie dimensions together are given as they stand.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Graph, Node, Symbol};

const PROBED: i64 = 2048;
const LONGEST_PERIOD: i64 = 256;
/// A condition with longer expressions than this explains nothing.
const HEAVIEST_SHOWN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    Equal,
    /// Equal, or one of the two is 1.
    Broadcasts,
    AtLeast,
}

type Condition = (Relation, Dim, Dim);

fn conditions(graph: &Graph, node: &Node) -> Vec<Condition> {
    let operands = graph.types(&node.operands);
    let (Some(x), Some(result)) = (operands.first(), node.results.first().map(|&result| &graph.ty(result).dims)) else {
        return vec![];
    };
    let pairs = |relation, a: &[Dim], b: &[Dim]| {
        a.iter().zip(b).map(|(m, n)| (relation, m.clone(), n.clone())).collect::<Vec<_>>()
    };
    let filled = || pairs(Relation::AtLeast, result, &vec![Dim::ONE; result.len()]);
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
            let channels =
                (&x.dims[op.window.layout.channel_axis(x.rank())], &operands[1].dims[x.rank() - 2] * op.groups);
            [filled(), vec![(Relation::Equal, channels.0.clone(), channels.1)]].concat()
        }
        Prim::Pool(_) => filled(),
        Prim::Reshape(_) | Prim::DepthToSpace(_) => {
            let mut before = x.dims.clone();
            let mut after = result.clone();
            before.retain(|size| after.iter().position(|other| other == size).map(|same| after.remove(same)).is_none());
            vec![(Relation::Equal, Dim::product(&before), Dim::product(&after))]
        }
        Prim::Slice(op) => {
            let taken = op.axes.iter().zip(&x.dims).filter(|(range, _)| range.size.at_least_unless_empty(1));
            let furthest = |range: &tensorlathe_ir::prim::SliceAxis| {
                if range.step > 0 { range.last() } else { range.start.clone() }
            };
            taken.map(|(range, length)| (Relation::AtLeast, length - 1, furthest(range))).collect()
        }
        _ => vec![],
    }
}

/// The conditions that some sizes may not meet.
fn open_conditions(graph: &Graph) -> BTreeSet<Condition> {
    let is_open = |(relation, a, b): &Condition| match relation {
        Relation::Equal => a != b,
        Relation::Broadcasts => a != b && !a.is(1) && !b.is(1),
        Relation::AtLeast => !a.at_least_unless_empty(b),
    };
    graph.nodes().iter().flat_map(|node| conditions(graph, node)).filter(is_open).collect()
}

fn symbols_of((_, a, b): &Condition) -> BTreeSet<Symbol> {
    a.symbols().into_iter().chain(b.symbols()).collect()
}

/// Chooses sizes that meet a graph's demands.
pub struct Sizer {
    /// What the graph demands.
    needed: Vec<Condition>,
    /// That, and what its branches and loops demand, with no size of 1 that broadcasts. Models are meant for
    /// such sizes.
    preferred: Vec<Condition>,
}

fn nested_conditions(graph: &Graph) -> Vec<Condition> {
    let regions = graph.nodes().iter().flat_map(|node| node.op.regions());
    open_conditions(graph).into_iter().chain(regions.flat_map(nested_conditions)).collect()
}

impl Sizer {
    pub fn new(graph: &Graph) -> Self {
        let strict = |(relation, a, b): Condition| match relation {
            Relation::Broadcasts if a.symbol().is_some() && b.symbol().is_some() => (Relation::Equal, a, b),
            _ => (relation, a, b),
        };
        let preferred = nested_conditions(graph).into_iter().map(strict).collect();
        Self { needed: open_conditions(graph).into_iter().collect(), preferred }
    }

    /// A size for `symbol` near to `wish` that goes with those already `chosen`, or `wish` if there is none.
    pub fn nearest(&self, symbol: &Symbol, wish: i64, chosen: &BTreeMap<Symbol, i64>) -> i64 {
        let applies = |condition: &&Condition| {
            let symbols = symbols_of(condition);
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
        let symbols = symbols_of(&condition);
        let (relation, a, b) = condition;
        match symbols.first().filter(|_| symbols.iter().all(Symbol::is_input)) {
            Some(only) if symbols.len() == 1 => by_symbol.entry(only.clone()).or_default().push((relation, a, b)),
            Some(_) if a.weight() + b.weight() <= HEAVIEST_SHOWN => {
                let first = (&a).min(&b);
                let second = (&a).max(&b);
                ties.insert(match relation {
                    Relation::Equal => format!("{first} and {second} must be equal"),
                    Relation::Broadcasts => format!("{first} and {second} must be equal, unless one is 1"),
                    Relation::AtLeast => format!("{a} must be at least {b}"),
                });
            }
            _ => {}
        }
    }
    by_symbol.iter().filter_map(|(symbol, conditions)| describe(symbol.name(), conditions)).chain(ties).collect()
}

/// The sizes in the conditions that probing does not reach.
fn large_constants(conditions: &[Condition]) -> impl Iterator<Item = i64> {
    conditions.iter().flat_map(|(_, a, b)| a.known().or(b.known())).filter(|&size| size > PROBED)
}

fn passes(conditions: &[Condition], size_of: &dyn Fn(&Symbol) -> i64) -> bool {
    conditions.iter().all(|(relation, a, b)| {
        let [a, b] = [a, b].map(|dim| dim.substitute(&|symbol| Some(size_of(symbol).into())).known());
        a.zip(b).is_some_and(|(a, b)| match relation {
            Relation::Equal => a == b,
            Relation::Broadcasts => a == b || a == 1 || b == 1,
            Relation::AtLeast => a >= b,
        })
    })
}

fn describe(name: &str, conditions: &[Condition]) -> Option<String> {
    let sizes = (1..=PROBED).chain(large_constants(conditions));
    let allowed: BTreeSet<i64> = sizes.filter(|&size| passes(conditions, &|_| size)).collect();
    let first = *allowed.first()?;
    let last = *allowed.last()?;
    if allowed.len() <= 3 {
        return Some(format!("{name} must be {}", one_of(allowed.iter().copied())));
    }
    // The pattern is read from the upper half, since small sizes can pass by broadcasting.
    let top = last.min(PROBED);
    let has = |size: i64| allowed.contains(&size);
    let repeats = |period: &i64| ((first + top) / 2..=top - period).all(|size| has(size) == has(size + period));
    let period = (1..=LONGEST_PERIOD.min((top - first) / 4).max(1)).find(repeats)?;
    let rests: BTreeSet<i64> = (top - period + 1..=top).filter(|&size| has(size)).map(|size| size % period).collect();
    let fits = |size: i64| rests.contains(&(size % period));
    let short = rests.len() as i64 - 1;
    let mut parts = Vec::new();
    if period > 1 {
        parts.push(match (0..=short).all(|less| fits(period - less)) {
            true if short == 0 => format!("a multiple of {period}"),
            true => format!("a multiple of {period}, or up to {short} less"),
            false => format!("{} more than a multiple of {period}", one_of(rests.iter().copied())),
        });
    }
    let irregular = (first..=top).rev().find(|&size| has(size) && !fits(size));
    parts.extend((1..first).any(fits).then(|| format!("at least {first}")));
    parts.extend((last < PROBED - period).then(|| format!("at most {last}")));
    let scope = irregular.map_or(String::new(), |size| format!("above {size}, "));
    (!parts.is_empty()).then(|| format!("{scope}{name} must be {}", parts.join(", and ")))
}

fn one_of(sizes: impl Iterator<Item = i64>) -> String {
    sizes.map(|size| size.to_string()).collect::<Vec<_>>().join(" or ")
}
