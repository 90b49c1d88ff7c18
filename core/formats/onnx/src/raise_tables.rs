//! Writes lookups of strings as `LabelEncoder`.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::Lookup;
use tensorlathe_ir::{self as ir, Result, Type};
use tensorlathe_passes::Rewriter;

/// From this opset on, `Equal` takes strings.
pub const STRING_EQUAL_OPSET: i64 = 19;

#[inline(never)]
pub fn look_up(e: &Emitter, strings: ValueId, keys: ValueId, ty: &Type) -> Result<ValueId> {
    let Some(keys) = e.as_constant(keys) else { unsupported!("a table's keys must be constants") };
    let keys = keys.tensor()?;
    let texts = keys.strings().unwrap_or_default().into_iter().map(str::from_utf8);
    let Ok(texts) = texts.collect::<std::result::Result<Vec<&str>, _>>() else {
        unsupported!("ONNX's tables hold only strings that are UTF-8")
    };
    let attrs = [
        ("default_int64", Attr::from(texts.len())),
        ("values_int64s", (0..texts.len()).collect::<Vec<_>>().into()),
        ("keys_strings", texts.into()),
    ];
    Ok(e.node("ai.onnx.ml.LabelEncoder", &[strings], &attrs, ty))
}

/// A comparison with one constant string, as a lookup in a table of that string alone.
#[inline(never)]
pub fn equal_by_table(r: &Rewriter, operands: &[ir::ValueId]) -> Result<ir::ValueId> {
    let is_single = |&operand: &ir::ValueId| r.as_constant(operand).is_some_and(|constant| constant.count() == 1);
    let Some(key) = operands.iter().position(is_single) else {
        unsupported!("comparing two tensors of strings needs opset {STRING_EQUAL_OPSET} or later")
    };
    r.equal(r.emit(Lookup {}, &[operands[1 - key], r.flatten(operands[key])?])?, 0.0)
}
