//! Makes a twin of the CPU kernels, with fused multiply-adds, for browsers that have relaxed SIMD.
//!
//! A compiler that is allowed relaxed SIMD also takes its minimum and maximum, which may lose a NaN. So the engine is
//! built without it, and only its sums of products are rewritten.

use anyhow::Result;
use walrus::ir::{BinaryOp, Binop, Instr, InstrSeq, LocalGet, LocalSet, TernOp, TernaryOp, VisitorMut};
use walrus::{LocalId, Module, ValType};

/// Has three locals through which to reorder operands.
struct Fuser([LocalId; 3]);

fn is_product(instruction: &Instr) -> bool {
    matches!(instruction, Instr::Binop(Binop { op: BinaryOp::F32x4Mul }))
}

impl VisitorMut for Fuser {
    fn start_instr_seq_mut(&mut self, sequence: &mut InstrSeq) {
        let [addend, left, right] = self.0;
        let fused = || Instr::from(TernOp { op: TernaryOp::F32x4RelaxedMadd });
        for (instruction, place) in std::mem::take(&mut sequence.instrs) {
            let written = &mut sequence.instrs;
            let is_sum = matches!(instruction, Instr::Binop(Binop { op: BinaryOp::F32x4Add }));
            match written.as_slice() {
                // In `addend + left * right` the addend lies below the factors, and the fused op wants it on top.
                [.., (last, _)] if is_sum && is_product(last) => {
                    written.pop();
                    written.extend([right, left, addend].map(|local| (LocalSet { local }.into(), place)));
                    written.extend([left, right, addend].map(|local| (LocalGet { local }.into(), place)));
                    written.push((fused(), place));
                }
                // In `left * right + addend` the order is right already.
                [.., (before, _), (Instr::LocalGet(_) | Instr::Const(_), _)] if is_sum && is_product(before) => {
                    written.remove(written.len() - 2);
                    written.push((fused(), place));
                }
                _ => written.push((instruction, place)),
            }
        }
    }
}

pub fn with_fused_multiply_adds(strict: &[u8]) -> Result<Vec<u8>> {
    let mut module = Module::from_buffer(strict)?;
    for (_, function) in module.funcs.iter_local_mut() {
        let locals = [(); 3].map(|()| module.locals.add(ValType::V128));
        walrus::ir::dfs_pre_order_mut(&mut Fuser(locals), function, function.entry_block());
    }
    Ok(module.emit_wasm())
}
