//! Makes a graph with in-place ops mean the same without them.
//!
//! In the file, `x[:, 0] += 1` is a `select` and an `add_`, and later nodes still read `x`. Here each such reader is
//! given the value that holds what it would see. A change to a view is carried to its base by `write_back` nodes, and
//! any other view is then taken from the base again. Nodes are only added once a stale tensor is read, so the usual
//! `relu_` of a fresh result costs none.

use std::mem;

use tensorlathe_format::source::{Attr, Graph, Node, ValueId};
use tensorlathe_ir::Result;

use crate::aliasing::{self, IS_OBSCURE, PART, PART_COUNT, Sharing, VIEW, WRITE_BACK};
use crate::arguments::{operand, position_of};

/// How a tensor shares memory with the one that it was made from.
#[derive(Clone, Copy)]
struct Link {
    parent: ValueId,
    sharing: Sharing,
    /// The position of the node that made the tensor, and which of its results that is.
    node: usize,
    part: usize,
}

/// What is known of one of the file's values.
#[derive(Clone, Copy)]
struct Tensor {
    link: Option<Link>,
    /// The tensor at the end of its links, which stands for their memory.
    base: ValueId,
    /// The value that holds its elements as they were after `writes_seen` writes to that memory.
    contents: ValueId,
    writes_seen: usize,
}

/// What has happened to a base's memory.
#[derive(Clone, Copy, Default)]
struct Memory {
    writes: usize,
    /// The tensor that was written last, until that change has been carried to the base.
    changed: Option<ValueId>,
}

struct Functionalizer<'a> {
    /// The graph, with the nodes so far.
    graph: &'a mut Graph,
    /// These two have an entry for each of the file's values.
    tensors: Vec<Tensor>,
    memories: Vec<Memory>,
}

/// Rewires the nodes, which are in program order, and the outputs.
pub fn functionalize(graph: &mut Graph) -> Result<()> {
    if !graph.nodes.iter().any(|node| aliasing::writes_to_self(node) || aliasing::writes_to_last_operands(node)) {
        return Ok(());
    }
    let unshared = |index| Tensor { link: None, base: ValueId(index), contents: ValueId(index), writes_seen: 0 };
    let tensors = (0..graph.values.len()).map(unshared).collect();
    let memories = vec![Memory::default(); graph.values.len()];
    let nodes = mem::take(&mut graph.nodes);
    let mut functionalizer = Functionalizer { graph, tensors, memories };
    for node in nodes {
        functionalizer.add(node)?;
    }
    for index in 0..functionalizer.graph.outputs.len() {
        functionalizer.graph.outputs[index].value = functionalizer.read(functionalizer.graph.outputs[index].value)?;
    }
    Ok(())
}

/// Takes the `out=` arguments off a node, and gives them.
fn take_destinations(node: &mut Node) -> Vec<Option<ValueId>> {
    let first = node.inputs.len() - node.outputs.len();
    node.attrs.retain(|(_, attr)| position_of(attr).is_none_or(|position| position < first));
    node.inputs.split_off(first)
}

impl Functionalizer<'_> {
    /// Adds one of the file's nodes.
    fn add(&mut self, mut node: Node) -> Result<()> {
        let destinations = if aliasing::writes_to_self(&node) {
            node.inputs.iter().take(1).copied().collect()
        } else if aliasing::writes_to_last_operands(&node) {
            take_destinations(&mut node)
        } else {
            vec![]
        };
        let operands = node.inputs.clone();
        for input in node.inputs.iter_mut().flatten() {
            *input = self.read(*input)?;
        }
        for &destination in destinations.iter().flatten() {
            self.read(destination)?;
        }

        let position = self.graph.nodes.len();
        for (part, &result) in node.outputs.iter().enumerate() {
            if let Some(&Some(parent)) = destinations.get(part) {
                // An `out=` tensor of another shape is resized, and no view of it can be followed through that.
                let is_resized = self.graph[parent].stored.shape != self.graph[result].stored.shape;
                let is_view = self.tensors[parent.0].link.is_some();
                let sharing = if is_resized && is_view { Sharing::Obscure } else { Sharing::Same };
                self.link(result, Link { parent, sharing, node: position, part });
                self.note_write(result);
            } else if let Some((index, sharing)) = aliasing::shared_operand(self.graph, &node, part)
                && let Some(parent) = operands[index]
            {
                self.link(result, Link { parent, sharing, node: position, part });
            }
        }
        self.graph.add_node(node)
    }

    fn link(&mut self, value: ValueId, mut link: Link) {
        // A long run of writes to one tensor must not make a long chain.
        if link.sharing == Sharing::Same
            && let Some(Link { parent, sharing: Sharing::Same, .. }) = self.tensors[link.parent.0].link
        {
            link.parent = parent;
        }
        self.tensors[value.0].link = Some(link);
        self.tensors[value.0].base = self.tensors[link.parent.0].base;
        self.set_contents(value, value);
    }

    fn memory(&mut self, value: ValueId) -> &mut Memory {
        &mut self.memories[self.tensors[value.0].base.0]
    }

    fn set_contents(&mut self, value: ValueId, contents: ValueId) {
        self.tensors[value.0].writes_seen = self.memory(value).writes;
        self.tensors[value.0].contents = contents;
    }

    fn is_stale(&mut self, value: ValueId) -> bool {
        self.tensors[value.0].writes_seen != self.memory(value).writes
    }

    /// Makes every tensor in the memory of `value` stale, but for itself.
    ///
    /// An earlier change that is not yet carried back is not lost: the destination was just read, so it is either that
    /// changed tensor or a view of it.
    fn note_write(&mut self, value: ValueId) {
        let memory = self.memory(value);
        *memory = Memory { writes: memory.writes + 1, changed: Some(value) };
        self.set_contents(value, value);
    }

    /// The value that holds what is now in the tensor `value`.
    fn read(&mut self, value: ValueId) -> Result<ValueId> {
        if self.is_stale(value) {
            self.carry_change_to_base(value)?;
        }
        let mut stale_views = Vec::new();
        let mut next = value;
        while let Some(link) = self.tensors[next.0].link.filter(|_| self.is_stale(next)) {
            stale_views.push((next, link));
            next = link.parent;
        }
        for (view, link) in stale_views.into_iter().rev() {
            let parent = self.tensors[link.parent.0].contents;
            let contents = match link.sharing {
                Sharing::Same => parent,
                Sharing::View => self.take_view_again(link, parent)?,
                Sharing::Obscure => self.add_write_back(link, view, parent)?,
            };
            self.set_contents(view, contents);
        }
        Ok(self.tensors[value.0].contents)
    }

    fn carry_change_to_base(&mut self, value: ValueId) -> Result<()> {
        let Some(mut changed) = self.memory(value).changed.take() else { return Ok(()) };
        while let Some(link) = self.tensors[changed.0].link {
            let mut contents = self.tensors[changed.0].contents;
            if link.sharing != Sharing::Same {
                contents = self.add_write_back(link, link.parent, contents)?;
            }
            self.set_contents(link.parent, contents);
            changed = link.parent;
        }
        Ok(())
    }

    /// A copy of the node that made a view, under a new name. It is to be the next node.
    fn copy_of(&self, link: Link, suffix: &str) -> Node {
        let view = &self.graph.nodes[link.node];
        Node { name: format!("{}_{suffix}_{}", view.name, self.graph.nodes.len()), ..view.clone() }
    }

    fn take_view_again(&mut self, link: Link, parent: ValueId) -> Result<ValueId> {
        let mut node = self.copy_of(link, "again");
        node.inputs[0] = Some(parent);
        for (part, result) in node.outputs.iter_mut().enumerate() {
            let name = if part == 0 { node.name.clone() } else { format!("{}:{part}", node.name) };
            *result = self.graph.add_value(name, self.graph[*result].stored.clone());
        }
        let view = node.outputs[link.part];
        self.graph.add_node(node)?;
        Ok(view)
    }

    /// Adds the node that gives the new contents of `stale`, from `source` at the other end of the link.
    fn add_write_back(&mut self, link: Link, stale: ValueId, source: ValueId) -> Result<ValueId> {
        let mut node = self.copy_of(link, WRITE_BACK);
        let added: [(&str, Attr); 5] = [
            (VIEW, mem::replace(&mut node.op, WRITE_BACK.into()).as_str().into()),
            ("src", operand(node.inputs.len())),
            (PART, link.part.into()),
            (PART_COUNT, node.outputs.len().into()),
            (IS_OBSCURE, (link.sharing == Sharing::Obscure).into()),
        ];
        node.attrs.extend(added.map(|(name, attr)| (name.to_string(), attr)));
        node.spelling = None;
        if link.sharing == Sharing::View {
            node.inputs[0] = Some(self.tensors[stale.0].contents);
        }
        node.inputs.push(Some(source));
        let result = self.graph.add_value(node.name.clone(), self.graph[stale].stored.clone());
        node.outputs = vec![result];
        self.graph.add_node(node)?;
        Ok(result)
    }
}
