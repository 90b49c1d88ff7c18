//! Constants as descriptions of data, so that a weight has an identity and is not read to be looked at.

use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use super::Prim;
use super::blocks::{BlockMatrix, Blocks};
use super::encoding::{Encoding, PackedIntegers, Retyped};
use crate::{DType, Dim, FileRange, Result, StoredForm, Tensor, Type, element_count, interrupt, list};

/// Constants of at most this many elements are computed at once, and compared by value.
const SMALL: u64 = 1024;

/// Runs a primitive on tensors. Kernels lie above this crate, so whoever folds an op names the one to use.
pub type Kernel = fn(&Prim, &[Tensor]) -> Result<Tensor>;

/// A tensor whose type is known now, and whose elements are read or computed each time that they are needed.
///
/// Large constants are equal if their definitions are: the same range of a file, or the same op or encoding on equal
/// constants. Equal constants are one weight, however many nodes or entries use it. Clones are cheap.
#[derive(Clone)]
pub struct Constant {
    contents: Arc<Contents>,
    stored_form: Option<Arc<StoredForm>>,
}

struct Contents {
    dtype: DType,
    shape: Vec<usize>,
    definition: Definition,
    /// The elements, if there are few.
    small: Option<Tensor>,
    /// How many reads and operations it takes to get the elements.
    steps: usize,
    /// A hash of all that equality compares, kept so that hashing does not walk the whole definition.
    hash: u64,
}

enum Definition {
    /// Elements that are in memory.
    Literal(Tensor),
    /// Little-endian elements in a file. They may be unaligned.
    File(FileRange),
    /// One element that stands for all.
    Splat(Tensor),
    Op {
        op: Prim,
        operands: Vec<Constant>,
        kernel: Kernel,
    },
    Encoded {
        encoding: Box<dyn Encoding>,
        parts: Vec<Constant>,
    },
    /// A matrix that is quantized by block.
    Blocks(Box<BlockMatrix>),
    /// Complex numbers: their real and imaginary parts, along one more axis.
    Complex(Constant),
    /// Elements of a type that is shown but not computed with, such as strings.
    Unreadable,
}

impl Definition {
    fn evaluate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let tensors = |constants: &[Constant]| constants.iter().map(Constant::tensor).collect::<Result<Vec<_>>>();
        match self {
            Self::Literal(tensor) => Ok(tensor.clone()),
            Self::File(range) => Tensor::from_bytes(dtype, shape, range.read()?),
            Self::Splat(element) => {
                Tensor::from_bytes(dtype, shape, element.bytes().repeat(element_count(dtype, shape)?))
            }
            Self::Op { op, operands, kernel } => kernel(op, &tensors(operands)?),
            Self::Encoded { encoding, parts } => encoding.decode(&tensors(parts)?, dtype, shape),
            Self::Blocks(matrix) => matrix.decode()?.cast(dtype),
            Self::Complex(_) | Self::Unreadable => unsupported!("{dtype} tensors are not supported"),
        }
    }

    fn steps(&self) -> usize {
        match self {
            Self::Literal(_) => 0,
            Self::Op { operands: parts, .. } | Self::Encoded { parts, .. } => {
                1 + parts.iter().map(Constant::steps).sum::<usize>()
            }
            Self::Blocks(matrix) => 1 + matrix.codes.steps() + matrix.scales.steps(),
            Self::File(_) | Self::Splat(_) | Self::Complex(_) | Self::Unreadable => 1,
        }
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            // Large elements are not compared, so only clones of one tensor are equal.
            (Self::Literal(left), Self::Literal(right)) => left.bytes().as_ptr() == right.bytes().as_ptr(),
            (Self::File(left), Self::File(right)) => left == right,
            (Self::Splat(left), Self::Splat(right)) => left == right,
            (Self::Op { op, operands, .. }, Self::Op { op: other_op, operands: other_operands, .. }) => {
                op == other_op && operands == other_operands
            }
            (Self::Encoded { encoding, parts }, Self::Encoded { encoding: other_encoding, parts: other_parts }) => {
                encoding.equals(&**other_encoding as &dyn Any) && parts == other_parts
            }
            (Self::Blocks(left), Self::Blocks(right)) => left == right,
            (Self::Complex(left), Self::Complex(right)) => left == right,
            _ => false,
        }
    }
}

impl Hash for Definition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Literal(tensor) => tensor.bytes().as_ptr().hash(state),
            Self::File(range) => range.hash(state),
            Self::Splat(element) => element.hash(state),
            Self::Op { op, operands, .. } => (op, operands).hash(state),
            Self::Encoded { parts, .. } => parts.hash(state),
            Self::Blocks(matrix) => matrix.hash(state),
            Self::Complex(pairs) => pairs.hash(state),
            Self::Unreadable => {}
        }
    }
}

impl Constant {
    fn new(dtype: DType, shape: &[usize], definition: Definition) -> Result<Self> {
        Type::new(dtype, Dim::of_shape(shape)).validate()?;
        if count_of(shape) > SMALL || !dtype.is_numeric() {
            return Ok(Self::assemble(dtype, shape.to_vec(), definition, None));
        }
        let elements = definition.evaluate(dtype, shape)?;
        match definition {
            Definition::Splat(_) => Ok(Self::assemble(dtype, shape.to_vec(), definition, Some(elements))),
            _ => Ok(elements.into()),
        }
    }

    fn assemble(dtype: DType, shape: Vec<usize>, definition: Definition, small: Option<Tensor>) -> Self {
        let mut hasher = DefaultHasher::new();
        match &small {
            Some(elements) => elements.hash(&mut hasher),
            None => (&shape, &definition).hash(&mut hasher),
        }
        let steps = if small.is_some() { 0 } else { definition.steps() };
        let contents = Contents { dtype, shape, definition, small, steps, hash: hasher.finish() };
        Self { contents: Arc::new(contents), stored_form: None }
    }

    /// A constant over little-endian data that is in memory.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Self> {
        Self::from_range(dtype, shape, FileRange::Loaded(bytes))
    }

    /// A constant over little-endian data in a file.
    pub fn from_range(dtype: DType, shape: &[usize], range: FileRange) -> Result<Self> {
        if let Some(part) = dtype.complex_part() {
            return Self::complex(Self::from_range(part, &[shape, &[2]].concat(), range)?);
        }
        if let Some(byte_dtype) = byte_for_nibbles(dtype) {
            let bytes = Self::new(DType::U8, &[range.length() as usize], Definition::File(range))?;
            let values = Self::encoded(byte_dtype, shape, PackedIntegers { bits: 4 }, vec![bytes])?;
            return Ok(Self::unreadable(dtype, shape)?.with_stored_form(StoredForm::plain(values)));
        }
        if !dtype.is_numeric() {
            return Self::unreadable(dtype, shape);
        }
        let length = range.length();
        let constant = Self::new(dtype, shape, Definition::File(range))?;
        let needed = constant.byte_count();
        ensure!(needed == length, "{dtype}{} needs {needed} bytes of data but has {length}", list(shape));
        Ok(constant)
    }

    /// A constant in which `element` stands at every position.
    pub fn splat(element: Tensor, shape: &[usize]) -> Result<Self> {
        Self::new(element.dtype(), shape, Definition::Splat(element))
    }

    /// The result of `op` on `operands`, which has `dtype` and `shape`.
    pub fn of_op(dtype: DType, shape: &[usize], op: Prim, operands: Vec<Constant>, kernel: Kernel) -> Result<Self> {
        Self::new(dtype, shape, Definition::Op { op, operands, kernel })
    }

    /// What `encoding` makes of `parts`.
    pub fn encoded(dtype: DType, shape: &[usize], encoding: impl Encoding, parts: Vec<Constant>) -> Result<Self> {
        Self::new(dtype, shape, Definition::Encoded { encoding: Box::new(encoding), parts })
    }

    /// The floats `[rows, columns]` that a block matrix stands for.
    pub fn of_blocks(dtype: DType, matrix: BlockMatrix) -> Result<Self> {
        matrix.validate()?;
        let shape = [matrix.rows(), matrix.columns];
        Self::new(dtype, &shape, Definition::Blocks(matrix.into()))
    }

    /// A constant of a type that is shown but not computed with.
    pub fn unreadable(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::new(dtype, shape, Definition::Unreadable)
    }

    /// A complex constant. The last axis of `pairs` holds each element's real and imaginary part.
    pub fn complex(pairs: Constant) -> Result<Self> {
        let [shape @ .., 2] = pairs.shape() else { bail!("{} holds no complex numbers", pairs.ty()) };
        Self::new(pairs.dtype().as_complex(), shape, Definition::Complex(pairs.clone()))
    }

    /// The same numbers in another element type.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        Self::encoded(dtype, self.shape(), Retyped, vec![self.clone()])
    }

    /// Notes how a file holds the elements. A target that can will store them so too.
    pub fn with_stored_form(self, stored_form: StoredForm) -> Self {
        Self { stored_form: Some(stored_form.into()), ..self }
    }

    pub fn stored_form(&self) -> Option<&StoredForm> {
        self.stored_form.as_deref()
    }

    pub fn dtype(&self) -> DType {
        self.contents.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.contents.shape
    }

    pub fn ty(&self) -> Type {
        Type::new(self.dtype(), Dim::of_shape(self.shape()))
    }

    pub fn count(&self) -> u64 {
        count_of(self.shape())
    }

    pub fn byte_count(&self) -> u64 {
        self.count().saturating_mul(self.dtype().size() as u64)
    }

    pub fn is_small(&self) -> bool {
        self.count() <= SMALL
    }

    /// How many reads and operations [`Constant::tensor`] runs.
    pub fn steps(&self) -> usize {
        self.contents.steps
    }

    /// Reads or computes the elements. They are not kept.
    pub fn tensor(&self) -> Result<Tensor> {
        if let Some(elements) = self.small() {
            return Ok(elements.clone());
        }
        interrupt::poll();
        self.contents.definition.evaluate(self.dtype(), self.shape())
    }

    /// The elements of a small constant, which cost nothing to look at.
    pub fn small(&self) -> Option<&Tensor> {
        self.contents.small.as_ref()
    }

    /// The one element that a file gives for all.
    pub fn splat_element(&self) -> Option<&Tensor> {
        if let Definition::Splat(element) = &self.contents.definition { Some(element) } else { None }
    }

    /// The real and imaginary parts of a complex constant.
    pub fn pairs(&self) -> Option<&Constant> {
        if let Definition::Complex(pairs) = &self.contents.definition { Some(pairs) } else { None }
    }

    /// The block matrix that this constant is, or is the transpose of. A small constant is only its elements.
    pub fn blocks(&self) -> Option<Blocks<'_>> {
        if let Definition::Blocks(matrix) = &self.contents.definition {
            return Some(Blocks { matrix, is_transposed: false });
        }
        let (original, perm) = self.transposed_from()?;
        let blocks = original.blocks()?;
        Some(Blocks { is_transposed: blocks.is_transposed != (perm == [1, 0]), ..blocks })
    }

    /// The constant that this one is a transpose of, and the permutation.
    pub fn transposed_from(&self) -> Option<(&Constant, &[usize])> {
        match &self.contents.definition {
            Definition::Op { op: Prim::Transpose(transpose), operands, .. } => Some((&operands[0], &transpose.perm)),
            _ => None,
        }
    }
}

fn count_of(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size as u64))
}

/// For a 4-bit integer type, the 8-bit one that holds its values.
fn byte_for_nibbles(dtype: DType) -> Option<DType> {
    match dtype.name() {
        "int4" => Some(DType::I8),
        "uint4" => Some(DType::U8),
        _ => None,
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        let small = (tensor.count() as u64 <= SMALL).then(|| tensor.clone());
        Self::assemble(tensor.dtype(), tensor.shape().to_vec(), Definition::Literal(tensor), small)
    }
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        if self.hash != other.hash || self.dtype != other.dtype || self.shape != other.shape {
            return false;
        }
        if self.small.is_some() { self.small == other.small } else { self.definition == other.definition }
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        let has_same_contents = Arc::ptr_eq(&self.contents, &other.contents) || self.contents == other.contents;
        has_same_contents && self.stored_form == other.stored_form
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.contents.definition {
            // Each is equal to itself alone. A file may have very many of one shape, which must not all hash alike.
            Definition::Unreadable => Arc::as_ptr(&self.contents).hash(state),
            _ => self.contents.hash.hash(state),
        }
    }
}

impl std::fmt::Debug for Constant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.ty())
    }
}
