//! How a rule gets the arguments of an ATen op, by the names that its schema gives them.
//!
//! Each argument is an attribute of the node, in which a tensor or a symbolic number stands as the position of an
//! input. The file leaves out arguments that have their defaults, so a rule supplies those:
//! `c.get("dim").or(-1).int()?`.

use std::borrow::Cow;

use tensorlathe_format::lower::{Cx, only};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Dim, Error, Result, Tensor, ValueId};

/// The attribute that names the op's overload, such as `Tensor` or `default`.
pub const OVERLOAD: &str = "_overload";
/// The attribute of a node that writes its result into its first input.
pub const IN_PLACE: &str = "_in_place";
/// The attribute of a node within `torch.autocast`.
pub const AUTOCAST: &str = "_autocast";
/// The attribute of a node within `torch.no_grad`.
pub const NO_GRAD: &str = "_no_grad";
/// The attribute of a node that gives an integer which is never negative.
pub const IS_SIZE: &str = "_is_size";
/// The text that stands for `None` in a list.
pub const NONE: &str = "None";

/// The attribute for the tensor at `position` among a node's inputs.
pub fn operand(position: usize) -> Attr {
    Attr::Operand { position, is_number: false }
}

/// The position among a node's inputs of the tensor or the symbolic number that an attribute stands for.
pub fn position_of(attr: &Attr) -> Option<usize> {
    if let Attr::Operand { position, .. } = attr { Some(*position) } else { None }
}

/// The element type that holds a Python number exactly.
pub fn number_dtype(attr: &Attr) -> Option<DType> {
    match attr {
        Attr::Bool(_) => Some(DType::Bool),
        Attr::Int(_) => Some(DType::I64),
        Attr::Double(_) | Attr::Float(_) => Some(DType::F64),
        Attr::Dict(_) => Some(DType::F64.as_complex()),
        _ => None,
    }
}

/// What the context of a rule tells of an ATen node.
pub trait Arguments {
    fn get<'a>(&'a self, name: &'a str) -> Argument<'a>;

    fn overload(&self) -> &str;

    /// The element type that the file stores for the first result.
    fn result_dtype(&self) -> Result<DType>;

    fn tensor(&self, name: &str) -> Result<ValueId> {
        self.get(name).tensor()
    }

    fn optional_tensor(&self, name: &str) -> Result<Option<ValueId>> {
        self.get(name).optional(Argument::tensor)
    }

    /// Says that these arguments do not matter. Any other that a rule does not ask for is refused.
    fn ignore(&self, names: &[&str]) {
        for name in names {
            self.get(name);
        }
    }
}

impl Arguments for Cx<'_> {
    fn get<'a>(&'a self, name: &'a str) -> Argument<'a> {
        Argument { c: self, name, attr: self.attr(name).map(Cow::Borrowed), default_text: None }
    }

    fn overload(&self) -> &str {
        self.attr(OVERLOAD).and_then(Attr::as_text).unwrap_or("default")
    }

    fn result_dtype(&self) -> Result<DType> {
        self.stored().dtype.ok_or_else(|| invalid!("the file gives its result no type"))
    }
}

/// Whether an argument is a tensor, or which of Python's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tensor,
    Bool,
    Int,
    Float,
    Complex,
}

/// What can be the default of an argument.
pub trait Literal {
    fn into_attr(self) -> Attr;

    fn as_text(&self) -> Option<&'static str> {
        None
    }
}

impl Literal for &'static str {
    fn into_attr(self) -> Attr {
        self.into()
    }

    fn as_text(&self) -> Option<&'static str> {
        Some(self)
    }
}

macro_rules! literals {
    ($($from:ty => $make:expr),*) => { $(impl Literal for $from { fn into_attr(self) -> Attr { $make(self) } })* };
}
literals!(
    bool => Attr::Bool,
    i32 => |n: i32| Attr::Int(n.into()),
    i64 => Attr::Int,
    f64 => Attr::Double,
    Vec<i64> => Attr::from
);

/// One argument of a node, which may be left out.
#[derive(Clone)]
pub struct Argument<'a> {
    c: &'a Cx<'a>,
    name: &'a str,
    attr: Option<Cow<'a, Attr>>,
    /// The default that `attr` holds a copy of, if that is a text.
    default_text: Option<&'static str>,
}

impl<'a> Argument<'a> {
    /// This argument, or `default` if it is left out or `None`.
    pub fn or(self, default: impl Literal) -> Self {
        if self.is_given() {
            return self;
        }
        Self { default_text: default.as_text(), attr: Some(Cow::Owned(default.into_attr())), ..self }
    }

    pub fn is_given(&self) -> bool {
        self.attr.is_some()
    }

    pub fn is_tensor(&self) -> bool {
        self.kind() == Some(Kind::Tensor)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.attr.as_deref(), Some(Attr::List(_)))
    }

    /// A symbolic number has the kind of a fixed one.
    pub fn kind(&self) -> Option<Kind> {
        let dtype = match self.attr.as_deref()? {
            Attr::Operand { is_number: false, .. } => return Some(Kind::Tensor),
            Attr::Operand { position, .. } => self.c.dtype(self.c.optional(*position)?),
            number => number_dtype(number)?,
        };
        Some(match dtype {
            DType::Bool => Kind::Bool,
            DType::I64 => Kind::Int,
            DType::F64 => Kind::Float,
            _ => Kind::Complex,
        })
    }

    /// What `read` makes of the argument, unless it is left out.
    pub fn optional<T>(self, read: impl FnOnce(Self) -> Result<T>) -> Result<Option<T>> {
        if self.is_given() { read(self).map(Some) } else { Ok(None) }
    }

    fn given(&self) -> Result<&Attr> {
        self.attr.as_deref().ok_or_else(|| invalid!("its argument {} is missing", self.name))
    }

    fn mismatch(&self, wanted: &str) -> Error {
        self.given()
            .map_or_else(|error| error, |attr| invalid!("its argument {} must be {wanted}, not {attr}", self.name))
    }

    fn not_fixed(&self) -> Error {
        Error::unsupported(format!("its argument {} must be fixed", self.name))
    }

    /// The elements of a list, of which those that are `None` count as left out. Anything else is a list of one.
    pub fn elements(self) -> Result<Vec<Self>> {
        let element = |attr: &Attr| {
            let attr = (attr.as_text() != Some(NONE)).then(|| Cow::Owned(attr.clone()));
            Self { c: self.c, name: self.name, attr, default_text: None }
        };
        let attr = self.given()?;
        Ok(attr.as_list().unwrap_or(std::slice::from_ref(attr)).iter().map(element).collect())
    }

    /// A number becomes a tensor without axes, of the type that holds it exactly.
    pub fn tensor(self) -> Result<ValueId> {
        let attr = self.given()?;
        match (position_of(attr), number_dtype(attr)) {
            (Some(position), _) => self.c.arg(position),
            (None, Some(dtype)) => self.tensor_as(dtype),
            (None, None) => Err(self.mismatch("a tensor or a number")),
        }
    }

    /// A tensor or a number, in the element type `dtype`.
    pub fn tensor_as(self, dtype: DType) -> Result<ValueId> {
        let c = self.c;
        match self.given()? {
            Attr::Operand { position, .. } => c.cast(c.arg(*position)?, dtype),
            // A float would round integers past 2^53.
            Attr::Int(integer) => c.cast(c.constant(Tensor::from_ints(DType::I64, &[], vec![*integer])?), dtype),
            Attr::Dict(parts) => {
                let [(_, Attr::Double(real)), (_, Attr::Double(imaginary))] = parts[..] else {
                    return Err(self.mismatch("a number"));
                };
                c.cast(c.complex((c.scalar(DType::F64, real)?, Some(c.scalar(DType::F64, imaginary)?)))?, dtype)
            }
            _ => c.cast(c.scalar(DType::F64, self.float()?)?, dtype),
        }
    }

    pub fn tensors(self) -> Result<Vec<ValueId>> {
        self.elements()?.into_iter().map(Self::tensor).collect()
    }

    pub fn optional_tensors(self) -> Result<Vec<Option<ValueId>>> {
        self.elements()?.into_iter().map(|element| element.optional(Self::tensor)).collect()
    }

    /// An integer, fixed or symbolic. It may be negative.
    pub fn size(self) -> Result<Dim> {
        match self.given()? {
            Attr::Operand { position, .. } => only(self.c.values_at(*position)?),
            attr => attr.as_int().map(Dim::Known).ok_or_else(|| self.mismatch("an integer")),
        }
    }

    pub fn sizes(self) -> Result<Vec<Dim>> {
        self.elements()?.into_iter().map(Self::size).collect()
    }

    pub fn int(self) -> Result<i64> {
        self.clone().size()?.known().ok_or_else(|| self.not_fixed())
    }

    pub fn ints(self) -> Result<Vec<i64>> {
        self.elements()?.into_iter().map(Self::int).collect()
    }

    /// An integer for each of `count` axes, where one may stand for all.
    pub fn ints_for(self, count: usize) -> Result<Vec<i64>> {
        match self.clone().ints()? {
            ints if ints.len() == count => Ok(ints),
            ints if ints.len() == 1 => Ok(vec![ints[0]; count]),
            _ => Err(self.mismatch(&format!("{count} integers"))),
        }
    }

    pub fn float(self) -> Result<f64> {
        match self.given()? {
            Attr::Double(float) => Ok(*float),
            Attr::Operand { position, .. } => self.c.splat(self.c.arg(*position)?).ok_or_else(|| self.not_fixed()),
            attr => attr.as_int().map(|integer| integer as f64).ok_or_else(|| self.mismatch("a real number")),
        }
    }

    pub fn floats(self) -> Result<Vec<f64>> {
        self.elements()?.into_iter().map(Self::float).collect()
    }

    /// A switch, which is off if it is left out.
    pub fn flag(self) -> Result<bool> {
        Ok(self.or(false).int()? != 0)
    }

    pub fn text(self) -> Result<&'a str> {
        match self.attr {
            Some(Cow::Borrowed(Attr::Text(text))) => Ok(text),
            _ => self.default_text.ok_or_else(|| self.mismatch("text")),
        }
    }

    pub fn dtype(self) -> Result<DType> {
        self.given()?.as_dtype().ok_or_else(|| self.mismatch("an element type"))
    }
}
