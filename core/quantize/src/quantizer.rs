//! Rounds a graph's tensors and weights, with the scales and zero points that follow from calibration.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{Constant, DType, Graph, Node, Port, Quantization, Result, Tensor, Type, ValueId};
use tensorlathe_passes::accumulators::{self, LARGEST_BIAS};

use crate::layers::Layers;
use crate::measured::Measured;
use crate::probe::Replay;
use crate::recurrent::RecurrentLayer;
use crate::scheme::{Recurrence, Role};
use crate::smooth::Smoothing;
use crate::weights::{self, Purpose, Replacements, Shrinker, WEIGHT_REACH};
use crate::{Io, fixed_masks, ranges, recurrent_integers};

/// Kernels scale their sums by a multiplier of limited range. Its reciprocal is kept to this at most.
const LARGEST_DIVISOR: f32 = (1 << 26) as f32;
/// Weights that are all zero get this scale. Times an input's, it is still a normal number.
const FINEST_SCALE: f32 = 1e-20;
/// Scales that are within this factor of each other lose at most one bit, if all become the largest.
const LIKE_SCALES: f32 = 2.0;

pub struct Quantizer<'a> {
    pub layers: &'a Layers<'a>,
    measured: &'a Measured,
    /// Layers that stay in float.
    pub kept: HashSet<String>,
    pub replacements: Rc<Replacements>,
    /// The layers whose weights got coarser steps than they need, so that their biases fit 32 bits.
    pub coarsened_for_bias: RefCell<HashSet<&'a str>>,
    /// Those whose weights got coarser steps so that their long sums do.
    pub coarsened_for_sum: RefCell<HashSet<&'a str>>,
    /// The quantizations of constants, which take a pass over their elements to find.
    constant_cache: RefCell<HashMap<ValueId, Quantization>>,
}

impl<'a> Quantizer<'a> {
    /// The layers in `kept` stay in float, and so do those that `measured` keeps.
    pub fn new(layers: &'a Layers<'a>, measured: &'a Measured, kept: &HashSet<String>) -> Self {
        Self {
            layers,
            measured,
            kept: kept.iter().chain(&measured.kept).cloned().collect(),
            replacements: Rc::default(),
            coarsened_for_bias: RefCell::default(),
            coarsened_for_sum: RefCell::default(),
            constant_cache: RefCell::default(),
        }
    }

    /// The same, with more layers in float.
    pub fn keeping(&self, more: &[String]) -> Self {
        let kept = self.kept.iter().chain(more).cloned().collect();
        Self { replacements: self.replacements.clone(), ..Self::new(self.layers, self.measured, &kept) }
    }

    /// The same, with weights that are rounded already.
    pub fn replacing(&self, replacements: impl Into<Rc<Replacements>>) -> Self {
        Self { replacements: replacements.into(), ..self.keeping(&[]) }
    }

    pub fn smoothing(&self) -> Smoothing<'a> {
        Smoothing { layers: self.layers, factors: &self.measured.smoothing }
    }

    /// The scale and zero point of an activation, or of a constant that is used as one.
    pub fn quantization(&self, value: ValueId) -> Result<Quantization> {
        let leader = self.layers.leader(value);
        if let Some(quantization) = self.layers.given_quantization(leader) {
            return Ok(quantization);
        }
        if let Some(constant) = self.layers.graph.constant(leader) {
            return self.constant_quantization(leader, constant);
        }
        let name = self.layers.name(leader);
        let range = self.measured.ranges.get(name);
        let range = range.ok_or_else(|| bad_option!("there is no range for \"{name}\"; give calibration data"))?;
        let margin = if self.layers.masks.fixed.contains(&leader) { fixed_masks::MARGIN } else { 0.0 };
        Ok(ranges::quantization([range[0] - margin, range[1]], self.layers.scheme.dtype()))
    }

    fn constant_quantization(&self, value: ValueId, constant: &Constant) -> Result<Quantization> {
        if let Some(quantization) = self.constant_cache.borrow().get(&value) {
            return Ok(quantization.clone());
        }
        let dtype = self.layers.scheme.dtype();
        let range = finite_range(&constant.tensor()?);
        let stored = stored_quantization(constant, dtype).filter(Quantization::is_single);
        let quantization = stored.unwrap_or_else(|| ranges::quantization(range, dtype));
        self.constant_cache.borrow_mut().insert(value, quantization.clone());
        Ok(quantization)
    }

    /// The quantization of a convolution's or a matmul's weights, with a scale for each output channel.
    pub fn weight_quantization(&self, node: &'a Node) -> Result<Quantization> {
        let scheme = self.layers.scheme;
        let filter = &self.smoothing().constant(node, 1)?.ok_or_else(|| invalid!("it has no weights"))?;
        if let Some(quantization) = stored_quantization(filter, scheme.byte_dtype()) {
            return Ok(quantization);
        }
        let input = self.quantization(node.operands[0])?;
        let input_scale = input.scales[0];
        let finest_scale = if self.layers.rounds_result(node) {
            self.quantization(node.results[0])?.scales[0] / input_scale / LARGEST_DIVISOR
        } else {
            FINEST_SCALE
        };
        let axis = filter.shape().len() - 1;
        let peaks = weights::peaks(filter, axis)?;
        let mut scales: Vec<f32> = peaks.into_iter().map(|peak| finest_scale.max(peak / WEIGHT_REACH)).collect();

        // The magnitudes of the biases, in steps of the input.
        let biases: Vec<f32> = match self.smoothing().constant(node, 2)? {
            Some(bias) => bias.tensor()?.words::<f32>().iter().map(|bias| bias.abs() / input_scale).collect(),
            None => vec![],
        };
        let layer = self.layers.layer_of(node);
        if raise_scales(&mut scales, biases.iter().map(|bias| bias / LARGEST_BIAS).collect()) {
            self.coarsened_for_bias.borrow_mut().insert(layer);
        }
        // With 16-bit inputs, the sums have 64 bits or are floats.
        if scheme.has_8_bit_activations()
            && raise_scales(&mut scales, weights::scales_for_sums(filter, accumulators::reach(&input), &biases)?)
        {
            self.coarsened_for_sum.borrow_mut().insert(layer);
        }
        // TFLite Micro keeps eight bytes for each of a dense layer's scales.
        let largest = scales.iter().copied().fold(0.0, f32::max);
        let are_alike = scales.iter().all(|scale| scale * LIKE_SCALES >= largest);
        if scheme.spares_arena() && matches!(node.op, Prim::MatMul(_)) && are_alike {
            scales = vec![largest];
        }
        Ok(weights::quantization(scales, axis, scheme))
    }

    /// A node's results as its runtime will compute them, or `None` if it stays as it is.
    pub fn simulate(&self, b: &Builder, node: &'a Node, operands: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        self.quantize_node(b, node, operands, Purpose::Simulation)
    }

    /// Whether a node is a recurrent layer that computes on integers.
    pub fn rounds_steps_of(&self, node: &'a Node) -> bool {
        self.layers.role(node) == Some(&Role::Recurrent) && !self.kept.contains(self.layers.layer_of(node))
    }

    /// An integer op is the float op with its operands and its result rounded.
    fn quantize_node(
        &self,
        b: &Builder,
        node: &'a Node,
        operands: &[ValueId],
        purpose: Purpose,
    ) -> Result<Option<Vec<ValueId>>> {
        let layers = self.layers;
        if layers.scheme.recurrence != Recurrence::Float
            && let Some(layer) = RecurrentLayer::of(&node.op, operands)
        {
            if self.rounds_steps_of(node) {
                return recurrent_integers::rounded(self, b, node, layer, purpose).map(Some);
            }
            // The target has handed over layers that it has no float op for.
            return layer.as_loop(b).map(Some);
        }
        let Some(role) = layers.role(node) else { return Ok(None) };
        if self.kept.contains(layers.layer_of(node)) {
            return Ok(None);
        }
        if *role == Role::Stored {
            let shrinker =
                Shrinker { scheme: layers.scheme, kept: &self.kept, replacements: &self.replacements, purpose };
            return shrinker.apply(b, &layers.positions, node, operands).map(Some);
        }

        let result = node.results[0];
        if let (true, &[scores, mask]) = (layers.masks.fixed.contains(&result), operands) {
            let of_scores = self.quantization(node.operands[0])?;
            return Ok(Some(vec![fixed_masks::masked(
                b,
                [scores, mask],
                &of_scores,
                &self.quantization(result)?,
                purpose,
            )?]));
        }
        if self.is_done_by_rounding(node)? {
            return Ok(Some(vec![b.fake_quantize(operands[0], &self.quantization(result)?)?]));
        }
        let mut operands = operands.to_vec();
        if *role == Role::Weighted {
            self.smoothing().apply(b, node, &mut operands)?;
        }
        let activation_count = if *role == Role::Weighted { 1 } else { operands.len() };
        for (operand, &original) in operands.iter_mut().zip(&node.operands).take(activation_count) {
            if layers.is_float(original) && !layers.is_absorbed(original) {
                let quantized_like = if matches!(role, Role::Joins | Role::Keeps) { result } else { original };
                *operand = b.fake_quantize(*operand, &self.quantization(quantized_like)?)?;
            }
        }
        if *role == Role::Weighted {
            self.round_weights_and_bias(b, node, &mut operands)?;
        }
        let unrounded = b.emit(node.op.clone(), &operands)?;
        if layers.is_absorbed(result) || !layers.rounds_result(node) {
            return Ok(Some(vec![unrounded]));
        }
        let rounded = b.fake_quantize(unrounded, &self.quantization(result)?)?;
        Ok(Some(vec![self.smoothing().restored(b, node, rounded)?]))
    }

    /// Whether a node only limits its operand to what its result's range ends at anyway. A device is spared that op.
    fn is_done_by_rounding(&self, node: &Node) -> Result<bool> {
        let Layers { graph, scheme, .. } = self.layers;
        if scheme.profile.is_some()
            && node.op == Prim::Binary(Binary::Min)
            && let Some(limit) = graph.splat(node.operands[1])
            && graph.ty(node.operands[0]) == graph.ty(node.results[0])
        {
            let Quantization { dtype, scales, zero_points, .. } = self.quantization(node.results[0])?;
            let (_, highest) = dtype.range();
            return Ok((limit / f64::from(scales[0])).round() + zero_points[0] as f64 >= highest);
        }
        Ok(false)
    }

    /// The operands are the input, the weights and perhaps a bias. Bias correction adds a bias where there is none.
    fn round_weights_and_bias(&self, b: &Builder, node: &'a Node, operands: &mut Vec<ValueId>) -> Result<()> {
        let quantization = self.weight_quantization(node)?;
        operands[1] = b.fake_quantize(operands[1], &quantization)?;
        if let Some(shifts) = self.measured.shifts.get(self.layers.name(node.results[0])) {
            let shifts = b.constant(Tensor::new(&[shifts.len()], shifts.clone())?);
            match operands.get_mut(2) {
                Some(bias) => *bias = b.add(*bias, shifts)?,
                None => operands.push(shifts),
            }
        }
        if let Some(bias) = operands.get_mut(2)
            && !self.layers.scheme.kernels().rounds_biases
        {
            // A bias is added to the sums, so its scale is theirs: the input's times the weights'.
            let input_scale = self.quantization(node.operands[0])?.scales[0];
            let scales = quantization.scales.iter().map(|weight_scale| weight_scale * input_scale).collect();
            let zero_points = vec![0; quantization.scales.len()];
            *bias = b.fake_quantize(*bias, &Quantization { dtype: DType::I32, scales, zero_points, axis: 0 })?;
        }
        Ok(())
    }

    /// The quantized graph, whose float inputs and outputs have the type that `io` says.
    pub fn graph(&self, io: Io) -> Result<Graph> {
        let graph = self.layers.graph;
        let b = &Builder::after(graph);
        let mut inputs = vec![];
        for port in &graph.inputs {
            let ty = graph.ty(port.value);
            inputs.push(match self.port_quantization(port, graph.given_inputs(), io)? {
                Some(quantization) => {
                    let integers = b.input(&port.name, Type::new(quantization.dtype, ty.dims.clone()));
                    b.dequantize(integers, &quantization)?
                }
                None => b.input(&port.name, ty.clone()),
            });
        }
        let quantize_node = |node, operands: &[ValueId]| self.quantize_node(b, node, operands, Purpose::File);
        let copy = Replay::on_inputs(b, self.layers, inputs, quantize_node)?;
        let mut outputs = vec![];
        for port in &graph.outputs {
            let value = match self.port_quantization(port, graph.given_outputs(), io)? {
                Some(quantization) => b.quantize(copy[port.value], &quantization)?,
                None => copy[port.value],
            };
            outputs.push(Port { name: port.name.clone(), value });
        }
        let mut quantized = b.finish(outputs);
        quantized.states = graph.states.clone();
        Ok(quantized)
    }

    /// The quantization of a port that becomes integers. Positions do not, and nor do the ports that carry state, which
    /// are not among `given_ports`.
    fn port_quantization(&self, port: &Port, given_ports: &[Port], io: Io) -> Result<Option<Quantization>> {
        let Some(dtype) = io.dtype() else { return Ok(None) };
        let is_data = self.layers.is_float(port.value) && !self.layers.positions.contains(port.value);
        if !is_data || !given_ports.iter().any(|given| given.name == port.name) {
            return Ok(None);
        }
        Ok(self.quantization(port.value)?.in_dtype(dtype))
    }
}

/// The quantization that a constant came with, if it can be expressed in `dtype`.
fn stored_quantization(constant: &Constant, dtype: DType) -> Option<Quantization> {
    constant.stored_form()?.quantization.as_ref()?.in_dtype(dtype)
}

/// The least and the greatest finite element, with zero among them.
fn finite_range(tensor: &Tensor) -> [f32; 2] {
    let finite = tensor.words::<f32>().iter().filter(|x| x.is_finite());
    finite.fold([0.0; 2], |[low, high], &x| [low.min(x), high.max(x)])
}

/// Raises each scale to its least, and says whether any was below that.
fn raise_scales(scales: &mut [f32], least_scales: Vec<f32>) -> bool {
    let mut has_raised = false;
    for (scale, least) in scales.iter_mut().zip(least_scales) {
        if least > *scale {
            *scale = least;
            has_raised = true;
        }
    }
    has_raised
}
