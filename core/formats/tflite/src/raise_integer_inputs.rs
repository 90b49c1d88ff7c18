//! Decides whether one float op can become an integer op, and makes that op's inputs.
//!
//! It can if each float input has a quantization that suits the kernel, and the kernel neither overflows nor drifts.

use tensorlathe_builder::quantized_form;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, StoredQuantization, ValueId};
use tensorlathe_ir::{Constant, DType, Dim, Packing, Quantization, Result, StoredForm, Tensor};
use tensorlathe_passes::accumulators::{self, LARGEST_SUM};

use crate::target_kernels::{
    Kernel, WEIGHTS, WeightedLayout, fixed_quantization, kernel_of, resize_drifts, takes_packed_weights,
};

/// XNNPACK fails on an op whose inputs' scales are this many times its output's.
const LARGEST_SCALE_RATIO: f32 = 256.0;

/// Gives the integers that a value was dequantized from, if it was.
pub type IntegersBehind<'a> = &'a dyn Fn(ValueId) -> Option<ValueId>;

/// A float input's position among its op's inputs, and the quantization that the integer op would read it with.
struct QuantizedInput {
    position: usize,
    quantization: Quantization,
}

/// The inputs of the integer op that gives `output`, if there is such an op.
pub fn integer_inputs(
    raised: &mut Raised,
    node: &Node,
    output: ValueId,
    integers_behind: IntegersBehind,
) -> Result<Option<Vec<Option<ValueId>>>> {
    let Some(quantized) = quantized_inputs(raised, node, output, integers_behind) else { return Ok(None) };
    if can_overflow(raised, node, &quantized)? || is_drifting_resize(raised, node) {
        return Ok(None);
    }
    let mut inputs = node.inputs.clone();
    if let Some((position, bias)) = missing_wide_bias(raised, node, &quantized)? {
        let name = format!("{}/bias", raised.graph[output].name);
        inputs.resize(position + 1, None);
        inputs[position] = Some(add_stored_constant(raised, name, bias, None)?);
    }
    for QuantizedInput { position, quantization } in quantized {
        inputs[position] = match constant_at(raised, node, position) {
            Some(bias) if quantization.bits() > 16 && !bias_fits(bias, &quantization)? => return Ok(None),
            Some(constant) => {
                let stored_form = quantized_form(constant, quantization)?;
                Some(stand_in_for_input(raised, node, position, stored_form, raised.types[output.0].dtype)?)
            }
            None => inputs[position].and_then(integers_behind),
        };
    }
    Ok(Some(inputs))
}

/// Adds a constant of the stored values, with their scales and zero points if they have any. With a `packing`, it has
/// that type.
pub fn add_stored_constant(
    raised: &mut Raised,
    name: String,
    stored_form: StoredForm,
    packing: Option<Packing>,
) -> Result<ValueId> {
    let values = match packing {
        Some(packing) => stored_form.values.packed(packing)?,
        None => stored_form.values,
    };
    let value = raised.add_constant(name, values);
    let quantization = stored_form.quantization.as_ref().map(StoredQuantization::from);
    raised.graph[value].quantization = quantization.map(Box::new);
    Ok(value)
}

/// Adds a constant to take the place, and the name, of one of the inputs of a node that will give `dtype`.
pub fn stand_in_for_input(
    raised: &mut Raised,
    node: &Node,
    position: usize,
    stored_form: StoredForm,
    dtype: DType,
) -> Result<ValueId> {
    let name = node.inputs[position].map(|value| raised.graph[value].name.clone()).unwrap_or_default();
    let is_taken = |packing: &Packing| position == WEIGHTS && takes_packed_weights(&node.op, dtype, packing.bits());
    let packing = stored_form.values.packing().filter(is_taken);
    add_stored_constant(raised, name, stored_form, packing)
}

pub fn constant_at<'a>(raised: &'a Raised, node: &Node, position: usize) -> Option<&'a Constant> {
    let input = (*node.inputs.get(position)?)?;
    raised.graph[input].constant.as_ref()
}

/// The weights' quantization, if it suits an op on `dtype`.
pub fn weight_quantization(raised: &Raised, node: &Node, dtype: DType, channel_axis: usize) -> Option<Quantization> {
    let stored = constant_at(raised, node, WEIGHTS)?.stored_form()?.quantization.as_ref()?;
    if dtype == DType::U8 {
        return stored.in_dtype(dtype).filter(Quantization::is_single);
    }
    let signed = stored.in_dtype(DType::I8)?;
    let is_symmetric = signed.zero_points.iter().all(|&zero_point| zero_point == 0);
    (is_symmetric && (signed.is_single() || signed.axis == channel_axis)).then_some(signed)
}

pub fn bias_quantization(input: &Quantization, weights: &Quantization) -> Quantization {
    let dtype = if input.dtype == DType::I16 { DType::I64 } else { DType::I32 };
    let scales = weights.scales.iter().map(|scale| scale * input.scales[0]).collect();
    Quantization { dtype, scales, zero_points: vec![0; weights.scales.len()], axis: 0 }
}

/// The quantization of each float input, if all have one and they suit the op's kernel.
fn quantized_inputs(
    raised: &Raised,
    node: &Node,
    output: ValueId,
    integers_behind: IntegersBehind,
) -> Option<Vec<QuantizedInput>> {
    let dequantized_from = |position: usize| raised.quantization(integers_behind(node.inputs[position]?)?);
    // `ARG_MAX` and `ARG_MIN` give indices, so their input's quantization stands in for the output's.
    let output = if node.op.starts_with("ARG_") { dequantized_from(0)? } else { raised.quantization(output)? };
    let kernel = kernel_of(&node.op, output.dtype)?;

    let mut inputs = Vec::new();
    for (position, input) in node.inputs.iter().enumerate() {
        if !input.is_some_and(|input| raised.types[input.0].dtype.is_float()) {
            continue;
        }
        let quantization = match (kernel, constant_at(raised, node, position)) {
            (Kernel::Weighted(layout), _) if position == layout.input => dequantized_from(position)?,
            (Kernel::Weighted(layout), _) if position == WEIGHTS => {
                weight_quantization(raised, node, output.dtype, layout.channel_axis)?
            }
            (Kernel::Weighted(layout), Some(_bias)) => {
                let weights = weight_quantization(raised, node, output.dtype, layout.channel_axis)?;
                bias_quantization(&dequantized_from(layout.input)?, &weights)
            }
            (Kernel::Weighted(_), None) => return None,
            // The result is rounded to the output's quantization anyway.
            (Kernel::SameQuantization, Some(_)) => output.clone(),
            (_, Some(constant)) => {
                let stored = constant.stored_form()?.quantization.as_ref()?;
                stored.in_dtype(output.dtype).filter(Quantization::is_single)?
            }
            (_, None) => dequantized_from(position)?,
        };
        inputs.push(QuantizedInput { position, quantization });
    }
    (scales_suit(&node.op, kernel, &inputs, &output) && types_suit(kernel, &inputs, output.dtype)).then_some(inputs)
}

fn scales_suit(op: &str, kernel: Kernel, inputs: &[QuantizedInput], output: &Quantization) -> bool {
    let largest_scale = |input: &QuantizedInput| input.quantization.scales.iter().copied().fold(0.0, f32::max);
    // A third input is a bias, whose scale follows from the first two.
    let mut scales = inputs.iter().take(2).map(largest_scale);
    let limit = || LARGEST_SCALE_RATIO * output.scales[0];
    match kernel {
        Kernel::SameQuantization => inputs.iter().all(|input| input.quantization == *output),
        Kernel::FixedOutput => {
            // Past these, the kernels' fixed-point multipliers overflow.
            let usable = 1e-7..if output.dtype == DType::I16 { 2.0 } else { 16.0 };
            fixed_quantization(op, output.dtype).as_ref() == Some(output) && scales.all(|scale| usable.contains(&scale))
        }
        Kernel::Weighted(_) => scales.product::<f32>() < limit(),
        Kernel::Rescaling => match op {
            "MUL" | "BATCH_MATMUL" => scales.product::<f32>() < limit(),
            "RSQRT" | "EXP" => true,
            _ => scales.all(|scale| scale < limit()),
        },
    }
}

/// Whether each input but weights and a bias has the output's type. With 16 bits, its zero point must also be 0.
fn types_suit(kernel: Kernel, inputs: &[QuantizedInput], dtype: DType) -> bool {
    inputs.iter().all(|QuantizedInput { position, quantization }| {
        let is_weights_or_bias = matches!(kernel, Kernel::Weighted(layout) if *position != layout.input);
        is_weights_or_bias || (quantization.dtype == dtype && (dtype != DType::I16 || quantization.zero_points == [0]))
    })
}

fn is_drifting_resize(raised: &Raised, node: &Node) -> bool {
    let ("RESIZE_BILINEAR", Some(Some(x))) = (node.op.as_str(), node.inputs.first()) else { return false };
    let aligns_corners = node.attr("align_corners") == Some(&true.into());
    let mut sides = raised.types[x.0].dims.iter().zip(&raised.types[node.outputs[0].0].dims);
    sides.any(|(input, output)| resize_drifts(input, output, aligns_corners))
}

fn weighted_layout(node: &Node) -> Option<WeightedLayout> {
    let Kernel::Weighted(layout) = kernel_of(&node.op, DType::I8)? else { return None };
    Some(layout)
}

fn quantization_at(inputs: &[QuantizedInput], position: usize) -> Option<&Quantization> {
    inputs.iter().find(|input| input.position == position).map(|input| &input.quantization)
}

/// Whether some input would overflow the integer kernel's sums of 32 bits.
fn can_overflow(raised: &Raised, node: &Node, inputs: &[QuantizedInput]) -> Result<bool> {
    if let Some(layout) = weighted_layout(node) {
        return weighted_sums_can_overflow(raised, node, inputs, layout);
    }
    let (Some(Some(x)), Some(input)) = (node.inputs.first(), quantization_at(inputs, 0)) else { return Ok(false) };
    let dims = &raised.types[x.0].dims;
    let term_count = match node.op.as_str() {
        "MEAN" | "SUM" => {
            let axes = constant_at(raised, node, 1).map(Constant::tensor).transpose()?;
            Dim::product(axes.iter().flat_map(Tensor::to_ints).filter_map(|axis| dims.get(axis as usize)))
        }
        "AVERAGE_POOL_2D" => {
            let sides = ["filter_height", "filter_width"].map(|name| node.attr(name).and_then(Attr::as_int));
            sides.into_iter().flatten().fold(Dim::ONE, |area, side| area * side)
        }
        "BATCH_MATMUL" if input.bits() == 8 => {
            return Ok(dims.last().and_then(Dim::known).is_some_and(accumulators::product_overflows));
        }
        _ => return Ok(false),
    };
    Ok(accumulators::sum_overflows(&term_count, input.dtype))
}

fn weighted_sums_can_overflow(
    raised: &Raised,
    node: &Node,
    inputs: &[QuantizedInput],
    layout: WeightedLayout,
) -> Result<bool> {
    if let Some(input) = quantization_at(inputs, layout.input)
        && input.bits() == 8
        && let Some(of_weights) = quantization_at(inputs, WEIGHTS)
        && let Some(weights) = constant_at(raised, node, WEIGHTS)
    {
        let sums = accumulators::largest_sums(weights, layout.channel_axis, accumulators::reach(input))?;
        let mut channels = sums.iter().flatten().zip(of_weights.scales.iter().cycle());
        return Ok(channels.any(|(sum, &scale)| sum / f64::from(scale) > LARGEST_SUM));
    }
    Ok(false)
}

/// The position of the bias, and a bias of zeros, for an op on 16 bits that has none. LiteRT adds in 64 bits only if
/// there is a bias of 64 bits.
fn missing_wide_bias(raised: &Raised, node: &Node, inputs: &[QuantizedInput]) -> Result<Option<(usize, StoredForm)>> {
    if let Some(layout) = weighted_layout(node)
        && quantization_at(inputs, layout.bias).is_none()
        && let Some(input) = quantization_at(inputs, layout.input)
        && input.dtype == DType::I16
        && let Some(of_weights) = quantization_at(inputs, WEIGHTS)
        && let Some(weights) = constant_at(raised, node, WEIGHTS)
    {
        let channels = weights.shape()[layout.channel_axis];
        let values = Tensor::new(&[channels], vec![0i64; channels])?.into();
        let quantization = Some(bias_quantization(input, of_weights));
        return Ok(Some((layout.bias, StoredForm { values, quantization, is_hybrid: false })));
    }
    Ok(None)
}

/// Whether every element of a bias fits its integer type, and stays below 2⁴⁶.
fn bias_fits(bias: &Constant, quantization: &Quantization) -> Result<bool> {
    let (_, highest) = quantization.dtype.range();
    let limit = highest.min(2f64.powi(46));
    let mut elements = bias.tensor()?.to_floats().into_iter().zip(quantization.scales.iter().cycle());
    Ok(elements.all(|(x, &scale)| (x / f64::from(scale)).abs() < limit))
}
