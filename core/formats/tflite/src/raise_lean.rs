//! Takes out of a quantized graph the ops and tensors that it can do without. TFLite Micro keeps a record of each in
//! its arena, for as long as the model is loaded.

use std::collections::HashMap;

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Graph, Node, ValueId};
use tensorlathe_ir::{Constant, DType, Result, Tensor};

use crate::raise_in_place::count_uses;
use crate::raise_lstm::LSTM;

/// What is then unused is left in the graph.
#[inline(never)]
pub fn trim(raised: &mut Raised) -> Result<()> {
    let (is_needed, _) = raised.graph.needed(&raised.graph.outputs, &[], |_| false);
    let mut is_needed = is_needed.into_iter();
    raised.graph.nodes.retain(|_| is_needed.next() == Some(true));
    put_batches_first(raised);
    skip_reshapes(raised);
    squeeze_in_reductions(raised)?;
    transpose_right_sides(raised)?;
    share_constants(&mut raised.graph);
    Ok(())
}

/// For each value that one op reads and nothing else, the position of the op that gives it.
fn sole_producers(graph: &Graph) -> Vec<Option<usize>> {
    let mut producers = graph.producers();
    for (producer, uses) in producers.iter_mut().zip(count_uses(graph)) {
        *producer = producer.filter(|_| uses == 1);
    }
    producers
}

/// The axes that a reduction or a transpose lists.
fn axes_of(graph: &Graph, node: &Node) -> Result<Option<Vec<i64>>> {
    let axes = node.inputs[1].and_then(|axes| graph[axes].constant.as_ref());
    axes.map(|axes| Ok(axes.tensor()?.to_ints())).transpose()
}

/// A reshape that drops the axes which a mean or a sum has kept becomes an option of that op.
fn squeeze_in_reductions(Raised { graph, types, .. }: &mut Raised) -> Result<()> {
    let producers = sole_producers(graph);
    let mut is_needed = vec![true; graph.nodes.len()];
    for (position, is_needed) in is_needed.iter_mut().enumerate() {
        let reshape = &graph.nodes[position];
        if reshape.op == "RESHAPE"
            && let Some(reduced) = reshape.inputs[0]
            && let Some(producer) = producers[reduced.0]
            && let reduction = &graph.nodes[producer]
            && matches!(reduction.op.as_str(), "MEAN" | "SUM")
            && reduction.attr("keep_dims") == Some(&true.into())
            && let Some(axes) = axes_of(graph, reduction)?
        {
            let squeezed = reshape.outputs[0];
            let sizes = (0..).zip(&types[reduced.0].dims).filter(|(axis, _)| !axes.contains(axis));
            if sizes.map(|(_, size)| size).eq(&types[squeezed.0].dims) {
                graph.nodes[producer].attrs.retain(|(name, _)| name != "keep_dims");
                graph.nodes[producer].outputs[0] = squeezed;
                *is_needed = false;
            }
        }
    }
    let mut is_needed = is_needed.into_iter();
    graph.nodes.retain(|_| is_needed.next() == Some(true));
    Ok(())
}

/// TFLite Micro's matmul keeps a transposed copy of its right side, unless it gets it so. A transpose that gives that side
/// can swap the two axes for nothing.
fn transpose_right_sides(raised: &mut Raised) -> Result<()> {
    let producers = sole_producers(&raised.graph);
    for position in 0..raised.graph.nodes.len() {
        let product = &raised.graph.nodes[position];
        if product.op == "BATCH_MATMUL"
            && product.attr("adj_y").is_none()
            && let Some(right) = product.inputs[1]
            && let Some(producer) = producers[right.0]
            && raised.graph.nodes[producer].op == "TRANSPOSE"
            && let Some(mut axes) = axes_of(&raised.graph, &raised.graph.nodes[producer])?
        {
            let rank = axes.len();
            axes.swap(rank - 2, rank - 1);
            let name = format!("{}/axes", raised.graph[right].name);
            let axes = raised.add_constant(name, Tensor::from_ints(DType::I32, &[rank], axes)?.into());
            raised.types[right.0].dims.swap(rank - 2, rank - 1);
            raised.graph[right].stored = (&raised.types[right.0]).into();
            raised.graph.nodes[producer].inputs[1] = Some(axes);
            raised.graph.nodes[position].attrs.push(("adj_y".into(), true.into()));
        }
    }
    Ok(())
}

/// The operand of the `RESHAPE` that gives `value`, if one does.
fn before_reshape(graph: &Graph, producers: &[Option<usize>], value: Option<ValueId>) -> Option<ValueId> {
    let producer = &graph.nodes[producers[value?.0]?];
    if producer.op == "RESHAPE" { producer.inputs[0] } else { None }
}

/// An LSTM between reshapes that only move a batch of one takes that batch first.
fn put_batches_first(Raised { graph, types, .. }: &mut Raised) {
    let producers = graph.producers();
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        if node.op != LSTM {
            continue;
        }
        let Some(input) = before_reshape(graph, &producers, node.inputs[0]) else { continue };
        let output = node.outputs[0];
        let mut ty = types[output.0].clone();
        ty.dims.swap(0, 1);
        let has_batch_first =
            matches!(&types[input.0].dims[..], [batch, time, _] if batch.is(1) && *time == ty.dims[1]);
        let mut readers = graph.nodes.iter().filter(|reader| reader.inputs.contains(&Some(output)));
        let is_only_reshaped =
            readers.all(|reader| reader.op == "RESHAPE") && graph.outputs.iter().all(|port| port.value != output);
        if !(has_batch_first && ty.dims[0].is(1) && is_only_reshaped) {
            continue;
        }
        graph[output].stored = (&ty).into();
        types[output.0] = ty;
        let node = &mut graph.nodes[position];
        node.inputs[0] = Some(input);
        node.attrs.retain(|(name, _)| name != "time_major");
    }
}

/// Drops each reshape that changes nothing, or that goes into an op which reshapes its operand anyway.
fn skip_reshapes(Raised { graph, types, .. }: &mut Raised) {
    let producers = graph.producers();
    let mut equals = HashMap::new();
    for position in 0..graph.nodes.len() {
        for input in graph.nodes[position].inputs.iter_mut().flatten() {
            *input = equals.get(input).copied().unwrap_or(*input);
        }
        let node = &graph.nodes[position];
        let is_reshape = node.op == "RESHAPE";
        let flattens = node.op == "FULLY_CONNECTED" && node.attr("keep_num_dims").and_then(Attr::as_int) == Some(0);
        if !is_reshape && !flattens {
            continue;
        }
        let input = before_reshape(graph, &producers, node.inputs[0]).or(node.inputs[0]);
        let output = node.outputs[0];
        if is_reshape
            && let Some(input) = input
            && types[input.0] == types[output.0]
            && graph[input].quantization == graph[output].quantization
        {
            equals.insert(output, input);
        }
        graph.nodes[position].inputs[0] = input;
    }
}

/// Has all ops read one tensor of each constant, as the steps of an unrolled layer can their weights.
fn share_constants(graph: &mut Graph) {
    let mut tensors_of = HashMap::<&Constant, Vec<ValueId>>::new();
    for input in graph.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().flatten()) {
        let value = &graph.values[input.0];
        let Some(constant) = value.constant.as_ref().filter(|_| value.blocks.is_none()) else { continue };
        let tensors = tensors_of.entry(constant).or_default();
        match tensors.iter().find(|tensor| graph.values[tensor.0].quantization == value.quantization) {
            Some(&tensor) => *input = tensor,
            None => tensors.push(*input),
        }
    }
}
