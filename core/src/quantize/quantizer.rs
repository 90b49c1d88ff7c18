//! Rounds a graph's tensors and weights to the grids that calibration chose.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use super::layers::{Layers, Role};
use super::probe::Replay;
use super::recipe::Measured;
use super::weights::Shrinker;
use super::{Io, ranges, weights};
use crate::Result;
use crate::build::Builder;
use crate::ir::{DType, Graph, Grid, Node, Port, Tensor, Type, ValueId};
use crate::passes::accumulators::{self, LARGEST_BIAS};
use crate::source::Format;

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
    known: RefCell<HashMap<ValueId, Grid>>,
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

    pub fn grid(&self, value: ValueId) -> Result<Grid> {
        let (leader, dtype) = (self.layers.leader(value), self.layers.scheme.dtype());
        if let Some(grid) = self.layers.given_grid(leader).or(self.known.borrow().get(&leader).cloned()) {
            return Ok(grid);
        }
        if let Some(constant) = self.layers.graph.constant(leader) {
            let given = constant.coded().and_then(|own| own.grid.as_ref()?.in_dtype(dtype)).filter(Grid::is_single);
            let span =
                |[low, high]: [f32; 2], &x: &f32| if x.is_finite() { [low.min(x), high.max(x)] } else { [low, high] };
            let grid = given.unwrap_or(ranges::grid(constant.tensor()?.words().iter().fold([0.0; 2], span), dtype));
            return Ok(self.known.borrow_mut().entry(leader).or_insert(grid).clone());
        }
        let name = self.layers.name(leader);
        let missing = || bad_option!("there is no range for \"{name}\"; give calibration data");
        Ok(ranges::grid(*self.measured.ranges.get(name).ok_or_else(missing)?, dtype))
    }

    /// The grid of a convolution's or a matmul's weights.
    pub fn weight_grid(&self, node: &'a Node) -> Result<Grid> {
        let constant = |at: usize| node.operands.get(at).and_then(|&own| self.layers.graph.constant(own));
        let (scheme, filter) = (self.layers.scheme, constant(1).ok_or_else(|| invalid!("it has no weights"))?);
        if let Some(grid) = filter.coded().and_then(|own| own.grid.as_ref()?.in_dtype(scheme.byte())) {
            return Ok(grid);
        }
        let (axis, step) = (filter.shape().len() - 1, self.grid(node.operands[0])?.scales[0]);
        // Kernels scale their sums by a multiplier of limited range.
        let finest = self.grid(node.results[0])?.scales[0] / step / (1 << 26) as f32;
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
            let reach = accumulators::reach(&self.grid(node.operands[0])?);
            raise_to(weights::scales_for_sums(filter, reach, &biases)?, &self.coarsened);
        }
        Ok(weights::grid(scales, axis, scheme))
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
        let (result, mut operands) = (node.results[0], operands.to_vec());
        let count = if *role == Role::Weighted { 1 } else { operands.len() };
        for (operand, &own) in operands.iter_mut().zip(&node.operands).take(count) {
            if layers.is_float(own) && !layers.is_absorbed(own) {
                *operand = b.rounded(
                    *operand,
                    &self.grid(if matches!(role, Role::Joins | Role::Keeps) { result } else { own })?,
                )?;
            }
        }
        if *role == Role::Weighted {
            self.weigh(b, node, &mut operands)?;
        }
        let exact = b.emit(node.op.clone(), &operands)?;
        Ok(Some(vec![if layers.is_absorbed(result) { exact } else { b.rounded(exact, &self.grid(result)?)? }]))
    }

    fn weigh(&self, b: &Builder, node: &'a Node, operands: &mut Vec<ValueId>) -> Result<()> {
        let grid = self.weight_grid(node)?;
        operands[1] = b.rounded(operands[1], &grid)?;
        if let Some(shifts) = self.measured.shifts.get(self.layers.name(node.results[0])) {
            let shifts = b.constant(Tensor::new(&[shifts.len()], shifts.clone())?);
            let bias = operands.split_off(2).pop().map_or(Ok(shifts), |bias| b.add(bias, shifts))?;
            operands.push(bias);
        }
        // TFLite's writer rounds each bias itself.
        if let Some(bias) = operands.get_mut(2).filter(|_| self.layers.scheme.to == Format::Onnx) {
            let step = self.grid(node.operands[0])?.scales[0];
            let (zeros, scales) = (vec![0; grid.scales.len()], grid.scales.iter().map(|own| own * step).collect());
            *bias = b.rounded(*bias, &Grid { dtype: DType::I32, scales, zeros, axis: 0 })?;
        }
        Ok(())
    }

    pub fn graph(&self, io: Io) -> Result<Graph> {
        let (graph, b) = (self.layers.graph, &Builder::after(self.layers.graph));
        let grid_at = |given: &[Port], port: &Port| {
            let is_data = self.layers.is_float(port.value) && !self.layers.positions.contains(port.value);
            let is_given = is_data && given.iter().any(|other| other.name == port.name);
            io.dtype().filter(|_| is_given).map(|dtype| Ok(self.grid(port.value)?.in_dtype(dtype))).unwrap_or(Ok(None))
        };
        let input = |port: &Port| match (grid_at(graph.given_inputs(), port)?, graph.ty(port.value)) {
            (Some(grid), ty) => b.dequantize(b.input(&port.name, Type::new(grid.dtype, ty.dims.clone())), &grid),
            (None, ty) => Ok(b.input(&port.name, ty.clone())),
        };
        let inputs = graph.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let replay =
            Replay::on(b, graph, &self.layers.nodes, inputs, |node, operands| self.apply(b, node, operands, false))?;
        let output = |port: &Port| {
            let own = replay[port.value];
            let value = grid_at(graph.given_outputs(), port)?.map_or(Ok(own), |grid| b.quantize(own, &grid))?;
            Ok(Port { name: port.name.clone(), value })
        };
        let mut quantized = b.finish(graph.outputs.iter().map(output).collect::<Result<_>>()?);
        quantized.states = graph.states.clone();
        Ok(quantized)
    }
}
