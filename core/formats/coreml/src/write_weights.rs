//! Keeps weights of 8 and of 4 bits as integers with scales, under the op that decodes them when a model is loaded.

use tensorlathe_builder::{constant_of, reshaped, transposed};
use tensorlathe_format::raise::Raised;
use tensorlathe_ir::prim::{Binary, Gather, Prim, Slice, SliceAxis};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Dim, Grid, Packing, Result, StoredForm, Tensor};

use crate::encodings::Palettes;
use crate::proto::Operation;
use crate::target_limits::{FIRST_IOS, IOS_WITH_BLOCKS, IOS_WITH_INT8};
use crate::write_palettes::Palettized;
use crate::write_value::{WeightFile, named_type, named_value, operation, parameter_in_place};

/// A weight of fewer elements is no smaller as integers, with their scales and their op.
const FEWEST_ENCODED: u64 = 256;

/// The lowest version of iOS that keeps the encodings of all weights.
pub fn ios_for_weights(raised: &Raised) -> Result<u32> {
    let mut lowest = FIRST_IOS;
    for constant in raised.graph.values.iter().filter_map(|value| value.constant.as_ref()) {
        lowest = lowest.max(Encoded::of(constant)?.map_or(FIRST_IOS, |form| form.lowest_ios()));
    }
    raised.regions.iter().try_fold(lowest, |lowest, region| Ok(lowest.max(ios_for_weights(region)?)))
}

/// Whether the source holds a weight in fewer bits than `float16` has.
pub fn grows_as_floats(constant: &Constant) -> bool {
    let is_compressed =
        constant.stored_bytes() < 2 * constant.count() || constant.is_sparse() || has_palettes(constant);
    !constant.is_small() && constant.dtype().is_float() && is_compressed
}

fn has_palettes(constant: &Constant) -> bool {
    constant.encoding::<Palettes>().is_some()
        || constant.recipe().is_some_and(|(_, operands)| operands.iter().any(has_palettes))
}

/// The forms of weights that a package keeps.
pub enum Encoded {
    Scaled(Scaled),
    Palettized(Palettized),
}

impl Encoded {
    pub fn of(constant: &Constant) -> Result<Option<Self>> {
        match Scaled::of(constant)? {
            Some(scaled) => Ok(Some(Self::Scaled(scaled))),
            None => Ok(Palettized::of(constant)?.map(Self::Palettized)),
        }
    }

    pub fn lowest_ios(&self) -> u32 {
        match self {
            Self::Scaled(scaled) => scaled.lowest_ios(),
            Self::Palettized(palettized) => palettized.lowest_ios(),
        }
    }

    pub fn decoding(&self, name: &str, dtype: DType, ios: u32, file: &mut WeightFile) -> Result<Option<Operation>> {
        match self {
            Self::Scaled(scaled) => scaled.decoding(name, dtype, ios, file),
            Self::Palettized(palettized) => palettized.decoding(name, dtype, ios, file),
        }
    }
}

/// `scale * (integer - zero point)`. All three have one rank, and each axis of the scales divides that of the integers
/// into equal blocks.
pub struct Scaled {
    /// `int8` or `uint8`.
    integers: Constant,
    /// 4 or 8.
    pub bits: usize,
    pub scales: Constant,
    /// Of the integers' type. `None` stands for zeros.
    zero_points: Option<Constant>,
}

impl Scaled {
    /// The form of a weight that its source holds so.
    pub fn of(constant: &Constant) -> Result<Option<Self>> {
        if !constant.dtype().is_float() || constant.count() < FEWEST_ENCODED {
            return Ok(None);
        }
        if let Some(StoredForm { values, quantization, .. }) = constant.stored_form() {
            let Some(quantization) = quantization else { return Self::of_integers_or_floats(values) };
            let [scales, zero_points] = quantization.tensors(values.shape().len())?;
            let has_zero_points = quantization.zero_points.iter().any(|&point| point != 0);
            return Ok(Self::new(values, scales.into(), has_zero_points.then(|| zero_points.into())));
        }
        if let Some((source, perm)) = constant.transposed_from() {
            return Self::of(source)?.map(|scaled| scaled.moved(&|part| transposed(part, perm))).transpose();
        }
        if let Some(blocks) = constant.blocks() {
            return Self::of_blocks(blocks.matrix);
        }
        match constant.recipe() {
            Some((Prim::Cast(_), [source])) => Self::of_integers_or_floats(source),
            Some((Prim::Binary(Binary::Mul), [steps, scales])) if steps.shape() == constant.shape() => {
                Self::of_product(steps, scales)
            }
            Some((Prim::Reshape(_), [source])) => {
                Self::of(source)?.map_or(Ok(None), |scaled| scaled.reshaped(constant.shape()))
            }
            _ => Ok(None),
        }
    }

    /// The form of what a weight is a cast of.
    fn of_integers_or_floats(source: &Constant) -> Result<Option<Self>> {
        if source.dtype().is_float() {
            return Self::of(source);
        }
        Ok(Self::new(source, Tensor::new(&vec![1; source.shape().len()], vec![1_f32])?.into(), None))
    }

    /// The form of a weight whose decoding is spelled out, as that of a filter in blocks is.
    fn of_product(steps: &Constant, scales: &Constant) -> Result<Option<Self>> {
        let (floats, zero_points) = match steps.recipe() {
            Some((Prim::Binary(Binary::Sub), [floats, zero_points])) => (floats, Some(zero_points)),
            _ => (steps, None),
        };
        let Some((Prim::Cast(_), [integers])) = floats.recipe() else { return Ok(None) };
        if integers.shape() != steps.shape() || scales.count() == steps.count() {
            return Ok(None);
        }
        let Some(zero_points) = zero_points else { return Ok(Self::new(integers, scales.clone(), None)) };
        let given = zero_points.tensor()?.to_floats();
        let whole = Tensor::from_floats(integers.dtype(), zero_points.shape(), given.iter().copied())?;
        let fits = zero_points.shape() == scales.shape() && whole.to_floats() == given;
        Ok(Self::new(integers, scales.clone(), Some(whole.into())).filter(|_| fits))
    }

    fn new(integers: &Constant, scales: Constant, zero_points: Option<Constant>) -> Option<Self> {
        // The zero points are stored in as few bits as the integers.
        let range = if integers.dtype() == DType::I8 { -8..8 } else { 0..16 };
        let fits =
            |points: &Constant| points.tensor().is_ok_and(|points| points.to_ints().iter().all(|n| range.contains(n)));
        let bits = if integers.packing().is_some() && zero_points.as_ref().is_none_or(fits) { 4 } else { 8 };
        matches!(integers.dtype(), DType::I8 | DType::U8).then(|| Self {
            integers: integers.clone(),
            bits,
            scales,
            zero_points,
        })
    }

    /// Core ML's blocks divide a row evenly. Where the last is partly filled, all are split into smaller ones.
    fn of_blocks(matrix: &BlockMatrix) -> Result<Option<Self>> {
        let dtype = match matrix.grid {
            Grid::Symmetric => DType::I8,
            Grid::ZeroPoints(_) => DType::U8,
            Grid::Offsets(_) | Grid::Levels(_) => return Ok(None),
        };
        let mut integers = matrix.integers(dtype, &[matrix.rows(), matrix.blocks_in_row() * matrix.block_size])?;
        let mut scales = matrix.scales.clone();
        let mut zero_points = matrix.zero_points(dtype)?;
        if !matrix.columns.is_multiple_of(matrix.block_size) {
            let axes = Dim::of_shape(&[matrix.rows(), matrix.columns]).iter().map(SliceAxis::whole).collect();
            integers = constant_of(Slice { axes }, vec![integers])?;
            let divides =
                |size: &usize| matrix.block_size.is_multiple_of(*size) && matrix.columns.is_multiple_of(*size);
            let size = if matrix.blocks_in_row() == 1 {
                matrix.columns
            } else {
                (1..=matrix.block_size).rfind(divides).unwrap_or(1)
            };
            let owners =
                Vec::from_iter((0..matrix.columns).step_by(size).map(|column| (column / matrix.block_size) as i32));
            let owners = Constant::from(Tensor::new(&[owners.len()], owners)?);
            for part in [&mut scales].into_iter().chain(&mut zero_points) {
                *part = constant_of(Gather { axis: 1, wraps: false }, vec![part.clone(), owners.clone()])?;
            }
        }
        Ok(Some(Self { integers, bits: matrix.bits.max(4), scales, zero_points }))
    }

    fn moved(self, change: &dyn Fn(&Constant) -> Result<Constant>) -> Result<Self> {
        let zero_points = self.zero_points.as_ref().map(change).transpose()?;
        Ok(Self { integers: change(&self.integers)?, bits: self.bits, scales: change(&self.scales)?, zero_points })
    }

    /// The same in another shape, if each axis along which the scales vary is still there, or leads a merged one.
    fn reshaped(self, shape: &[usize]) -> Result<Option<Self>> {
        let from = self.integers.shape();
        let outer = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
        let mut scale_shape = vec![1; shape.len()];
        for (axis, &count) in self.scales.shape().iter().enumerate().filter(|(_, count)| **count > 1) {
            let holds_it =
                |&new: &usize| shape[new].is_multiple_of(from[axis]) && outer(shape, new) == outer(from, axis);
            let Some(new_axis) = (0..shape.len()).find(holds_it) else { return Ok(None) };
            scale_shape[new_axis] = count;
        }
        let count = self.integers.count();
        let has_all_scales = self.scales.count() == count;
        self.moved(&|part| reshaped(part, if part.count() == count && !has_all_scales { shape } else { &scale_shape }))
            .map(Some)
    }

    /// The one axis along which each slice has a scale, if there are no other blocks.
    fn channel_axis(&self) -> Option<usize> {
        let shape = self.scales.shape();
        let mut varying = (0..shape.len()).filter(|&axis| shape[axis] > 1);
        let Some(axis) = varying.next() else { return Some(0) };
        (varying.next().is_none() && shape[axis] == self.integers.shape()[axis]).then_some(axis)
    }

    pub fn lowest_ios(&self) -> u32 {
        if self.bits == 8 && self.channel_axis().is_some() { IOS_WITH_INT8 } else { IOS_WITH_BLOCKS }
    }

    /// The op that gives the weight as floats of `dtype`, if this version of iOS has one. Before blocks came, integers
    /// of 4 bits take 8.
    pub fn decoding(&self, name: &str, dtype: DType, ios: u32, file: &mut WeightFile) -> Result<Option<Operation>> {
        let outputs = vec![named_type(name, &tensorlathe_ir::Type::new(dtype, self.integers.ty().dims))];
        let scales = self.scales.cast(dtype)?;
        if ios >= IOS_WITH_BLOCKS {
            let packing = Packing::of_integers(self.bits, self.integers.dtype());
            let packed =
                |integers: &Constant| packing.map_or_else(|| Ok(integers.clone()), |packing| integers.packed(packing));
            let mut parameters = vec![parameter_in_place("data", file.value(&packed(&self.integers)?)?)];
            parameters.push(parameter_in_place("scale", file.value(&scales)?));
            if let Some(zero_points) = &self.zero_points {
                parameters.push(parameter_in_place("offset", file.value(&packed(zero_points)?)?));
            }
            return Ok(Some(operation("constexpr_blockwise_shift_scale", name, parameters, outputs)));
        }
        let Some(axis) = self.channel_axis().filter(|_| ios >= IOS_WITH_INT8) else { return Ok(None) };
        let count = scales.count() as usize;
        let shape = if count == 1 { vec![] } else { vec![count] };
        let zero_points = match &self.zero_points {
            Some(zero_points) => reshaped(zero_points, &shape)?,
            None => Constant::splat(Tensor::from_ints(self.integers.dtype(), &[], vec![0])?, &shape)?,
        };
        let mut affine = operation("constexpr_affine_dequantize", name, vec![], outputs);
        affine.attributes.extend([
            named_value("quantized_data", file.value(&self.integers)?),
            named_value("scale", file.value(&reshaped(&scales, &shape)?)?),
            named_value("zero_point", file.value(&zero_points)?),
            named_value("axis", file.value(&Tensor::new(&[], vec![axis as i32])?.into())?),
        ]);
        Ok(Some(affine))
    }
}
