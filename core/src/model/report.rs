//! The report on a model: its inputs and outputs, the type of every value, and what is wrong with it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_format::lower::{Inferred, Warning};
use tensorlathe_format::source::{Node, Port, Size, Stored, ValueId};
use tensorlathe_ir::{Dim, list};

use super::Model;
use crate::formats::Format;

/// A model's interface, the type of every value in it, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    pub format: Format,
    pub inputs: Vec<ValueInfo>,
    /// The inputs that a run may be given, and that otherwise have the value that the file holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub optional_inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    /// The variables that runs write to.
    #[serde(default)]
    pub state: Vec<ValueInfo>,
    /// Every node output, by its name in the file.
    pub values: Vec<ValueInfo>,
    /// How many nodes there are of each op.
    pub ops: BTreeMap<String, usize>,
    /// The same for the nodes inside branches and loops.
    #[serde(default)]
    pub inner_ops: BTreeMap<String, usize>,
    pub diagnostics: Vec<Diagnostic>,
    /// What the graph demands of the inputs' free dimensions, as in "h must be a multiple of 32".
    pub demands: Vec<String>,
    /// The keys of all signatures, with the one in use first.
    pub signatures: Vec<String>,
    /// The paths of the models in the bundle that this one is a member of, with its path first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<String>,
    pub metadata: BTreeMap<String, String>,
}

/// A tensor's name and type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ValueInfo {
    pub name: String,
    /// NumPy's name for the element type, if it is known.
    pub dtype: Option<String>,
    /// `None` if the rank is unknown.
    pub shape: Option<Vec<Size>>,
    /// Why the shape is not fully known, if it is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown: Option<Unknown>,
    /// The type of a variable's contents, or of a list's elements.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds: Option<Box<ValueInfo>>,
}

/// The cause of an unknown size or rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unknown {
    /// The node, or the input, at which it first arises.
    pub node: String,
    pub reason: String,
    /// The most that each size can be, if all have a bound.
    pub at_most: Option<Vec<Size>>,
}

impl ValueInfo {
    /// The type, as in `float32[batch,3]` or `resource<int32[]>`.
    pub fn type_text(&self) -> String {
        if let Some(held) = &self.holds
            && let Some(dtype @ ("resource" | "variant")) = self.dtype.as_deref()
        {
            return format!("{dtype}<{}>", held.type_text());
        }
        let dtype = self.dtype.as_deref().unwrap_or("?");
        let shape = self.shape.as_deref().map_or("[…]".into(), list);
        format!("{dtype}{shape}")
    }

    /// Describes a value by what lowering has inferred of it.
    #[doc(hidden)]
    pub fn inferred(name: &str, inferred: &Inferred) -> Self {
        let Inferred { dtype, dims, at_most, holds, cause, .. } = inferred;
        let sizes = |dims: &Vec<Dim>| dims.iter().map(Size::of_dim).collect::<Vec<_>>();
        let shape = dims.as_ref().map(sizes);
        let is_known = shape.as_ref().is_some_and(|shape| !shape.contains(&Size::Unknown));
        let unknown = cause.as_ref().filter(|_| !is_known).map(|cause| Unknown {
            node: cause.node.clone(),
            reason: cause.reason.clone(),
            at_most: at_most.as_ref().map(sizes),
        });
        let holds = holds.as_ref().map(|ty| Box::new(ValueInfo::new(name, ty.into())));
        ValueInfo { unknown, holds, ..ValueInfo::new(name, Stored { dtype: *dtype, shape }) }
    }

    /// Describes a value by its type alone.
    #[doc(hidden)]
    pub fn new(name: &str, ty: Stored) -> Self {
        Self {
            name: name.to_string(),
            dtype: ty.dtype.map(|dtype| dtype.name().to_string()),
            shape: ty.shape,
            unknown: None,
            holds: None,
        }
    }
}

/// How grave a [`Diagnostic`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The model may be fine: Tensorlathe cannot handle the node or assumes something of it, or the file's notes on it
    /// are wrong.
    Warning,
    /// The node cannot work as the file has it.
    Error,
}

/// Something that is wrong with a node, an input or an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    pub severity: Severity,
    pub node: String,
    pub message: String,
}

impl Model {
    /// The model's interface, the type of every value in it, and what is wrong with it.
    #[inline(never)]
    pub fn inspect(&self) -> Report {
        let graph = &self.source.graph;
        let values = self.shown_nodes().flat_map(|node| &node.outputs).filter(|&&value| !graph[value].name.is_empty());
        Report {
            values: values.map(|&value| self.info(&graph[value].name, value)).collect(),
            diagnostics: self.diagnostics().into_iter().map(|(_, diagnostic)| diagnostic).collect(),
            demands: self.demands(),
            ..self.overview()
        }
    }

    /// What the graph demands of the inputs' free dimensions, as sentences.
    #[doc(hidden)]
    #[inline(never)]
    pub fn demands(&self) -> Vec<String> {
        let stated = self.lowered.size_demands.iter().map(|demand| demand.sentence.clone());
        let mut demands: Vec<String> = stated.collect();
        // A source that states its demands states them all, and the graph would only repeat them in other words.
        if !demands.is_empty() && !self.request.is_cut() {
            return demands;
        }
        for derived in super::demands::demands(&self.lowered.graph) {
            if !demands.contains(&derived) {
                demands.push(derived);
            }
        }
        demands
    }

    fn shown_nodes(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.source.graph.nodes.iter().enumerate();
        nodes.filter(|(index, _)| self.shows(*index)).map(|(_, node)| node)
    }

    /// The report without what takes long: values, diagnostics and demands.
    #[doc(hidden)]
    pub fn overview(&self) -> Report {
        let mut ops = BTreeMap::new();
        let mut inner_ops = BTreeMap::new();
        for node in self.shown_nodes() {
            *ops.entry(node.shown_op().to_string()).or_default() += 1;
            for inner in node.regions.iter().flat_map(|region| region.all_nodes()) {
                *inner_ops.entry(inner.shown_op().to_string()).or_default() += 1;
            }
        }
        Report {
            format: self.format(),
            inputs: self.inputs(),
            optional_inputs: self.optional_inputs(),
            outputs: self.ports(&self.lowered.outputs),
            state: self.state(),
            values: vec![],
            ops,
            inner_ops,
            diagnostics: vec![],
            demands: vec![],
            signatures: self.source.signatures.clone(),
            members: self.bundle.as_ref().map(|bundle| bundle.paths()).unwrap_or_default(),
            metadata: self.source.metadata.iter().filter(|(_, value)| !value.is_empty()).cloned().collect(),
        }
    }

    /// The variables that runs write to. In an ONNX file each is an input, and an output with `_next` after its name.
    pub fn state(&self) -> Vec<ValueInfo> {
        let graph = &self.lowered.graph;
        graph.state_inputs().iter().map(|port| ValueInfo::new(&port.name, graph.ty(port.value).into())).collect()
    }

    fn optional_inputs(&self) -> Vec<ValueInfo> {
        let defaults = self.lowered.frozen_defaults.iter().map(|&index| &self.source.defaults[index]);
        defaults.map(|default| ValueInfo::new(&default.port.name, default.declared.clone())).collect()
    }

    pub(crate) fn ports(&self, ports: &[Port]) -> Vec<ValueInfo> {
        ports.iter().map(|port| self.info(&port.name, port.value)).collect()
    }

    pub(crate) fn info(&self, name: &str, value: ValueId) -> ValueInfo {
        ValueInfo::inferred(name, &self.lowered.values[value.0])
    }

    /// Each diagnostic, with its node's position unless it is about an input or output.
    #[doc(hidden)]
    pub fn diagnostics(&self) -> Vec<(Option<usize>, Diagnostic)> {
        let mut diagnostics = Vec::new();
        for problem in &self.lowered.problems {
            let severity = if problem.error.is_unsupported() { Severity::Warning } else { Severity::Error };
            let message = format!("{}: {}", problem.op, problem.error);
            diagnostics.push((problem.node, Diagnostic { severity, node: problem.name.clone(), message }));
        }
        for text in &self.source.warnings {
            diagnostics.push((None, warning(&self.name, text.clone())));
        }
        for Warning { node, name, op, text, .. } in &self.lowered.warnings {
            diagnostics.push((Some(*node), warning(name, format!("{op}: {text}"))));
        }
        // With an input's shape replaced, the stored shapes are for another model.
        if self.request.shapes.is_empty() && self.request.fixed_sizes.is_empty() {
            for (index, node) in self.source.graph.nodes.iter().enumerate() {
                let warnings = node.outputs.iter().filter_map(|&value| self.wrong_stored_shape(node, value));
                diagnostics.extend(warnings.map(|warning| (Some(index), warning)));
            }
        }
        diagnostics.retain(|(node, _)| node.is_none_or(|node| self.includes(node)));
        diagnostics
    }

    /// A warning if the shape that the file stores for an output of `node` contradicts the inferred one.
    fn wrong_stored_shape(&self, node: &Node, output: ValueId) -> Option<Diagnostic> {
        let stored = self.source.graph[output].stored.shape.as_ref()?;
        let inferred = self.info("", output).shape?;
        let clashes = |pair| matches!(pair, (&Size::Fixed(a), &Size::Fixed(b)) if a != b);
        let differs = stored.len() != inferred.len() || stored.iter().zip(&inferred).any(clashes);
        if stored.is_empty() || !differs {
            return None;
        }
        let op = node.shown_op();
        let message = format!("{op}: the file stores the shape {}, but it is {}", list(stored), list(&inferred));
        Some(warning(&node.name, message))
    }
}

fn warning(node: &str, message: String) -> Diagnostic {
    Diagnostic { severity: Severity::Warning, node: node.into(), message }
}
