//! Quantized values and coded constants in a raised graph.

use super::{Emitter, Raised};
use crate::Result;
use crate::ir::{Coded, Constant, DType, Grid};
use crate::source::{Node, ValueId};

/// Gives a node, without its output, that computes a coded constant. With none, the constant is written as floats.
type Decoder<'a> = &'a dyn Fn(&mut Raised, ValueId, &Coded) -> Result<Option<Node>>;

impl Raised {
    pub fn add_constant(&mut self, name: String, constant: Constant) -> ValueId {
        self.types.push(constant.ty());
        self.graph.add_constant(name, constant)
    }

    pub fn grid(&self, value: ValueId) -> Option<Grid> {
        let (own, dtype) = (self.graph[value].quantization.as_ref()?, self.types[value.0].dtype);
        Some(Grid { dtype, scales: own.scales.clone(), zeros: own.zero_points.clone(), axis: own.axis as usize })
    }

    pub fn decode_constants(&mut self, decoder: Decoder) -> Result<()> {
        let mut nodes = Vec::new();
        for value in (0..self.graph.values.len()).map(ValueId) {
            let constant = self.graph[value].constant.as_ref().filter(|own| own.dtype() == DType::F32);
            let Some(coded) = constant.and_then(|own| own.coded().cloned()) else { continue };
            if let Some(node) = decoder(self, value, &coded)? {
                self.graph[value].constant = None;
                nodes.push(Node { outputs: vec![value], ..node });
            }
        }
        self.graph.nodes.splice(..0, nodes);
        Ok(())
    }
}

impl Emitter<'_> {
    /// The grid of the operands of a `Quantize` or a `Dequantize`.
    pub fn grid_of(&self, operands: &[ValueId]) -> Option<Grid> {
        Grid::of(&self.as_constant(operands[1])?, &self.as_constant(operands[2])?)
    }

    /// Gives integers a grid, unless they have another.
    pub fn set_grid(&self, value: ValueId, grid: &Grid) -> bool {
        let own = &mut self.state.borrow_mut().graph[value].quantization;
        **own.get_or_insert_with(|| Box::new(grid.into())) == grid.into()
    }
}
