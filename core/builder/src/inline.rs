//! Copies a region's nodes into the graph being built.

use std::collections::HashMap;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Graph, Result, Symbol, ValueId};

use crate::Builder;

impl Builder {
    /// Gives the outputs of `region` on `args`. Its sizes become those of `args`, and those that it finds get new
    /// symbols.
    pub fn inline(&self, region: &Graph, args: &[ValueId]) -> Result<Vec<ValueId>> {
        let caller = self.origin();
        // What the region's values and symbols have become in this graph.
        let mut values = HashMap::new();
        let mut sizes = HashMap::<Symbol, Dim>::new();
        for (port, &arg) in region.inputs.iter().zip(args) {
            values.insert(port.value, arg);
            for (declared, size) in region.ty(port.value).dims.iter().zip(self.dims(arg)) {
                if let Some(symbol) = declared.symbol() {
                    sizes.insert(symbol.clone(), size);
                }
            }
        }
        for node in region.live_nodes() {
            self.set_origin(node.origin.clone());
            let operands: Vec<ValueId> = node.operands.iter().map(|operand| values[operand]).collect();
            if let Prim::Bind(bind) = &node.op {
                // Sizes that the region read from data may be known here, so they are read again.
                let is_signed = bind.symbols.iter().any(|symbol| symbol.admits(-1));
                let elements = if is_signed { self.read_values(operands[0]) } else { self.read_sizes(operands[0]) };
                sizes.extend(bind.symbols.iter().cloned().zip(elements?));
                continue;
            }
            let mut op = node.op.clone();
            for symbol in op.defined_symbols_mut() {
                let fresh = self.fresh(Symbol::size);
                sizes.insert(std::mem::replace(symbol, fresh.clone()), fresh.into());
            }
            let op = op.substitute_with_types(&|symbol| sizes.get(symbol).cloned());
            values.extend(node.results.iter().copied().zip(self.emit_all(op, &operands)?));
        }
        self.set_origin(caller);
        Ok(region.outputs.iter().map(|port| values[&port.value]).collect())
    }
}
