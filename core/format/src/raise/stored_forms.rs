//! Quantized values in a raised graph, and constants that are stored in fewer bits than their type has.

use tensorlathe_ir::{Constant, DType, Quantization, Result, StoredForm};

use super::{Emitter, Raised, names};
use crate::source::{Node, StoredBlocks, ValueId};

/// Gives a node, without its output, that computes a constant from its stored form. With none, it is written as floats.
type Decoder<'a> = &'a dyn Fn(&mut Raised, ValueId, &StoredForm) -> Result<Option<Node>>;

impl Raised {
    pub fn add_constant(&mut self, name: String, constant: Constant) -> ValueId {
        self.types.push(constant.ty());
        self.graph.add_constant(name, constant)
    }

    /// The scales and zero points of a value, if its integers stand for floats.
    pub fn quantization(&self, value: ValueId) -> Option<Quantization> {
        let stored = self.graph[value].quantization.as_ref()?;
        let dtype = self.types[value.0].dtype;
        Some(Quantization {
            dtype,
            scales: stored.scales.clone(),
            zero_points: stored.zero_points.clone(),
            axis: stored.axis as usize,
        })
    }

    /// Replaces each `float32` constant that has a stored form by the node that `decoder` gives, ahead of all others.
    pub fn decode_constants(&mut self, decoder: Decoder) -> Result<()> {
        let mut nodes = Vec::new();
        for value in (0..self.graph.values.len()).map(ValueId) {
            let constant = self.graph[value].constant.as_ref().filter(|constant| constant.dtype() == DType::F32);
            let Some(stored_form) = constant.and_then(|constant| constant.stored_form().cloned()) else { continue };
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
    /// The scales and zero points among the operands of a `Quantize` or a `Dequantize`, if they are constant.
    pub fn quantization_of(&self, operands: &[ValueId]) -> Option<Quantization> {
        Quantization::of(&self.as_constant(operands[1])?, &self.as_constant(operands[2])?)
    }

    /// A new constant of `integers` that stand for floats by block.
    pub fn constant_in_blocks(&self, integers: Constant, blocks: StoredBlocks) -> ValueId {
        let value = self.value(&integers.ty());
        let stored = &mut self.state.borrow_mut().graph[value];
        names::mark_as_constant(&mut stored.name);
        stored.constant = Some(integers);
        stored.blocks = Some(blocks.into());
        value
    }

    /// Gives integers their scales and zero points. Returns `false`, and changes nothing, if they already have others.
    pub fn set_quantization(&self, value: ValueId, quantization: &Quantization) -> bool {
        let state = &mut *self.state.borrow_mut();
        let stored = state.graph[value].quantization.get_or_insert_with(|| Box::new(quantization.into()));
        **stored == quantization.into()
    }
}
