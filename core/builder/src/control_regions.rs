//! Cuts the nodes of a branch or a loop out of the graph being built, into regions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tensorlathe_ir::prim::{Bind, Prim, Region};
use tensorlathe_ir::{DType, Dim, Graph, Mark, Node, Port, Result, Symbol, Type, ValueId};

use crate::Builder;

impl Builder {
    /// The symbols that the nodes since `mark` define.
    pub(crate) fn symbols_since(&self, mark: Mark) -> BTreeSet<Symbol> {
        self.graph.borrow().since(mark).iter().flat_map(|node| node.op.defined_symbols()).collect()
    }

    /// Cuts the nodes since `mark` out into one region for each list of results. Gives the regions and their captures.
    /// Each region takes `parameters`, and then the captures.
    pub(crate) fn cut<const N: usize>(
        &self,
        mark: Mark,
        parameters: &[ValueId],
        results: [&[ValueId]; N],
    ) -> Result<([Region; N], Vec<ValueId>)> {
        let graph = self.graph.borrow();
        let nodes = results.map(|results| graph.needed_since(mark, results));
        let all_nodes = || nodes.iter().flatten();

        // Of the values from before the cut, constants and sizes are copied into the regions. The rest are captured.
        let used = all_nodes().flat_map(|node| &node.operands).chain(results.into_iter().flatten()).copied();
        let is_copied = |value: &ValueId| {
            graph.producer(*value).is_some_and(|node| matches!(node.op, Prim::Const(_) | Prim::Sizes(_)))
        };
        let (copied, captured): (BTreeSet<ValueId>, BTreeSet<ValueId>) =
            used.filter(|&value| mark.had(value)).partition(is_copied);
        let copied: Vec<&Node> = copied.iter().filter_map(|&value| graph.producer(value)).collect();
        let inputs: Vec<ValueId> = parameters.iter().chain(&captured).copied().collect();

        // A symbol is free if the regions use it, and neither their nodes nor their inputs' shapes define it.
        let input_dims = || graph.types(&inputs).into_iter().flat_map(|ty| &ty.dims);
        let mut free: BTreeSet<Symbol> = input_dims().flat_map(Dim::symbols).collect();
        free.extend(all_nodes().chain(&copied).flat_map(|node| graph.symbols_of(node)));
        let inner_symbols = self.symbols_since(mark);
        free.retain(|symbol| {
            !inner_symbols.contains(symbol) && !input_dims().any(|size| size.symbol() == Some(symbol))
        });
        let free: Vec<Symbol> = free.into_iter().collect();

        let mut regions = Vec::new();
        for (nodes, results) in nodes.iter().zip(results) {
            regions.push(build_region(&graph, &inputs, &free, &[&copied[..], nodes].concat(), results)?);
        }
        let regions = regions.try_into().map_err(|_| invalid!("a region is missing"))?;
        drop(graph);
        self.undo(mark);

        let mut captures: Vec<ValueId> = captured.into_iter().collect();
        if !free.is_empty() {
            captures.push(self.sizes(DType::I32, &[free.len()], free.into_iter().map(Dim::from).collect())?);
        }
        Ok((regions, captures))
    }
}

/// A graph of `nodes`. The values of the `free` symbols come in a last input.
fn build_region(
    outer: &Graph,
    inputs: &[ValueId],
    free: &[Symbol],
    nodes: &[&Node],
    results: &[ValueId],
) -> Result<Region> {
    let b = Builder::after(outer);
    let mut copies: HashMap<ValueId, ValueId> = HashMap::new();
    for (index, &value) in inputs.iter().enumerate() {
        copies.insert(value, b.input(&format!("input_{index}"), outer.ty(value).clone()));
    }
    if !free.is_empty() {
        let sizes = b.input("sizes", Type::new(DType::I32, vec![free.len().into()]));
        b.emit_all(Bind { symbols: free.to_vec() }.into(), &[sizes])?;
    }
    for node in nodes {
        let is_input = node.results.iter().any(|result| inputs.contains(result));
        if is_input {
            continue;
        }
        b.set_origin(node.origin.clone());
        let operands: Vec<ValueId> = node.operands.iter().map(|value| copies[value]).collect();
        copies.extend(node.results.iter().copied().zip(b.emit_all(node.op.clone(), &operands)?));
    }
    let output = |(index, value)| Port { name: format!("output_{index}"), value: copies[value] };
    Ok(Region(Arc::new(b.finish(results.iter().enumerate().map(output).collect()))))
}
