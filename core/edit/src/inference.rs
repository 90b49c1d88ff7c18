//! What shape inference finds in an edited model, by the ids of the graph that is edited. It holds no weight.

use std::collections::HashMap;

use tensorlathe_core::{DType, Error, Model, Size};
use tensorlathe_format::lower::{Elements, Inferred, NodeStatus};
use tensorlathe_format::source::{Attr, Attrs, Stored};
use tensorlathe_ir::{Dim, limits};
use tensorlathe_tree::{Graph, Naming, NodeId, TensorId, Tree};

#[derive(Clone, Default)]
pub struct Facts {
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Dim>>,
    /// Whether its elements are known without running anything.
    pub is_constant: bool,
    /// Those elements, if they could be sizes or axes.
    pub numbers: Option<Vec<i64>>,
}

impl Facts {
    fn of(inferred: &Inferred) -> Self {
        let constant = if let Some(Elements::Constant(constant)) = &inferred.elements { Some(constant) } else { None };
        let few_integers = constant.filter(|held| held.dtype().is_integer() && held.count() <= limits::RANK as u64);
        let numbers = match &inferred.elements {
            Some(Elements::Sizes(sizes)) => sizes.iter().map(Dim::known).collect(),
            _ => few_integers.and_then(|constant| constant.tensor().ok()).map(|tensor| tensor.to_ints()),
        };
        Self { dtype: inferred.dtype, dims: inferred.dims.clone(), is_constant: constant.is_some(), numbers }
    }

    pub fn shape(&self) -> Option<Vec<Size>> {
        self.dims.as_ref().map(|dims| dims.iter().map(Size::of_dim).collect())
    }

    pub fn stored(&self) -> Stored {
        Stored { dtype: self.dtype, shape: self.shape() }
    }
}

#[derive(Clone, Default)]
pub struct NodeFacts {
    /// An empty dictionary stands for a tensor.
    pub attrs: Attrs,
    /// Whether its results have only the types that the file stores, since we lack a rule for it.
    pub is_opaque: bool,
}

/// Something that keeps a node or a port from being lowered.
#[derive(Clone)]
pub struct Fault {
    pub node: Option<NodeId>,
    pub name: String,
    pub op: String,
    pub error: Error,
}

impl Fault {
    pub fn is_like(&self, other: &Self) -> bool {
        let is_same_node = self.node.is_some() && self.node == other.node;
        let is_same_kind = self.error.is_unsupported() == other.error.is_unsupported();
        (is_same_node && is_same_kind) || (self.node.is_none() && self.op == other.op && self.error == other.error)
    }
}

#[derive(Clone, Default)]
pub struct Inference {
    tensors: Vec<Facts>,
    nodes: Vec<NodeFacts>,
    pub faults: Vec<Fault>,
}

static NO_FACTS: Facts = Facts { dtype: None, dims: None, is_constant: false, numbers: None };

impl Inference {
    /// `model` is `graph`, as it was written and read.
    pub fn new(model: &Model, graph: &Graph, tree: &dyn Tree) -> Self {
        let source = &model.source.graph;
        let by_name: HashMap<&str, usize> =
            source.values.iter().enumerate().rev().map(|(position, value)| (value.name.as_str(), position)).collect();
        let mut values = vec![None; graph.tensors.len()];
        for (position, id) in graph.tensor_ids().enumerate() {
            values[id.0] = match tree.traits().naming {
                Naming::Tensors => (position < source.values.len()).then_some(position),
                _ => by_name.get(graph[id].name.as_str()).copied().filter(|_| !graph[id].name.is_empty()),
            };
        }
        let facts = |value: &Option<usize>| value.map(|at| Facts::of(&model.lowered.values[at])).unwrap_or_default();

        // A reader may add a node that gives the same values as some of the file's.
        let mut producers = vec![None; source.values.len()];
        for (position, node) in source.nodes.iter().enumerate().filter(|(_, node)| node.role.is_shown()) {
            node.outputs.iter().for_each(|output| producers[output.0] = Some(position));
        }
        let mut ids = vec![None; source.nodes.len()];
        let mut nodes = vec![NodeFacts::default(); graph.nodes.len()];
        for &id in &graph.order {
            let Some(position) = graph[id].outputs.iter().find_map(|output| producers[values[output.0]?]) else {
                continue;
            };
            ids[position] = Some(id);
            let attrs = source.nodes[position].attrs.iter().map(|(name, attr)| match attr {
                Attr::Tensor(_) => (name.clone(), Attr::Dict(vec![])),
                _ => (name.clone(), attr.clone()),
            });
            let is_opaque = model.lowered.statuses[position] == NodeStatus::NoRule;
            nodes[id.0] = NodeFacts { attrs: attrs.collect(), is_opaque };
        }
        let mut faults = Vec::new();
        for problem in &model.lowered.problems {
            let node = problem.node.and_then(|position| ids[position]);
            if let Some(id) = node {
                nodes[id.0].is_opaque |= problem.error.is_unsupported();
            }
            faults.push(Fault {
                node,
                name: problem.name.clone(),
                op: problem.op.clone(),
                error: problem.error.clone(),
            });
        }
        let mut inference = Self { tensors: values.iter().map(facts).collect(), nodes, faults };
        inference.check_operand_types(graph, tree);
        inference
    }

    /// Our rules take whichever types they can compute with, which are more than a format's ops are defined for.
    fn check_operand_types(&mut self, graph: &Graph, tree: &dyn Tree) {
        let mut ops = HashMap::new();
        for &id in &graph.order {
            let node = &graph[id];
            let Some(op) = ops.entry(&node.op).or_insert_with(|| tree.op(&node.op)) else { continue };
            let refused = node.inputs.iter().enumerate().find_map(|(position, operand)| {
                let dtype = self.of((*operand)?).dtype.filter(|dtype| dtype.is_numeric())?;
                (!op.takes(position, node.inputs.len(), dtype)).then_some((position, dtype))
            });
            if let Some((position, dtype)) = refused {
                let error = invalid!("the op does not take {dtype} as operand {position}");
                self.faults.push(Fault {
                    node: Some(id),
                    name: graph.node_name(id).into(),
                    op: node.op.clone(),
                    error,
                });
            }
        }
    }

    /// Nothing is known of a tensor that was added later.
    pub fn of(&self, tensor: TensorId) -> &Facts {
        self.tensors.get(tensor.0).unwrap_or(&NO_FACTS)
    }

    pub fn attr(&self, node: NodeId, name: &str) -> Option<&Attr> {
        self.nodes.get(node.0)?.attrs.iter().find(|(key, _)| key == name).map(|(_, attr)| attr)
    }

    pub fn is_opaque(&self, node: NodeId) -> bool {
        self.nodes.get(node.0).is_some_and(|facts| facts.is_opaque)
    }

    /// Adds what is known of a graph that is about to be appended to `graph`, and gives its faults.
    pub fn append(&mut self, graph: &Graph, mut other: Self) -> Vec<Fault> {
        self.tensors.resize(graph.tensors.len(), Facts::default());
        self.tensors.append(&mut other.tensors);
        self.nodes.resize(graph.nodes.len(), NodeFacts::default());
        self.nodes.append(&mut other.nodes);
        other.faults.iter_mut().flat_map(|fault| &mut fault.node).for_each(|id| id.0 += graph.nodes.len());
        other.faults
    }
}
