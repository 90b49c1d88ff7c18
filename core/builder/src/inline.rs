//! Copies a region's nodes into the graph being built.

use std::collections::HashMap;

use tensorlathe_ir::{Dim, Graph, Result, Symbol, ValueId};

use crate::Builder;

impl Builder {
    /// Gives the outputs of `region` on `args`. Its sizes become those of `args`, and those that it finds get new symbols.
    pub fn inline(&self, region: &Graph, args: &[ValueId]) -> Result<Vec<ValueId>> {
        let caller = self.origin();
        let mut values = HashMap::new();
        let mut sizes = HashMap::<Symbol, Dim>::new();
        for (port, &arg) in region.inputs.iter().zip(args) {
            values.insert(port.value, arg);
            let pairs = region.ty(port.value).dims.iter().zip(self.dims(arg));
            sizes.extend(pairs.filter_map(|(declared, size)| Some((declared.symbol()?.clone(), size))));
        }
        for node in region.live_nodes() {
            self.set_origin(node.origin.clone());
            let operands: Vec<ValueId> = node.operands.iter().map(|operand| values[operand]).collect();
            if let tensorlathe_ir::prim::Prim::Bind(bind) = &node.op {
                let is_signed = bind.symbols.iter().any(|symbol| symbol.admits(-1));
                let known = if is_signed { self.read_values(operands[0]) } else { self.read_sizes(operands[0]) };
                sizes.extend(bind.symbols.iter().cloned().zip(known?));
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
