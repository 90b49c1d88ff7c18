//! Changes the layout of the inputs and outputs that are batches of images.
//!
//! A file does not say which those are. A tensor of four axes is taken for one if it can be traced to a convolution, a
//! pooling or the like, which shows where its channels are.

use std::collections::HashMap;

use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{Layout, Prim, Transpose, permute};
use tensorlathe_ir::{Graph, Node, Port, Result, Tensor, Type, ValueId};

use crate::rewriting::rewrite;

const IMAGE_RANK: usize = 4;

type Permutation = [usize; IMAGE_RANK];

const IDENTITY: Permutation = [0, 1, 2, 3];
const TO_CHANNELS_FIRST: Permutation = [0, 3, 1, 2];
const TO_CHANNELS_LAST: Permutation = [0, 2, 3, 1];

/// The change from one layout to the other.
struct LayoutChange {
    /// Where an image that needs the change has its channels.
    old_channel_axis: usize,
    to_new: Permutation,
    to_old: Permutation,
}

impl LayoutChange {
    fn to(layout: Layout) -> Self {
        match layout {
            Layout::ChannelsLast => Self { old_channel_axis: 1, to_new: TO_CHANNELS_LAST, to_old: TO_CHANNELS_FIRST },
            Layout::ChannelsFirst => Self { old_channel_axis: 3, to_new: TO_CHANNELS_FIRST, to_old: TO_CHANNELS_LAST },
        }
    }
}

/// The graph with its images in `layout`. It transposes them after its inputs and before its outputs.
pub fn in_layout(graph: &Graph, layout: Layout) -> Result<Graph> {
    let channel_axes = channel_axes(graph);
    let change = LayoutChange::to(layout);
    let given_inputs = graph.given_inputs();
    let given_outputs = graph.given_outputs();
    ensure_option!(
        given_inputs.iter().chain(given_outputs).any(|port| channel_axes.contains_key(&port.value)),
        "no input or output has four axes and leads to a convolution or a pooling, so there is no layout to change"
    );
    let needs_change = |port: &Port, given_ports: &[Port]| {
        let is_given = given_ports.iter().any(|given| given.name == port.name);
        is_given && channel_axes.get(&port.value) == Some(&change.old_channel_axis)
    };

    let mut new_graph = Graph::default();
    let mut new_values = HashMap::new();
    for port in &graph.inputs {
        let ty = graph.ty(port.value);
        let value = if needs_change(port, given_inputs) {
            let input = new_graph.add_input(&port.name, ty.with_dims(permute(&ty.dims, &change.to_new)));
            add_transpose(&mut new_graph, input, change.to_old, &port.name)
        } else {
            new_graph.add_input(&port.name, ty.clone())
        };
        new_values.insert(port.value, value);
    }
    for node in graph.live_nodes() {
        let operands: Vec<ValueId> = node.operands.iter().map(|operand| new_values[operand]).collect();
        let types = graph.types(&node.results).into_iter().cloned().collect();
        let results = new_graph.add_node(node.op.clone(), &operands, types, node.origin.clone());
        new_values.extend(node.results.iter().copied().zip(results));
    }
    for port in &graph.outputs {
        let mut value = new_values[&port.value];
        if needs_change(port, given_outputs) {
            value = add_transpose(&mut new_graph, value, change.to_new, &port.name);
        }
        new_graph.outputs.push(Port { name: port.name.clone(), value });
    }
    new_graph.states = graph.states.clone();
    new_graph.symbols_issued = graph.symbols_issued;
    // Rebuilding merges the new transposes with any that are next to them.
    rewrite(&new_graph, |_, _, _| Ok(None))
}

fn add_transpose(graph: &mut Graph, x: ValueId, permutation: Permutation, origin: &str) -> ValueId {
    let ty = Type::new(graph.ty(x).dtype, permute(&graph.ty(x).dims, &permutation));
    graph.add_node(Transpose { perm: permutation.into() }.into(), &[x], vec![ty], origin.into())[0]
}

/// Transposes `tensor` as [`in_layout`] does the port called `name`, which is among `ports`.
pub fn transpose_for_port(
    graph: &Graph,
    ports: &[Port],
    name: &str,
    tensor: &Tensor,
    layout: Layout,
) -> Result<Tensor> {
    let change = LayoutChange::to(layout);
    let Some(port) = ports.iter().find(|port| port.name == name) else { return Ok(tensor.clone()) };
    if channel_axes(graph).get(&port.value) != Some(&change.old_channel_axis) {
        return Ok(tensor.clone());
    }
    cpu::eval(&Transpose { perm: change.to_new.into() }.into(), std::slice::from_ref(tensor))
}

/// The channel axis of each value that can be told to be a batch of images.
fn channel_axes(graph: &Graph) -> HashMap<ValueId, usize> {
    let mut channel_axes = HashMap::new();
    let nodes = graph.live_nodes();
    // What is known travels toward the outputs, then toward the inputs, and then down the branches that it has reached.
    for node in nodes.iter().chain(nodes.iter().rev()).chain(&nodes) {
        propagate_channel_axis(graph, node, &mut channel_axes);
    }
    channel_axes
}

/// Notes what one node shows of the channel axes of its operands and its result.
fn propagate_channel_axis(graph: &Graph, node: &Node, channel_axes: &mut HashMap<ValueId, usize>) {
    let (Some(&x), &[result]) = (node.operands.first(), &node.results[..]) else { return };
    if graph.ty(result).rank() != IMAGE_RANK {
        return;
    }
    if let Some((layout, _)) = node.op.in_layout(Layout::ChannelsLast) {
        channel_axes.insert(x, layout.channel_axis(IMAGE_RANK));
        channel_axes.insert(result, layout.channel_axis(IMAGE_RANK));
        return;
    }
    // Axis `i` of the result is axis `permutation[i]` of the operands. An op that works in any axis order moves none.
    let permutation = match &node.op {
        Prim::Transpose(transpose) => &transpose.perm[..],
        op if op.permuted(&IDENTITY).is_some() => &IDENTITY,
        _ => return,
    };
    let images = || node.operands.iter().filter(|&&operand| graph.ty(operand).rank() == IMAGE_RANK);
    let axis_in_result = |image: &ValueId| {
        let channel_axis = channel_axes.get(image)?;
        permutation.iter().position(|source| source == channel_axis)
    };
    let Some(axis) = channel_axes.get(&result).copied().or_else(|| images().find_map(axis_in_result)) else { return };
    channel_axes.insert(result, axis);
    for &image in images() {
        channel_axes.entry(image).or_insert(permutation[axis]);
    }
}
