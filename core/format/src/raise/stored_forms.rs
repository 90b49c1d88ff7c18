//! Quantized values and coded constants in a raised graph.

use tensorlathe_ir::{Constant, DType, Quantization, Result, StoredForm};

use super::{Emitter, Raised};
use crate::source::{Node, ValueId};

/// Gives a node, without its output, that computes a coded constant. With none, the constant is written as floats.
type Decoder<'a> = &'a dyn Fn(&mut Raised, ValueId, &StoredForm) -> Result<Option<Node>>;

impl Raised {
    pub fn add_constant(&mut self, name: String, constant: Constant) -> ValueId {
        self.types.push(constant.ty());
        self.graph.add_constant(name, constant)
    }

    pub fn quantization(&self, value: ValueId) -> Option<Quantization> {
        let own = self.graph[value].quantization.as_ref()?;
        let dtype = self.types[value.0].dtype;
        Some(Quantization {
            dtype,
            scales: own.scales.clone(),
            zeros: own.zero_points.clone(),
            axis: own.axis as usize,
        })
    }

    pub fn decode_constants(&mut self, decoder: Decoder) -> Result<()> {
        let mut nodes = Vec::new();
        for value in (0..self.graph.values.len()).map(ValueId) {
            let constant = self.graph[value].constant.as_ref().filter(|own| own.dtype() == DType::F32);
            let Some(stored_form) = constant.and_then(|own| own.stored_form().cloned()) else { continue };
            if let Some(node) = decoder(self, value, &stored_form)? {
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
    pub fn quantization_of(&self, operands: &[ValueId]) -> Option<Quantization> {
        Quantization::of(&self.as_constant(operands[1])?, &self.as_constant(operands[2])?)
    }

    /// Gives integers a grid, unless they have another.
    pub fn set_quantization(&self, value: ValueId, quantization: &Quantization) -> bool {
        let own = &mut self.state.borrow_mut().graph[value].quantization;
        **own.get_or_insert_with(|| Box::new(quantization.into())) == quantization.into()
    }
}
