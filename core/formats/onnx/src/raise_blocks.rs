//! Raises encoded weights to ONNX Runtime's ops on blocks, or to `DequantizeLinear` on the narrow types of later opsets.

use std::cell::Cell;

use tensorlathe_builder::{constant_of, reshaped, transposed};
use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, Source, ValueId};
use tensorlathe_ir::prim::{Binary, Pad, PadMode, Prim, Slice, SliceAxis};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Dim, Grid, Packing, Result, Tensor, Type};

use crate::lower_blocks::INT8_ACCURACY;
use crate::raise_quantized::{WIDE_OPSET, can_dequantize, linear};

const MATMUL: &str = "com.microsoft.MatMulNBits";
const GATHER: &str = "com.microsoft.GatherBlockQuantized";
/// The block sizes that ONNX Runtime has kernels for.
const BLOCK_SIZES: [usize; 5] = [16, 32, 64, 128, 256];

/// The ops and types that one attempt at raising may use for encoded weights.
pub struct WeightForms {
    pub opset: i64,
    /// Whether ONNX Runtime's own ops may be used.
    has_runtime_ops: bool,
    /// Whether the weights of a product of floats may come from `DequantizeLinear`.
    dequantizes_for_products: bool,
    /// Whether the source has ONNX's `PRelu`, which is then not spelled out.
    pub keeps_prelu: bool,
    /// The opset that would have held all the weights that were met.
    pub wanted_opset: Cell<i64>,
}

/// The first opset whose `Cast` and `DequantizeLinear` take a type. ONNX Runtime has no kernels for the others.
pub fn first_opset_of(packing: Packing) -> Option<i64> {
    match packing.dtype().name() {
        "float8_e4m3fn" | "float8_e4m3fnuz" | "float8_e5m2" | "float8_e5m2fnuz" => Some(19),
        "int4" | "uint4" => Some(21),
        "int2" | "uint2" => Some(25),
        _ => None,
    }
}

impl WeightForms {
    /// A source that has its blocks in standard ops alone gets a result that does too, and so runs wherever it did.
    pub fn new(opset: i64, source: Option<&Source>) -> Self {
        let nodes = || source.into_iter().flat_map(|source| source.graph.all_nodes());
        let dequantizing = || nodes().filter(|node| node.op == "DequantizeLinear");
        let has_standard_blocks = dequantizing().any(|node| node.attr("block_size").and_then(Attr::as_int) > Some(0));
        Self {
            opset,
            has_runtime_ops: !has_standard_blocks || nodes().any(|node| [MATMUL, GATHER].contains(&node.op.as_str())),
            dequantizes_for_products: dequantizing().next().is_some(),
            keeps_prelu: nodes().any(|node| node.op == "PRelu"),
            wanted_opset: Cell::new(opset),
        }
    }

    /// The quantized `weights` of a product whose input `x` is not quantized. ONNX Runtime would join the product with a
    /// `DequantizeLinear`, and then round `x` to 8 bits. A cast and a scaling it folds when it loads the model.
    pub fn weights_for_floats(&self, e: &Emitter, x: ValueId, weights: ValueId) -> Result<ValueId> {
        let is_of_floats = e.producer(x).is_none_or(|producer| producer.op != "DequantizeLinear");
        match e.as_constant(weights).as_ref().map(|weights| (weights.dtype(), weights.stored_form())) {
            Some((DType::F32, Some(stored_form)))
                if stored_form.quantization.is_some() && is_of_floats && !self.dequantizes_for_products =>
            {
                e.by_arithmetic(stored_form)
            }
            _ => Ok(weights),
        }
    }

    /// Whether the opset is at least `first`, which is wanted from now on.
    fn reaches(&self, first: i64) -> bool {
        self.wanted_opset.set(self.wanted_opset.get().max(first));
        self.opset >= first
    }

    pub fn has_type(&self, packing: Packing) -> bool {
        first_opset_of(packing).is_some_and(|first| self.reaches(first))
    }

    /// The matrix of a constant that ONNX Runtime's ops take, as its rows or else as their transpose.
    fn runtime_matrix<'a>(&self, constant: &'a Constant, is_transposed: bool) -> Option<&'a BlockMatrix> {
        let matrix = constant.blocks().filter(|blocks| blocks.is_transposed == is_transposed)?.matrix;
        let suits = BLOCK_SIZES.contains(&matrix.block_size) && holds_scales(constant.dtype(), matrix);
        (self.has_runtime_ops && suits).then_some(matrix)
    }

    /// `MatMulNBits`, for a product with the operands `x`, if its weights suit that op.
    #[inline(never)]
    pub fn product(&self, e: &Emitter, x: &[ValueId], ty: &Type) -> Result<Option<ValueId>> {
        let Some(weights) = e.as_constant(x[1]) else { return Ok(None) };
        let Some(matrix) = self.runtime_matrix(&weights, true) else { return Ok(None) };
        let zero_points = match (&matrix.grid, matrix.float_zero_points()) {
            (Grid::Symmetric | Grid::ZeroPoints(_), _) => packed_zero_points(e, matrix)?,
            (_, Some(floats)) => Some(e.constant(floats.cast(ty.dtype)?)),
            _ => return Ok(None),
        };
        let codes = reshaped(&matrix.codes, &[matrix.rows(), matrix.blocks_in_row(), matrix.bytes_in_block()])?;
        let scales = matrix.scales.cast(ty.dtype)?;
        let mut inputs =
            vec![Some(x[0]), Some(e.constant(codes)), Some(e.constant(scales)), zero_points, None, x.get(2).copied()];
        while inputs.last() == Some(&None) {
            inputs.pop();
        }
        let mut attrs = vec![
            ("K", matrix.columns.into()),
            ("N", matrix.rows().into()),
            ("bits", matrix.bits.into()),
            ("block_size", matrix.block_size.into()),
        ];
        if matrix.is_hybrid {
            attrs.push(("accuracy_level", INT8_ACCURACY.into()));
        }
        Ok(Some(e.node_with_gaps(MATMUL, inputs, &attrs, ty)))
    }

    /// `GatherBlockQuantized`, for a look-up of a table's rows, if the table suits that op.
    #[inline(never)]
    pub fn look_up(&self, e: &Emitter, table: ValueId, indices: ValueId, ty: &Type) -> Result<Option<ValueId>> {
        let Some(table) = e.as_constant(table) else { return Ok(None) };
        let Some(matrix) = self.runtime_matrix(&table, false).filter(|matrix| has_zero_points(matrix)) else {
            return Ok(None);
        };
        let codes = e.constant(matrix.codes.clone());
        let scales = e.constant(matrix.scales.cast(ty.dtype)?);
        let inputs: Vec<ValueId> = [codes, indices, scales].into_iter().chain(packed_zero_points(e, matrix)?).collect();
        let attrs = [("bits", matrix.bits.into()), ("block_size", matrix.block_size.into())];
        let mut padded = ty.clone();
        padded.dims[ty.rank() - 1] = (matrix.blocks_in_row() * matrix.block_size).into();
        let rows = e.node(GATHER, &inputs, &attrs, &padded);
        e.emit(Slice { axes: ty.dims.iter().map(SliceAxis::whole).collect() }, &[rows]).map(Some)
    }

    /// The standard ops that give an encoded constant, if this opset has them.
    #[inline(never)]
    pub fn decode(&self, e: &Emitter, constant: &Constant) -> Result<Option<ValueId>> {
        if let Some(stored_form) = constant.stored_form() {
            let values = &stored_form.values;
            let has_node = match (&stored_form.quantization, values.packing()) {
                (None, _) => !values.is_encoded(),
                (Some(_), Some(packing)) => self.has_type(packing),
                (Some(quantization), None) => can_dequantize(quantization, self.opset),
            };
            return Ok((has_node && constant.dtype() == DType::F32).then(|| e.constant(constant.clone())));
        }
        match constant.recipe() {
            Some((Prim::Binary(Binary::Mul), [floats, scales])) => self.dequantized_floats(e, floats, scales),
            _ => self.dequantized_blocks(e, constant),
        }
    }

    /// `DequantizeLinear` on 8-bit floats, with one scale or one for each slice along an axis.
    fn dequantized_floats(&self, e: &Emitter, floats: &Constant, scales: &Constant) -> Result<Option<ValueId>> {
        let numbers = floats.stored_form().map_or(floats, |stored_form| &stored_form.values);
        let Some(packing) = numbers.packing().filter(|_| numbers.dtype().is_float()) else { return Ok(None) };
        let mut varying = scales.shape().iter().zip(floats.shape()).filter(|&(&size, _)| size != 1);
        let scales_suit = varying.next().is_none_or(|(size, length)| size == length) && varying.next().is_none();
        if !(scales_suit && matches!(floats.dtype(), DType::F32 | DType::F16) && self.has_type(packing)) {
            return Ok(None);
        }
        let operands = [e.constant(numbers.packed(packing)?), e.constant(scales.without_encoding()?)];
        linear(e, "DequantizeLinear", &operands, &floats.ty()).map(Some)
    }

    /// `DequantizeLinear` by block, for a block matrix whose rows may have been split into axes, and then moved.
    fn dequantized_blocks(&self, e: &Emitter, constant: &Constant) -> Result<Option<ValueId>> {
        let unmoved: Vec<usize> = (0..constant.shape().len()).collect();
        let (split, perm) = constant.transposed_from().unwrap_or((constant, &unmoved));
        let blocks = split.reshaped_from().unwrap_or(split).blocks().filter(|blocks| !blocks.is_transposed);
        let (Some(blocks), [leading @ .., columns]) = (blocks, split.shape()) else { return Ok(None) };
        let matrix = blocks.matrix;
        if *columns != matrix.columns || !has_zero_points(matrix) || !holds_scales(constant.dtype(), matrix) {
            return Ok(None);
        }
        let dtype = if matrix.grid == Grid::Symmetric { DType::I8 } else { DType::U8 };
        let packing = Packing::of_integers(matrix.bits, dtype);
        if !(self.reaches(WIDE_OPSET) && packing.is_none_or(|packing| self.has_type(packing))) {
            return Ok(None);
        }

        let with_last = |length: usize| [leading, &[length]].concat();
        let per_block = |part: &Constant| reshaped(part, &with_last(matrix.blocks_in_row()));
        let stored = |integers: &Constant| -> Result<ValueId> {
            let moved = transposed(integers, perm)?;
            Ok(e.constant(packing.map_or(Ok(moved.clone()), |packing| moved.packed(packing))?))
        };
        let padded = e.constant(matrix.integers(dtype, &with_last(matrix.blocks_in_row() * matrix.block_size))?);
        let integers = e.emit(Slice { axes: split.ty().dims.iter().map(SliceAxis::whole).collect() }, &[padded])?;
        let Some(integers) = e.as_constant(integers) else { return Ok(None) };
        let scales = transposed(&per_block(&matrix.scales)?, perm)?.cast(constant.dtype())?;
        let mut inputs = vec![stored(&integers)?, e.constant(scales)];
        if let Some(zero_points) = matrix.zero_points(dtype)? {
            inputs.push(stored(&per_block(&zero_points)?)?);
        }
        let axis = perm.iter().position(|&axis| axis == leading.len()).unwrap_or_default();
        let attrs = [("axis", axis.into()), ("block_size", matrix.block_size.into())];
        Ok(Some(e.node("DequantizeLinear", &inputs, &attrs, &constant.ty())))
    }
}

/// Whether the grid is one of steps around a zero point, which may be the middle code.
fn has_zero_points(matrix: &BlockMatrix) -> bool {
    matches!(matrix.grid, Grid::Symmetric | Grid::ZeroPoints(_))
}

/// ONNX's ops take scales of their result's type, which must hold those of the matrix.
fn holds_scales(dtype: DType, matrix: &BlockMatrix) -> bool {
    let scale_dtype = matrix.scales.dtype();
    (dtype == DType::F32 && scale_dtype != DType::F64) || (dtype == DType::F16 && scale_dtype == DType::F16)
}

/// Any zero points as ONNX Runtime takes them: packed like the codes, with each row starting a new byte.
fn packed_zero_points(e: &Emitter, matrix: &BlockMatrix) -> Result<Option<ValueId>> {
    let Grid::ZeroPoints(points) = &matrix.grid else { return Ok(None) };
    let Some(packing) = Packing::of_integers(matrix.bits, DType::U8) else {
        return Ok(Some(e.constant(points.clone())));
    };
    let row_bytes = packing.byte_count(matrix.blocks_in_row() as u64) as usize;
    let spare = row_bytes * 8 / matrix.bits - matrix.blocks_in_row();
    let pads = vec![(Dim::ZERO, Dim::ZERO), (Dim::ZERO, spare.into())];
    let operands = vec![points.clone(), Tensor::new(&[], vec![0_u8])?.into()];
    let padded = constant_of(Pad { pads, mode: PadMode::Constant }, operands)?;
    Ok(Some(e.constant(reshaped(&padded.packed_bytes(packing)?, &[matrix.rows(), row_bytes])?)))
}
