//! Undoes the copies that an exporter makes of each key head, so that there is one for each head of the queries.

use tensorlathe_builder::Builder;
use tensorlathe_ir::ValueId;
use tensorlathe_ir::prim::{AttentionOperands, Prim};

/// The same operands with the keys and the values from before their heads were repeated, if both were, and alike.
pub fn without_repeats(b: &Builder, operands: AttentionOperands<ValueId>) -> AttentionOperands<ValueId> {
    match (unrepeated(b, operands.keys, 1), unrepeated(b, operands.values, 1)) {
        (Some(keys), Some(values)) if b.dims(keys)[1] == b.dims(values)[1] => {
            AttentionOperands { keys, values, ..operands }
        }
        _ => operands,
    }
}

/// The tensor of which `x` has each slice along `axis` several times in a row.
fn unrepeated(b: &Builder, x: ValueId, axis: usize) -> Option<ValueId> {
    let (op, operands) = b.producer(x)?;
    match op {
        Prim::Transpose(op) => b.transpose(unrepeated(b, operands[0], op.perm[axis])?, &op.perm).ok(),
        // The copies are made along a new axis, which is then merged with that of the heads.
        Prim::Reshape(_) => {
            let original = before_spreading(b, operands[0], axis + 1)?;
            let mut dims = b.dims(operands[0]);
            let copies = dims.remove(axis + 1);
            let mut merged_dims = dims.clone();
            merged_dims[axis] = &dims[axis] * copies;
            (merged_dims == b.dims(x)).then(|| b.reshape(original, dims).ok())?
        }
        _ => before_spreading(b, x, axis),
    }
}

/// The operand of the op that gives `x` by repeating one `axis` of length 1, and no other.
fn before_spreading(b: &Builder, x: ValueId, axis: usize) -> Option<ValueId> {
    let (Prim::Broadcast(_) | Prim::Tile(_), operands) = b.producer(x)? else { return None };
    let mut dims = b.dims(x);
    let copies = std::mem::replace(dims.get_mut(axis)?, 1.into());
    (copies.known()? > 0 && dims == b.dims(operands[0])).then_some(operands[0])
}
