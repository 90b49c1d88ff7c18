//! What inspection finds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Model;
use crate::ir::list;
use crate::source::{Format, Port, Size, Stored, Value, ValueId};

/// A model's interface, the type of every value in it, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    pub format: Format,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    /// Every node output, by its name in the file.
    pub values: Vec<ValueInfo>,
    /// How many nodes there are of each op.
    pub ops: BTreeMap<String, usize>,
    pub diagnostics: Vec<Diagnostic>,
    /// What the graph demands of the inputs' free dimensions, as in "h must be a multiple of 32".
    pub demands: Vec<String>,
    /// The keys of all signatures, with the one in use first.
    pub signatures: Vec<String>,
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
    /// The type, as in `float32[batch,3]`.
    pub fn type_text(&self) -> String {
        format!("{}{}", self.dtype.as_deref().unwrap_or("?"), self.shape.as_deref().map_or("[…]".into(), list))
    }

    pub(crate) fn new(name: &str, ty: Stored) -> Self {
        Self {
            name: name.to_string(),
            dtype: ty.dtype.map(|dtype| dtype.name().to_string()),
            shape: ty.shape,
            unknown: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The model may be fine: Tensorlathe cannot handle the node, or the file's notes on it are wrong.
    Warning,
    /// The node cannot work as the file has it.
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    pub severity: Severity,
    pub node: String,
    pub message: String,
}

impl Model {
    /// The model's interface, the type of every value in it, and what is wrong with it.
    pub fn inspect(&self) -> Report {
        let graph = &self.source.graph;
        let nodes = || graph.nodes.iter().enumerate().filter(|(at, _)| self.shows(*at)).map(|(_, node)| node);
        let mut ops = BTreeMap::new();
        nodes().for_each(|node| *ops.entry(node.op.clone()).or_default() += 1);
        let values = nodes().flat_map(|node| &node.outputs).filter(|&&value| !graph[value].name.is_empty());
        Report {
            format: self.format(),
            inputs: self.inputs(),
            outputs: self.ports(&self.lowered.outputs),
            values: values.map(|&value| self.info(&graph[value].name, value)).collect(),
            ops,
            diagnostics: self.diagnostics().into_iter().map(|(_, diagnostic)| diagnostic).collect(),
            demands: super::demands::demands(&self.lowered.graph),
            signatures: self.source.signatures.clone(),
            metadata: self.source.metadata.iter().filter(|(_, value)| !value.is_empty()).cloned().collect(),
        }
    }

    pub(crate) fn ports(&self, ports: &[Port]) -> Vec<ValueInfo> {
        ports.iter().map(|port| self.info(&port.name, port.value)).collect()
    }

    pub(crate) fn info(&self, name: &str, value: ValueId) -> ValueInfo {
        let bounds = |lowered| {
            self.lowered.graph.ty(lowered).dims.iter().map(|dim| Some(Size::of_dim(&dim.upper_bound()?))).collect()
        };
        let unknown = self.lowered.causes.of(value).map(|cause| Unknown {
            node: cause.node.clone(),
            reason: cause.reason.clone(),
            at_most: self.lowered.values[value.0].and_then(bounds),
        });
        let info = ValueInfo::new(name, self.type_of(value));
        let is_known = info.shape.as_ref().is_some_and(|shape| !shape.contains(&Size::Unknown));
        ValueInfo { unknown: unknown.filter(|_| !is_known), ..info }
    }

    /// A source value's inferred type, or as much of it as is known.
    fn type_of(&self, value: ValueId) -> Stored {
        let Value { stored, shown_as, .. } = &self.source.graph[value];
        if let Some(ty) = shown_as {
            return ty.into();
        }
        match self.lowered.values[value.0] {
            // A variable's handle is lowered to the variable's value, and a list to its elements.
            _ if stored.is_handle() => Stored { shape: Some(vec![]), ..stored.clone() },
            Some(lowered) => self.lowered.graph.ty(lowered).into(),
            None => Stored { shape: None, ..stored.clone() },
        }
    }

    /// Each diagnostic, with its node's position unless it is about an input or output.
    pub(crate) fn diagnostics(&self) -> Vec<(Option<usize>, Diagnostic)> {
        let mut all = Vec::new();
        for problem in &self.lowered.problems {
            let severity = if problem.error.is_unsupported() { Severity::Warning } else { Severity::Error };
            all.push((
                problem.node,
                Diagnostic {
                    severity,
                    node: problem.name.clone(),
                    message: format!("{}: {}", problem.op, problem.error),
                },
            ));
        }
        let graph = &self.source.graph;
        // With an input's shape replaced, the stored shapes are for another model.
        for (at, node) in graph.nodes.iter().enumerate().filter(|_| self.request.shapes.is_empty()) {
            for &value in &node.outputs {
                let (Some(stored), Some(inferred)) = (&graph[value].stored.shape, self.type_of(value).shape) else {
                    continue;
                };
                let clashes = |pair| matches!(pair, (&Size::Fixed(a), &Size::Fixed(b)) if a != b);
                if !stored.is_empty() && (stored.len() != inferred.len() || stored.iter().zip(&inferred).any(clashes)) {
                    let message = format!(
                        "{}: the file stores the shape {}, but it is {}",
                        node.op,
                        list(stored),
                        list(&inferred)
                    );
                    all.push((Some(at), Diagnostic { severity: Severity::Warning, node: node.name.clone(), message }));
                }
            }
        }
        all.retain(|(node, _)| node.is_none_or(|node| self.includes(node)));
        all
    }
}
