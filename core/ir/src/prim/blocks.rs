//! Matrices whose elements are codes of a few bits, with a scale for each block of a row.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Float;
use crate::{Constant, DType, Result, Tensor, list};

/// The one form in which kernels and writers see weights that are quantized by block, whatever file they came from.
///
/// Its parts are constants like any other, so a reader may give them as encodings of what its file holds.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockMatrix {
    /// The length of a row. Its last block may be partly filled.
    pub columns: usize,
    pub block_size: usize,
    /// How many bits a code has: 2, 4 or 8.
    pub bits: usize,
    /// `uint8[rows, blocks * block_size * bits / 8]`: unsigned codes, with the lowest bits of a byte first.
    pub codes: Constant,
    /// Floats `[rows, blocks]`, of any sign.
    pub scales: Constant,
    pub grid: Grid,
    /// Whether a runtime may round to 8 bits, as it goes, the floats that these weights multiply.
    pub is_hybrid: bool,
}

/// The number that a code stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Grid {
    /// `scale * (code - 2^(bits - 1))`.
    Symmetric,
    /// `scale * (code - zero point)`, with zero points `uint8[rows, blocks]`, each of which is a code.
    ZeroPoints(Constant),
    /// `scale * code + offset`, with float offsets `[rows, blocks]`.
    Offsets(Constant),
    /// `scale * levels[code]`, with a level for each code.
    Levels(Arc<[Float]>),
}

/// How a constant's elements follow from a [`BlockMatrix`].
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    pub matrix: &'a BlockMatrix,
    /// Whether the constant is the matrix's transpose, as the right side of a product is.
    pub is_transposed: bool,
}

impl BlockMatrix {
    pub fn rows(&self) -> usize {
        self.codes.shape()[0]
    }

    pub fn blocks_in_row(&self) -> usize {
        self.columns.div_ceil(self.block_size)
    }

    pub fn bytes_in_block(&self) -> usize {
        self.block_size * self.bits / 8
    }

    /// The codes, the scales, and any zero points or offsets. Each has a row for each of the matrix's.
    pub fn parts(&self) -> impl Iterator<Item = &Constant> {
        let of_grid = match &self.grid {
            Grid::ZeroPoints(part) | Grid::Offsets(part) => Some(part),
            Grid::Symmetric | Grid::Levels(_) => None,
        };
        [&self.codes, &self.scales].into_iter().chain(of_grid)
    }

    /// The bytes of all parts, with zero points in as many bits as the codes.
    pub fn stored_bytes(&self) -> u64 {
        let of_grid = match &self.grid {
            Grid::ZeroPoints(points) => points.count().div_ceil(8 / self.bits as u64),
            Grid::Offsets(offsets) => offsets.byte_count(),
            Grid::Symmetric | Grid::Levels(_) => 0,
        };
        self.codes.byte_count().saturating_add(self.scales.stored_bytes()).saturating_add(of_grid)
    }

    /// Checks that the parts fit each other.
    pub(super) fn validate(&self) -> Result<()> {
        let Self { bits, block_size, columns, .. } = *self;
        ensure!(matches!(bits, 2 | 4 | 8), "codes of {bits} bits are not supported");
        let fills_bytes = block_size.checked_mul(bits).is_some_and(|total| total > 0 && total.is_multiple_of(8));
        ensure!(fills_bytes, "a block of {block_size} codes of {bits} bits does not fill whole bytes");
        let blocks = self.blocks_in_row();
        let codes = self.codes.ty();
        let &[rows, row_bytes] = self.codes.shape() else { bail!("the codes {codes} are no matrix") };
        let codes_fit = codes.dtype == DType::U8 && blocks.checked_mul(self.bytes_in_block()) == Some(row_bytes);
        ensure!(codes_fit, "the codes {codes} are not rows of {columns} in blocks of {block_size} with {bits} bits");
        let has_one_for_each_block = |role: &str, part: &Constant, type_fits: bool| {
            let shape = [rows, blocks];
            ensure!(type_fits && part.shape() == shape, "the {role} {} do not fit {} blocks", part.ty(), list(&shape));
            Ok(())
        };
        has_one_for_each_block("scales", &self.scales, self.scales.dtype().is_float())?;
        match &self.grid {
            Grid::Symmetric => Ok(()),
            Grid::ZeroPoints(points) => has_one_for_each_block("zero points", points, points.dtype() == DType::U8),
            Grid::Offsets(offsets) => has_one_for_each_block("offsets", offsets, offsets.dtype().is_float()),
            Grid::Levels(levels) => {
                ensure!(levels.len() == 1 << bits, "{} levels do not fit codes of {bits} bits", levels.len());
                Ok(())
            }
        }
    }

    /// All elements, as `float32[rows, columns]`.
    pub(super) fn decode(&self) -> Result<Tensor> {
        let codes = self.codes.tensor()?;
        let scales = self.scales.tensor()?.cast(DType::F32)?;
        let per_block = match &self.grid {
            Grid::ZeroPoints(part) | Grid::Offsets(part) => part.tensor()?.cast(DType::F32)?.words::<f32>().to_vec(),
            Grid::Symmetric | Grid::Levels(_) => vec![],
        };
        let codes_in_byte = 8 / self.bits;
        let mask = u8::MAX >> (8 - self.bits);
        let middle = f32::from(1_u8 << (self.bits - 1));
        let mut elements = Vec::with_capacity(self.rows() * self.columns);
        let blocks = codes.bytes().chunks_exact(self.bytes_in_block()).zip(scales.words::<f32>());
        for (block, (bytes, &scale)) in blocks.enumerate() {
            let first_column = block % self.blocks_in_row() * self.block_size;
            let filled = self.block_size.min(self.columns - first_column);
            let codes = (0..filled).map(|at| (bytes[at / codes_in_byte] >> (at % codes_in_byte * self.bits)) & mask);
            elements.extend(codes.map(|code| match &self.grid {
                Grid::Symmetric => scale * (f32::from(code) - middle),
                Grid::ZeroPoints(_) => scale * (f32::from(code) - per_block[block]),
                Grid::Offsets(_) => scale * f32::from(code) + per_block[block],
                Grid::Levels(levels) => scale * levels[usize::from(code)].0,
            }));
        }
        Tensor::new(&[self.rows(), self.columns], elements)
    }
}

impl Hash for BlockMatrix {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.codes, &self.scales).hash(state);
    }
}
