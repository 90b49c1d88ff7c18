//! What the viewer shows of a model: a tree of items, and the flows (tensors) that run between its leaves.
//!
//! Both are known by their index in the `Outline`, which is also how the page refers to them.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use tensorlathe_core::{Model, ValueInfo};
use tensorlathe_format::lower::{Elements, Inferred, Roles};
use tensorlathe_format::source::{Graph, Node, Port, Size, Value, ValueId};
use tensorlathe_ir::{Constant, Dim, list};

use crate::layer_kind::LayerKind;
use crate::regions::{region_title, regions};
use crate::text::element_texts;
use crate::{is_cache_port, scopes};

/// The item that holds all others.
pub const ROOT: usize = 0;
/// The number of the outermost graph. The others are the regions of branches and loops.
pub const MAIN_GRAPH: usize = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A name scope, a call, a region of a branch or loop, or a layer.
    Group,
    Input,
    Output,
    /// The number of a graph, and a position in it.
    Node {
        graph: usize,
        position: usize,
    },
}

pub struct Item {
    pub kind: Kind,
    pub title: String,
    pub name: String,
    /// Its index is below the item's. A layer is not among its parent's children, nor its own children's parent.
    pub parent: usize,
    pub depth: usize,
    /// In running order, as far as groups allow.
    pub children: Vec<usize>,
    /// The flows that it consumes.
    pub inputs: Vec<usize>,
    /// The flows that it produces.
    pub outputs: Vec<usize>,
    /// Whether it only does arithmetic on sizes or constants.
    pub is_arithmetic: bool,
    /// For a group that only the Layers view has.
    pub layer: Option<LayerKind>,
}

/// A value of one of the graphs, with the items at its ends.
pub struct Flow {
    graph: usize,
    id: ValueId,
    /// `None` for a weight.
    pub producer: Option<usize>,
    pub consumers: Vec<usize>,
    /// For a weight, the flow that stores it. That is itself, unless ops only read or widen it on the way.
    pub weight: Option<usize>,
    label: OnceCell<String>,
}

pub struct Outline {
    pub model: Model,
    pub items: Vec<Item>,
    /// The items from here on are layers, each after those that it holds.
    pub first_layer: usize,
    pub flows: Vec<Flow>,
    /// The inputs, nodes and outputs of the main graph, in running order.
    pub main: Vec<usize>,
    /// The way to each graph from the main one.
    paths: Vec<Vec<Step>>,
}

/// A step from a graph into a region of one of its nodes.
#[derive(Clone, Copy)]
struct Step {
    position: usize,
    region: usize,
}

/// The flows that cross the edge of a set of items.
#[derive(Default)]
pub struct Boundary {
    pub entering: Vec<usize>,
    pub leaving: Vec<usize>,
}

impl Item {
    pub fn new(kind: Kind, title: &str, name: &str) -> Self {
        Self {
            kind,
            title: title.into(),
            name: name.into(),
            parent: ROOT,
            depth: 0,
            children: vec![],
            inputs: vec![],
            outputs: vec![],
            is_arithmetic: false,
            layer: None,
        }
    }

    pub fn is_group(&self) -> bool {
        self.kind == Kind::Group
    }

    /// Whether it is a group that the file has: a name scope, a call or a region.
    pub fn is_scope(&self) -> bool {
        self.is_group() && self.layer.is_none()
    }

    pub fn is_node(&self) -> bool {
        matches!(self.kind, Kind::Node { .. })
    }

    pub fn is_port(&self) -> bool {
        matches!(self.kind, Kind::Input | Kind::Output)
    }

    pub fn is_cache_port(&self) -> bool {
        self.is_port() && is_cache_port(&self.name)
    }

    /// Besides groups, branches and loops have children, which are their regions.
    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }
}

/// Both sides of a branch take all that either uses, so a region may have inputs that are nothing to it.
fn drop_unused_inputs(leaves: &mut Vec<Item>) {
    let used: HashSet<usize> = leaves.iter().flat_map(|leaf| &leaf.inputs).copied().collect();
    leaves.retain(|leaf| leaf.kind != Kind::Input || used.contains(&leaf.outputs[0]));
}

impl Outline {
    pub fn new(model: &Model) -> Self {
        let root = Item::new(Kind::Group, model.name(), "");
        let mut outline = Self {
            model: model.clone(),
            items: vec![root],
            first_layer: 0,
            flows: vec![],
            main: vec![],
            paths: vec![],
        };
        outline.main = outline.add_graph(vec![], ROOT);
        outline.first_layer = outline.items.len();
        outline
    }

    /// Adds an item as the last child of `parent`, and gives its index.
    pub fn add(&mut self, item: Item, parent: usize) -> usize {
        let id = self.items.len();
        for &flow in &item.outputs {
            self.flows[flow].producer = Some(id);
        }
        for &flow in &item.inputs {
            self.flows[flow].consumers.push(id);
        }
        self.items[parent].children.push(id);
        self.items.push(Item { parent, depth: self.items[parent].depth + 1, ..item });
        id
    }

    /// Adds the graph at the end of `path`, and its regions, under `parent`. Gives the graph's ports and nodes.
    fn add_graph(&mut self, path: Vec<Step>, parent: usize) -> Vec<usize> {
        let model = self.model.clone();
        let graph = follow(&model.source.graph, &path);
        let number = self.paths.len();
        self.paths.push(path.clone());

        let first_flow = self.flows.len();
        self.flows.extend(graph.values.iter().enumerate().map(|(index, value)| Flow {
            graph: number,
            id: ValueId(index),
            producer: None,
            consumers: vec![],
            weight: value.constant.is_some().then_some(first_flow + index),
            label: OnceCell::new(),
        }));

        let leaves = self.leaves(graph, number, first_flow);
        let leaves = scopes::add_in_scopes(self, leaves, parent);
        for &leaf in &leaves {
            let Kind::Node { position, .. } = self.items[leaf].kind else { continue };
            let node = &graph.nodes[position];
            for region in 0..node.regions.len() {
                let title = region_title(node, region);
                let group = self.add(Item::new(Kind::Group, &title, &format!("{}/{title}", node.name)), leaf);
                self.add_graph([&path[..], &[Step { position, region }]].concat(), group);
            }
        }
        leaves
    }

    /// A graph's inputs, nodes and outputs, in running order. Nodes that only hold or read a weight get no item.
    fn leaves(&mut self, graph: &Graph, number: usize, first_flow: usize) -> Vec<Item> {
        let model = self.model.clone();
        let is_main = number == MAIN_GRAPH;
        let input_ports = if is_main { &model.lowered.inputs } else { &graph.inputs };
        let output_ports = if is_main { &model.lowered.outputs } else { &graph.outputs };
        let faulty_nodes: HashSet<usize> = model.lowered.problems.iter().filter_map(|problem| problem.node).collect();
        let flow_of = |value: &ValueId| first_flow + value.0;
        let port_item = |kind, port: &Port| Item::new(kind, &port.name, &port.name);

        let mut leaves = vec![];
        let mut has_producer = vec![false; graph.values.len()];
        for port in input_ports {
            has_producer[port.value.0] = true;
            leaves.push(Item { outputs: vec![flow_of(&port.value)], ..port_item(Kind::Input, port) });
        }
        for position in graph.order() {
            let node = &graph.nodes[position];
            let is_shown = if is_main { model.shows(position) } else { node.role.is_shown() };
            if !is_shown {
                continue;
            }
            let mut item = Item::new(Kind::Node { graph: number, position }, node.shown_op(), &node.name);
            item.inputs = node.inputs.iter().flatten().map(flow_of).collect();
            for value in &node.outputs {
                if !has_producer[value.0] {
                    has_producer[value.0] = true;
                    item.outputs.push(flow_of(value));
                }
            }
            let is_faulty = is_main && faulty_nodes.contains(&position);
            let has_known_results = item.outputs.iter().all(|&flow| self.has_known_elements(flow));
            for &flow in &item.outputs {
                self.flows[flow].weight = match (node.op.as_str(), &item.inputs[..]) {
                    ("VarHandleOp" | "VariableV2" | "Variable" | "VAR_HANDLE", _) if has_known_results => Some(flow),
                    ("Identity" | "ReadVariableOp" | "DEQUANTIZE" | "DENSIFY", &[operand]) if !is_faulty => {
                        self.flows[operand].weight
                    }
                    _ => self.flows[flow].weight,
                };
            }
            item.outputs.retain(|&flow| self.flows[flow].weight.is_none());

            let computes = !item.outputs.is_empty();
            let is_sink = node.outputs.is_empty() && (!item.inputs.is_empty() || is_faulty);
            if computes || is_sink {
                item.is_arithmetic = computes && has_known_results && !is_faulty;
                leaves.push(item);
            }
        }
        for port in output_ports {
            leaves.push(Item { inputs: vec![flow_of(&port.value)], ..port_item(Kind::Output, port) });
        }
        if !is_main {
            drop_unused_inputs(&mut leaves);
        }
        leaves
    }

    fn has_known_elements(&self, flow: usize) -> bool {
        self.inferred(flow).is_some_and(|inferred| inferred.elements.is_some())
    }

    fn graph(&self, number: usize) -> &Graph {
        follow(&self.model.source.graph, &self.paths[number])
    }

    pub fn node(&self, item: usize) -> Option<&Node> {
        let Kind::Node { graph, position } = self.items[item].kind else { return None };
        Some(&self.graph(graph).nodes[position])
    }

    /// The graph that an item's node lies in.
    pub fn graph_of(&self, item: usize) -> &Graph {
        self.graph(if let Kind::Node { graph, .. } = self.items[item].kind { graph } else { MAIN_GRAPH })
    }

    /// The activation that is fused into a node.
    pub fn activation(&self, item: usize) -> Option<&str> {
        self.model.dialect().activation(self.node(item)?)
    }

    /// The role of each of a node's input flows, from its op's `roles` or else from the format.
    pub fn operand_roles(&self, item: usize, roles: Roles) -> impl Iterator<Item = Option<Cow<'static, str>>> {
        let flows = &self.items[item].inputs;
        let graph = self.graph_of(item);
        self.node(item).into_iter().flat_map(move |node| {
            let positions = (0..node.inputs.len()).filter(|&position| node.inputs[position].is_some());
            positions.zip(flows).map(move |(position, &flow)| {
                let is_constant = self.flows[flow].weight.is_some() || self.known_constant(flow).is_some();
                let special = self.model.dialect().special_role(graph, node, position).map(Cow::from);
                special.or(roles.operand(position, node.inputs.len(), is_constant).map(Cow::from))
            })
        })
    }

    /// The roles of a node's operands and results, as its format lists them.
    pub fn roles(&self, item: usize) -> Roles {
        self.node(item).and_then(|node| self.model.dialect().roles(&node.op)).unwrap_or_default()
    }

    /// The nodes of a layer in running order, or else the item itself.
    pub fn nodes_of(&self, item: usize) -> Vec<usize> {
        if item < self.first_layer {
            return vec![item];
        }
        let mut nodes = vec![];
        for &child in &self.items[item].children {
            nodes.extend(self.nodes_of(child));
        }
        nodes
    }

    /// The last of [`Self::nodes_of`].
    pub fn last_node(&self, item: usize) -> usize {
        let last_child = self.items[item].children.last().filter(|_| item >= self.first_layer);
        last_child.map_or(item, |&child| self.last_node(child))
    }

    /// A flow's position among the values of its graph.
    pub fn position_of(&self, flow: usize) -> usize {
        self.flows[flow].id.0
    }

    pub fn value(&self, flow: usize) -> &Value {
        &self.graph(self.flows[flow].graph)[self.flows[flow].id]
    }

    /// Whether a flow belongs to the main graph, and not to a branch or loop.
    pub fn is_outermost(&self, flow: usize) -> bool {
        self.flows[flow].graph == MAIN_GRAPH
    }

    /// The number by which a run is asked for a flow's values. What a reduction or a sort has in its region has none.
    pub fn tensor_number(&self, flow: usize) -> Option<usize> {
        let Flow { graph, id, .. } = self.flows[flow];
        if graph == MAIN_GRAPH {
            return Some(id.0);
        }
        let graph = self.graph(graph);
        let region = regions(&self.model.source.graph).into_iter().find(|region| std::ptr::eq(region.graph, graph))?;
        Some(region.first_number + id.0)
    }

    /// What lowering found out about a flow. A region that cannot run has not been lowered, and has nothing.
    pub fn inferred(&self, flow: usize) -> Option<&Inferred> {
        let Flow { graph, id, .. } = &self.flows[flow];
        let lowered = &self.model.lowered;
        if *graph == MAIN_GRAPH {
            lowered.values.get(id.0)
        } else {
            lowered.region_values(self.graph(*graph))?.get(id.0)
        }
    }

    /// The inferred sizes of a flow, or of the variable that it is a handle of. An unknown rank has none.
    pub fn dims(&self, flow: usize) -> &[Dim] {
        let dims = self
            .inferred(flow)
            .and_then(|inferred| inferred.holds.as_ref().map(|ty| &ty.dims).or(inferred.dims.as_ref()));
        dims.map_or(&[], Vec::as_slice)
    }

    /// A flow's name and type: as inferred, or else as the file stores it.
    pub fn info(&self, flow: usize) -> ValueInfo {
        let Value { name, stored, .. } = self.value(flow);
        match self.inferred(flow) {
            Some(inferred) if self.is_outermost(flow) || inferred.dims.is_some() => ValueInfo::inferred(name, inferred),
            _ => ValueInfo::new(name, stored.clone()),
        }
    }

    /// A flow's type, as text.
    pub fn label(&self, flow: usize) -> &str {
        self.flows[flow].label.get_or_init(|| self.info(flow).type_text())
    }

    /// A weight's elements, as the file stores them.
    pub fn constant(&self, flow: usize) -> Option<&Constant> {
        let stored = self.flows[flow].weight?;
        self.value(stored).constant.as_ref().or(self.known_constant(stored))
    }

    /// A flow's elements, if lowering has found them to be constant.
    pub fn known_constant(&self, flow: usize) -> Option<&Constant> {
        match &self.inferred(flow)?.elements {
            Some(Elements::Constant(constant)) => Some(constant),
            _ => None,
        }
    }

    /// A flow's elements as text, if they are known and there are at most `most`.
    pub fn elements(&self, flow: usize, most: usize) -> Option<String> {
        if self.value(flow).encoding.is_some() {
            return None;
        }
        let inferred = self.inferred(flow)?;
        let size_text = |size: &Dim| match size.known() {
            Some(number) => number.to_string(),
            None => Size::of_dim(size).to_string(),
        };
        let texts: Vec<String> = match inferred.elements.as_ref()? {
            Elements::Sizes(sizes) => sizes.iter().take(most + 1).map(size_text).collect(),
            Elements::Constant(constant) => element_texts(constant.small().filter(|tensor| tensor.count() <= most)?),
        };
        if texts.len() > most {
            return None;
        }
        let dims = inferred.holds.as_ref().map(|ty| &ty.dims).or(inferred.dims.as_ref())?;
        Some(if dims.is_empty() { texts.concat() } else { list(&texts) })
    }

    /// An item, and the groups around it from the inside out, short of the root.
    pub fn ancestry(&self, item: usize) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(Some(item), |&id| Some(self.items[id].parent)).take_while(|&id| id != ROOT)
    }

    /// For each item, whether it is one of `items` or lies within one.
    pub fn within(&self, items: &[usize]) -> Vec<bool> {
        let mut is_within = vec![false; self.items.len()];
        for &item in items.iter().filter(|&&item| item < self.items.len()) {
            is_within[item] = true;
        }
        for (id, layer) in self.items.iter().enumerate().skip(self.first_layer).rev() {
            for &child in &layer.children {
                is_within[child] |= is_within[id];
            }
        }
        for (id, item) in self.items[..self.first_layer].iter().enumerate().skip(1) {
            is_within[id] |= is_within[item.parent];
        }
        is_within
    }

    /// Merges each item's value into its group's and its layer's, from the inside out.
    pub fn roll_up<T: Copy>(&self, mut values: Vec<T>, merge: impl Fn(T, T) -> T) -> Vec<T> {
        for &(group, member) in &self.memberships() {
            values[group] = merge(values[group], values[member]);
        }
        values
    }

    /// Each group with each of its members, from the inside out. This is not generic, so all who roll up share it.
    #[inline(never)]
    fn memberships(&self) -> Vec<(usize, usize)> {
        let mut pairs: Vec<_> = (1..self.first_layer).rev().map(|id| (self.items[id].parent, id)).collect();
        for (id, layer) in self.items.iter().enumerate().skip(self.first_layer) {
            pairs.extend(layer.children.iter().map(|&child| (id, child)));
        }
        pairs
    }

    /// The flows that enter and leave the items for which `is_member` holds.
    pub fn boundary(&self, is_member: &[bool]) -> Boundary {
        let mut boundary = Boundary::default();
        for (id, flow) in self.flows.iter().enumerate() {
            let Some(producer) = flow.producer else { continue };
            if flow.consumers.iter().all(|&consumer| is_member[consumer] == is_member[producer]) {
                continue;
            }
            if is_member[producer] {
                boundary.leaving.push(id);
            } else {
                boundary.entering.push(id);
            }
        }
        boundary
    }

    /// The first node of each name, or else the first port.
    pub fn by_name(&self) -> HashMap<&str, usize> {
        // A later entry replaces an earlier one of the same name.
        let last_to_first = self.items.iter().enumerate().rev();
        let ports = last_to_first.clone().filter(|(_, item)| item.is_port());
        let nodes = last_to_first.filter(|(_, item)| item.is_node());
        ports.chain(nodes).map(|(id, item)| (item.name.as_str(), id)).collect()
    }
}

fn follow<'a>(main: &'a Graph, path: &[Step]) -> &'a Graph {
    path.iter().fold(main, |graph, step| &graph.nodes[step.position].regions[step.region])
}
