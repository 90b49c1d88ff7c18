//! Changes the layout of the inputs and outputs that are batches of images.

use std::collections::HashMap;

use tensorlathe_ir::prim::{Layout, Prim, permute};
use tensorlathe_ir::{Graph, Node, Port, Result, Tensor, Type, ValueId};

use crate::rewrite;

/// The channel axis of each value of four axes that a convolution, a pooling or the like can be traced to.
fn channel_axes(graph: &Graph) -> HashMap<ValueId, usize> {
    let mut axes = HashMap::new();
    let nodes = graph.live_nodes();
    let mut spread = |node: &&Node| {
        let (Some(&x), &[result]) = (node.operands.first(), &node.results[..]) else { return };
        let perm = if let Prim::Transpose(op) = &node.op { &op.perm[..] } else { &[0, 1, 2, 3] };
        if graph.ty(result).rank() != 4 {
            return;
        }
        if let Some((layout, _)) = node.op.in_layout(Layout::ChannelsLast) {
            axes.extend([x, result].map(|value| (value, layout.channel_axis(4))));
        } else if node.op.permuted(perm).is_some() || matches!(node.op, Prim::Transpose(_)) {
            let operands = || node.operands.iter().filter(|&&operand| graph.ty(operand).rank() == 4);
            let from_operands = operands().find_map(|own| perm.iter().position(|from| Some(from) == axes.get(own)));
            if let Some(axis) = axes.get(&result).copied().or(from_operands) {
                axes.insert(result, axis);
                operands().for_each(|&operand| _ = axes.entry(operand).or_insert(perm[axis]));
            }
        }
    };
    nodes.iter().chain(nodes.iter().rev()).chain(&nodes).for_each(&mut spread);
    axes
}

const TO_FIRST: [usize; 4] = [0, 3, 1, 2];
const TO_LAST: [usize; 4] = [0, 2, 3, 1];

/// What [`in_layout`] does to the tensor at one of these ports.
pub fn turn(graph: &Graph, ports: &[Port], name: &str, tensor: &Tensor, to: Layout) -> Result<Tensor> {
    let (other, perm) = if to == Layout::ChannelsLast { (1, TO_LAST) } else { (3, TO_FIRST) };
    if ports
        .iter()
        .find(|port| port.name == name)
        .is_none_or(|port| channel_axes(graph).get(&port.value) != Some(&other))
    {
        return Ok(tensor.clone());
    }
    let op = tensorlathe_ir::prim::Transpose { perm: perm.into() }.into();
    tensorlathe_cpu::eval(&op, std::slice::from_ref(tensor))
}

pub fn in_layout(graph: &Graph, to: Layout) -> Result<Graph> {
    let axes = channel_axes(graph);
    let mut turned = Graph::default();
    let (other, there, back) = if to == Layout::ChannelsLast { (1, TO_LAST, TO_FIRST) } else { (3, TO_FIRST, TO_LAST) };
    let inputs = graph.given_inputs();
    let outputs = graph.given_outputs();
    ensure_option!(
        inputs.iter().chain(outputs).any(|port| axes.contains_key(&port.value)),
        "no input or output has four axes and leads to a convolution or a pooling, so there is no layout to change"
    );
    let changes = |ports: &[Port], port: &Port| {
        ports.iter().any(|own| own.name == port.name) && axes.get(&port.value) == Some(&other)
    };
    let transposed = |graph: &mut Graph, x: ValueId, perm: [usize; 4], name: &str| {
        let ty = Type::new(graph.ty(x).dtype, permute(&graph.ty(x).dims, &perm));
        graph.add_node(tensorlathe_ir::prim::Transpose { perm: perm.into() }.into(), &[x], vec![ty], name.into())[0]
    };

    let mut renamed = HashMap::new();
    for port in &graph.inputs {
        let ty = graph.ty(port.value);
        let is_turned = changes(inputs, port);
        let input =
            turned.add_input(&port.name, if is_turned { ty.with_dims(permute(&ty.dims, &there)) } else { ty.clone() });
        renamed.insert(port.value, if is_turned { transposed(&mut turned, input, back, &port.name) } else { input });
    }
    for node in graph.live_nodes() {
        let operands: Vec<ValueId> = node.operands.iter().map(|operand| renamed[operand]).collect();
        let types = graph.types(&node.results).into_iter().cloned().collect();
        renamed.extend(node.results.iter().copied().zip(turned.add_node(
            node.op.clone(),
            &operands,
            types,
            node.origin.clone(),
        )));
    }
    for port in &graph.outputs {
        let value = renamed[&port.value];
        let value = if changes(outputs, port) { transposed(&mut turned, value, there, &port.name) } else { value };
        turned.outputs.push(Port { name: port.name.clone(), value });
    }
    turned.states = graph.states.clone();
    turned.symbols_issued = graph.symbols_issued;
    rewrite(&turned, |_, _, _| Ok(None))
}
