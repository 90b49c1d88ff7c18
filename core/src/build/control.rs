//! Builds branches and loops.
//!
//! A region is first built in place, where it sees the constants and sizes around it. Then its nodes are cut out into
//! a graph of their own, and whatever they used from before the cut becomes an operand.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::Builder;
use crate::Result;
use crate::ir::{DType, Dim, Graph, Mark, Node, Port, Symbol, Type, ValueId};
use crate::prim::{Bind, If, Prim, Region, While};

/// Each round of typing a loop widens some carried value, and real loops settle in three or four.
const MOST_ROUNDS: usize = 16;

type Block<'a, T> = &'a dyn Fn(&[ValueId]) -> Result<T>;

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
        let mark = self.graph.borrow().mark();
        let (first, second) = (then()?, otherwise()?);
        ensure!(first.len() == second.len(), "its branches give {} and {} results", first.len(), second.len());
        let (inner, mut symbols) = (self.symbols_since(mark), Vec::new());
        let join = |(&a, &b): (&ValueId, &ValueId)| {
            let (a, b) = (self.ty(a), self.ty(b));
            if a.dtype != b.dtype || a.rank() != b.rank() {
                unsupported!("its branches give {a} and {b}; if a size decides between them, set the input's shape");
            }
            let is_shared = |m: &Dim, n: &Dim| m == n && !m.symbols().iter().any(|symbol| inner.contains(symbol));
            let sizes = a
                .dims
                .iter()
                .zip(&b.dims)
                .map(|(m, n)| if is_shared(m, n) { m.clone() } else { self.widened(&mut symbols) });
            Ok(a.with_dims(sizes.collect()))
        };
        let types = first.iter().zip(&second).map(join).collect::<Result<_>>()?;
        let (branches, captures) = self.cut(mark, &[], [&first, &second])?;
        self.emit_all(Prim::If(If { branches, types, symbols }), &[&[condition], &captures[..]].concat())
    }

    /// Applies `body` to `start` for as long as `goes_on` holds.
    pub fn repeat_while(
        &self,
        start: &[ValueId],
        goes_on: Block<ValueId>,
        body: Block<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        // A value is taken to stay as it is, until a turn of the body shows that it does not. It then gets a type.
        let (mut start, mut carried, mut symbols) = (start.to_vec(), vec![None::<Type>; start.len()], Vec::new());
        let starts = self.condition(goes_on(&start)?)?;
        if self.splat(starts) == Some(0.0) {
            return Ok(start);
        }
        for _ in 0..MOST_ROUNDS {
            let mark = self.graph.borrow().mark();
            let state: Vec<ValueId> =
                start.iter().zip(&carried).map(|(&first, ty)| ty.clone().map_or(first, |ty| self.opaque(ty))).collect();
            let next = body(&state)?;
            ensure!(next.len() == state.len(), "its body takes {} values and gives {}", state.len(), next.len());
            let changed: Vec<(usize, Type)> =
                (0..next.len()).filter(|&at| next[at] != state[at]).map(|at| (at, self.ty(next[at]))).collect();
            let covers = |own: &Type, next: &Type| {
                (own.dtype, own.rank()) == (next.dtype, next.rank())
                    && own.dims.iter().zip(&next.dims).all(|(m, n)| stands_for(m, n, &symbols))
            };
            if changed.iter().all(|(at, ty)| carried[*at].as_ref().is_some_and(|own| covers(own, ty))) {
                let pick = |values: &[ValueId]| {
                    values
                        .iter()
                        .zip(&carried)
                        .filter(|(_, ty)| ty.is_some())
                        .map(|(&value, _)| value)
                        .collect::<Vec<_>>()
                };
                let results = [vec![self.condition(goes_on(&next)?)?], pick(&next)].concat();
                let ([body], captures) = self.cut(mark, &pick(&state), [&results])?;
                let op = While { body, types: carried.iter().flatten().cloned().collect(), symbols };
                let mut last =
                    self.emit_all(Prim::While(op), &[vec![starts], pick(&start), captures].concat())?.into_iter();
                return Ok(start
                    .iter()
                    .zip(&carried)
                    .map(|(&first, ty)| ty.as_ref().and_then(|_| last.next()).unwrap_or(first))
                    .collect());
            }
            let inner = self.symbols_since(mark);
            self.undo(mark);
            for (at, next) in changed {
                let element = next.with_dims(next.dims.iter().skip(1).cloned().collect());
                if element.dtype.is_numeric()
                    && !element.dims.iter().flat_map(Dim::symbols).any(|symbol| inner.contains(&symbol))
                {
                    start[at] = self.list_of(start[at], &element)?;
                }
                let own = carried[at].take().unwrap_or_else(|| self.ty(start[at]));
                if (own.dtype, own.rank()) != (next.dtype, next.rank()) {
                    unsupported!("a value that it carries changes from {own} to {next}");
                }
                let sizes = own
                    .dims
                    .iter()
                    .zip(&next.dims)
                    .map(|(m, n)| if stands_for(m, n, &symbols) { m.clone() } else { self.widened(&mut symbols) });
                carried[at] = Some(own.with_dims(sizes.collect()));
            }
        }
        unsupported!("the types of the values that it carries do not settle")
    }

    fn widened(&self, symbols: &mut Vec<Symbol>) -> Dim {
        symbols.push(self.fresh(Symbol::size));
        symbols[symbols.len() - 1].clone().into()
    }

    fn symbols_since(&self, mark: Mark) -> BTreeSet<Symbol> {
        let graph = self.graph.borrow();
        let defining = graph.since(mark).iter().filter(|node| !matches!(node.op, Prim::Opaque(_)));
        defining.flat_map(|node| node.op.defined_symbols()).collect()
    }

    fn undo(&self, mark: Mark) {
        for node in self.graph.borrow_mut().truncate(mark) {
            self.existing.borrow_mut().remove(&(node.op, node.operands));
        }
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

/// Whether a carried size can stand for the next turn's: it is the same, or one of the loop's own `symbols`.
fn stands_for(own: &Dim, next: &Dim, symbols: &[Symbol]) -> bool {
    own == next || own.symbol().is_some_and(|symbol| symbols.contains(symbol))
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
