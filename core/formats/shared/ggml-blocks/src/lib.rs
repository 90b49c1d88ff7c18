//! The types of quantized blocks in GGUF files, each as a [`BlockMatrix`] whose parts are read when they are needed.
//!
//! The types are listed at <https://github.com/ggml-org/ggml/blob/master/docs/gguf.md>, and their layouts in
//! <https://github.com/ggml-org/llama.cpp/blob/master/ggml/src/ggml-common.h>. `layouts` has a row for each, and
//! `codes` gathers their codes. `write` has a row for each type that weights can be rounded to.

#[macro_use]
extern crate tensorlathe_ir;

mod codes;
mod layouts;
mod write;

use half::f16;
use half::slice::HalfFloatSliceExt;
use tensorlathe_ir::prim::Float;
use tensorlathe_ir::{BlockMatrix, Constant, DType, Encoding, Grid, Result, Tensor};

use crate::layouts::{BLOCK_TYPES, Layout, Numbers, OfGroup};

/// A type such as `Q4_K`. One of its blocks may be several of a matrix's, which are called groups here.
pub struct BlockType {
    /// What a file calls it by.
    pub number: u64,
    pub name: &'static str,
    /// How many elements a block has.
    pub elements: usize,
    /// How many bytes a block takes.
    pub bytes: usize,
    /// There is none for a type that is only listed, such as those that index a lattice, which no [`Grid`] describes.
    layout: Option<Layout>,
}

impl PartialEq for BlockType {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl BlockType {
    pub fn numbered(number: u64) -> Option<&'static Self> {
        BLOCK_TYPES.iter().find(|block_type| block_type.number == number)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        BLOCK_TYPES.iter().find(|block_type| block_type.name == name)
    }

    /// Whether [`Self::matrix`] takes it.
    pub fn is_decoded(&self) -> bool {
        self.layout.is_some()
    }

    /// The matrix with rows of `columns` whose blocks are the constant `bytes`.
    pub fn matrix(&'static self, bytes: Constant, columns: usize) -> Result<BlockMatrix> {
        let Some(layout) = &self.layout else { unsupported!("the values of {} tensors are not decoded", self.name) };
        let row_bytes = (columns / self.elements * self.bytes) as u64;
        let has_whole_rows =
            columns > 0 && columns.is_multiple_of(self.elements) && bytes.count().is_multiple_of(row_bytes);
        ensure!(has_whole_rows, "{} bytes are not rows of {columns} in blocks of {}", bytes.count(), self.name);
        let rows = (bytes.count() / row_bytes) as usize;
        let part = |field: Field, dtype: DType, length: usize| {
            Constant::encoded(dtype, &[rows, length], Part { block_type: self, field }, vec![bytes.clone()])
        };
        let groups = columns / layout.group_size;
        let grid = match layout.numbers {
            Numbers::Symmetric => Grid::Symmetric,
            Numbers::Offsets(_) => Grid::Offsets(part(Field::Offsets, layout.scale_dtype, groups)?),
            Numbers::Levels(levels) => Grid::Levels(levels.iter().map(|&level| Float(level.into())).collect()),
        };
        Ok(BlockMatrix {
            columns,
            block_size: layout.group_size,
            bits: layout.bits,
            codes: part(Field::Codes, DType::U8, columns / 8 * layout.bits)?,
            scales: part(Field::Scales, layout.scale_dtype, groups)?,
            grid,
            // The products of llama.cpp round their other side to 8 bits.
            is_hybrid: true,
        })
    }
}

#[derive(PartialEq)]
enum Field {
    Codes,
    Scales,
    Offsets,
}

/// One field of all the blocks in the one part.
#[derive(PartialEq)]
struct Part {
    block_type: &'static BlockType,
    field: Field,
}

impl Encoding for Part {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let BlockType { elements, bytes, layout: Some(layout), .. } = self.block_type else {
            unsupported!("the values of {} tensors are not decoded", self.block_type.name)
        };
        let blocks = parts[0].bytes().chunks_exact(*bytes);
        let of_group: OfGroup = match (&self.field, &layout.numbers) {
            (Field::Codes, _) => return Tensor::new(shape, layout.codes.packed(blocks, *elements, layout.bits)),
            (Field::Offsets, Numbers::Offsets(offset)) => *offset,
            _ => layout.scale,
        };
        let groups = elements / layout.group_size;
        let mut numbers = Vec::with_capacity(blocks.len() * groups);
        for block in blocks {
            numbers.extend((0..groups).map(|group| of_group(block, group)));
        }
        if dtype == DType::F32 {
            return Tensor::new(shape, numbers);
        }
        let mut halves = vec![f16::ZERO; numbers.len()];
        halves.convert_from_f32_slice(&numbers);
        Tensor::new(shape, halves)
    }
}
