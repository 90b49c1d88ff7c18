//! What the rules of elementwise ops share.
//!
//! StableHLO broadcasts nothing by itself, so a module is full of broadcasts. A rule computes on what was broadcast,
//! and broadcasts its result. That leaves the graph that any other format would give.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::Cx;
use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{Constant, DType, Result, ValueId, list};

/// Lowers an elementwise op of `N` operands. `compute` gets them as they were before they were broadcast.
///
/// Inside a region, which is lowered on whole tensors, the region's scalars broadcast too.
pub fn each<const N: usize>(c: &Cx, compute: impl Fn([ValueId; N]) -> Result<ValueId>) -> Result<ValueId> {
    let args = c.args();
    let operands = args.iter().map(|&x| before_broadcast(c, x)).collect::<Result<Vec<_>>>()?;
    let operands = operands.try_into().map_err(|_| invalid!("it takes {N} operands, not {}", args.len()))?;
    broadcast_like(c, compute(operands)?, &args)
}

/// Broadcasts a result to the sizes that the op's operands have between them.
fn broadcast_like(c: &Cx, result: ValueId, operands: &[ValueId]) -> Result<ValueId> {
    let result = c.with_rank(result, operands.iter().map(|&x| c.rank(x)).max().unwrap_or(0))?;
    let mut dims = c.dims(result);
    for operand_dims in operands.iter().map(|&x| c.dims(x)).filter(|sizes| !sizes.is_empty()) {
        let clash = || invalid!("{} and {} differ", list(&operand_dims), list(&c.dims(operands[0])));
        ensure!(operand_dims.len() == dims.len(), "{}", clash());
        for (size, operand_size) in dims.iter_mut().zip(&operand_dims).filter(|(_, size)| !size.is(1)) {
            if size.is(1) {
                *size = operand_size.clone();
            } else if size.meet(operand_size).is_none() {
                return Err(clash());
            }
        }
    }
    c.broadcast_to(result, dims)
}

/// The smallest tensor that broadcasts to `x`, as far as that is plain to see.
pub fn before_broadcast(b: &Builder, x: ValueId) -> Result<ValueId> {
    match b.producer(x) {
        Some((Prim::Broadcast(_), operands)) => Ok(operands[0]),
        Some((Prim::Const(constant), _)) => without_repeats(b, x, &constant),
        _ => Ok(x),
    }
}

/// Shrinks to size 1 each axis along which the constant `x` repeats itself.
fn without_repeats(b: &Builder, mut x: ValueId, constant: &Constant) -> Result<ValueId> {
    if let Some(element) = constant.splat_element() {
        return b.with_rank(b.constant(element.clone()), b.rank(x));
    }
    if constant.small().is_none() || constant.count() <= 1 || constant.stored_form().is_some() {
        return Ok(x);
    }
    for axis in (0..b.rank(x)).filter(|&axis| constant.shape()[axis] > 1) {
        let first = b.narrow(x, axis, 0, 1)?;
        // The builder gives equal small constants the same id.
        if b.broadcast_to(first, b.dims(x))? == x {
            x = first;
        }
    }
    Ok(x)
}

/// Lowers an op that is one unary primitive.
pub fn unary(c: &Cx, op: Unary) -> Result<ValueId> {
    each(c, |[x]| c.unary(op, x))
}

/// Lowers a function for which `f(-x) = -f(x)`. `compute` gets the magnitude of the operand.
pub fn odd_function(c: &Cx, compute: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    each(c, |[x]| c.mul(c.unary(Unary::Sign, x)?, compute(c.unary(Unary::Abs, x)?)?))
}

pub fn is_bool(b: &Builder, x: ValueId) -> bool {
    b.dtype(x) == DType::Bool
}

/// The element type that the op computes its result in.
pub fn result_dtype(c: &Cx) -> Result<DType> {
    let stored = c.stored().dtype.ok_or_else(|| invalid!("its result has no type"))?;
    Ok(if c.gives_quantized() { DType::F32 } else { stored })
}

/// Applies the binary op that StableHLO calls `name`. On booleans, sums and maxima are `or`, and products and minima
/// `and`.
pub fn arithmetic(b: &Builder, name: &str, left: ValueId, right: ValueId) -> Result<ValueId> {
    let op = match (name, is_bool(b, left)) {
        ("add" | "maximum" | "or", true) => Binary::Or,
        ("multiply" | "minimum" | "and", true) => Binary::And,
        ("xor", true) => return b.not_equal(left, right),
        ("add", _) => Binary::Add,
        ("subtract", _) => Binary::Sub,
        ("multiply", _) => Binary::Mul,
        ("maximum", _) => Binary::Max,
        ("minimum", _) => Binary::Min,
        ("and", _) => Binary::BitAnd,
        ("or", _) => Binary::BitOr,
        ("xor", _) => Binary::BitXor,
        ("replace", _) => return Ok(right),
        _ => unsupported!("it cannot apply {name}"),
    };
    b.binary(op, left, right)
}

/// Compares in the direction that StableHLO calls `EQ`, `NE`, `LT`, `LE`, `GT` or `GE`.
pub fn compare(b: &Builder, direction: &str, left: ValueId, right: ValueId) -> Result<ValueId> {
    let as_number = |x| if is_bool(b, x) { b.cast(x, DType::I32) } else { Ok(x) };
    match direction {
        "EQ" => b.equal(left, right),
        "NE" => b.unary(Unary::Not, b.equal(left, right)?),
        "LT" => b.less(as_number(left)?, as_number(right)?),
        "LE" => b.binary(Binary::LessEqual, as_number(left)?, as_number(right)?),
        "GT" => compare(b, "LT", right, left),
        "GE" => compare(b, "LE", right, left),
        _ => bail!("\"{direction}\" is no comparison"),
    }
}

/// Like [`compare`], but among floats -0 comes before 0, and NaN last.
pub fn compare_in_total_order(b: &Builder, direction: &str, left: ValueId, right: ValueId) -> Result<ValueId> {
    match direction {
        "GT" => compare_in_total_order(b, "LT", right, left),
        "GE" => compare_in_total_order(b, "LE", right, left),
        "NE" => b.unary(Unary::Not, compare_in_total_order(b, "EQ", left, right)?),
        _ if !b.dtype(left).is_float() => compare(b, direction, left, right),
        "EQ" => b.unary(Unary::Not, b.binary(Binary::Or, precedes(b, left, right)?, precedes(b, right, left)?)?),
        "LT" => precedes(b, left, right),
        "LE" => b.unary(Unary::Not, precedes(b, right, left)?),
        _ => bail!("\"{direction}\" is no comparison"),
    }
}

/// Whether `left` comes before `right` in the total order of floats.
fn precedes(b: &Builder, left: ValueId, right: ValueId) -> Result<ValueId> {
    // A zero's sign shows in its reciprocal, which is infinite.
    let sign = |x| b.unary(Unary::Sign, b.div(1.0, x)?);
    let has_lower_sign = b.less(sign(left)?, sign(right)?)?;
    let only_right_is_nan = b.binary(Binary::And, b.equal(left, left)?, b.not_equal(right, right)?)?;
    let is_less = b.less(left, right)?;
    let is_lower_zero = b.binary(Binary::And, b.equal(left, right)?, has_lower_sign)?;
    b.binary(Binary::Or, b.binary(Binary::Or, is_less, is_lower_zero)?, only_right_is_nan)
}
