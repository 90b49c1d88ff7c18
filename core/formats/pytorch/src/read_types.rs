//! Reads element types and shapes, and names the inputs' free sizes.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value as Json;
use tensorlathe_format::source::{Size, Stored};
use tensorlathe_ir::{DType, Dim, Result, Symbol, limits};
use tensorlathe_pickle::ElementType;

use crate::expression::{self, Variable};
use crate::json::{items, list, malformed};

/// The schema's `ScalarType`, from 1 on and from 28 on.
const FIRST_TYPES: &str =
    "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool bfloat16";
const LATER_TYPES: &str =
    "uint16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu uint32 uint64";
/// The schema's `Layout` of a dense tensor.
pub const STRIDED: i64 = 7;

pub fn element_type(code: &Json) -> Result<ElementType> {
    let name = match code.as_u64() {
        Some(number @ 1..28) => FIRST_TYPES.split(' ').nth(number as usize - 1),
        Some(number @ 28..64) => LATER_TYPES.split(' ').nth(number as usize - 28),
        _ => None,
    };
    let Some(element) = name.and_then(ElementType::named) else {
        unsupported!("PyTorch's element type number {code} is not supported")
    };
    Ok(element)
}

pub fn is_sparse(meta: &Json) -> bool {
    meta["layout"].as_i64().is_some_and(|layout| layout != STRIDED)
}

/// The expression of a `SymInt` or a `SymBool`, unless it is a plain value.
pub fn expression_of(number: &Json) -> Option<&str> {
    number["as_expr"]["expr_str"].as_str()
}

/// The name of the symbol that an expression is, if it is nothing more.
pub fn symbol_in(expression: &str) -> Option<&str> {
    let quoted = expression.strip_prefix("Symbol('").and_then(|rest| rest.split('\'').next());
    quoted.or_else(|| expression.chars().all(|c| c.is_ascii_alphanumeric()).then_some(expression))
}

/// The value that a `SymInt` had for the example inputs.
pub fn hint_of(size: &Json) -> Option<i64> {
    size["as_int"].as_i64().or_else(|| size["as_expr"]["hint"]["as_int"].as_i64())
}

/// The free sizes of a program's inputs.
///
/// The file calls them `s0`, `s77` and so on, whatever the user called them. Here each is named after the axis where
/// it first occurs, as the unnamed sizes of other formats are.
#[derive(Default)]
pub struct FreeSizes {
    /// Each expression that is a size of an input, with the symbol that stands for it.
    pub declared: Vec<(String, Symbol)>,
    /// What each expression has been read as. A graph repeats a few of them thousands of times.
    sizes: RefCell<HashMap<String, Size>>,
}

impl FreeSizes {
    /// Gives a name to each new size of an input. One that is derived, such as `2*s0`, gets its name too.
    pub fn declare(&mut self, meta: &Json) {
        for (axis, size) in items(&meta["sizes"]).iter().enumerate().take(limits::RANK) {
            let Some(expression) = expression_of(size) else { continue };
            if self.sizes.get_mut().contains_key(expression) {
                continue;
            }
            let stem = if axis == 0 { "batch".to_string() } else { format!("d{axis}") };
            let namesakes = self.declared.iter().filter(|(_, symbol)| symbol.name().split('_').next() == Some(&stem));
            let name = match namesakes.count() {
                0 => stem,
                count => format!("{stem}_{}", count + 1),
            };
            self.declared.push((expression.to_string(), Symbol::input(&name)));
            self.sizes.get_mut().insert(expression.to_string(), Size::Named(name));
        }
    }

    /// The input's size that one of SymPy's symbols stands for.
    pub fn of_symbol(&self, name: &str) -> Option<Dim> {
        let (_, symbol) = self.declared.iter().find(|(expression, _)| symbol_in(expression) == Some(name))?;
        Some(symbol.clone().into())
    }

    /// An expression of SymPy's, if it depends on the inputs' sizes alone.
    pub fn evaluate(&self, expression: &str) -> Option<Dim> {
        expression::parse(expression, &|variable| match variable {
            Variable::Symbol(name) => self.of_symbol(name),
            Variable::Axis { .. } => None,
        })
    }

    fn size(&self, size: &Json) -> Result<Size> {
        let Some(expression) = expression_of(size) else {
            return size["as_int"].as_u64().map(Size::Fixed).ok_or_else(|| malformed("a tensor's size"));
        };
        if let Some(known) = self.sizes.borrow().get(expression) {
            return Ok(known.clone());
        }
        let size = self.evaluate(expression).as_ref().map_or(Size::Unknown, Size::of_dim);
        self.sizes.borrow_mut().insert(expression.to_string(), size.clone());
        Ok(size)
    }

    /// The type that a `TensorMeta` describes.
    pub fn stored(&self, meta: &Json) -> Result<Stored> {
        let shape = list(meta, "sizes")?.iter().map(|size| self.size(size)).collect::<Result<_>>()?;
        Ok(Stored { dtype: Some(element_type(&meta["dtype"])?.dtype), shape: Some(shape) })
    }
}

/// The type of the tensor that holds one of Python's numbers.
pub fn number_type(dtype: DType) -> Stored {
    Stored { dtype: Some(dtype), shape: Some(vec![]) }
}
