//! What the panel shows of one item.

use serde::{Deserialize, Serialize};
use tensorlathe_core::{Diagnostic, ValueInfo};
use tensorlathe_format::lower::Roles;
use tensorlathe_format::source::{Attr, Node};
use tensorlathe_ir::DType;

use crate::layer_kind::LayerKind;
use crate::outline::{Boundary, Kind, MAIN_GRAPH, ROOT};
use crate::text::clipped;
use crate::{Cost, Link, PAGE, View, describe};

const LONGEST_ATTRIBUTE: usize = 2000;
/// This holds a scale for each word of a large vocabulary.
const LONGEST_LIST: usize = 4_000_000;
const MOST_CONSUMERS: usize = 12;
/// A constant with more elements than this is not written out.
const MOST_ELEMENTS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    pub link: Link,
    /// What it is to an edit. Groups, and all that lies in a branch or a loop, cannot be edited.
    pub subject: Option<Subject>,
    /// What the op does.
    pub about: Option<String>,
    /// For a group, a branch or a loop.
    pub is_open: Option<bool>,
    /// The group around it, unless that is the whole model.
    pub parent: Option<Link>,
    /// Whether it is a group of the Layers view. Its name is then no node's or scope's, so it cannot be pinned.
    pub is_layer: bool,
    /// The activation that is fused into a node.
    pub activation: Option<String>,
    /// Whether it is a node with decision trees, which `View::tree` draws.
    pub has_trees: bool,
    pub attributes: Vec<(String, String)>,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Outcome>,
    pub cost: Cost,
    pub diagnostics: Vec<Diagnostic>,
}

/// A part of the main graph.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Input,
    Output,
    /// By its position in the graph.
    Node(usize),
}

/// One of an item's inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    /// What it is to the node, such as `filter`.
    pub role: Option<String>,
    /// What else is known of the tensor, such as the scale of each channel.
    pub notes: Vec<(String, String)>,
    pub info: ValueInfo,
    pub quantization: Option<String>,
    pub from: Option<Link>,
    /// The elements of a small constant.
    pub elements: Option<String>,
    /// The number to ask for its statistics by, if it is a weight.
    pub weight: Option<usize>,
}

/// One of an item's outputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// What it is to the node, such as `indices`.
    pub role: Option<String>,
    /// As an operand's.
    pub notes: Vec<(String, String)>,
    /// The number to ask for its values by, if a run can show them.
    pub value: Option<usize>,
    pub info: ValueInfo,
    pub quantization: Option<String>,
    /// The first few of its consumers.
    pub users: Vec<Link>,
    pub user_count: usize,
    /// Whether it can be made an output of the model, and is none yet.
    pub can_be_output: bool,
}

fn entry(name: &str, attr: &Attr) -> (String, String) {
    (name.into(), clipped(&attr.to_string(), LONGEST_ATTRIBUTE).into_owned())
}

/// Those of a node's attributes that a user could type, each as its text.
pub fn typable_attributes(node: &Node) -> Vec<(String, String)> {
    let is_plain =
        |attr: &Attr| !matches!(attr, Attr::Tensor(_) | Attr::List(_) | Attr::Dict(_) | Attr::Operand { .. });
    let is_typable = |attr: &Attr| attr.as_list().map_or(is_plain(attr), |items| items.iter().all(is_plain));
    let attrs = node.attrs.iter().filter(|(name, attr)| !name.starts_with('_') && is_typable(attr));
    let texts = attrs.map(|(name, attr)| (name.clone(), attr.to_string()));
    texts.filter(|(_, text)| text.len() <= LONGEST_ATTRIBUTE && !text.contains('\n')).take(PAGE).collect()
}

impl View {
    #[inline(never)]
    pub fn detail(&self, id: usize) -> Option<Detail> {
        let outline = &self.outline;
        let item = outline.items.get(id)?;
        // A group's inputs and outputs are the flows that cross its edge.
        let mut is_member = vec![];
        let mut flows = if item.is_group() {
            is_member = outline.within(&[id]);
            outline.boundary(&is_member)
        } else {
            Boundary { entering: item.inputs.clone(), leaving: item.outputs.clone() }
        };
        if item.layer.is_some() {
            // What passes between a layer and hidden nodes is only sizes and constants.
            let is_shown = |item: usize| !self.layers.is_hidden[item];
            let is_user = |&consumer: &usize| !is_member[consumer] && is_shown(consumer);
            flows.entering.retain(|&flow| outline.flows[flow].producer.is_some_and(is_shown));
            flows.leaving.retain(|&flow| outline.flows[flow].consumers.iter().any(is_user));
        }
        let about = match item.kind {
            Kind::Group => item.layer.and_then(LayerKind::about),
            Kind::Input => Some("An input of the graph."),
            Kind::Output => Some("An output of the graph."),
            _ => outline.node(id).and_then(|node| describe(&node.op)),
        };
        let mut groups = std::iter::successors(Some(self.parent(id)), |&group| Some(self.parent(group)));
        let parent = groups.find(|&group| !self.is_dissolved(group)).filter(|&group| group != ROOT);
        let roles = outline.roles(id);
        let mut operand_roles = outline.operand_roles(id, roles);
        let operand = |&flow: &usize| self.operand(flow, operand_roles.next().flatten().map(String::from));
        let outcome = |&flow: &usize| self.outcome(flow, self.result_role(id, roles, flow), &is_member);
        let diagnostics = self.diagnostics.iter().filter(|(subject, _)| *subject == Some(id));
        let is_in_main_graph = item.inputs.iter().chain(&item.outputs).all(|&flow| outline.is_outermost(flow));
        let subject = match item.kind {
            Kind::Input if is_in_main_graph => Some(Subject::Input),
            Kind::Output if is_in_main_graph => Some(Subject::Output),
            Kind::Node { graph: MAIN_GRAPH, position } => Some(Subject::Node(position)),
            _ => None,
        };
        Some(Detail {
            link: self.link(id),
            subject,
            about: about.map(String::from),
            is_open: (item.has_children() && !self.is_dissolved(id)).then_some(self.open[id]),
            parent: parent.map(|group| self.link(group)),
            is_layer: item.layer.is_some(),
            activation: outline.activation(id).map(String::from),
            has_trees: outline.node(id).and_then(outline.model.dialect().vocabulary.forest_reader).is_some(),
            attributes: self.attributes(id),
            inputs: flows.entering.iter().take(PAGE).map(operand).collect(),
            outputs: flows.leaving.iter().take(PAGE).map(outcome).collect(),
            cost: self.all_costs()[id],
            diagnostics: diagnostics.map(|(_, diagnostic)| diagnostic.clone()).collect(),
        })
    }

    /// A node's attributes and remarks as text, but for the private ones, whose names start with an underscore.
    fn attributes(&self, item: usize) -> Vec<(String, String)> {
        let Some(node) = self.outline.node(item) else { return vec![] };
        let is_replaced = |name: &String| node.remarks.iter().take(PAGE).any(|(remarked, _)| remarked == name);
        let attrs = node.attrs.iter().filter(|(name, attr)| !is_replaced(name) && !attr.is_operands());
        let shown = attrs.chain(&node.remarks).filter(|(name, _)| !name.starts_with('_')).take(PAGE);
        shown.map(|(name, attr)| entry(name, attr)).collect()
    }

    fn result_role(&self, item: usize, roles: Roles, flow: usize) -> Option<String> {
        let results = &self.outline.node(item)?.outputs;
        let position = results.iter().position(|value| value.0 == self.outline.position_of(flow))?;
        // The word for a sole result would only repeat the heading above it.
        roles
            .result(position, results.len())
            .filter(|role| !role.starts_with("output") || results.len() > 1)
            .map(String::from)
    }

    /// What the file says of a tensor, beyond its type and the summary of its quantization.
    fn notes(&self, flow: usize) -> Vec<(String, String)> {
        let outline = &self.outline;
        let value = outline.value(outline.flows[flow].weight.unwrap_or(flow));
        let by_channel = |name: &str, list: Attr| (name.into(), clipped(&list.to_string(), LONGEST_LIST).into_owned());
        let mut notes = vec![];
        if outline.model.dialect().vocabulary.numbers_tensors {
            notes.push(entry("tensor", &outline.position_of(flow).into()));
        }
        notes.extend(value.remarks.iter().map(|(name, text)| entry(name, &text.as_str().into())));
        if let (Some(weight), Some(constant)) = (outline.first_use_of(flow), outline.constant(flow))
            && !weight.is_plain(constant)
        {
            notes.push(("encoding".into(), weight.encoding));
            notes.push(("stored bytes".into(), weight.bytes.to_string()));
        }
        if let Some(range) = value.range {
            notes.push(entry("range", &range.to_vec().into()));
        }
        if let Some(quantization) = value.quantization.as_ref().filter(|quantization| quantization.scales.len() > 1) {
            notes.push(by_channel("scales", quantization.scales.clone().into()));
            // The summary has a zero point that all channels share.
            if quantization.zero_points.windows(2).any(|pair| pair[0] != pair[1]) {
                notes.push(by_channel("zero points", quantization.zero_points.clone().into()));
            }
        }
        notes
    }

    fn operand(&self, flow: usize, role: Option<String>) -> Operand {
        let outline = &self.outline;
        // Strings that have been read take some bytes.
        let has_statistics = outline.constant(flow).is_some_and(|constant| {
            let has_strings = constant.dtype() == DType::STRING && constant.byte_count() > 0;
            constant.dtype().is_numeric() || constant.stored_form().is_some() || has_strings
        });
        Operand {
            role,
            notes: self.notes(flow),
            info: outline.info(flow),
            quantization: self.quantization_text(outline.flows[flow].weight.unwrap_or(flow)),
            from: outline.flows[flow].producer.map(|producer| self.link(producer)),
            elements: outline.elements(flow, MOST_ELEMENTS),
            weight: has_statistics.then_some(flow),
        }
    }

    /// For a group's output, `is_member` tells which consumers lie in the group, and are left out. A node's is empty.
    fn outcome(&self, flow: usize, role: Option<String>, is_member: &[bool]) -> Outcome {
        let outline = &self.outline;
        let mut consumers = outline.flows[flow].consumers.clone();
        consumers.dedup();
        consumers.retain(|&consumer| is_member.get(consumer) != Some(&true));
        let is_output = consumers.iter().any(|&consumer| outline.items[consumer].kind == Kind::Output);
        let info = outline.info(flow);
        let is_main_tensor = outline.is_outermost(flow) && info.holds.is_none();
        Outcome {
            role,
            notes: self.notes(flow),
            value: outline.tensor_number(flow).filter(|_| info.holds.is_none()),
            can_be_output: is_main_tensor && !is_output && !info.name.is_empty(),
            info,
            quantization: self.quantization_text(flow),
            user_count: consumers.len(),
            users: consumers.into_iter().take(MOST_CONSUMERS).map(|consumer| self.link(consumer)).collect(),
        }
    }

    fn quantization_text(&self, flow: usize) -> Option<String> {
        self.outline.value(flow).quantization.as_ref().map(ToString::to_string)
    }
}
