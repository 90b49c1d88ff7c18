//! Rounds a graph's tensors and weights to the grids that calibration chose.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use tensorlathe_builder::Builder;
use tensorlathe_ir::{DType, Graph, Node, Port, Quantization, Result, Tensor, Type, ValueId};
use tensorlathe_passes::accumulators::{self, LARGEST_BIAS};

use crate::layers::{Layers, Role};
use crate::probe::Replay;
use crate::recipe::Measured;
use crate::weights::{self, Shrinker};
use crate::{Io, ranges};

pub struct Quantizer<'a> {
    pub layers: &'a Layers<'a>,
    measured: &'a Measured,
    /// Layers that stay in float.
    pub kept: HashSet<String>,
    /// The layers whose weights got coarser steps than they need, for their biases' sake.
    pub widened: RefCell<HashSet<&'a str>>,
    /// Those whose weights got coarser steps for the sake of their long sums.
    pub coarsened: RefCell<HashSet<&'a str>>,
    /// The grids of constants, which take a pass over them to find.
    known: RefCell<HashMap<ValueId, Quantization>>,
}

impl<'a> Quantizer<'a> {
    pub fn new(layers: &'a Layers<'a>, measured: &'a Measured, kept: &HashSet<String>) -> Self {
        let kept = kept.iter().chain(&measured.kept).cloned().collect();
        Self {
            layers,
            measured,
            kept,
            widened: RefCell::default(),
            coarsened: RefCell::default(),
            known: RefCell::default(),
        }
    }

    pub fn keeping(&self, more: &[String]) -> Self {
        Self::new(self.layers, self.measured, &self.kept.iter().chain(more).cloned().collect())
    }

    pub fn quantization(&self, value: ValueId) -> Result<Quantization> {
        let leader = self.layers.leader(value);
        let dtype = self.layers.scheme.dtype();
        if let Some(quantization) = self.layers.given_quantization(leader).or(self.known.borrow().get(&leader).cloned())
        {
            return Ok(quantization);
        }
        if let Some(constant) = self.layers.graph.constant(leader) {
            let given = constant
                .stored_form()
                .and_then(|own| own.quantization.as_ref()?.in_dtype(dtype))
                .filter(Quantization::is_single);
            let span =
                |[low, high]: [f32; 2], &x: &f32| if x.is_finite() { [low.min(x), high.max(x)] } else { [low, high] };
            let quantization =
                given.unwrap_or(ranges::quantization(constant.tensor()?.words().iter().fold([0.0; 2], span), dtype));
            return Ok(self.known.borrow_mut().entry(leader).or_insert(quantization).clone());
        }
        let name = self.layers.name(leader);
        let missing = || bad_option!("there is no range for \"{name}\"; give calibration data");
        Ok(ranges::quantization(*self.measured.ranges.get(name).ok_or_else(missing)?, dtype))
    }

    /// The grid of a convolution's or a matmul's weights.
    pub fn weight_quantization(&self, node: &'a Node) -> Result<Quantization> {
        let constant = |at: usize| node.operands.get(at).and_then(|&own| self.layers.graph.constant(own));
        let scheme = self.layers.scheme;
        let filter = constant(1).ok_or_else(|| invalid!("it has no weights"))?;
        if let Some(quantization) =
            filter.stored_form().and_then(|own| own.quantization.as_ref()?.in_dtype(scheme.byte()))
        {
            return Ok(quantization);
        }
        let axis = filter.shape().len() - 1;
        let step = self.quantization(node.operands[0])?.scales[0];
        // Kernels scale their sums by a multiplier of limited range.
        let finest = self.quantization(node.results[0])?.scales[0] / step / (1 << 26) as f32;
        let mut scales: Vec<f32> =
            weights::peaks(filter, axis)?.into_iter().map(|peak| finest.max(peak / 127.0)).collect();
        let biases = constant(2).map(|bias| bias.tensor()).transpose()?;
        let biases: Vec<f32> = biases.iter().flat_map(Tensor::words::<f32>).map(|bias| bias.abs() / step).collect();
        let mut raise_to = |least: Vec<f32>, noted: &RefCell<HashSet<&'a str>>| {
            for (scale, least) in scales.iter_mut().zip(least).filter(|(scale, least)| *least > **scale) {
                *scale = least;
                noted.borrow_mut().insert(self.layers.layer_of(node));
            }
        };
        raise_to(biases.iter().map(|bias| bias / LARGEST_BIAS).collect(), &self.widened);
        // With 16-bit inputs, the sums have 64 bits or are floats.
        if scheme.dtype().size() == 1 {
            let reach = accumulators::reach(&self.quantization(node.operands[0])?);
            raise_to(weights::scales_for_sums(filter, reach, &biases)?, &self.coarsened);
        }
        Ok(weights::quantization(scales, axis, scheme))
    }

    /// A node's results as its runtime will compute them, or `None` if it stays as it is.
    pub fn simulate(&self, b: &Builder, node: &'a Node, operands: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        self.apply(b, node, operands, true)
    }

    fn apply(
        &self,
        b: &Builder,
        node: &'a Node,
        operands: &[ValueId],
        simulates: bool,
    ) -> Result<Option<Vec<ValueId>>> {
        let layers = self.layers;
        let Some(role) = layers.role(node).filter(|_| !self.kept.contains(layers.layer_of(node))) else {
            return Ok(None);
        };
        if *role == Role::Stored {
            let shrinker = Shrinker { scheme: layers.scheme, kept: &self.kept, simulates };
            return shrinker.apply(b, &layers.positions, node, operands).map(Some);
        }
        let result = node.results[0];
        let mut operands = operands.to_vec();
        let count = if *role == Role::Weighted { 1 } else { operands.len() };
        for (operand, &own) in operands.iter_mut().zip(&node.operands).take(count) {
            if layers.is_float(own) && !layers.is_absorbed(own) {
                *operand = b.rounded(
                    *operand,
                    &self.quantization(if matches!(role, Role::Joins | Role::Keeps) { result } else { own })?,
                )?;
            }
        }
        if *role == Role::Weighted {
            self.weigh(b, node, &mut operands)?;
        }
        let exact = b.emit(node.op.clone(), &operands)?;
        Ok(Some(vec![if layers.is_absorbed(result) { exact } else { b.rounded(exact, &self.quantization(result)?)? }]))
    }

    fn weigh(&self, b: &Builder, node: &'a Node, operands: &mut Vec<ValueId>) -> Result<()> {
        let quantization = self.weight_quantization(node)?;
        operands[1] = b.rounded(operands[1], &quantization)?;
        if let Some(shifts) = self.measured.shifts.get(self.layers.name(node.results[0])) {
            let shifts = b.constant(Tensor::new(&[shifts.len()], shifts.clone())?);
            let bias = operands.split_off(2).pop().map_or(Ok(shifts), |bias| b.add(bias, shifts))?;
            operands.push(bias);
        }
        if let Some(bias) = operands.get_mut(2).filter(|_| !self.layers.scheme.kernels().rounds_biases) {
            let step = self.quantization(node.operands[0])?.scales[0];
            let zeros = vec![0; quantization.scales.len()];
            let scales = quantization.scales.iter().map(|own| own * step).collect();
            *bias = b.rounded(*bias, &Quantization { dtype: DType::I32, scales, zeros, axis: 0 })?;
        }
        Ok(())
    }

    pub fn graph(&self, io: Io) -> Result<Graph> {
        let graph = self.layers.graph;
        let b = &Builder::after(self.layers.graph);
        let quantization_at = |given: &[Port], port: &Port| {
            let is_data = self.layers.is_float(port.value) && !self.layers.positions.contains(port.value);
            let is_given = is_data && given.iter().any(|other| other.name == port.name);
            io.dtype()
                .filter(|_| is_given)
                .map(|dtype| Ok(self.quantization(port.value)?.in_dtype(dtype)))
                .unwrap_or(Ok(None))
        };
        let input = |port: &Port| match (quantization_at(graph.given_inputs(), port)?, graph.ty(port.value)) {
            (Some(quantization), ty) => {
                b.dequantize(b.input(&port.name, Type::new(quantization.dtype, ty.dims.clone())), &quantization)
            }
            (None, ty) => Ok(b.input(&port.name, ty.clone())),
        };
        let inputs = graph.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let replay =
            Replay::on(b, graph, &self.layers.nodes, inputs, |node, operands| self.apply(b, node, operands, false))?;
        let output = |port: &Port| {
            let own = replay[port.value];
            let value = quantization_at(graph.given_outputs(), port)?
                .map_or(Ok(own), |quantization| b.quantize(own, &quantization))?;
            Ok(Port { name: port.name.clone(), value })
        };
        let mut quantized = b.finish(graph.outputs.iter().map(output).collect::<Result<_>>()?);
        quantized.states = graph.states.clone();
        Ok(quantized)
    }
}
