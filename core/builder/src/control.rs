//! Builds branches and loops.
//!
//! A region is first built in place, where it sees the constants and sizes around it. Then its nodes are cut out into
//! a graph of their own, and whatever they used from before the cut becomes an operand.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tensorlathe_ir::prim::{Bind, If, Prim, Region, While, permute};
use tensorlathe_ir::{DType, Dim, Graph, Mark, Node, Port, Result, Symbol, Type, ValueId};

use crate::Builder;

/// Each round of typing a loop widens some carried value, and real loops settle in three or four.
const MOST_ROUNDS: usize = 24;

type Block<'a, T> = &'a dyn Fn(&[ValueId]) -> Result<T>;
type CountedTurn<'a> = &'a dyn Fn(ValueId, &[ValueId]) -> Result<Vec<ValueId>>;

/// Builds one turn of a loop from the values that it carries.
pub type Turn<'a> = Block<'a, Turned>;

/// What a turn gives.
pub struct Turned {
    /// Whether there is another turn.
    pub again: ValueId,
    pub next: Vec<ValueId>,
    /// Values to stack. Their shapes must be the same at every turn.
    pub items: Vec<ValueId>,
}

/// What a loop gives.
pub struct Repeated {
    pub last: Vec<ValueId>,
    /// For each item, those of all turns along a new first axis.
    pub stacks: Vec<ValueId>,
}

impl Builder {
    fn condition(&self, value: ValueId) -> Result<ValueId> {
        self.cast(self.reshape(value, vec![])?, DType::Bool)
    }

    /// The results of `then` if `condition` holds, and otherwise those of `otherwise`.
    pub fn branch(
        &self,
        condition: ValueId,
        then: &dyn Fn() -> Result<Vec<ValueId>>,
        otherwise: &dyn Fn() -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let condition = self.condition(condition)?;
        if let Some(known) = self.splat(condition) {
            return if known != 0.0 { then() } else { otherwise() };
        }
        let mark = self.mark();
        let before = self.contents();
        let first = self.with_contents(then()?, &before)?;
        self.restore(&before);
        let second = self.with_contents(otherwise()?, &before)?;
        self.restore(&before);
        ensure!(first.len() == second.len(), "its branches give different numbers of results");
        let pairs = first.iter().zip(&second).map(|(&a, &b)| if a == b { Ok([a, b]) } else { self.alike(a, b) });
        let (first, second): (Vec<_>, Vec<_>) = pairs.collect::<Result<Vec<_>>>()?.into_iter().map(Into::into).unzip();
        let forms = self.forms(&first);
        let first = self.unbundled(&first);
        let second = self.unbundled(&second);
        let is_shared = |&at: &usize| first[at] == second[at] && mark.had(first[at]);
        let differing: Vec<usize> = (0..first.len().min(second.len())).filter(|at| !is_shared(at)).collect();
        let inner = self.symbols_since(mark);
        let mut symbols = Vec::new();
        let join = |&at: &usize| {
            let a = self.ty(first[at]);
            let b = self.ty(second[at]);
            if a.dtype != b.dtype || a.rank() != b.rank() {
                unsupported!("its branches give {a} and {b}; if a size decides between them, set the input's shape");
            }
            let size = |(m, n): (&Dim, &Dim)| {
                if m == n && !m.symbols().iter().any(|symbol| inner.contains(symbol)) {
                    return m.clone();
                }
                let size = self.widened(&mut symbols);
                self.limit(&symbols[symbols.len() - 1], &m.greatest(n));
                size
            };
            Ok(a.with_dims(a.dims.iter().zip(&b.dims).map(size).collect()))
        };
        let types = differing.iter().map(join).collect::<Result<_>>()?;
        let (branches, captures) =
            self.cut(mark, &[], [&permute(&first, &differing), &permute(&second, &differing)])?;
        let op = Prim::If(If { branches, types, symbols });
        let mut results = first;
        differing
            .iter()
            .zip(self.emit_all(op, &[&[condition], &captures[..]].concat())?)
            .for_each(|(&at, new)| results[at] = new);
        Ok(self.without_contents(self.bundled(&forms, &results), &before))
    }

    /// Applies `body` to `start` for as long as `goes_on` holds.
    pub fn repeat_while(
        &self,
        start: &[ValueId],
        goes_on: Block<ValueId>,
        body: Block<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let starts = self.condition(goes_on(start)?)?;
        // Even a loop that never turns has to be built, if only its body tells what a list would hold.
        if self.splat(starts) == Some(0.0) && !start.iter().any(|&value| self.is_blank(value)) {
            return Ok(start.to_vec());
        }
        let turn = |given: &[ValueId]| {
            let next = body(given)?;
            ensure!(next.len() == given.len(), "its body takes {} values and gives {}", given.len(), next.len());
            Ok(Turned { again: self.condition(goes_on(&next)?)?, next, items: vec![] })
        };
        Ok(self.repeat(starts, start, None, &turn)?.last)
    }

    /// Takes a first turn if `starts` holds, and more while they ask for it. `turns` is their number, if that is known.
    pub fn repeat(&self, starts: ValueId, start: &[ValueId], turns: Option<&Dim>, turn: Turn) -> Result<Repeated> {
        let before = self.contents();
        let mut start = self.with_contents(start.to_vec(), &before)?;
        let mut carried = Carried::new(self.unbundled(&start));
        for _ in 0..MOST_ROUNDS {
            let mark = self.mark();
            let forms = self.forms(&start);
            let parts = carried.parameters(self);
            let state = self.bundled(&forms, &parts);
            let given = self.without_contents(state.clone(), &before);
            let Turned { again, next, items } = turn(&given)?;
            let mut next = self.with_contents(next, &before)?;
            self.restore(&before);
            for (next, &own) in next.iter_mut().zip(&state).filter(|(next, own)| **next != **own) {
                *next = if self.parts(own).is_some() { self.alike(*next, own)?[0] } else { *next };
            }

            let reforms = self.reforms(&state, &next, mark);
            if !reforms.is_empty() {
                self.undo(mark);
                for (at, element, is_ragged) in reforms {
                    start[at] =
                        if is_ragged { self.ragged(start[at], &element)? } else { self.list_of(start[at], &element)? };
                }
                carried = Carried::new(self.unbundled(&start));
                continue;
            }
            let next = self.unbundled(&next);
            if carried.widen(self, &parts, &next)? {
                self.undo(mark);
                continue;
            }
            if self.splat(starts) == Some(0.0) && items.is_empty() {
                self.undo(mark);
                return Ok(Repeated { last: self.without_contents(start, &before), stacks: vec![] });
            }
            let moving: Vec<usize> = (0..parts.len()).filter(|&at| carried.types[at].is_some()).collect();
            let item_types: Vec<Type> = items.iter().map(|&item| self.ty(item)).collect();
            let results = [vec![again], permute(&next, &moving), items].concat();
            let ([body], captures) = self.cut(mark, &permute(&parts, &moving), [&results])?;
            let Carried { start: mut last, types, mut symbols } = carried;
            let mut types: Vec<Type> = types.into_iter().flatten().collect();
            if !item_types.is_empty() {
                let length = turns.cloned().unwrap_or_else(|| self.widened(&mut symbols));
                types.extend(
                    item_types.iter().map(|ty| ty.with_dims([std::slice::from_ref(&length), &ty.dims].concat())),
                );
            }
            let op = Prim::While(While { body, types, symbols, stacks: item_types.len() });
            let mut results = self.emit_all(op, &[vec![starts], permute(&last, &moving), captures].concat())?;
            let stacks = results.split_off(moving.len());
            moving.iter().zip(results).for_each(|(&at, result)| last[at] = result);
            return Ok(Repeated { last: self.without_contents(self.bundled(&forms, &last), &before), stacks });
        }
        unsupported!("the types of the values that it carries do not settle")
    }

    /// Applies `body` to `start` `count` times. It gets the number of the turn, as an `int32`.
    pub fn repeat_counted(&self, count: &Dim, start: &[ValueId], body: CountedTurn) -> Result<Vec<ValueId>> {
        let count = self.sizes(DType::I32, &[], vec![count.clone()])?;
        let turn = |state: &[ValueId]| Ok([vec![self.add(state[0], 1.0)?], body(state[0], &state[1..])?].concat());
        let start = [&[self.scalar(DType::I32, 0.0)?], start].concat();
        Ok(self.repeat_while(&start, &|state| self.less(state[0], count), &turn)?.split_off(1))
    }

    /// The lists that a turn shows to need another form: each one's position, its element type, and whether it is ragged.
    fn reforms(&self, state: &[ValueId], next: &[ValueId], mark: Mark) -> Vec<(usize, Type, bool)> {
        let inner = self.symbols_since(mark);
        let reform = |at: usize| {
            let element = self.element_type(next[at]).filter(|_| !self.is_blank(next[at]))?;
            let varies = element.dims.iter().flat_map(Dim::symbols).any(|symbol| inner.contains(&symbol));
            let turns_ragged = self.dtype(next[at]) == DType::VARIANT && self.parts(state[at]).is_none();
            (self.is_blank(state[at]) || turns_ragged).then_some((at, element, varies || turns_ragged))
        };
        (0..state.len()).filter_map(reform).collect()
    }

    /// `values`, and then the contents of the variables that had some `before`.
    fn with_contents(&self, mut values: Vec<ValueId>, before: &[Option<ValueId>]) -> Result<Vec<ValueId>> {
        let contents = self.contents();
        if contents.iter().flatten().count() != before.iter().flatten().count() {
            unsupported!("it gives a variable its first value, which is not supported in a branch or loop");
        }
        values.extend(contents.into_iter().flatten());
        Ok(values)
    }

    /// Undoes `with_contents`, and gives the variables those contents.
    fn without_contents(&self, mut values: Vec<ValueId>, before: &[Option<ValueId>]) -> Vec<ValueId> {
        let mut contents = values.split_off(values.len() - before.iter().flatten().count()).into_iter();
        self.restore(&before.iter().map(|had| had.and_then(|_| contents.next())).collect::<Vec<_>>());
        values
    }

    fn widened(&self, symbols: &mut Vec<Symbol>) -> Dim {
        symbols.push(self.fresh(Symbol::size));
        symbols[symbols.len() - 1].clone().into()
    }

    fn symbols_since(&self, mark: Mark) -> BTreeSet<Symbol> {
        self.graph.borrow().since(mark).iter().flat_map(|node| node.op.defined_symbols()).collect()
    }

    /// Cuts the nodes since `mark` out into one region for each list of results. The regions take `parameters`, and
    /// then the values that this gives.
    fn cut<const N: usize>(
        &self,
        mark: Mark,
        parameters: &[ValueId],
        results: [&[ValueId]; N],
    ) -> Result<([Region; N], Vec<ValueId>)> {
        let graph = self.graph.borrow();
        let nodes = results.map(|results| graph.needed_since(mark, results));
        let all_nodes = || nodes.iter().flatten();
        let used = all_nodes().flat_map(|node| &node.operands).chain(results.into_iter().flatten()).copied();
        let is_copied = |value: &ValueId| {
            graph.producer(*value).is_some_and(|node| matches!(node.op, Prim::Const(_) | Prim::Sizes(_)))
        };
        let (copied, captured): (BTreeSet<ValueId>, BTreeSet<ValueId>) =
            used.filter(|&value| mark.had(value)).partition(is_copied);
        let copied: Vec<&Node> = copied.iter().filter_map(|&value| graph.producer(value)).collect();
        let inputs: Vec<ValueId> = parameters.iter().chain(&captured).copied().collect();

        let input_dims = || graph.types(&inputs).into_iter().flat_map(|ty| &ty.dims);
        let mut free: BTreeSet<Symbol> = input_dims().flat_map(Dim::symbols).collect();
        free.extend(all_nodes().chain(&copied).flat_map(|node| graph.symbols_of(node)));
        let inner = self.symbols_since(mark);
        free.retain(|symbol| !inner.contains(symbol) && !input_dims().any(|size| size.symbol() == Some(symbol)));
        let free: Vec<Symbol> = free.into_iter().collect();

        let regions = nodes
            .iter()
            .zip(results)
            .map(|(nodes, results)| region(&graph, &inputs, &free, &[&copied[..], nodes].concat(), results));
        let regions = regions.collect::<Result<Vec<_>>>()?.try_into().map_err(|_| invalid!("a region is missing"))?;
        drop(graph);
        self.undo(mark);
        let sizes = (!free.is_empty())
            .then(|| self.sizes(DType::I32, &[free.len()], free.into_iter().map(Dim::from).collect()));
        Ok((regions, captured.into_iter().chain(sizes.transpose()?).collect()))
    }
}

/// What a loop carries. A value is taken to stay as it is, until a turn shows that it does not. It then gets a type.
struct Carried {
    start: Vec<ValueId>,
    types: Vec<Option<Type>>,
    /// The sizes in those types that change from turn to turn.
    symbols: Vec<Symbol>,
}

impl Carried {
    fn new(start: Vec<ValueId>) -> Self {
        Self { types: vec![None; start.len()], start, symbols: vec![] }
    }

    /// The values that a turn starts from.
    fn parameters(&self, b: &Builder) -> Vec<ValueId> {
        self.start.iter().zip(&self.types).map(|(&first, ty)| ty.clone().map_or(first, |ty| b.opaque(ty))).collect()
    }

    /// Makes the types cover those of `next`. Says whether any had to change.
    fn widen(&mut self, b: &Builder, parameters: &[ValueId], next: &[ValueId]) -> Result<bool> {
        let mut has_changed = false;
        for at in (0..next.len()).filter(|&at| next[at] != parameters[at]) {
            let own = b.ty(parameters[at]);
            let next = b.ty(next[at]);
            if (own.dtype, own.rank()) != (next.dtype, next.rank()) {
                unsupported!("a value that it carries changes from {own} to {next}");
            }
            let size = |(m, n): (&Dim, &Dim)| {
                let covers = m == n || m.symbol().is_some_and(|symbol| self.symbols.contains(symbol));
                if covers { m.clone() } else { b.widened(&mut self.symbols) }
            };
            let widened = Some(own.with_dims(own.dims.iter().zip(&next.dims).map(size).collect()));
            has_changed |= std::mem::replace(&mut self.types[at], widened.clone()) != widened;
        }
        Ok(has_changed)
    }
}

/// A graph of `nodes`. The values of the `free` symbols come in a last input.
fn region(outer: &Graph, inputs: &[ValueId], free: &[Symbol], nodes: &[&Node], results: &[ValueId]) -> Result<Region> {
    let builder = Builder::after(outer);
    let input =
        |(at, &value): (usize, &ValueId)| (value, builder.input(&format!("input_{at}"), outer.ty(value).clone()));
    let mut renamed: HashMap<ValueId, ValueId> = inputs.iter().enumerate().map(input).collect();
    if !free.is_empty() {
        let sizes = builder.input("sizes", Type::new(DType::I32, vec![free.len().into()]));
        builder.emit_all(Bind { symbols: free.to_vec() }.into(), &[sizes])?;
    }
    for node in nodes.iter().filter(|node| !node.results.iter().any(|result| inputs.contains(result))) {
        builder.set_origin(node.origin.clone());
        let operands: Vec<ValueId> = node.operands.iter().map(|value| renamed[value]).collect();
        renamed.extend(node.results.iter().copied().zip(builder.emit_all(node.op.clone(), &operands)?));
    }
    let outputs =
        results.iter().enumerate().map(|(at, value)| Port { name: format!("output_{at}"), value: renamed[value] });
    Ok(Region(Arc::new(builder.finish(outputs.collect()))))
}
