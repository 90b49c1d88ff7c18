//! What the viewer shows of a model: a tree of items, and the tensors that run between its leaves.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use tensorlathe_core::{Model, ValueInfo};
use tensorlathe_format::lower::{Elements, Inferred};
use tensorlathe_format::source::{Graph, Node, Port, Size, Value, ValueId};
use tensorlathe_ir::Constant;

/// The item that holds all others.
pub const ROOT: usize = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A name scope, a call, or a region of a branch or loop.
    Group,
    Input,
    Output,
    /// The number of a graph, and a position in it.
    Node(usize, usize),
}

pub struct Item {
    pub kind: Kind,
    pub title: String,
    pub name: String,
    /// It comes before its children.
    pub parent: usize,
    pub depth: usize,
    /// In running order, as far as groups allow.
    pub children: Vec<usize>,
    pub takes: Vec<usize>,
    pub gives: Vec<usize>,
    /// Whether it only does arithmetic on sizes or constants.
    pub is_arithmetic: bool,
}

pub struct Flow {
    graph: usize,
    id: ValueId,
    /// `None` for a weight.
    pub giver: Option<usize>,
    pub users: Vec<usize>,
    /// For a weight, the flow that stores it. That is itself, unless ops only read or widen it on the way.
    pub weight: Option<usize>,
    label: OnceCell<String>,
}

pub struct Outline {
    pub model: Model,
    pub items: Vec<Item>,
    pub flows: Vec<Flow>,
    /// The inputs, nodes and outputs of the main graph, in running order.
    pub main: Vec<usize>,
    /// The way to each graph from the main one, as positions of nodes and numbers of regions.
    paths: Vec<Vec<(usize, usize)>>,
}

impl Item {
    pub fn new(kind: Kind, title: &str, name: &str) -> Self {
        let title = title.into();
        let name = name.into();
        let [children, takes, gives] = Default::default();
        Self { kind, title, name, parent: ROOT, depth: 0, children, takes, gives, is_arithmetic: false }
    }
}

fn region_title(node: &Node, at: usize) -> String {
    match (node.shown_op().to_lowercase(), node.regions.len()) {
        (op, 2) if op.ends_with("if") => ["then", "else"][at].into(),
        (op, 2) if op.ends_with("while") => ["condition", "body"][at].into(),
        (_, 1) => "body".into(),
        _ => format!("branch {at}"),
    }
}

impl Outline {
    pub fn new(model: &Model) -> Self {
        let root = Item::new(Kind::Group, model.name(), "");
        let mut outline = Self { model: model.clone(), items: vec![root], flows: vec![], main: vec![], paths: vec![] };
        outline.main = outline.add_graph(vec![], ROOT);
        outline
    }

    pub fn add(&mut self, item: Item, parent: usize) -> usize {
        let at = self.items.len();
        item.gives.iter().for_each(|&flow| self.flows[flow].giver = Some(at));
        item.takes.iter().for_each(|&flow| self.flows[flow].users.push(at));
        self.items[parent].children.push(at);
        self.items.push(Item { parent, depth: self.items[parent].depth + 1, ..item });
        at
    }

    /// Gives the graph's leaves.
    fn add_graph(&mut self, path: Vec<(usize, usize)>, parent: usize) -> Vec<usize> {
        let model = self.model.clone();
        let number = self.paths.len();
        let base = self.flows.len();
        let graph = follow(&model.source.graph, &path);
        self.paths.push(path.clone());
        self.flows.extend(graph.values.iter().enumerate().map(|(at, value)| {
            let weight = value.constant.is_some().then_some(base + at);
            Flow { graph: number, id: ValueId(at), giver: None, users: vec![], weight, label: OnceCell::new() }
        }));
        let leaves = self.leaves(graph, number, base);
        let leaves = crate::scopes::add_in_scopes(self, leaves, parent);
        for &leaf in &leaves {
            let Kind::Node(_, position) = self.items[leaf].kind else { continue };
            let node = &graph.nodes[position];
            for at in 0..node.regions.len() {
                let title = region_title(node, at);
                let region = self.add(Item::new(Kind::Group, &title, &format!("{}/{title}", node.name)), leaf);
                self.add_graph([&path[..], &[(position, at)]].concat(), region);
            }
        }
        leaves
    }

    /// Nodes that only hold or read a weight get no item.
    fn leaves(&mut self, graph: &Graph, number: usize, base: usize) -> Vec<Item> {
        let model = self.model.clone();
        let is_main = number == 0;
        let (inputs, outputs) =
            if is_main { (&model.lowered.inputs, &model.lowered.outputs) } else { (&graph.inputs, &graph.outputs) };
        let has_problem: HashSet<usize> = model.lowered.problems.iter().filter_map(|problem| problem.node).collect();
        let port = |kind, port: &Port| Item::new(kind, &port.name, &port.name);
        let mut leaves: Vec<Item> =
            inputs.iter().map(|own| Item { gives: vec![base + own.value.0], ..port(Kind::Input, own) }).collect();
        let mut is_given = vec![false; graph.values.len()];
        inputs.iter().for_each(|port| is_given[port.value.0] = true);
        for position in graph.order() {
            let node = &graph.nodes[position];
            let is_faulty = is_main && has_problem.contains(&position);
            if !(if is_main { model.shows(position) } else { node.role.is_shown() }) {
                continue;
            }
            let takes: Vec<usize> = node.inputs.iter().flatten().map(|value| base + value.0).collect();
            let gives = node.outputs.iter().filter(|value| !std::mem::replace(&mut is_given[value.0], true));
            let mut gives: Vec<usize> = gives.map(|value| base + value.0).collect();
            let is_known = gives.iter().all(|&flow| self.inferred(flow).is_some_and(|own| own.elements.is_some()));
            for &flow in &gives {
                self.flows[flow].weight = match (node.op.as_str(), &takes[..]) {
                    ("VarHandleOp" | "VariableV2" | "Variable" | "VAR_HANDLE", _) if is_known => Some(flow),
                    ("Identity" | "ReadVariableOp" | "DEQUANTIZE" | "DENSIFY", &[read]) if !is_faulty => {
                        self.flows[read].weight
                    }
                    _ => self.flows[flow].weight,
                };
            }
            gives.retain(|&flow| self.flows[flow].weight.is_none());
            if !gives.is_empty() || (node.outputs.is_empty() && (!takes.is_empty() || is_faulty)) {
                let is_arithmetic = is_known && !is_faulty && !gives.is_empty();
                let item = Item::new(Kind::Node(number, position), node.shown_op(), &node.name);
                leaves.push(Item { takes, gives, is_arithmetic, ..item });
            }
        }
        leaves.extend(outputs.iter().map(|own| Item { takes: vec![base + own.value.0], ..port(Kind::Output, own) }));
        // Both sides of a branch take all that either uses.
        if !is_main {
            let used: HashSet<usize> = leaves.iter().flat_map(|leaf| &leaf.takes).copied().collect();
            leaves.retain(|leaf| leaf.kind != Kind::Input || used.contains(&leaf.gives[0]));
        }
        leaves
    }

    fn graph(&self, number: usize) -> &Graph {
        follow(&self.model.source.graph, &self.paths[number])
    }

    pub fn node(&self, item: usize) -> Option<&Node> {
        let Kind::Node(graph, position) = self.items[item].kind else { return None };
        Some(&self.graph(graph).nodes[position])
    }

    pub fn value(&self, flow: usize) -> &Value {
        &self.graph(self.flows[flow].graph)[self.flows[flow].id]
    }

    /// Whether a flow belongs to the main graph, and not to a branch or loop.
    pub fn is_outermost(&self, flow: usize) -> bool {
        self.flows[flow].graph == 0
    }

    /// A region that cannot run has not been lowered.
    pub fn inferred(&self, flow: usize) -> Option<&Inferred> {
        let Flow { graph, id, .. } = &self.flows[flow];
        let lowered = &self.model.lowered;
        if *graph == 0 { lowered.values.get(id.0) } else { lowered.inside(self.graph(*graph))?.get(id.0) }
    }

    pub fn info(&self, flow: usize) -> ValueInfo {
        let Value { name, stored, .. } = self.value(flow);
        let inferred = self.inferred(flow).filter(|own| self.is_outermost(flow) || own.dims.is_some());
        inferred.map_or_else(|| ValueInfo::new(name, stored.clone()), |own| ValueInfo::inferred(name, own))
    }

    /// A flow's type, as text.
    pub fn label(&self, flow: usize) -> &str {
        self.flows[flow].label.get_or_init(|| self.info(flow).type_text())
    }

    /// A weight's elements, as the file stores them.
    pub fn constant(&self, flow: usize) -> Option<&Constant> {
        let stored = self.flows[flow].weight?;
        self.value(stored).constant.as_ref().or(match self.inferred(stored).and_then(|own| own.elements.as_ref()) {
            Some(Elements::Constant(constant)) => Some(constant),
            _ => None,
        })
    }

    /// The elements as text, if they are known and at most `most`.
    pub fn elements(&self, flow: usize, most: usize) -> Option<String> {
        let inferred = self.inferred(flow).filter(|_| self.value(flow).encoding.is_none())?;
        let texts: Vec<String> = match inferred.elements.as_ref()? {
            Elements::Sizes(sizes) => sizes
                .iter()
                .take(most + 1)
                .map(|size| size.known().map_or_else(|| Size::of_dim(size).to_string(), |known| known.to_string()))
                .collect(),
            Elements::Constant(constant) => crate::weights::texts(constant.small().filter(|own| own.count() <= most)?),
        };
        let dims = inferred.holds.as_ref().map(|ty| &ty.dims).or(inferred.dims.as_ref())?;
        (texts.len() <= most).then(|| if dims.is_empty() { texts.concat() } else { tensorlathe_ir::list(&texts) })
    }

    /// An item, and the groups around it from the inside out, short of the root.
    pub fn ancestry(&self, item: usize) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(Some(item), |&at| Some(self.items[at].parent)).take_while(|&at| at != ROOT)
    }

    /// For each item, whether it is one of `items` or lies within one.
    pub fn within(&self, items: &[usize]) -> Vec<bool> {
        let mut inside = vec![false; self.items.len()];
        items.iter().filter(|&&item| item < self.items.len()).for_each(|&item| inside[item] = true);
        (1..inside.len()).for_each(|at| inside[at] |= inside[self.items[at].parent]);
        inside
    }

    /// Merges each item's value into its group's, from the inside out.
    pub fn roll_up<T: Copy>(&self, mut values: Vec<T>, merge: impl Fn(T, T) -> T) -> Vec<T> {
        for (at, item) in self.items.iter().enumerate().skip(1).rev() {
            values[item.parent] = merge(values[item.parent], values[at]);
        }
        values
    }

    /// The flows that enter a set of items, and those that leave it.
    pub fn boundary(&self, inside: &[bool]) -> [Vec<usize>; 2] {
        let [mut entering, mut leaving] = [vec![], vec![]];
        for (at, flow) in self.flows.iter().enumerate() {
            let is_used = |side: bool| flow.users.iter().any(|&user| inside[user] == side);
            match flow.giver.map(|giver| inside[giver]) {
                Some(false) if is_used(true) => entering.push(at),
                Some(true) if is_used(false) => leaving.push(at),
                _ => {}
            }
        }
        [entering, leaving]
    }

    /// The first node, or else port, of each name.
    pub fn by_name(&self) -> HashMap<&str, usize> {
        let named = |nodes: bool| {
            let items = self.items.iter().enumerate().rev().filter(|(_, item)| item.kind != Kind::Group);
            items
                .filter(move |(_, item)| matches!(item.kind, Kind::Node(..)) == nodes)
                .map(|(at, item)| (item.name.as_str(), at))
        };
        named(false).chain(named(true)).collect()
    }
}

fn follow<'a>(main: &'a Graph, path: &[(usize, usize)]) -> &'a Graph {
    path.iter().fold(main, |graph, &(node, region)| &graph.nodes[node].regions[region])
}
