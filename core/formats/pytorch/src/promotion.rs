//! PyTorch's type promotion: <https://docs.pytorch.org/docs/stable/tensor_attributes.html#type-promotion-doc>.

use tensorlathe_format::lower::Cx;
use tensorlathe_ir::{DType, Result, ValueId};

use crate::arguments::{Arguments, Kind};

/// The least normal `float16`.
const LEAST_HALF: f64 = 6.103_515_625e-5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    Bool,
    Integer,
    Float,
    Complex,
}

/// An operand of a lower priority has a say only if its category is higher than the others'.
#[derive(Clone, Copy, PartialEq)]
enum Priority {
    Tensor,
    ZeroDimensional,
    Scalar,
}

fn category(dtype: DType) -> Category {
    match dtype {
        DType::Bool => Category::Bool,
        _ if dtype.is_integer() => Category::Integer,
        _ if dtype.is_float() => Category::Float,
        _ => Category::Complex,
    }
}

/// `torch.promote_types`.
pub fn promote_types(a: DType, b: DType) -> DType {
    let lower = std::cmp::min_by_key(a, b, |&dtype| (category(dtype), dtype.size()));
    let higher = if lower == a { b } else { a };
    let part = |dtype: DType| dtype.complex_part().unwrap_or(dtype);
    match (lower, higher) {
        _ if higher.complex_part().is_some() && part(lower).is_numeric() => {
            promote_types(part(lower), part(higher)).as_complex()
        }
        (DType::U8, DType::I8) | (DType::I8, DType::U8) => DType::I16,
        (DType::F16, DType::BF16) | (DType::BF16, DType::F16) => DType::F32,
        _ => higher,
    }
}

/// `torch.result_type`, for any number of operands.
fn result_type(operands: &[(Priority, DType)]) -> DType {
    let of_priority = |priority: Priority| {
        operands.iter().filter(|operand| operand.0 == priority).map(|operand| operand.1).reduce(promote_types)
    };
    let combined = |stronger: DType, weaker: DType| match (category(stronger), category(weaker)) {
        (Category::Float, Category::Complex) => stronger.as_complex(),
        (high, low) if low > high => weaker,
        _ => stronger,
    };
    let dtypes = [Priority::Tensor, Priority::ZeroDimensional, Priority::Scalar].into_iter().filter_map(of_priority);
    dtypes.reduce(combined).unwrap_or(DType::Bool)
}

fn tensor_operand(c: &Cx, x: ValueId) -> (Priority, DType) {
    (if c.rank(x) == 0 { Priority::ZeroDimensional } else { Priority::Tensor }, c.dtype(x))
}

/// The type that the named arguments promote to. Those that are left out have no say.
pub fn dtype_of_arguments(c: &Cx, names: &[&str]) -> Result<DType> {
    let mut operands = Vec::new();
    for name in names {
        operands.push(match c.get(name).kind() {
            None => continue,
            Some(Kind::Tensor) => tensor_operand(c, c.tensor(name)?),
            Some(Kind::Bool) => (Priority::Scalar, DType::Bool),
            Some(Kind::Int) => (Priority::Scalar, DType::I64),
            Some(Kind::Float) => (Priority::Scalar, DType::F32),
            Some(Kind::Complex) => (Priority::Scalar, DType::COMPLEX64),
        });
    }
    Ok(result_type(&operands))
}

/// The type that an op on the named arguments computes in. It is the result's, unless the op is in place or compares.
pub fn computing_dtype(c: &Cx, names: &[&str]) -> Result<DType> {
    let dtype = promote_types(dtype_of_arguments(c, names)?, c.result_dtype()?);
    // PyTorch's arithmetic does not round a Python number to `float16`, which could make it 0 or infinite.
    let is_beyond_half = |name: &&str| {
        let magnitude = c.get(name).float().map_or(0.0, f64::abs);
        magnitude.is_normal() && !(LEAST_HALF..=DType::F16.range().1).contains(&magnitude)
    };
    let widens = c.result_dtype()? == DType::F16 && dtype == DType::F16 && names.iter().any(is_beyond_half);
    Ok(if widens { DType::F32 } else { dtype })
}

/// `float32` in place of a 16-bit float. PyTorch rounds only the result of a formula to those.
pub fn widened(dtype: DType) -> DType {
    if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype }
}

/// The arguments `self` and `other_name`, in the type that the op computes in.
pub fn operands(c: &Cx, other_name: &str) -> Result<[ValueId; 2]> {
    let dtype = computing_dtype(c, &["self", other_name])?;
    Ok([c.get("self").tensor_as(dtype)?, c.get(other_name).tensor_as(dtype)?])
}

/// Like [`operands`], for a formula of several steps.
pub fn wide_operands(c: &Cx, other_name: &str) -> Result<[ValueId; 2]> {
    let dtype = widened(computing_dtype(c, &["self", other_name])?);
    Ok([c.get("self").tensor_as(dtype)?, c.get(other_name).tensor_as(dtype)?])
}

/// The first tensor in the result's type, which an argument `dtype` may have chosen.
pub fn promoted_input(c: &Cx) -> Result<ValueId> {
    c.ignore(&["dtype"]);
    let dtype = c.result_dtype()?;
    c.cast(if dtype.is_numeric() { real(c, c.x()?)? } else { c.x()? }, dtype)
}

/// Like [`promoted_input`], for a formula of several steps.
pub fn wide_input(c: &Cx) -> Result<ValueId> {
    let x = promoted_input(c)?;
    c.cast(x, widened(c.dtype(x)))
}

/// Refuses a complex tensor, for a formula that holds only for real numbers.
pub fn real(c: &Cx, x: ValueId) -> Result<ValueId> {
    if c.is_complex(x) {
        unsupported!("this is not supported on {}", c.dtype(x));
    }
    Ok(x)
}

/// A tensor of `bool` as integers, for the primitives that take no `bool`.
pub fn as_numbers(c: &Cx, x: ValueId) -> Result<ValueId> {
    if c.dtype(x) == DType::Bool { c.cast(x, DType::I32) } else { Ok(x) }
}
