//! The state of making a source graph of a model's layers. Nested models are inlined, and masks become values.
//!
//! A node's inputs are its positional arguments, its named ones, its masks, its weights and its state. Attributes say
//! where each starts: `_named`, `NAME_input` for a named argument, `_maskN` for the mask of input N, `_weights` and
//! `_state`. The rules read them through `operands`.

use std::collections::{BTreeSet, HashMap, HashSet};

use tensorlathe_format::SideFile;
use tensorlathe_format::source::{Attr, Attrs, Graph, Node, Release, Size, Stored, ValueId, Variable};
use tensorlathe_ir::{Constant, DType, Result, Tensor, element_count, limits};

use crate::config::state_count;
use crate::weights::Weights;

pub struct Assembler<'a> {
    pub graph: Graph,
    pub variables: Vec<Variable>,
    /// Where releases of Keras differ, a model does what it did in the one that saved it.
    pub release: Release,
    /// The mask of each value that has one.
    pub masks: HashMap<ValueId, ValueId>,
    /// Opens the other files of an archive.
    pub side_file: Option<SideFile<'a>>,
    /// The float types other than `float32` that layers ask for.
    pub other_floats: BTreeSet<&'static str>,
    pub supported_ops: HashSet<&'static str>,
    /// Weights by their layer's class and name. An archive holds those of a layer that several models share only once.
    pub shared_weights: HashMap<String, Weights>,
    node_names: HashSet<String>,
    /// How many layers lie around the one that is being added.
    pub depth: usize,
    pub call_count: usize,
}

/// The arguments of a call, with their tensors resolved to values.
#[derive(Clone, Default)]
pub struct Arguments {
    /// `None` stands for a literal, which is among the attributes as `argument_N`.
    pub positional: Vec<Option<ValueId>>,
    pub named: Vec<(String, Vec<ValueId>)>,
    pub attrs: Attrs,
    /// The layer's first weight, if a wrapper computes it.
    pub kernel: Option<ValueId>,
    /// The last of the call's results that the model uses. Nothing else tells how many results code has.
    pub last_result: usize,
}

impl Arguments {
    pub fn of(values: &[ValueId]) -> Self {
        Self { positional: values.iter().copied().map(Some).collect(), ..Self::default() }
    }

    /// The mask that the call passes by name.
    pub fn explicit_mask(&self) -> Option<ValueId> {
        let (_, tensors) = self.named.iter().find(|(name, _)| name == "mask")?;
        tensors.first().copied()
    }
}

/// Whether a node's setting is `True`.
pub fn is_set(node: &Node, name: &str) -> bool {
    node.attr(name) == Some(&Attr::Bool(true))
}

/// Appends inputs to a node, and notes where they start in the attribute `marker`.
fn append_inputs(node: &mut Node, marker: String, values: &[ValueId]) {
    node.attrs.push((marker, node.inputs.len().into()));
    node.inputs.extend(values.iter().copied().map(Some));
}

fn result_count(node: &Node, last_used_result: usize) -> usize {
    if node.op == "Code" {
        return 1 + last_used_result.min(limits::RESULTS - 1);
    }
    let scores = usize::from(is_set(node, "return_attention_scores"));
    let states = if is_set(node, "return_state") { state_count(&node.op) } else { 0 };
    1 + scores + states
}

impl<'a> Assembler<'a> {
    pub fn new(release: Release, side_file: Option<SideFile<'a>>) -> Self {
        Self {
            graph: Graph::default(),
            variables: vec![],
            release,
            masks: HashMap::new(),
            side_file,
            other_floats: BTreeSet::new(),
            supported_ops: crate::DIALECT.names().collect(),
            shared_weights: HashMap::new(),
            node_names: HashSet::new(),
            depth: 0,
            call_count: 0,
        }
    }

    /// Adds a node under a name that no other has. Its results are named after it.
    fn add_node(&mut self, mut node: Node, result_count: usize) -> Result<Vec<ValueId>> {
        if !self.node_names.insert(node.name.clone()) {
            node.name = format!("{}_{}", node.name, self.graph.nodes.len());
        }
        for index in 0..result_count {
            let name = if index == 0 { node.name.clone() } else { format!("{}:{index}", node.name) };
            node.outputs.push(self.graph.add_value(name, Stored::default()));
        }
        let results = node.outputs.clone();
        self.graph.add_node(node)?;
        Ok(results)
    }

    /// Adds a node that has one result, and stands for a part of what a layer does.
    pub fn add_op(&mut self, op: &str, name: &str, inputs: &[ValueId], attrs: Attrs) -> Result<ValueId> {
        let inputs = inputs.iter().copied().map(Some).collect();
        let node = Node { op: op.into(), name: name.into(), inputs, attrs, ..Node::default() };
        Ok(self.add_node(node, 1)?[0])
    }

    /// Adds a call of a layer that is one node. The node is shown as `class`, and lowered as `op`.
    pub fn add_leaf(
        &mut self,
        op: &str,
        class: &str,
        name: &str,
        arguments: Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let explicit_mask = arguments.explicit_mask();
        let Arguments { positional: inputs, named, attrs, kernel, last_result } = arguments;
        let positional_count = inputs.len();
        let mut node =
            Node { op: op.into(), spelling: Some(class.into()), name: name.into(), inputs, attrs, ..Node::default() };

        append_inputs(&mut node, "_named".into(), &[]);
        for (name, tensors) in &named {
            append_inputs(&mut node, format!("{name}_input"), tensors);
        }
        let input_masks: Vec<Option<ValueId>> =
            node.inputs.iter().map(|&input| self.masks.get(&input?).copied()).collect();
        for (position, mask) in input_masks.iter().enumerate() {
            if let Some(mask) = *mask {
                append_inputs(&mut node, format!("_mask{position}"), &[mask]);
            }
        }
        let mut weight_values = Vec::from_iter(kernel);
        for (path, weight) in &weights.entries {
            weight_values.push(self.graph.add_constant(format!("{name}/{path}"), weight.clone()));
        }
        append_inputs(&mut node, "_weights".into(), &weight_values);

        let result_mask = self.mask_after(&node, &input_masks[..positional_count], explicit_mask)?;
        if is_set(&node, "stateful") {
            self.add_state(&mut node)?;
        }
        if op == "MultiHeadAttention" && self.release >= (Release { major: 3, minor: 8 }) {
            // It strips its inputs of their masks, for every layer that uses them later.
            for input in node.inputs.iter().flatten() {
                self.masks.remove(input);
            }
        }
        let count = result_count(&node, last_result);
        let results = self.add_node(node, count)?;
        self.set_mask(results[0], result_mask);
        Ok(results)
    }

    /// Gives a stateful recurrent layer its variables, whose handles follow its weights.
    fn add_state(&mut self, node: &mut Node) -> Result<()> {
        let units = node.attr("units").and_then(Attr::as_int);
        let (Some(Size::Fixed(batch)), Some(units @ 1..)) = (self.batch_size(), units) else {
            unsupported!("layer \"{}\" is stateful, which needs a fixed batch size and a count of units", node.name)
        };
        let shape = [batch as usize, units as usize];
        let zeros: Constant = Tensor::new(&shape, vec![0.0f32; element_count(DType::F32, &shape)?])?.into();
        let mut handles = Vec::new();
        for index in 0..state_count(&node.op) {
            let name = format!("{}/state_{index}", node.name);
            let attrs = vec![("shared_name".into(), name.as_str().into())];
            handles.push(self.add_op("State", &name, &[], attrs)?);
            if !self.variables.iter().any(|variable| variable.name == name) {
                self.variables.push(Variable { name, initial: Some(zeros.clone()), ..Variable::default() });
            }
        }
        append_inputs(node, "_state".into(), &handles);
        Ok(())
    }

    /// The first size of the model's first input.
    fn batch_size(&self) -> Option<Size> {
        let input = self.graph.inputs.first()?.value;
        self.graph[input].stored.shape.as_ref()?.first().cloned()
    }
}
