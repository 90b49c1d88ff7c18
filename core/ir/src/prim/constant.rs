//! Constants as descriptions of data, so that a weight has an identity and is not read to be looked at.

use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use super::Prim;
use super::block_codes::Flipped;
use super::blocks::{BlockMatrix, Blocks};
use super::definition::Definition;
use super::encoding::{Encoding, Retyped};
use crate::{DType, Dim, FileRange, Packing, Result, StoredForm, Tensor, Type, interrupt, list};

/// Constants of at most this many elements are computed at once, and compared by value.
const SMALL: u64 = 1024;
/// With fewer elements, the op that widens a weight of 16-bit floats takes more room than it saves.
const FEWEST_STORED_HALVES: u64 = 128;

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
    /// The narrower type that all elements were unpacked from.
    packing: Option<Packing>,
    /// The bytes that a file needs for the elements, or for the narrower constants that they follow from.
    stored_bytes: u64,
    /// A hash of all that equality compares, kept so that hashing does not walk the whole definition.
    hash: u64,
}

impl Constant {
    fn new(dtype: DType, shape: &[usize], definition: Definition) -> Result<Self> {
        Type::new(dtype, Dim::of_shape(shape)).validate()?;
        if count_of(shape) > SMALL || !dtype.is_numeric() || definition.has_deferred_part() {
            return Ok(Self::assemble(dtype, shape.to_vec(), definition, None));
        }
        let elements = definition.evaluate(dtype, shape)?;
        if let Definition::Splat(_) = definition {
            return Ok(Self::assemble(dtype, shape.to_vec(), definition, Some(elements)));
        }
        // Of the definition, only the type that the numbers were unpacked from is kept.
        let definition = match definition.packing() {
            Some(packing) => {
                let bytes = packing.pack(&elements)?;
                Definition::Unpacked(packing, Tensor::new(&[bytes.len()], bytes)?.into())
            }
            None => Definition::Literal(elements.clone()),
        };
        Ok(Self::assemble(dtype, shape.to_vec(), definition, Some(elements)))
    }

    fn assemble(dtype: DType, shape: Vec<usize>, definition: Definition, small: Option<Tensor>) -> Self {
        let mut hasher = DefaultHasher::new();
        match &small {
            Some(elements) => elements.hash(&mut hasher),
            None => (&shape, &definition).hash(&mut hasher),
        }
        let steps = if small.is_some() { 0 } else { definition.steps() };
        let packing = definition.packing();
        let stored_bytes = definition.stored_bytes(dtype, count_of(&shape));
        let contents =
            Contents { dtype, shape, definition, small, steps, packing, stored_bytes, hash: hasher.finish() };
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
        if let Some(packing) = Packing::of(dtype) {
            let length = usize::try_from(range.length()).unwrap_or(usize::MAX);
            return Self::of_packed(packing, shape, Self::new(DType::U8, &[length], Definition::File(range))?);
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

    /// Numbers in a file, which are not read until they are needed even if they are few. Nor is what follows from them
    /// computed. A language model has hundreds of small vectors, and by link each read is a request.
    pub fn deferred(dtype: DType, shape: &[usize], range: FileRange) -> Result<Self> {
        Type::new(dtype, Dim::of_shape(shape)).validate()?;
        let length = range.length();
        let constant = Self::assemble(dtype, shape.to_vec(), Definition::File(range), None);
        ensure!(constant.byte_count() == length, "{length} bytes are not the data of {dtype}{}", list(shape));
        Ok(constant)
    }

    pub(super) fn is_deferred(&self) -> bool {
        self.is_small() && self.dtype().is_numeric() && self.small().is_none()
    }

    /// A constant of a type such as `int4`, over a constant of its `bytes`. Its stored form has its numbers.
    pub fn of_packed(packing: Packing, shape: &[usize], bytes: Constant) -> Result<Self> {
        let dtype = packing.dtype();
        let needed = packing.byte_count(count_of(shape));
        let length = bytes.count();
        ensure!(needed == length, "{dtype}{} needs {needed} bytes of data but has {length}", list(shape));
        let numbers = Self::unpacked(packing, shape, bytes.clone())?;
        Ok(Self::new(dtype, shape, Definition::Packed(bytes))?.with_stored_form(StoredForm::plain(numbers)))
    }

    /// The numbers that `bytes` hold.
    pub fn unpacked(packing: Packing, shape: &[usize], bytes: Constant) -> Result<Self> {
        Self::new(packing.unpacked_dtype(), shape, Definition::Unpacked(packing, bytes))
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
        ensure!(dtype.is_float(), "weights in blocks stand for floats, and not for {dtype}");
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

    /// The same numbers in another element type. Blocks stay blocks, and 16-bit floats become the stored form.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        if let Some(StoredForm { values, quantization: None, .. }) = self.stored_form() {
            return values.cast(dtype);
        }
        let stays_blocks = dtype.is_float() && self.blocks().is_some();
        match self.definition() {
            Definition::Blocks(matrix) if stays_blocks => Self::of_blocks(dtype, (**matrix).clone()),
            Definition::Op { op, operands, kernel } if stays_blocks => {
                Self::of_op(dtype, self.shape(), op.clone(), vec![operands[0].cast(dtype)?], *kernel)
            }
            _ => {
                let retyped = Self::encoded(dtype, self.shape(), Retyped, vec![self.clone()])?;
                let widens_halves = dtype == DType::F32 && matches!(self.dtype(), DType::F16 | DType::BF16);
                let is_worth_storing = widens_halves && self.count() >= FEWEST_STORED_HALVES;
                Ok(if is_worth_storing { retyped.with_stored_form(StoredForm::plain(self.clone())) } else { retyped })
            }
        }
    }

    /// Notes how a file holds the elements. A target that can will store them so too.
    pub fn with_stored_form(self, stored_form: StoredForm) -> Self {
        Self { stored_form: Some(stored_form.into()), ..self }
    }

    pub fn stored_form(&self) -> Option<&StoredForm> {
        self.stored_form.as_deref()
    }

    /// The type, such as `int4`, that all of these numbers were unpacked from.
    pub fn packing(&self) -> Option<Packing> {
        self.contents.packing
    }

    /// The bytes that a file needs for it, with its encoding kept.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_form().map_or(self.contents.stored_bytes, StoredForm::byte_count)
    }

    pub(super) fn definition(&self) -> &Definition {
        &self.contents.definition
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
        match self.definition() {
            Definition::Packed(bytes) => bytes.count(),
            Definition::Literal(tensor) => tensor.bytes().len() as u64,
            _ => self.count().saturating_mul(self.dtype().size() as u64),
        }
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

    /// The [`Self::byte_count`] bytes that a file holds for the elements.
    pub fn bytes(&self) -> Result<Bytes> {
        match self.definition() {
            Definition::Packed(bytes) => bytes.bytes(),
            _ => Ok(self.tensor()?.shared_bytes()),
        }
    }

    /// The elements of a small constant, which cost nothing to look at.
    pub fn small(&self) -> Option<&Tensor> {
        self.contents.small.as_ref()
    }

    /// The one element that a file gives for all.
    pub fn splat_element(&self) -> Option<&Tensor> {
        if let Definition::Splat(element) = &self.contents.definition { Some(element) } else { None }
    }

    /// The encoding that gives the elements, if it is of this type.
    pub fn encoding<E: Encoding>(&self) -> Option<&E> {
        let Definition::Encoded { encoding, .. } = self.definition() else { return None };
        (&**encoding as &dyn Any).downcast_ref()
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

    /// The constant that this one is a reshape of.
    pub fn reshaped_from(&self) -> Option<&Constant> {
        match &self.contents.definition {
            Definition::Op { op: Prim::Reshape(_), operands, .. } => Some(&operands[0]),
            Definition::Encoded { encoding, parts } if encoding.equals(&Flipped(0)) => {
                parts.first().filter(|bytes| bytes.dtype() == self.dtype())
            }
            _ => None,
        }
    }
}

fn count_of(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size as u64))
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
