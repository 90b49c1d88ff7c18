//! Puts weights of few bits into the one form that shaders decode: a row of codes for each output, scaled by block.

use tensorlathe_ir::prim::{Float, Transpose};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Grid, Quantization, Result, Tensor};
use tensorlathe_runtime::{WeightRows, eval};

/// Shaders decode this many neighbours in a row at a time, which must share their block.
pub const QUAD_LENGTH: usize = 4;

/// What the bits of an element are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Float32,
    Float16,
    BFloat16,
    Unsigned {
        bits: usize,
    },
    Signed {
        bits: usize,
    },
    /// A position in a table of floats.
    Level {
        bits: usize,
    },
}

impl Code {
    pub fn bits(self) -> usize {
        match self {
            Self::Float32 => 32,
            Self::Float16 | Self::BFloat16 => 16,
            Self::Unsigned { bits } | Self::Signed { bits } | Self::Level { bits } => bits,
        }
    }
}

/// How a block's codes become weights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scaling {
    None,
    /// `scale * code`, with unsigned codes counted from the middle of their range.
    Symmetric,
    /// `scale * (code - zero point)`. Signed codes and their zero points are counted from the lowest code.
    ZeroPoints,
    /// `scale * code + offset`.
    Offsets,
}

/// All that a shader must know of packed weights, but for where they lie.
#[derive(Clone, Copy)]
pub struct Format {
    pub code: Code,
    pub scaling: Scaling,
    /// Whether scales and offsets are `float16`, and not `float32`.
    pub has_half_scales: bool,
    pub block_size: usize,
    pub blocks_in_row: usize,
}

/// Weights on their way to the device. Each tensor but `levels` has the same number of elements for each row.
pub struct Packing {
    pub format: Format,
    pub rows: usize,
    pub codes: Tensor,
    pub scales: Option<Tensor>,
    /// The zero points, as bytes, or the offsets.
    pub shifts: Option<Tensor>,
    pub levels: Option<Tensor>,
}

/// A constant, and which way its rows run. Tied weights have the same source as a table and as a matmul's operand.
#[derive(Clone, PartialEq)]
pub struct Source {
    constant: Constant,
    rows: WeightRows,
}

impl Source {
    /// Gives `None` for weights that are better held as floats, or that no shader decodes. `float32` is only packed if
    /// one buffer cannot hold it.
    pub fn of(constant: &Constant, rows: WeightRows, fits_a_buffer: bool) -> Option<Self> {
        let untransposed = match (constant.transposed_from(), rows) {
            (Some((original, [1, 0])), WeightRows::FirstAxis) => Some((original, WeightRows::LastAxis)),
            (Some((original, [1, 0])), WeightRows::LastAxis) => Some((original, WeightRows::FirstAxis)),
            _ => None,
        };
        let mut sources = untransposed
            .into_iter()
            .chain([(constant, rows)])
            .map(|(constant, rows)| Self { constant: constant.clone(), rows });
        let is_too_large = !fits_a_buffer && constant.dtype() == DType::F32;
        let of_few_bits = sources.clone().find(Self::has_few_bits);
        of_few_bits.or_else(|| sources.next().filter(|_| is_too_large))
    }

    fn has_few_bits(&self) -> bool {
        self.block_matrix().is_some() || self.scaled_bytes().is_some() || self.narrow_elements().is_some()
    }

    fn row_axis(&self) -> usize {
        match self.rows {
            WeightRows::FirstAxis => 0,
            WeightRows::LastAxis => self.constant.shape().len() - 1,
        }
    }

    fn row_count(&self) -> usize {
        self.constant.shape()[self.row_axis()]
    }

    /// The block matrix, if its blocks lie along the rows and hold whole quads.
    fn block_matrix(&self) -> Option<&BlockMatrix> {
        let blocks = self.constant.blocks()?;
        let matrix = blocks.matrix;
        let holds_quads = matrix.block_size.is_multiple_of(QUAD_LENGTH) || matrix.blocks_in_row() == 1;
        (blocks.is_transposed == (self.rows == WeightRows::LastAxis) && holds_quads).then_some(matrix)
    }

    /// The 8-bit integers, if one scale serves each row.
    fn scaled_bytes(&self) -> Option<(&Constant, &Quantization)> {
        let stored = self.constant.stored_form()?;
        let quantization = stored.quantization.as_ref()?;
        let is_by_row = quantization.is_single() || quantization.axis == self.row_axis();
        let (lowest, highest) = stored.values.dtype().range();
        let has_byte_points =
            quantization.zero_points.iter().all(|&point| (lowest..=highest).contains(&(point as f64)));
        let is_bytes = matches!(stored.values.dtype(), DType::I8 | DType::U8);
        (is_bytes && is_by_row && has_byte_points).then_some((&stored.values, quantization))
    }

    /// The elements, if they are floats of 16 bits, or the bytes of an integer product.
    fn narrow_elements(&self) -> Option<&Constant> {
        let values = narrowest(&self.constant);
        matches!(values.dtype(), DType::F16 | DType::BF16 | DType::I8 | DType::U8).then_some(values)
    }

    /// Reads the weights.
    pub fn read(&self) -> Result<Packing> {
        if let Some(matrix) = self.block_matrix() {
            return pack_blocks(matrix);
        }
        if let Some((bytes, quantization)) = self.scaled_bytes() {
            return self.pack_bytes(bytes, quantization);
        }
        let values = self.narrow_elements().unwrap_or(&self.constant);
        let mut packing = self.pack_unscaled(values)?;
        // An integer product takes whole bytes.
        if values.dtype().is_float() {
            self.narrow(&mut packing, values)?;
        }
        Ok(packing)
    }

    fn pack_unscaled(&self, values: &Constant) -> Result<Packing> {
        let code = match values.dtype() {
            DType::F16 => Code::Float16,
            DType::BF16 => Code::BFloat16,
            DType::I8 => Code::Signed { bits: 8 },
            DType::U8 => Code::Unsigned { bits: 8 },
            _ => Code::Float32,
        };
        let rows = self.row_count();
        let mut codes = values.tensor()?;
        if self.rows == WeightRows::LastAxis {
            let matrix = codes.reshaped(&[codes.count() / rows, rows])?;
            codes = eval(&Transpose { perm: vec![1, 0] }.into(), &[matrix])?;
        }
        // No row reaches the end of such a block.
        let block_size = i32::MAX as usize;
        let format = Format { code, scaling: Scaling::None, has_half_scales: false, block_size, blocks_in_row: 1 };
        Ok(Packing { format, rows, codes, scales: None, shifts: None, levels: None })
    }

    fn pack_bytes(&self, bytes: &Constant, quantization: &Quantization) -> Result<Packing> {
        let mut packing = self.pack_unscaled(bytes)?;
        let lowest = |bits: usize| if bytes.dtype() == DType::I8 { -(1 << (bits - 1)) } else { 0 };
        let fits_a_byte = |point: i64, bits: usize| u8::try_from(point - lowest(bits)).is_ok();
        if bytes
            .packing()
            .is_some_and(|narrow| quantization.zero_points.iter().all(|&point| fits_a_byte(point, narrow.bits())))
        {
            self.narrow(&mut packing, bytes)?;
        }
        let bits = packing.format.code.bits();
        let zero_points: Vec<u8> = quantization.zero_points.iter().map(|point| (point - lowest(bits)) as u8).collect();
        let repeats = packing.rows / quantization.scales.len();
        packing.format.scaling = Scaling::ZeroPoints;
        packing.scales = Some(Tensor::new(&[packing.rows], quantization.scales.repeat(repeats))?);
        packing.shifts = Some(Tensor::new(&[packing.rows], zero_points.repeat(repeats))?);
        Ok(packing)
    }

    /// Gives the codes the fewer bits that `values` have in their file, as `int4` or `float8`, if each run of them then
    /// fills whole bytes.
    fn narrow(&self, packing: &mut Packing, values: &Constant) -> Result<()> {
        let shape = values.shape();
        let run_length = shape[shape.len() - if self.rows == WeightRows::FirstAxis { 1 } else { 2 }];
        let fills_bytes = |bits: usize| matches!(bits, 2 | 4 | 8) && (run_length * bits).is_multiple_of(8);
        let Some(narrow) = values.packing().filter(|narrow| fills_bytes(narrow.bits())) else { return Ok(()) };
        let bits = narrow.bits();
        packing.codes = Constant::from(packing.codes.clone()).packed_bytes(narrow)?.tensor()?;
        packing.format.code = match values.dtype() {
            DType::I8 => Code::Signed { bits },
            DType::U8 => Code::Unsigned { bits },
            _ => {
                packing.levels = Some(Tensor::from_floats(DType::F32, &[1 << bits], narrow.levels().into_iter())?);
                Code::Level { bits }
            }
        };
        Ok(())
    }
}

/// The same numbers in the type that a file stores them in.
fn narrowest(floats: &Constant) -> &Constant {
    match floats.stored_form() {
        Some(stored) if stored.quantization.is_none() && stored.values.dtype().is_float() => &stored.values,
        _ => floats,
    }
}

fn pack_blocks(matrix: &BlockMatrix) -> Result<Packing> {
    let is_half = |floats: &Constant| narrowest(floats).dtype() == DType::F16;
    let has_wide_offsets = matches!(&matrix.grid, Grid::Offsets(offsets) if !is_half(offsets));
    let has_half_scales = is_half(&matrix.scales) && !has_wide_offsets;
    let read_floats =
        |floats: &Constant| narrowest(floats).tensor()?.cast(if has_half_scales { DType::F16 } else { DType::F32 });

    let mut code = Code::Unsigned { bits: matrix.bits };
    let mut levels = None;
    let (scaling, shifts) = match &matrix.grid {
        Grid::Symmetric => (Scaling::Symmetric, None),
        Grid::ZeroPoints(zero_points) => (Scaling::ZeroPoints, Some(zero_points.tensor()?)),
        Grid::Offsets(offsets) => (Scaling::Offsets, Some(read_floats(offsets)?)),
        Grid::Levels(table) => {
            code = Code::Level { bits: matrix.bits };
            levels = Some(Tensor::new(&[table.len()], table.iter().map(|&Float(level)| level).collect())?);
            (Scaling::Symmetric, None)
        }
    };
    let block_size = matrix.block_size;
    let format = Format { code, scaling, has_half_scales, block_size, blocks_in_row: matrix.blocks_in_row() };
    let scales = Some(read_floats(&matrix.scales)?);
    Ok(Packing { format, rows: matrix.rows(), codes: matrix.codes.tensor()?, scales, shifts, levels })
}
