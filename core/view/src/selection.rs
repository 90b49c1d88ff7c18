//! What follows from a selection of items: what stands out in the picture, and the model that it would be on its own.

use serde::{Deserialize, Serialize};
use tensorlathe_core::OpenOptions;
use tensorlathe_ir::Result;

use crate::View;
use crate::outline::{Boundary, Outline};

/// How far from the selection the marks reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Trace {
    #[default]
    Neighbours,
    Upstream,
    Downstream,
}

/// What a model is cut down to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    /// The selected items, and those that a trace reaches from them.
    Highlighted { selected: Vec<usize>, trace: Trace },
    /// All that can be computed without this item.
    Before(usize),
    /// All that is computed from this item's results.
    After(usize),
}

/// A byte for each item and each flow, which is 1 if it stands out.
pub struct Marks {
    pub items: Vec<u8>,
    pub flows: Vec<u8>,
}

impl View {
    /// The selected items, those that `trace` reaches, and the flows among and around them.
    #[inline(never)]
    pub fn marks(&self, selected: &[usize], trace: Trace) -> Marks {
        let outline = &self.outline;
        let mut is_reached = outline.within(selected);
        let mut flows = vec![0; outline.flows.len()];
        if trace == Trace::Neighbours {
            let Boundary { entering, leaving } = outline.boundary(&is_reached);
            for &flow in entering.iter().chain(&leaving) {
                flows[flow] = 1;
            }
        } else {
            follow_flows(outline, trace, &mut is_reached, &mut flows);
        }
        // What lies in a branch or loop that is reached is reached too.
        let items = outline.within(&true_indices(&is_reached)).into_iter().map(u8::from).collect();
        Marks { items: outline.roll_up(items, u8::max), flows }
    }

    /// The options that cut the model down to a part. `options` are those that it was opened with.
    #[inline(never)]
    pub fn extraction(&self, part: &Part, options: &OpenOptions) -> Result<OpenOptions> {
        let outline = &self.outline;
        let nodes = nodes_to_extract(outline, items_of(outline, part)?)?;
        let Boundary { entering, mut leaving } = outline.boundary(&outline.within(&nodes));
        let is_result = |&flow: &usize| {
            let producer = outline.flows[flow].producer;
            producer.is_some_and(|producer| !outline.items[producer].is_arithmetic)
        };
        if leaving.iter().any(is_result) {
            leaving.retain(is_result);
        }
        ensure!(!leaving.is_empty(), "nothing uses the selected nodes' results");

        let names = |flows: &[usize]| flows.iter().map(|&flow| name_in_file(outline, flow, options)).collect();
        let mut cut = options.clone();
        cut.inputs = names(&entering);
        cut.outputs = names(&leaving);
        cut.shapes.retain(|name, _| cut.inputs.contains(name) || !options.inputs.contains(name));
        cut.dtypes.retain(|name, _| cut.inputs.contains(name) || !options.inputs.contains(name));
        cut.renames.retain(|name, _| cut.inputs.contains(name) || cut.outputs.contains(name));
        Ok(cut)
    }
}

fn true_indices(flags: &[bool]) -> Vec<usize> {
    (0..flags.len()).filter(|&index| flags[index]).collect()
}

/// Marks all that lies upstream or downstream of the items that are reached already, and the flows on the way.
fn follow_flows(outline: &Outline, trace: Trace, is_reached: &mut [bool], flow_marks: &mut [u8]) {
    let goes_upstream = trace == Trace::Upstream;
    let mut pending = true_indices(is_reached);
    while let Some(id) = pending.pop() {
        let item = &outline.items[id];
        let flows = if goes_upstream { &item.inputs } else { &item.outputs };
        for &flow in flows {
            if flow_marks[flow] == 1 {
                continue;
            }
            flow_marks[flow] = 1;
            let flow = &outline.flows[flow];
            let neighbours = if goes_upstream { flow.producer.as_slice() } else { &flow.consumers };
            for &neighbour in neighbours {
                if !is_reached[neighbour] {
                    is_reached[neighbour] = true;
                    pending.push(neighbour);
                }
            }
        }
    }
}

/// For each item, whether it is one of `items`, or lies upstream or downstream of them as `trace` says.
fn reached_from(outline: &Outline, items: &[usize], trace: Trace) -> Vec<bool> {
    let mut is_reached = outline.within(items);
    if trace != Trace::Neighbours {
        follow_flows(outline, trace, &mut is_reached, &mut vec![0; outline.flows.len()]);
    }
    is_reached
}

/// For each item, whether it belongs to a part.
fn items_of(outline: &Outline, part: &Part) -> Result<Vec<bool>> {
    let item = match part {
        Part::Highlighted { selected, trace } => return Ok(reached_from(outline, selected, *trace)),
        Part::Before(item) | Part::After(item) => *item,
    };
    ensure!(item < outline.items.len(), "there is no such node");
    // A branch or a loop is cut around as a whole.
    let node = outline.ancestry(item).filter(|&id| outline.items[id].is_node()).last().unwrap_or(item);
    let is_before = matches!(part, Part::Before(_));
    let mut is_taken = reached_from(outline, &[node], Trace::Downstream);
    for (id, is_taken) in is_taken.iter_mut().enumerate() {
        *is_taken = id != node && *is_taken != is_before;
    }
    let does_work = |&id: &usize| is_taken[id] && outline.items[id].is_node() && !outline.items[id].is_arithmetic;
    let side = if is_before { "before" } else { "after" };
    ensure!(outline.main.iter().any(does_work), "nothing is computed {side} \"{}\"", outline.items[node].name);
    Ok(is_taken)
}

/// The nodes of the main graph that are taken. The arithmetic on sizes and constants that they use is taken along, so that
/// those stay known.
fn nodes_to_extract(outline: &Outline, mut is_taken: Vec<bool>) -> Result<Vec<usize>> {
    let mut nodes = outline.main.clone();
    nodes.retain(|&id| is_taken[id] && outline.items[id].is_node());
    ensure!(!nodes.is_empty(), "select nodes of the main graph; what lies in a branch or loop cannot be extracted");
    for &id in outline.main.iter().rev() {
        let item = &outline.items[id];
        let mut consumers = item.outputs.iter().flat_map(|&flow| &outline.flows[flow].consumers);
        if item.is_arithmetic && !is_taken[id] && consumers.any(|&consumer| is_taken[consumer]) {
            is_taken[id] = true;
            nodes.push(id);
        }
    }
    Ok(nodes)
}

/// The name that options call a flow by: that of a port at one of its ends, before any renaming, or else its value's.
fn name_in_file(outline: &Outline, flow: usize, options: &OpenOptions) -> String {
    let ends = outline.flows[flow].producer.iter().chain(&outline.flows[flow].consumers);
    match ends.map(|&end| &outline.items[end]).find(|item| item.is_port()) {
        Some(port) => options.old_name(&port.name).to_string(),
        None => outline.value(flow).name.to_string(),
    }
}
