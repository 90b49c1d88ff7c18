//! Gives a node the new sizes that `size_operands` has found: as a constant, or computed from a shape.

use tensorlathe_core::Result;
use tensorlathe_format::source::{Attr, Stored};
use tensorlathe_ir::{self as ir, Dim};
use tensorlathe_tree::{Data, Graph, NodeId, TensorId};

use crate::draft::Draft;

/// One size: a constant, plus a multiple of an axis of the node's data.
#[derive(Clone, Copy, PartialEq)]
pub struct Term {
    constant: i64,
    factor: i64,
    axis: usize,
}

impl Term {
    pub fn fixed(constant: i64) -> Self {
        Self { constant, factor: 0, axis: 0 }
    }

    /// `size` in terms of the `data`'s sizes, if it can be had from one of them.
    pub fn of(size: &Dim, data: &[Dim]) -> Option<Self> {
        let multiple = |(axis, dim): (usize, &Dim)| {
            let factor = (size / dim.clone()).known().filter(|&factor| dim * factor == *size)?;
            Some(Self { constant: 0, factor, axis })
        };
        size.known().map(Self::fixed).or_else(|| data.iter().enumerate().find_map(multiple))
    }
}

/// New sizes for an operand of a node.
#[derive(Clone, PartialEq)]
pub struct Rewrite {
    pub operand: usize,
    /// The position of the operand whose shape the terms refer to.
    pub data: usize,
    pub terms: Vec<Term>,
    pub way: Way,
}

/// What the sizes do to the operand.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Replace,
    Broadcast,
    Reshape,
    /// It is reshaped to a row for each sample, and the node's axis moves on by one.
    Rows,
}

/// Whether a rewrite replaces a constant of the file by other numbers.
pub fn replaces_constant(graph: &Graph, id: NodeId, rewrite: &Rewrite) -> Option<TensorId> {
    let old = (*graph[id].inputs.get(rewrite.operand)?)?;
    let is_fixed = rewrite.terms.iter().all(|term| term.factor == 0);
    (is_fixed && rewrite.way == Way::Replace && graph[old].is_constant() && !graph.is_output(old)).then_some(old)
}

impl Draft {
    /// Carries out the rewrites of some nodes. A constant is changed in place if all its users want the same.
    pub fn rewrite_sizes(&mut self, rewrites: &[(NodeId, Rewrite)]) -> Result<()> {
        let graph = self.graph.clone();
        for (id, rewrite) in rewrites {
            let shared = replaces_constant(&graph, *id, rewrite).filter(|&constant| {
                let agrees = |(other_id, other): &&(NodeId, Rewrite)| {
                    other.terms == rewrite.terms && replaces_constant(&graph, *other_id, other) == Some(constant)
                };
                rewrites.iter().filter(agrees).count() == graph.users(constant).count()
            });
            match shared {
                Some(constant) => {
                    let value = self.numbers(*id, rewrite, &|term| term.constant)?;
                    let tensor = &mut self.graph[constant];
                    tensor.stored = Stored::from(&value.ty());
                    tensor.data = Data::New(value);
                }
                None => self.give_new_sizes(*id, rewrite)?,
            }
        }
        self.put_in_order()?;
        self.graph.drop_newly_unused(&graph);
        Ok(())
    }

    /// One number for each term. Fixed sizes keep the type of those that they replace.
    fn numbers(&self, id: NodeId, rewrite: &Rewrite, part: &dyn Fn(&Term) -> i64) -> Result<ir::Tensor> {
        let is_fixed = rewrite.way == Way::Replace && rewrite.terms.iter().all(|term| term.factor == 0);
        let old = self.graph[id].inputs.get(rewrite.operand).copied().flatten().filter(|_| is_fixed);
        let dtype = old.and_then(|old| self.inference.of(old).dtype).unwrap_or(self.traits().size_dtype);
        ir::Tensor::from_ints(dtype, &[rewrite.terms.len()], rewrite.terms.iter().map(part).collect())
    }

    fn give_new_sizes(&mut self, id: NodeId, rewrite: &Rewrite) -> Result<()> {
        let helpers = &self.traits().helpers;
        let stem = format!("{}/sizes", self.graph.node_name(id).replace(':', "_"));
        let operand_at = |position: usize| self.graph[id].inputs.get(position).copied().flatten();
        let data = operand_at(rewrite.data);
        let old_operand = operand_at(rewrite.operand);
        let constants = self.numbers(id, rewrite, &|term| term.constant)?;
        let mut sizes = self.graph.add_constant(&stem, constants);
        if let Some(data) = data.filter(|_| rewrite.terms.iter().any(|term| term.factor != 0)) {
            // The sizes are `gather(shape(data), axes) * factors + constants`.
            let axes = self.numbers(id, rewrite, &|term| term.axis as i64)?;
            let axes = self.graph.add_constant(&format!("{stem}/axes"), axes);
            let factors = self.numbers(id, rewrite, &|term| term.factor)?;
            let factors = self.graph.add_constant(&format!("{stem}/factors"), factors);
            let shape = self.add_size_helper(helpers.shape, &[data], &stem);
            let picked = self.add_size_helper(helpers.gather, &[shape, axes], &stem);
            let scaled = self.add_size_helper(helpers.mul, &[picked, factors], &stem);
            sizes = self.add_size_helper(helpers.add, &[scaled, sizes], &stem);
        }
        let mut operand = sizes;
        if let Some(old_operand) = old_operand.filter(|_| rewrite.way != Way::Replace) {
            let op = if rewrite.way == Way::Broadcast { helpers.broadcast } else { helpers.reshape };
            (_, operand) = self.add_helper(op, &[old_operand, sizes], &format!("{stem}/{op}"));
            self.graph[operand].stored.dtype = self.graph[old_operand].stored.dtype;
        }
        if rewrite.way == Way::Rows {
            self.graph[id].change("axis", Some(Attr::Int(1)));
        }
        let inputs = &mut self.graph[id].inputs;
        inputs.resize(inputs.len().max(rewrite.operand + 1), None);
        inputs[rewrite.operand] = Some(operand);
        Ok(())
    }

    fn add_size_helper(&mut self, op: &str, operands: &[TensorId], stem: &str) -> TensorId {
        let (_, result) = self.add_helper(op, operands, &format!("{stem}/{op}"));
        self.graph[result].stored.dtype = Some(self.traits().size_dtype);
        result
    }
}
