//! Lowers the ops whose weights have a scale for each block. Those weights become block matrices, and are not read.

use tensorlathe_builder::{constant_of, reshaped, transposed};
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Gather, Prim, inverse};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Dim, Grid, Packing, Result, Tensor, ValueId};

use crate::lower_nn::plus_input;

pub const RULES: &[(&str, Rule)] =
    &[("com.microsoft.MatMulNBits", block_matmul), ("com.microsoft.GatherBlockQuantized", block_gather)];

/// The `accuracy_level` that lets ONNX Runtime round a product's input to 8 bits.
pub const INT8_ACCURACY: i64 = 4;

fn constant_input(c: &Cx, position: usize) -> Result<Option<Constant>> {
    let Some(input) = c.optional(position) else { return Ok(None) };
    let Some(constant) = c.as_constant(input) else { unsupported!("its weights and their scales must be constants") };
    Ok(Some(constant))
}

fn required_constant(c: &Cx, position: usize) -> Result<Constant> {
    constant_input(c, position)?.ok_or_else(|| invalid!("its input {position} is missing"))
}

fn size_attr(c: &Cx, name: &str, default: Option<i64>) -> Result<usize> {
    let size = default.map_or_else(|| c.required_int(name), |default| c.int(name, default))?;
    ensure!((1..=i32::MAX.into()).contains(&size), "its {name} is {size}");
    Ok(size as usize)
}

fn bits_attr(c: &Cx) -> Result<usize> {
    let bits = size_attr(c, "bits", Some(4))?;
    if ![2, 4, 8].contains(&bits) {
        unsupported!("only weights of 2, 4 and 8 bits are supported, and not of {bits}");
    }
    Ok(bits)
}

/// The unsigned fields of `bits` in `bytes`, as a tensor of `shape`. Each row starts a new byte.
fn fields(c: &Cx, bytes: &Constant, bits: usize, shape: &[usize]) -> Result<Constant> {
    ensure!(bytes.dtype() == DType::U8, "{} holds no packed bytes", bytes.ty());
    let Some(packing) = Packing::of_integers(bits, DType::U8) else { return reshaped(bytes, shape) };
    let [leading @ .., length] = shape else { bail!("a scalar has no blocks") };
    let padded = [leading, &[length.next_multiple_of(8 / bits)]].concat();
    let packed = c.constant(Constant::of_packed(packing, &padded, bytes.clone())?);
    let rows = c.narrow(c.cast(packed, DType::U8)?, leading.len(), 0, *length)?;
    c.as_constant(rows).ok_or_else(|| invalid!("{} cannot be unpacked", bytes.ty()))
}

/// A product with weights of a few bits. The file has them transposed: a row for each column, padded to whole blocks.
#[inline(never)]
fn block_matmul(c: &Cx) -> Result<ValueId> {
    let columns = size_attr(c, "K", None)?;
    let rows = size_attr(c, "N", None)?;
    let block_size = size_attr(c, "block_size", None)?;
    let bits = bits_attr(c)?;
    let is_hybrid = c.int("accuracy_level", 0)? == INT8_ACCURACY;
    if c.flag("weight_prepacked")? {
        unsupported!("weights that are packed for one kind of GPU are not supported");
    }
    let x = c.x()?;
    let codes = required_constant(c, 1)?;
    // Empty weights stand for a projection that is left out.
    if codes.count() == 0 {
        let mut dims = c.dims(x);
        dims.pop();
        dims.push(rows.into());
        return plus_input(c, c.filled(c.dtype(x), 0.0, dims)?, 5);
    }

    let per_block = [rows, columns.div_ceil(block_size)];
    let scales = reshaped(&required_constant(c, 2)?, &per_block)?;
    let grid = match constant_input(c, 3)? {
        None => Grid::Symmetric,
        Some(floats) if floats.dtype().is_float() => BlockMatrix::grid_around(&scales, reshaped(&floats, &per_block)?)?,
        Some(bytes) => Grid::ZeroPoints(fields(c, &bytes, bits, &per_block)?),
    };
    let codes = reshaped(&codes, &[rows, (codes.count() / rows as u64) as usize])?;
    let matrix = BlockMatrix { columns, block_size, bits, codes, scales, grid, is_hybrid };
    let weights = Constant::of_blocks(c.dtype(x), matrix.clone())?;
    let product = match constant_input(c, 4)? {
        Some(groups) => product_by_groups(c, matrix, &groups)?,
        None => c.matmul(x, c.constant(transposed(&weights, &[1, 0])?))?,
    };
    plus_input(c, product, 5)
}

/// The product where `groups` names the block of each column, as GPTQ's order by activations has it. The columns are
/// sorted by block, and so is the input.
fn product_by_groups(c: &Cx, matrix: BlockMatrix, groups: &Constant) -> Result<ValueId> {
    let BlockMatrix { columns, block_size, .. } = matrix;
    let groups = groups.tensor()?.to_ints();
    let has_block = |&group: &i64| (0..matrix.blocks_in_row() as i64).contains(&group);
    ensure!(groups.len() >= columns && groups[..columns].iter().all(has_block), "its groups do not fit its weights");
    let mut members = vec![Vec::new(); matrix.blocks_in_row()];
    for (column, &group) in groups[..columns].iter().enumerate() {
        members[group as usize].push(column as i64);
    }
    // A group of another size fills several blocks, or a part of one. The input has a zero for each empty place.
    let mut order = Vec::new();
    let mut block_groups = Vec::new();
    for (group, members) in members.iter().enumerate() {
        for block in members.chunks(block_size) {
            order.resize(order.len().next_multiple_of(block_size), columns as i64);
            order.extend(block);
            block_groups.push(group as i64);
        }
    }
    if matches!(matrix.grid, Grid::ZeroPoints(_)) {
        c.warn("its packed zero points are applied, though ONNX Runtime's CPU kernel may ignore them beside groups");
    }
    let indices = |positions: &[i64]| Tensor::from_ints(DType::I32, &[positions.len()], positions.to_vec());
    let picked = |part: &Constant, positions: &[i64]| {
        constant_of(Gather { axis: 1, wraps: false }, vec![part.clone(), indices(positions)?.into()])
    };

    let mut x = c.x()?;
    ensure!(c.dims(x).last().is_some_and(|size| !size.differs(&columns.into())), "its input is no {columns} wide");
    let mut sorted = matrix.clone();
    if !order.iter().copied().eq(0..columns as i64) {
        let codes = matrix.integers(DType::U8, &[matrix.rows(), matrix.blocks_in_row() * block_size])?;
        let sources: Vec<i64> = order.iter().map(|&column| column % columns as i64).collect();
        let scales = picked(&matrix.scales, &block_groups)?;
        sorted = BlockMatrix::of_integers(&picked(&codes, &sources)?, block_size, scales, None)?;
        if order.len() > columns {
            let mut last_column = c.dims(x);
            last_column[c.rank(x) - 1] = Dim::ONE;
            x = c.concat(&[x, c.filled(c.dtype(x), 0.0, last_column)?], -1)?;
        }
        x = c.gather(x, c.constant(indices(&order)?), c.rank(x) - 1, 0)?;
    } else {
        sorted.scales = picked(&matrix.scales, &block_groups)?;
    }
    sorted.is_hybrid = matrix.is_hybrid;
    sorted.grid = match (&matrix.grid, matrix.float_zero_points()) {
        (_, Some(points)) => BlockMatrix::grid_around(&sorted.scales, picked(points, &block_groups)?)?,
        (Grid::ZeroPoints(points), _) => Grid::ZeroPoints(picked(points, &block_groups)?),
        (Grid::Offsets(offsets), _) => Grid::Offsets(picked(offsets, &block_groups)?),
        (grid, _) => grid.clone(),
    };
    c.matmul(x, c.constant(transposed(&Constant::of_blocks(c.dtype(x), sorted)?, &[1, 0])?))
}

/// Integers that have a scale, and perhaps a zero point, for each block along one axis.
pub struct Blocked {
    pub integers: Constant,
    pub axis: usize,
    pub block_size: usize,
    pub scales: Constant,
    pub zero_points: Option<Constant>,
}

impl Blocked {
    /// Whether they can be a block matrix, whose blocks fill whole bytes.
    pub fn fill_bytes(&self) -> bool {
        let bits = self.integers.packing().map_or(8, Packing::bits);
        matches!(self.integers.dtype(), DType::I8 | DType::U8) && self.block_size.is_multiple_of(8 / bits)
    }

    /// The floats that they stand for: a block matrix, with the axes put back in their places.
    #[inline(never)]
    pub fn floats(&self, dtype: DType) -> Result<Constant> {
        let shape = self.integers.shape();
        let mut scale_shape = shape.to_vec();
        scale_shape[self.axis] = shape[self.axis].div_ceil(self.block_size);
        let perm: Vec<usize> = (0..shape.len()).filter(|&axis| axis != self.axis).chain([self.axis]).collect();
        let integers = transposed(&self.integers, &perm)?;
        let by_row = |part: &Constant| {
            ensure!(part.shape() == scale_shape, "{} does not fit the blocks of {}", part.ty(), self.integers.ty());
            let blocks = scale_shape[self.axis];
            reshaped(&transposed(part, &perm)?, &[(part.count() / blocks.max(1) as u64) as usize, blocks])
        };
        let zero_points = self.zero_points.as_ref().map(by_row).transpose()?;
        let matrix = BlockMatrix::of_integers(&integers, self.block_size, by_row(&self.scales)?, zero_points)?;
        transposed(&reshaped(&Constant::of_blocks(dtype, matrix)?, integers.shape())?, &inverse(&perm))
    }
}

/// The numbers of a constant of a type such as `int4`, or else the constant itself.
pub fn numbers_of(constant: Constant) -> Constant {
    match constant.stored_form() {
        Some(stored_form) if !constant.dtype().is_numeric() => stored_form.values.clone(),
        _ => constant,
    }
}

/// A look-up in a table that is quantized by block. An index that lies outside the table gives zeros.
#[inline(never)]
fn block_gather(c: &Cx) -> Result<ValueId> {
    let table = dequantized_table(c)?;
    let axis = c.axis(table, c.int("gather_axis", 0)?)?;
    let length = c.dims(table)[axis].known().unwrap_or(0) as f64;
    let indices = c.arg(1)?;
    let look_up = |indices| c.emit(Gather { axis, wraps: true }, &[table, indices]);
    let clamp = |indices| c.clamp(indices, -length, length - 1.0);
    // Converting a converted model must not guard its indices a second time.
    if let Some((Prim::Binary(Binary::Min), outer)) = c.producer(indices)
        && let Some((Prim::Binary(Binary::Max), inner)) = c.producer(outer[0])
        && clamp(inner[0])? == indices
    {
        return look_up(indices);
    }
    let inside = clamp(indices)?;
    let mut dims = vec![Dim::ONE; c.rank(table)];
    dims.splice(axis..=axis, c.dims(indices));
    c.select(c.reshape(c.equal(inside, indices)?, dims)?, look_up(inside)?, 0.0)
}

fn dequantized_table(c: &Cx) -> Result<ValueId> {
    let data = required_constant(c, 0)?;
    let scales = required_constant(c, 2)?;
    let axis = c.axis(c.x()?, c.int("quantize_axis", 1)?)?;
    let mut integers = numbers_of(data.clone());
    let mut zero_points = constant_input(c, 3)?.map(numbers_of);
    if integers.dtype().is_float() {
        c.attr("bits");
        let block_size = c.int("block_size", 128)?;
        return scaled_floats(c, c.constant(integers), c.arg(2)?, axis, block_size);
    }
    let block_size = size_attr(c, "block_size", Some(128))?;
    let bits = bits_attr(c)?;
    // Bytes hold several integers each, around the middle of their range.
    if data.dtype() == DType::U8 {
        let mut shape = data.shape().to_vec();
        if let Some(length) = shape.last_mut() {
            *length = length.saturating_mul(8 / bits);
        }
        integers = fields(c, &data, bits, &shape)?;
        zero_points = Some(match zero_points {
            Some(bytes) => fields(c, &bytes, bits, scales.shape())?,
            None => Constant::splat(Tensor::new(&[], vec![1_u8 << (bits - 1)])?, scales.shape())?,
        });
    }
    let is_symmetric = data.dtype() == DType::U8 && c.optional(3).is_none();
    if is_symmetric && let Some(packing) = integers.packing() {
        (integers, _) = integers.shifted_to(packing, DType::I8)?;
        zero_points = None;
    }
    let dtype = scales.dtype();
    let blocked = Blocked { integers, axis, block_size, scales, zero_points };
    ensure!(blocked.fill_bytes(), "{} cannot be in blocks of {block_size}", data.ty());
    Ok(c.constant(blocked.floats(dtype)?))
}

/// Floats of few bits times their `scales`, of their rank, in the type of those. With a `block_size`, there is a scale
/// for each block along `axis`.
pub fn scaled_floats(c: &Cx, numbers: ValueId, scales: ValueId, axis: usize, block_size: i64) -> Result<ValueId> {
    let numbers = c.cast(numbers, c.dtype(scales))?;
    let dims = c.dims(numbers);
    ensure!(c.rank(scales) == dims.len(), "the scales {} do not fit {}", c.ty(scales), c.ty(numbers));
    if block_size <= 0 || c.dims(scales)[axis].is(1) {
        return c.mul(numbers, scales);
    }
    let blocks = c.dims(scales).remove(axis);
    if &blocks * block_size != dims[axis] {
        let block_indices = c.div(c.iota(DType::I32, dims[axis].clone())?, block_size as f64)?;
        return c.mul(numbers, c.gather(scales, block_indices, axis, 0)?);
    }
    let mut split = dims.clone();
    split.splice(axis..=axis, [blocks, block_size.into()]);
    c.reshape(c.mul(c.reshape(numbers, split)?, c.unsqueeze(scales, &[axis as i64 + 1])?)?, dims)
}
