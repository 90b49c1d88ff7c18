//! Makes each float op between `DEQUANTIZE` and `QUANTIZE` an integer op, where LiteRT has a kernel that suits those
//! scales and zero points. Any other op stays as it is, which computes the same. So does one that a profile's
//! runtime takes only on floats.

use tensorlathe_builder::quantized_form;
use tensorlathe_format::Profile;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Graph, Node, ValueId};
use tensorlathe_ir::{Constant, DType, Result, StoredForm};
use tensorlathe_passes::Pipeline;

use crate::raise_integer_inputs::{
    IntegersBehind, add_stored_constant, constant_at, integer_inputs, stand_in_for_input, weight_quantization,
};
use crate::raise_integer_lstm::lstm_inputs;
use crate::raise_lstm::LSTM;
use crate::raise_weights::{casts_from, sign_weights};
use crate::target_kernels::{Kernel, WEIGHTS, can_dequantize, kernel_of};
use crate::target_profiles::{fares_as_well, may_abort};

/// The ratios of an input's scale to an output's that XNNPACK requantizes by.
const REQUANTIZING_RATIOS: std::ops::RangeInclusive<f32> = 1.0 / 256.0..=128.0;
/// Those that TFLite Micro does, also between 8 and 16 bits.
const MICRO_RATIOS: std::ops::RangeInclusive<f32> = 1.0 / 16384.0..=16384.0;

pub fn fuse(raised: &mut Raised, pipeline: &Pipeline) -> Result<()> {
    sign_weights(raised)?;
    share_quantizations(&mut raised.graph);
    let producers = raised.graph.producers();
    let consumers = consumers(&raised.graph);
    let float_nodes = std::mem::take(&mut raised.graph.nodes);
    let integers_behind = |value: ValueId| {
        let producer = &float_nodes[producers[value.0]?];
        if producer.op == "DEQUANTIZE" { *producer.inputs.first()? } else { None }
    };

    // Whether each node is a `QUANTIZE` that the integer op before it has made needless.
    let mut is_absorbed = vec![false; float_nodes.len()];
    for (position, mut node) in float_nodes.iter().cloned().enumerate() {
        if is_absorbed[position] {
            continue;
        }
        let quantizer = match consumers[node.outputs[0].0][..] {
            [Some(consumer)] if float_nodes[consumer].op == "QUANTIZE" => Some(consumer),
            _ => None,
        };
        let output = quantizer.map_or(node.outputs[0], |quantizer| float_nodes[quantizer].outputs[0]);
        if node.op == "QUANTIZE" {
            if let Some(integers) = node.inputs[0].and_then(integers_behind)
                && can_requantize(raised, integers, node.outputs[0], pipeline.profile)
            {
                node.inputs[0] = Some(integers);
            }
        } else if let Some(on_integers) = integer_node(raised, &node, output, &integers_behind, pipeline)? {
            node = on_integers;
            if let Some(quantizer) = quantizer {
                is_absorbed[quantizer] = true;
            }
        } else if let Some(weights) = hybrid_weights(raised, &node)? {
            node.inputs[WEIGHTS] = Some(stand_in_for_input(raised, &node, WEIGHTS, weights, DType::F32)?);
            node.attrs.push(("asymmetric_quantize_inputs".into(), true.into()));
        }
        raised.graph.nodes.push(node);
    }
    raised.decode_constants(&dequantizing_node)
}

/// The integer op that stands for a float one and gives `output`, if there is one.
fn integer_node(
    raised: &mut Raised,
    node: &Node,
    output: ValueId,
    integers_behind: IntegersBehind,
    pipeline: &Pipeline,
) -> Result<Option<Node>> {
    let inputs_of = if node.op == LSTM { lstm_inputs } else { integer_inputs };
    let Some(inputs) = inputs_of(raised, node, output, integers_behind)? else { return Ok(None) };
    let mut on_integers = Node { inputs, outputs: vec![output], ..node.clone() };
    if pipeline.profile == Some(Profile::Micro) && may_abort(&raised.graph, &on_integers) {
        pipeline.warn(
            "a softmax over 512 or more scores computes in float, since TFLite Micro's for int8 can abort on so many",
        );
        return Ok(None);
    }
    let is_wide = raised.types[output.0].dtype == DType::I16;
    if is_wide && ["ADD", "SUB"].contains(&node.op.as_str()) {
        on_integers.attrs.push(("pot_scale_int16".into(), false.into()));
    }
    // A delegate takes no `QUANTIZE` to 16 bits either, so floats would only add partitions there.
    let judge = pipeline.profile.filter(|profile| profile.is_microcontroller() || !is_wide);
    let is_welcome = judge.is_none_or(|profile| fares_as_well(&raised.graph, &on_integers, node, profile));
    Ok(is_welcome.then_some(on_integers))
}

/// Hands quantizations on through the ops that only move integers, forward and then backward. An input or an output
/// may lie behind such an op.
fn share_quantizations(graph: &mut Graph) {
    let mut edges = Vec::new();
    for node in &graph.nodes {
        if kernel_of(&node.op, DType::I8) == Some(Kernel::SameQuantization)
            && let Some(input) = node.inputs[0]
            && graph[input].stored.dtype == graph[node.outputs[0]].stored.dtype
        {
            edges.push((input, node.outputs[0]));
        }
    }
    let backward = edges.iter().rev().map(|&(input, output)| (output, input));
    for (from, to) in edges.iter().copied().chain(backward) {
        if graph[to].quantization.is_none() {
            graph[to].quantization = graph[from].quantization.clone();
        }
    }
}

/// For each value, the positions of the nodes that use it. `None` stands for its use as an output.
fn consumers(graph: &Graph) -> Vec<Vec<Option<usize>>> {
    let mut consumers = vec![vec![]; graph.values.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        for value in node.inputs.iter().flatten() {
            consumers[value.0].push(Some(position));
        }
    }
    for port in &graph.outputs {
        consumers[port.value.0].push(None);
    }
    consumers
}

/// Whether a `QUANTIZE` can go straight from one tensor of integers to the other.
fn can_requantize(raised: &Raised, from: ValueId, to: ValueId, profile: Option<Profile>) -> bool {
    let (Some(from), Some(to)) = (raised.quantization(from), raised.quantization(to)) else { return false };
    let ratio = from.scales[0] / to.scales[0];
    let are_signed = [from.dtype, to.dtype].iter().all(|dtype| matches!(dtype, DType::I8 | DType::I16));
    match profile {
        Some(Profile::Micro | Profile::EthosU) if are_signed => MICRO_RATIOS.contains(&ratio),
        Some(Profile::Xnnpack) if from.dtype != to.dtype => false,
        _ => REQUANTIZING_RATIOS.contains(&ratio) && from.bits() == to.bits(),
    }
}

/// The node that computes a float constant from its stored form, if LiteRT can do that.
fn dequantizing_node(raised: &mut Raised, value: ValueId, stored_form: &StoredForm) -> Result<Option<Node>> {
    let is_float16 = stored_form.values.dtype() == DType::F16;
    if !stored_form.quantization.as_ref().map_or(is_float16, can_dequantize) {
        return Ok(None);
    }
    let name = format!("{}/stored", raised.graph[value].name);
    let packing = stored_form.values.packing().filter(|&packing| casts_from(packing));
    // XNNPACK dequantizes signed bytes once, when it loads the model, and unsigned ones at each run.
    let signed = stored_form.quantization.as_ref().and_then(|quantization| quantization.in_dtype(DType::I8));
    let stored_form = match (&raised.graph[value].constant, signed) {
        (Some(floats), Some(signed)) => quantized_form(floats, signed)?,
        _ => stored_form.clone(),
    };
    let stored = add_stored_constant(raised, name, stored_form, packing)?;
    Ok(Some(Node { op: "DEQUANTIZE".into(), inputs: vec![Some(stored)], ..Node::default() }))
}

/// Weights for a hybrid kernel, which takes floats and quantizes them as it goes.
fn hybrid_weights(raised: &Raised, node: &Node) -> Result<Option<StoredForm>> {
    let Some(weights) = constant_at(raised, node, WEIGHTS) else { return Ok(None) };
    if !weights.stored_form().is_some_and(|stored_form| stored_form.is_hybrid) {
        return Ok(None);
    }
    let is_grouped = node.inputs[0].is_some_and(|x| raised.types[x.0].dims.last() != weights.ty().dims.last());
    let quantization = match node.op.as_str() {
        "CONV_2D" | "FULLY_CONNECTED" if !is_grouped => weight_quantization(raised, node, DType::I8, 0),
        "DEPTHWISE_CONV_2D" => {
            weight_quantization(raised, node, DType::I8, 3).filter(|quantization| !quantization.is_single())
        }
        _ => None,
    };
    let Some(quantization) = quantization else { return Ok(None) };
    let stored_form = quantized_form(weights, quantization)?;
    if node.op != "DEPTHWISE_CONV_2D"
        && stored_form.values.packing().is_none()
        && row_sums_overflow(&stored_form.values)?
    {
        return Ok(None);
    }
    Ok(Some(stored_form))
}

/// On x86, LiteRT's builtin kernels add up a row of weights in eight lanes of 16 bits, each taking two of every 16
/// weights.
fn row_sums_overflow(weights: &Constant) -> Result<bool> {
    const LANES: usize = 8;
    const LARGEST_MAGNITUDE: usize = 128;
    let row_length: usize = weights.shape()[1..].iter().product();
    if row_length / LANES * LARGEST_MAGNITUDE <= i16::MAX as usize {
        return Ok(false);
    }
    let overflows = |row: &[i8]| {
        let mut lanes = [0i64; LANES];
        for (index, &weight) in row.iter().enumerate() {
            lanes[index / 2 % LANES] += i64::from(weight);
        }
        lanes.into_iter().any(|sum| i16::try_from(sum).is_err())
    };
    Ok(weights.tensor()?.words::<i8>().chunks(row_length).any(overflows))
}
