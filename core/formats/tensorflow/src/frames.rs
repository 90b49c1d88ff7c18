//! Finds the branches and loops that TensorFlow 1 spells with `Switch`, `Merge`, `Enter` and `Exit`.
//!
//! Each gets a stand-in `If` or `While` node, whose regions are copies of its nodes. The file's own nodes stay, for the
//! viewer. Inside a region, the ops at a scope's border are identities.
//!
//! A first pass works out the scopes that each node runs in. A second adds the stand-ins, from the innermost scope out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use tensorlathe_format::source::{Graph, Node, Port, Role, Stored, ValueId};
use tensorlathe_ir::{DType, Result, Type, limits};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    /// A loop, by the name of its frame.
    Frame(String),
    /// One side of a branch: the index of the value that is its predicate, and what that is on this side.
    Side { predicate: usize, holds: bool },
}

/// Tells a branch or a loop from all others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Construct {
    /// The scopes around it, and then the one that it opens. A branch goes by its false side.
    scopes: Vec<Scope>,
    /// Tells apart the branches that share a predicate. It is `None` for a loop.
    first_merge: Option<usize>,
}

/// The two regions of a stand-in, and what they need from outside.
struct Regions {
    graphs: Vec<Graph>,
    captures: Vec<ValueId>,
    /// The nodes that must run first.
    after: Vec<usize>,
}

struct Structurer<'a> {
    graph: &'a mut Graph,
    producers: Vec<Option<usize>>,
    /// The scopes that each node runs in, outermost first. A `Switch` is on both sides; see `scopes_of`.
    scopes: Vec<Vec<Scope>>,
    /// The stand-in that each `Merge` and `Exit` belongs to.
    stand_ins: HashMap<usize, usize>,
}

/// The graph with its stand-ins.
///
/// If the graph's use of these ops is not understood, it is left as it is: it can be viewed, and they are refused.
pub fn structured(graph: Graph) -> Graph {
    if !graph.nodes.iter().any(|node| node.op == "Merge" || node.op == "TensorArrayV3") {
        return graph;
    }
    let mut copy = graph.clone();
    if structure(&mut copy).is_ok() { copy } else { graph }
}

fn structure(graph: &mut Graph) -> Result<()> {
    let producers = graph.producers();
    let scopes = vec![vec![]; graph.nodes.len()];
    let mut structurer = Structurer { graph, producers, scopes, stand_ins: HashMap::new() };
    let mut constructs: Vec<_> = structurer.find_constructs()?.into_iter().collect();
    constructs.sort_by_key(|(construct, _)| Reverse(construct.scopes.len()));
    let mut copied_nodes = 0;
    for (construct, ends) in constructs {
        structurer.add_stand_in(construct, ends, &mut copied_nodes)?;
    }
    structurer.hand_over_to_stand_ins();
    Ok(())
}

/// Counts a node and those in its regions.
fn node_count(node: &Node) -> usize {
    1 + node.regions.iter().flat_map(|region| &region.nodes).map(node_count).sum::<usize>()
}

fn input(node: &Node, position: usize) -> Option<ValueId> {
    *node.inputs.get(position)?
}

impl Structurer<'_> {
    fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producers[value.0].map(|position| &self.graph.nodes[position])
    }

    /// The scopes that a value lives in. A `Switch`'s first output is on the false side, and its second on the true
    /// one.
    fn scopes_of(&self, value: ValueId) -> Vec<Scope> {
        let Some(position) = self.producers[value.0] else { return vec![] };
        let producer = &self.graph.nodes[position];
        let mut scopes = self.scopes[position].clone();
        if producer.op == "Switch"
            && let Some(Scope::Side { holds, .. }) = scopes.last_mut()
        {
            *holds = producer.outputs.get(1) == Some(&value);
        }
        scopes
    }

    /// Works out the scopes of all nodes. Gives each branch and loop, with its `Merge` and `Exit` nodes.
    fn find_constructs(&mut self) -> Result<BTreeMap<Construct, Vec<usize>>> {
        let mut constructs = BTreeMap::<Construct, Vec<usize>>::new();
        // One predicate may steer several branches, and one may feed another. So a branch takes in merges only until
        // one of them is used, and goes by its first.
        let mut open_branches = BTreeMap::<Vec<Scope>, usize>::new();
        let mut first_merge_of = HashMap::new();
        for position in self.graph.order() {
            let mut scopes = self.incoming_scopes(position);
            self.scopes[position] = self.scopes_after(position, scopes.clone())?;
            self.mark_arrays(position);

            let node = &self.graph.nodes[position];
            let producers = node.inputs.iter().flatten().filter_map(|value| self.producers[value.0]);
            for dependency in producers.chain(node.after.iter().copied()) {
                if let Some(used) = first_merge_of.get(&dependency) {
                    open_branches.retain(|_, first_merge| first_merge != used);
                }
            }
            let first_merge = match (node.op.as_str(), scopes.last_mut()) {
                ("Merge" | "Exit", Some(Scope::Frame(_))) => None,
                ("Merge", Some(Scope::Side { holds, .. })) => {
                    *holds = false;
                    let first_merge = *open_branches.entry(scopes.clone()).or_insert(position);
                    first_merge_of.insert(position, first_merge);
                    Some(first_merge)
                }
                ("Merge" | "Exit", _) => bail!("a Merge or Exit lies in no scope that it could end"),
                _ => continue,
            };
            constructs.entry(Construct { scopes, first_merge }).or_default().push(position);
        }
        Ok(constructs)
    }

    /// The deepest scopes among a node's inputs and control dependencies.
    fn incoming_scopes(&self, position: usize) -> Vec<Scope> {
        let node = &self.graph.nodes[position];
        let of_inputs = node.inputs.iter().flatten().map(|&value| self.scopes_of(value));
        let of_dependencies = node.after.iter().map(|&earlier| self.scopes[earlier].clone());
        of_inputs.chain(of_dependencies).max_by_key(Vec::len).unwrap_or_default()
    }

    /// The incoming `scopes`, once the node has entered or left one.
    fn scopes_after(&self, position: usize, mut scopes: Vec<Scope>) -> Result<Vec<Scope>> {
        let node = &self.graph.nodes[position];
        match (node.op.as_str(), input(node, 1)) {
            ("Enter", _) => {
                let frame_name = node.attr("frame_name").map(ToString::to_string).unwrap_or_default();
                scopes.push(Scope::Frame(frame_name));
            }
            // A `Switch` on a loop's condition is part of that loop.
            ("Switch", Some(predicate)) if self.producer(predicate).is_none_or(|node| node.op != "LoopCond") => {
                scopes.push(Scope::Side { predicate: predicate.0, holds: false });
            }
            ("Exit", _) => {
                scopes.pop();
            }
            ("Merge", _) => {
                scopes.pop_if(|scope| matches!(scope, Scope::Side { .. }));
            }
            _ => {}
        }
        let limit = limits::REGION_NESTING;
        ensure_limit!(scopes.len() <= limit, "branches and loops nest past the limit of {limit}");
        Ok(scopes)
    }

    /// A tensor array's handle and its "flow" are lowered to other things than they are. This notes the types to show.
    fn mark_arrays(&mut self, position: usize) {
        let node = &self.graph.nodes[position];
        let handle = Type::new(DType::RESOURCE, vec![2.into()]);
        let flow = Type::new(DType::F32, vec![]);
        let passed = input(node, 0).and_then(|value| self.graph[value].shown_as.clone());
        let types = match node.op.as_str() {
            "TensorArrayV3" => vec![Some(handle), Some(flow)],
            "TensorArrayWriteV3" | "TensorArrayScatterV3" | "TensorArraySplitV3" => vec![Some(flow)],
            "Enter" | "Exit" | "Merge" | "NextIteration" | "Identity" => vec![passed],
            "Switch" => vec![passed; 2],
            _ => vec![],
        };
        for (value, ty) in node.outputs.clone().into_iter().zip(types) {
            self.graph[value].shown_as = ty;
        }
    }

    /// Adds the node that gives the results of `ends` in their place, and counts its nodes into `copied_nodes`.
    fn add_stand_in(&mut self, construct: Construct, ends: Vec<usize>, copied_nodes: &mut usize) -> Result<()> {
        let name = self.graph.nodes[ends[0]].name.clone();
        let mut scopes = construct.scopes;
        let node = match scopes.pop() {
            Some(Scope::Side { predicate, .. }) => self.if_node(ValueId(predicate), scopes.len(), &ends),
            _ => self.while_node(scopes.len(), &ends),
        };
        let Some(mut node) = node else {
            unsupported!("node \"{name}\": this use of Switch and Merge is neither a branch nor a loop")
        };
        *copied_nodes += node_count(&node);
        let limit = limits::NODES;
        ensure_limit!(*copied_nodes <= limit, "branches and loops are past the limit of {limit} nodes");

        let position = self.graph.nodes.len();
        for &end in &ends {
            self.graph.nodes[end].role = Role::Shown;
            self.stand_ins.insert(end, position);
        }
        self.producers.resize(self.graph.values.len(), None);
        for output in &node.outputs {
            self.producers[output.0] = Some(position);
        }
        node.after.extend(ends);
        self.graph.add_node(Node { name, role: Role::Lowered, ..node })?;
        self.scopes.push(scopes);
        Ok(())
    }

    /// What waited for a `Merge` or an `Exit` now waits for its stand-in too, and nodes in a scope are no longer
    /// lowered.
    fn hand_over_to_stand_ins(&mut self) {
        for (position, (node, scopes)) in self.graph.nodes.iter_mut().zip(&self.scopes).enumerate() {
            let stand_ins: Vec<usize> = node.after.iter().filter_map(|end| self.stand_ins.get(end)).copied().collect();
            node.after.extend(stand_ins.into_iter().filter(|&stand_in| stand_in != position));
            // An outermost `Enter` gives a stand-in its operand, so it is lowered where it is.
            let stays = scopes.is_empty() || (node.op == "Enter" && scopes.len() == 1);
            if !stays {
                node.role = if node.role == Role::Lowered { Role::Neither } else { Role::Shown };
            }
        }
    }

    /// The stand-in for a branch within `depth` scopes. Each of its `merges` must take a value from each side.
    fn if_node(&self, predicate: ValueId, depth: usize, merges: &[usize]) -> Option<Node> {
        let side_of = |value| match self.scopes_of(value).get(depth) {
            Some(Scope::Side { holds, .. }) => Some(*holds),
            _ => None,
        };
        let mut then_results = Vec::new();
        let mut else_results = Vec::new();
        let mut outputs = Vec::new();
        for merge in merges.iter().map(|&position| &self.graph.nodes[position]) {
            let &[Some(first), Some(second)] = merge.inputs.as_slice() else { return None };
            let (if_true, if_false) = match (side_of(first)?, side_of(second)?) {
                (true, false) => (first, second),
                (false, true) => (second, first),
                _ => return None,
            };
            then_results.push(if_true);
            else_results.push(if_false);
            outputs.push(*merge.outputs.first()?);
        }
        let Regions { graphs, captures, after } = self.regions(depth, &[], [then_results, else_results]);
        let inputs = [predicate].into_iter().chain(captures).map(Some).collect();
        Some(Node { op: "If".into(), inputs, outputs, regions: graphs, after, ..Node::default() })
    }

    /// The stand-in for a loop within `depth` scopes.
    ///
    /// Each variable is a `Merge` of an `Enter` and a `NextIteration`. It may leave through a `Switch` and an `Exit`.
    fn while_node(&mut self, depth: usize, ends: &[usize]) -> Option<Node> {
        let (merges, exits): (Vec<&Node>, Vec<&Node>) =
            ends.iter().map(|&position| &self.graph.nodes[position]).partition(|node| node.op == "Merge");
        let mut initial_state = Vec::new();
        let mut next_state = Vec::new();
        let mut state = Vec::new();
        for merge in merges {
            initial_state.push(self.input_from(merge, "Enter")?);
            next_state.push(self.input_from(merge, "NextIteration")?);
            state.push(*merge.outputs.first()?);
        }
        let mut final_values = HashMap::new();
        let mut condition = None;
        for exit in exits {
            let switch = self.producer(input(exit, 0)?)?;
            condition = input(switch, 1);
            final_values.insert(input(switch, 0)?, *exit.outputs.first()?);
        }
        let Regions { mut graphs, captures, after } = self.regions(depth, &state, [vec![condition?], next_state]);
        // A functional loop carries what it captures, unchanged.
        let body = &mut graphs[1];
        body.outputs.extend_from_slice(&body.inputs[state.len()..]);
        let output_for = |variable| match final_values.get(variable) {
            Some(&value) => value,
            None => self.graph.add_value("", Stored::default()),
        };
        let outputs = state.iter().map(output_for).collect();
        let inputs = initial_state.into_iter().chain(captures).map(Some).collect();
        Some(Node { op: "While".into(), inputs, outputs, regions: graphs, after, ..Node::default() })
    }

    /// The first input of `node` that an `op` produces.
    fn input_from(&self, node: &Node, op: &str) -> Option<ValueId> {
        node.inputs
            .iter()
            .flatten()
            .copied()
            .find(|&value| self.producer(value).is_some_and(|producer| producer.op == op))
    }

    /// Copies what two lists of results need of the nodes deeper than `depth`. Both regions take `state`, and then all
    /// the values from outside.
    fn regions(&self, depth: usize, state: &[ValueId], results: [Vec<ValueId>; 2]) -> Regions {
        let mut captures = BTreeSet::new();
        let mut after = Vec::new();
        let members = results.each_ref().map(|results| self.members(depth, state, results, &mut captures, &mut after));
        let captures: Vec<ValueId> = captures.into_iter().map(ValueId).collect();
        let inputs = [state, &captures].concat();
        let graphs = members.iter().zip(&results).map(|(members, results)| self.copy(members, &inputs, results));
        Regions { graphs: graphs.collect(), captures, after }
    }

    /// The nodes deeper than `depth` that lead from `state` to `results`. The values that they take from outside are
    /// added to `captures`, and the outside nodes that they wait for to `after`.
    fn members(
        &self,
        depth: usize,
        state: &[ValueId],
        results: &[ValueId],
        captures: &mut BTreeSet<usize>,
        after: &mut Vec<usize>,
    ) -> BTreeSet<usize> {
        let is_inside = |position: usize| self.scopes[position].len() > depth;
        let mut members = BTreeSet::new();
        let mut pending_values = results.to_vec();
        let mut pending_nodes = Vec::new();
        while !(pending_values.is_empty() && pending_nodes.is_empty()) {
            for value in pending_values.drain(..).filter(|value| !state.contains(value)) {
                match self.producers[value.0] {
                    Some(producer) if is_inside(producer) => pending_nodes.push(producer),
                    _ => {
                        captures.insert(value.0);
                    }
                }
            }
            for position in std::mem::take(&mut pending_nodes) {
                if !members.insert(position) {
                    continue;
                }
                let node = &self.graph.nodes[position];
                pending_values.extend(node.inputs.iter().flatten());
                // An inner stand-in waits for the nodes that it replaces, which must not be copied.
                if node.role == Role::Lowered {
                    continue;
                }
                for &earlier in &node.after {
                    if !is_inside(earlier) {
                        after.push(earlier);
                    } else if let Some(&value) = self.graph.nodes[earlier].outputs.first() {
                        pending_values.push(value);
                    } else {
                        pending_nodes.push(earlier);
                    }
                }
            }
        }
        members
    }

    /// The `members` as a graph of their own.
    fn copy(&self, members: &BTreeSet<usize>, inputs: &[ValueId], results: &[ValueId]) -> Graph {
        let mut values = Vec::new();
        let mut value_copies = HashMap::new();
        let mut copy_of = |value: ValueId| {
            *value_copies.entry(value).or_insert_with(|| {
                values.push(self.graph[value].clone());
                ValueId(values.len() - 1)
            })
        };
        let mut port = |&value: &ValueId| Port { name: self.graph[value].name.clone(), value: copy_of(value) };
        let inputs = inputs.iter().map(&mut port).collect();
        let outputs = results.iter().map(&mut port).collect();

        let new_positions: HashMap<usize, usize> = members.iter().copied().zip(0..).collect();
        let mut nodes = Vec::new();
        for &position in members {
            let original = &self.graph.nodes[position];
            let after = original
                .after
                .iter()
                .map(|earlier| self.stand_ins.get(earlier).unwrap_or(earlier))
                .filter(|&&earlier| earlier != position)
                .filter_map(|earlier| new_positions.get(earlier).copied())
                .collect();
            let mut node = Node { after, role: Role::Both, ..original.clone() };
            if matches!(node.op.as_str(), "Switch" | "LoopCond" | "NextIteration") {
                node.op = "IdentityN".into();
                node.inputs = vec![input(original, 0); node.outputs.len()];
            }
            for value in node.inputs.iter_mut().flatten().chain(&mut node.outputs) {
                *value = copy_of(*value);
            }
            nodes.push(node);
        }
        Graph { values, effects: (0..nodes.len()).collect(), nodes, inputs, outputs }
    }
}
