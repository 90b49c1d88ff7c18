//! Makes a twin of the CPU kernels, with fused multiply-adds and dot products of bytes, for browsers that have relaxed SIMD.
//!
//! A compiler that is allowed relaxed SIMD also takes its minimum and maximum, which may lose a NaN. So the engine is
//! built without it, and only its sums of products are rewritten. Those of bytes have no form without it, so
//! `Lanes::add_quads` marks their place with two instructions that nothing else uses together.

use anyhow::{Result, ensure};
use walrus::ir::{BinaryOp, Binop, Instr, InstrSeq, LocalGet, LocalSet, TernOp, TernaryOp, Visitor, VisitorMut};
use walrus::{LocalId, Module, ValType};

/// Has three locals through which to reorder operands.
struct Fuser([LocalId; 3]);

fn is_product(instruction: &Instr) -> bool {
    matches!(instruction, Instr::Binop(Binop { op: BinaryOp::F32x4Mul }))
}

fn is_first_mark(instruction: &Instr) -> bool {
    matches!(instruction, Instr::Binop(Binop { op: BinaryOp::I16x8SubSatU }))
}

fn is_second_mark(instruction: &Instr) -> bool {
    matches!(instruction, Instr::Binop(Binop { op: BinaryOp::I8x16SubSatS }))
}

impl VisitorMut for Fuser {
    fn start_instr_seq_mut(&mut self, sequence: &mut InstrSeq) {
        let [addend, left, right] = self.0;
        let fused = || Instr::from(TernOp { op: TernaryOp::F32x4RelaxedMadd });
        for (instruction, place) in std::mem::take(&mut sequence.instrs) {
            let written = &mut sequence.instrs;
            let is_sum = matches!(instruction, Instr::Binop(Binop { op: BinaryOp::F32x4Add }));
            let fuse_below_factors = |written: &mut Vec<_>, fused: Instr| {
                written.pop();
                written.extend([right, left, addend].map(|local| (LocalSet { local }.into(), place)));
                written.extend([left, right, addend].map(|local| (LocalGet { local }.into(), place)));
                written.push((fused, place));
            };
            match written.as_slice() {
                // In `addend + left * right` the addend lies below the factors, and the fused op wants it on top.
                [.., (last, _)] if is_sum && is_product(last) => fuse_below_factors(written, fused()),
                [.., (last, _)] if is_second_mark(&instruction) && is_first_mark(last) => {
                    fuse_below_factors(written, TernOp { op: TernaryOp::I32x4RelaxedDotI8x16I7x16AddS }.into());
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

/// Whether it has met the end of a mark.
struct MarkFinder(bool);

impl Visitor<'_> for MarkFinder {
    fn start_instr_seq(&mut self, sequence: &InstrSeq) {
        self.0 |= sequence.instrs.iter().any(|(instruction, _)| is_second_mark(instruction));
    }
}

fn has_marks(module: &Module) -> bool {
    let mut finder = MarkFinder(false);
    for (_, function) in module.funcs.iter_local() {
        walrus::ir::dfs_in_order(&mut finder, function, function.entry_block());
    }
    finder.0
}

/// Whether a module has dot products of bytes. It then needs a twin, since another part's twin would call for them.
pub fn needs_twin(strict: &[u8]) -> Result<bool> {
    Ok(has_marks(&Module::from_buffer(strict)?))
}

pub fn with_fused_multiply_adds(strict: &[u8]) -> Result<Vec<u8>> {
    let mut module = Module::from_buffer(strict)?;
    for (_, function) in module.funcs.iter_local_mut() {
        let locals = [(); 3].map(|()| module.locals.add(ValType::V128));
        walrus::ir::dfs_pre_order_mut(&mut Fuser(locals), function, function.entry_block());
    }
    ensure!(!has_marks(&module), "the compiler has parted the two instructions that mark a dot product of bytes");
    Ok(module.emit_wasm())
}
