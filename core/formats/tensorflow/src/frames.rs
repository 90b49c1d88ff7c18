//! Finds the branches and loops that TensorFlow 1 spells with `Switch`, `Merge`, `Enter` and `Exit`.
//!
//! Each gets a stand-in `If` or `While` node, whose regions are copies of its nodes. The file's own nodes stay, for the
//! viewer. Inside a region, the ops at a scope's border are identities.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tensorlathe_format::source::{Graph, Node, Port, Role, Stored, ValueId};
use tensorlathe_ir::{DType, Result, Type, limits};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Frame(String),
    /// The predicate, and its value on this side.
    Side(usize, bool),
}

struct Structurer<'a> {
    graph: &'a mut Graph,
    producers: Vec<Option<usize>>,
    /// The scopes that each node runs in, outermost first. A `Switch` is on both sides; see `scopes_of`.
    scopes: Vec<Vec<Scope>>,
    /// The stand-in that each `Merge` and `Exit` belongs to.
    stand_ins: HashMap<usize, usize>,
}

/// If the graph's use of these ops is not understood, it is left as it is: it can be viewed, and they are refused.
pub fn structured(graph: Graph) -> Graph {
    let mut copy =
        graph.nodes.iter().any(|node| node.op == "Merge" || node.op == "TensorArrayV3").then(|| graph.clone());
    copy.take_if(|copy| structure(copy).is_ok()).unwrap_or(graph)
}

fn size(node: &Node) -> usize {
    1 + node.regions.iter().flat_map(|region| &region.nodes).map(size).sum::<usize>()
}

fn structure(graph: &mut Graph) -> Result<()> {
    let producers = graph.producers();
    let scopes = vec![vec![]; graph.nodes.len()];
    let mut s = Structurer { graph, producers, scopes, stand_ins: HashMap::new() };
    // Each scope's `Merge` and `Exit` nodes. One predicate may steer several branches, and one may feed another. So a
    // branch takes in merges only until one of them is used, and goes by its first.
    let mut joins = BTreeMap::<(Vec<Scope>, Option<usize>), Vec<usize>>::new();
    let mut open = BTreeMap::<Vec<Scope>, usize>::new();
    let mut branch_of = HashMap::new();
    for at in s.graph.order() {
        let mut inner = s.enter(at)?;
        let node = &s.graph.nodes[at];
        let used = node.inputs.iter().flatten().filter_map(|value| s.producers[value.0]).chain(node.after.clone());
        for first in used.filter_map(|earlier| branch_of.get(&earlier)) {
            open.retain(|_, own| own != first);
        }
        match (s.graph.nodes[at].op.as_str(), inner.last()) {
            ("Merge" | "Exit", Some(Scope::Frame(_))) => joins.entry((inner, None)).or_default().push(at),
            ("Merge", Some(&Scope::Side(predicate, _))) => {
                inner.pop();
                inner.push(Scope::Side(predicate, false));
                let first = *open.entry(inner.clone()).or_insert(at);
                branch_of.insert(at, first);
                joins.entry((inner, Some(first))).or_default().push(at);
            }
            ("Merge" | "Exit", _) => bail!("a Merge or Exit lies in no scope that it could end"),
            _ => {}
        }
    }
    let mut joins: Vec<_> = joins.into_iter().collect();
    let mut copied: usize = 0;
    joins.sort_by_key(|((scopes, _), _)| std::cmp::Reverse(scopes.len()));
    for ((mut scopes, _), ends) in joins {
        let name = s.graph.nodes[ends[0]].name.clone();
        let node = match scopes.pop() {
            Some(Scope::Side(predicate, _)) => s.branch(ValueId(predicate), scopes.len(), &ends),
            _ => s.repeat(scopes.len(), &ends),
        };
        let Some(node) = node else {
            unsupported!("node \"{name}\": this use of Switch and Merge is neither a branch nor a loop")
        };
        copied += size(&node);
        ensure_limit!(copied <= limits::NODES, "branches and loops are past the limit of {} nodes", limits::NODES);
        ends.iter().for_each(|&end| s.graph.nodes[end].role = Role::Shown);
        s.stand_ins.extend(ends.iter().map(|&end| (end, s.graph.nodes.len())));
        s.producers.resize(s.graph.values.len(), None);
        node.outputs.iter().for_each(|value| s.producers[value.0] = Some(s.graph.nodes.len()));
        s.graph.add_node(Node { name, role: Role::Lowered, after: [node.after.clone(), ends].concat(), ..node })?;
        s.scopes.push(scopes);
    }
    for (at, (node, scopes)) in s.graph.nodes.iter_mut().zip(&s.scopes).enumerate() {
        let stand_ins: Vec<usize> = node.after.iter().filter_map(|end| s.stand_ins.get(end)).copied().collect();
        node.after.extend(stand_ins.into_iter().filter(|&stand_in| stand_in != at));
        // An outermost `Enter` gives a stand-in its operand, so it is lowered where it is.
        if scopes.len() > usize::from(node.op == "Enter") {
            node.role = if node.role == Role::Lowered { Role::Neither } else { Role::Shown };
        }
    }
    Ok(())
}

impl Structurer<'_> {
    fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producers[value.0].map(|at| &self.graph.nodes[at])
    }

    fn input(node: &Node, position: usize) -> Option<ValueId> {
        *node.inputs.get(position)?
    }

    fn scopes_of(&self, value: ValueId) -> Vec<Scope> {
        let Some(at) = self.producers[value.0] else { return vec![] };
        let mut scopes = self.scopes[at].clone();
        if let (Some(Scope::Side(_, side)), "Switch") = (scopes.last_mut(), self.graph.nodes[at].op.as_str()) {
            *side = self.graph.nodes[at].outputs.get(1) == Some(&value);
        }
        scopes
    }

    /// Works out a node's scopes, and gives those of its inputs.
    fn enter(&mut self, at: usize) -> Result<Vec<Scope>> {
        let node = &self.graph.nodes[at];
        let given = node.inputs.iter().flatten().map(|&value| self.scopes_of(value));
        let inner = given
            .chain(node.after.iter().map(|&earlier| self.scopes[earlier].clone()))
            .max_by_key(Vec::len)
            .unwrap_or_default();
        let mut own = inner.clone();
        match (node.op.as_str(), Self::input(node, 1)) {
            ("Enter", _) => {
                own.push(Scope::Frame(node.attr("frame_name").map(ToString::to_string).unwrap_or_default()))
            }
            ("Switch", Some(predicate)) if self.producer(predicate).is_none_or(|node| node.op != "LoopCond") => {
                own.push(Scope::Side(predicate.0, false))
            }
            ("Exit", _) => drop(own.pop()),
            ("Merge", _) => drop(own.pop_if(|scope| matches!(scope, Scope::Side(..)))),
            _ => {}
        }
        ensure_limit!(
            own.len() <= limits::REGION_NESTING,
            "branches and loops nest past the limit of {}",
            limits::REGION_NESTING
        );
        self.scopes[at] = own;
        self.mark_arrays(at);
        Ok(inner)
    }

    /// A tensor array's handle and its "flow" are lowered to other things than they are.
    fn mark_arrays(&mut self, at: usize) {
        let node = &self.graph.nodes[at];
        let handle = Type::new(DType::RESOURCE, vec![2.into()]);
        let flow = Type::new(DType::F32, vec![]);
        let passed = Self::input(node, 0).and_then(|value| self.graph[value].shown_as.clone());
        let types = match node.op.as_str() {
            "TensorArrayV3" => vec![Some(handle), Some(flow)],
            "TensorArrayWriteV3" | "TensorArrayScatterV3" | "TensorArraySplitV3" => vec![Some(flow)],
            "Enter" | "Exit" | "Merge" | "NextIteration" | "Identity" => vec![passed],
            "Switch" => vec![passed; 2],
            _ => vec![],
        };
        node.outputs.clone().into_iter().zip(types).for_each(|(value, ty)| self.graph[value].shown_as = ty);
    }

    fn branch(&self, predicate: ValueId, depth: usize, merges: &[usize]) -> Option<Node> {
        let side =
            |value| if let Some(Scope::Side(_, side)) = self.scopes_of(value).get(depth) { Some(*side) } else { None };
        let mut results = [vec![], vec![]];
        let mut outputs = Vec::new();
        for merge in merges.iter().map(|&at| &self.graph.nodes[at]) {
            let &[Some(first), Some(second)] = merge.inputs.as_slice() else { return None };
            let is_first_true = side(first).filter(|&own| Some(!own) == side(second))?;
            results[usize::from(!is_first_true)].push(first);
            results[usize::from(is_first_true)].push(second);
            outputs.push(*merge.outputs.first()?);
        }
        let (regions, captures, after) = self.regions(depth, &[], results);
        let inputs = [predicate].into_iter().chain(captures).map(Some).collect();
        Some(Node { op: "If".into(), inputs, outputs, regions, after, ..Node::default() })
    }

    fn repeat(&mut self, depth: usize, ends: &[usize]) -> Option<Node> {
        let (merges, exits): (Vec<&Node>, Vec<&Node>) =
            ends.iter().map(|&at| &self.graph.nodes[at]).partition(|node| node.op == "Merge");
        let from = |merge: &Node, op: &str| {
            merge.inputs.iter().flatten().copied().find(|&value| self.producer(value).is_some_and(|node| node.op == op))
        };
        let starts: Vec<ValueId> = merges.iter().map(|merge| from(merge, "Enter")).collect::<Option<_>>()?;
        let nexts: Vec<ValueId> = merges.iter().map(|merge| from(merge, "NextIteration")).collect::<Option<_>>()?;
        let state: Vec<ValueId> = merges.iter().map(|merge| merge.outputs.first().copied()).collect::<Option<_>>()?;
        let mut results = HashMap::new();
        let mut condition = None;
        for exit in exits {
            let switch = self.producer(Self::input(exit, 0)?)?;
            condition = Self::input(switch, 1);
            results.insert(Self::input(switch, 0)?, *exit.outputs.first()?);
        }
        let (mut regions, captures, after) = self.regions(depth, &state, [vec![condition?], nexts]);
        // A functional loop carries what it captures, unchanged.
        let body = &mut regions[1];
        body.outputs.extend_from_slice(&body.inputs[state.len()..]);
        let result = |value| results.get(value).copied().unwrap_or_else(|| self.graph.add_value("", Stored::default()));
        let outputs = state.iter().map(result).collect();
        let inputs = starts.into_iter().chain(captures).map(Some).collect();
        Some(Node { op: "While".into(), inputs, outputs, regions, after, ..Node::default() })
    }

    /// Copies what two lists of results need of the nodes deeper than `depth`. The regions take `state`, and then the
    /// values from outside. Gives those too, and the outside nodes that must run first.
    fn regions(
        &self,
        depth: usize,
        state: &[ValueId],
        results: [Vec<ValueId>; 2],
    ) -> (Vec<Graph>, Vec<ValueId>, Vec<usize>) {
        let mut captures = BTreeSet::new();
        let mut after = Vec::new();
        let is_inside = |at: &usize| self.scopes[*at].len() > depth;
        let members = results.each_ref().map(|results| {
            let mut members = BTreeSet::new();
            let mut values = results.clone();
            let mut nodes = Vec::new();
            while !(values.is_empty() && nodes.is_empty()) {
                for value in values.drain(..).filter(|value| !state.contains(value)) {
                    match self.producers[value.0].filter(is_inside) {
                        Some(at) => nodes.push(at),
                        None => drop(captures.insert(value.0)),
                    }
                }
                for at in std::mem::take(&mut nodes).into_iter().filter(|&at| members.insert(at)) {
                    values.extend(self.graph.nodes[at].inputs.iter().flatten());
                    for &earlier in
                        self.graph.nodes[at].after.iter().filter(|_| self.graph.nodes[at].role != Role::Lowered)
                    {
                        match self.graph.nodes[earlier].outputs.first() {
                            _ if !is_inside(&earlier) => after.push(earlier),
                            Some(&value) => values.push(value),
                            None => nodes.push(earlier),
                        }
                    }
                }
            }
            members
        });
        let captures: Vec<ValueId> = captures.into_iter().map(ValueId).collect();
        let regions = members
            .iter()
            .zip(&results)
            .map(|(members, results)| self.copy(members, &[state, &captures].concat(), results));
        (regions.collect(), captures.clone(), after)
    }

    fn copy(&self, members: &BTreeSet<usize>, inputs: &[ValueId], results: &[ValueId]) -> Graph {
        let mut values = Vec::new();
        let mut renamed = HashMap::new();
        let mut own = |value: ValueId| {
            *renamed.entry(value).or_insert_with(|| {
                values.push(self.graph[value].clone());
                ValueId(values.len() - 1)
            })
        };
        let [inputs, outputs] = [inputs, results].map(|ports| {
            ports.iter().map(|&value| Port { name: self.graph[value].name.clone(), value: own(value) }).collect()
        });
        let positions: HashMap<usize, usize> = members.iter().copied().zip(0..).collect();
        let copy = |&at: &usize| {
            let earlier =
                self.graph.nodes[at].after.iter().map(|earlier| self.stand_ins.get(earlier).unwrap_or(earlier));
            let after = earlier
                .filter(|&&earlier| earlier != at)
                .filter_map(|earlier| positions.get(earlier).copied())
                .collect();
            let mut node = Node { after, role: Role::Both, ..self.graph.nodes[at].clone() };
            if ["Switch", "LoopCond", "NextIteration"].contains(&node.op.as_str()) {
                node.op = "IdentityN".into();
                node.inputs = vec![node.inputs.first().copied().flatten(); node.outputs.len()];
            }
            node.inputs.iter_mut().flatten().chain(&mut node.outputs).for_each(|value| *value = own(*value));
            node
        };
        let nodes: Vec<Node> = members.iter().map(copy).collect();
        Graph { values, effects: (0..nodes.len()).collect(), nodes, inputs, outputs }
    }
}
