//! Lowers the ops on Python's numbers: sizes, items of tensors, and arithmetic on those.
//!
//! Such a number is a tensor without axes. The builder folds integer arithmetic on sizes into expressions.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::Node;
use tensorlathe_ir::prim::{Binary, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::{Arguments, IS_SIZE};

/// Ops that check or print what only a run knows. Those on the inputs' sizes become demands.
pub const LOST_CHECKS: &[&str] = &["_assert_async", "_assert_scalar", "_print", "_linalg_check_errors"];

pub fn is_check(node: &Node) -> bool {
    LOST_CHECKS.contains(&node.op.as_str()) || node.op.starts_with("sym_constrain_range")
}

pub const RULES: &[(&str, Rule)] = &[
    ("sym_size", |c| size(c, c.dims(c.x()?).swap_remove(c.axis(c.x()?, c.get("dim").int()?)?))),
    ("sym_numel", |c| size(c, Dim::product(&c.dims(c.x()?)))),
    ("item _local_scalar_dense is_nonzero", item),
    ("operator.add", |c| binary(c, Binary::Add)),
    ("operator.sub", |c| binary(c, Binary::Sub)),
    ("operator.mul", |c| binary(c, Binary::Mul)),
    ("operator.truediv", |c| binary(c, Binary::Div)),
    ("operator.floordiv", |c| binary(c, Binary::FloorDiv)),
    ("operator.mod", |c| binary(c, Binary::FloorMod)),
    ("operator.pow", power),
    ("operator.lshift", |c| shift(c, Binary::Mul)),
    ("operator.rshift", |c| shift(c, Binary::FloorDiv)),
    ("torch.sym_max", |c| binary(c, Binary::Max)),
    ("torch.sym_min", |c| binary(c, Binary::Min)),
    ("operator.and_", |c| logical(c, Binary::And, Binary::BitAnd)),
    ("operator.or_", |c| logical(c, Binary::Or, Binary::BitOr)),
    ("operator.eq", |c| binary(c, Binary::Equal)),
    ("operator.ne", |c| c.unary(Unary::Not, binary(c, Binary::Equal)?)),
    ("operator.lt", |c| binary(c, Binary::Less)),
    ("operator.le", |c| binary(c, Binary::LessEqual)),
    ("operator.gt", |c| pair(c).and_then(|[a, b]| c.binary(Binary::Less, b, a))),
    ("operator.ge", |c| pair(c).and_then(|[a, b]| c.binary(Binary::LessEqual, b, a))),
    ("operator.neg", |c| unary(c, Unary::Neg)),
    ("operator.abs builtins.abs", |c| unary(c, Unary::Abs)),
    ("torch.sym_not", |c| unary(c, Unary::Not)),
    ("math.floor", |c| unary(c, Unary::Floor)),
    ("math.ceil", |c| unary(c, Unary::Ceil)),
    ("builtins.round", |c| unary(c, Unary::Round)),
    ("torch._sym_sqrt torch.sym_sqrt", |c| c.unary(Unary::Sqrt, c.cast(numbers::<1>(c)?[0], DType::F64)?)),
    // The cast to the stored type does all the work.
    ("operator.pos math.trunc torch.sym_int torch.sym_float", |c| Ok(numbers::<1>(c)?[0])),
    ("torch.sym_ite", |c| numbers(c).and_then(|[condition, a, b]| c.select(condition, a, b))),
];

fn size(c: &Cx, size: Dim) -> Result<ValueId> {
    c.sizes(DType::I64, &[], vec![size])
}

fn item(c: &Cx) -> Result<ValueId> {
    let number = c.cast(c.reshape(c.x()?, vec![])?, c.result_dtype()?)?;
    if c.get(IS_SIZE).flag()? { c.sizes(DType::I64, &[], c.read_sizes(number)?) } else { Ok(number) }
}

/// The arguments of a Python function, by position.
fn numbers<const N: usize>(c: &Cx) -> Result<[ValueId; N]> {
    let names = c.node.attrs.iter().map(|(name, _)| name).filter(|name| !name.starts_with('_'));
    let numbers: Vec<ValueId> = names.map(|name| c.tensor(name)).collect::<Result<_>>()?;
    let Ok(numbers) = numbers.try_into() else { unsupported!("only its form with {N} arguments is supported") };
    Ok(numbers)
}

/// Two operands, in the type that Python computes in.
fn pair(c: &Cx) -> Result<[ValueId; 2]> {
    let [a, b] = numbers(c)?;
    let is_float = [c.dtype(a), c.dtype(b), c.result_dtype()?].contains(&DType::F64);
    let dtype = if is_float { DType::F64 } else { DType::I64 };
    Ok([c.cast(a, dtype)?, c.cast(b, dtype)?])
}

fn unary(c: &Cx, op: Unary) -> Result<ValueId> {
    c.unary(op, numbers::<1>(c)?[0])
}

fn binary(c: &Cx, op: Binary) -> Result<ValueId> {
    let [a, b] = pair(c)?;
    c.binary(op, a, b)
}

fn logical(c: &Cx, on_bools: Binary, on_integers: Binary) -> Result<ValueId> {
    if c.result_dtype()? != DType::Bool {
        return binary(c, on_integers);
    }
    let [a, b] = numbers(c)?;
    c.binary(on_bools, a, b)
}

/// A square or a cube of a size stays an expression.
fn power(c: &Cx) -> Result<ValueId> {
    let [base, exponent] = pair(c)?;
    match c.known_size(exponent).and_then(|exponent| exponent.known()) {
        Some(count @ 1..=4) => c.combine(Binary::Mul, &vec![base; count as usize]),
        _ => c.pow(base, exponent),
    }
}

fn shift(c: &Cx, op: Binary) -> Result<ValueId> {
    let [number, bits] = pair(c)?;
    c.binary(op, number, c.pow(2.0, bits)?)
}
