//! Makes a second engine, with fused multiply-adds, for browsers that have relaxed SIMD.
//!
//! A compiler that is allowed relaxed SIMD also takes its minimum and maximum, which may lose a NaN. So the engine is
//! built without it, and only its sums of products are rewritten.

use std::path::Path;

use anyhow::Result;
use walrus::ir::{BinaryOp, Binop, Instr, InstrSeq, LocalGet, LocalSet, TernOp, TernaryOp, VisitorMut};
use walrus::{LocalId, Module, ValType};

/// Has three locals through which to reorder operands.
struct Fuser([LocalId; 3]);

impl VisitorMut for Fuser {
    fn start_instr_seq_mut(&mut self, sequence: &mut InstrSeq) {
        let is_product = |own: &Instr| matches!(own, Instr::Binop(Binop { op: BinaryOp::F32x4Mul }));
        let fused = || Instr::from(TernOp { op: TernaryOp::F32x4RelaxedMadd });
        for (instruction, place) in std::mem::take(&mut sequence.instrs) {
            let done = &mut sequence.instrs;
            let [sum, a, b] = self.0;
            let is_sum = matches!(instruction, Instr::Binop(Binop { op: BinaryOp::F32x4Add }));
            match done.as_slice() {
                [.., (last, _)] if is_sum && is_product(last) => {
                    done.pop();
                    done.extend([b, a, sum].map(|local| (LocalSet { local }.into(), place)));
                    done.extend([a, b, sum].map(|local| (LocalGet { local }.into(), place)));
                    done.push((fused(), place));
                }
                [.., (before, _), (Instr::LocalGet(_) | Instr::Const(_), _)] if is_sum && is_product(before) => {
                    done.remove(done.len() - 2);
                    done.push((fused(), place));
                }
                _ => done.push((instruction, place)),
            }
        }
    }
}

pub fn write(strict: &Path, relaxed: &Path) -> Result<()> {
    let mut module = Module::from_file(strict)?;
    for (_, function) in module.funcs.iter_local_mut() {
        let entry = function.entry_block();
        let locals = [(); 3].map(|()| module.locals.add(ValType::V128));
        walrus::ir::dfs_pre_order_mut(&mut Fuser(locals), function, entry);
    }
    module.emit_wasm_file(relaxed)
}
