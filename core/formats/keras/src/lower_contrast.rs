//! Lowers Keras's layers that stretch a picture's values, in inference as in training.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{CumSum, Layout, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits};

use crate::lower_images::{each_axis, layout};
use crate::operands::{float_input, ignore, literal};

pub const RULES: &[(&str, Rule)] =
    &[("AutoContrast", auto_contrast), ("ContrastLimitedAdaptiveHistogramEqualization", equalize_locally)];

const LEVELS: i64 = 256;
const BRIGHTEST: f64 = 255.0;

/// The darkest value that a picture may have, and the distance to the brightest.
fn value_range(c: &Cx) -> Result<(ValueId, ValueId)> {
    let ends = c.unstack(literal(c, "value_range", DType::F32)?, 0, 2)?;
    Ok((ends[0], c.sub(ends[1], ends[0])?))
}

/// Keras takes the extremes over axes 1 and 2 in either layout. A channel of one value stays as it is.
fn auto_contrast(c: &Cx) -> Result<ValueId> {
    ignore(c, &["data_format"]);
    let x = float_input(c)?;
    let (darkest, span) = value_range(c)?;
    let lowest = c.reduce(Reduction::Min, x, &[1, 2], true)?;
    let used_span = c.sub(c.reduce(Reduction::Max, x, &[1, 2], true)?, lowest)?;
    let stretched = c.add(c.mul(c.div(c.sub(x, lowest)?, used_span)?, span)?, darkest)?;
    c.select(c.less(0.0, used_span)?, stretched, x)
}

/// Each tile has a curve that evens out its histogram, and each pixel blends the curves of the four nearest tiles.
fn equalize_locally(c: &Cx) -> Result<ValueId> {
    let is_channels_last = layout(c)? == Layout::ChannelsLast;
    let x = float_input(c)?;
    let tiles = each_axis(c, "tile_grid_size", &[8])?;
    let has_tiles = tiles.len() == 2 && tiles.iter().all(|count| (1..=limits::AXIS).contains(count));
    ensure!(c.rank(x) == 4 && has_tiles, "it needs a batch of pictures, and two counts of tiles");
    let (darkest, span) = value_range(c)?;
    let x = if is_channels_last { c.move_axis(x, 3, 1)? } else { x };
    let dims = c.dims(x);
    let is_in_levels = c.splat(darkest) == Some(0.0) && c.splat(span) == Some(BRIGHTEST);
    let x = if is_in_levels { x } else { c.mul(c.div(c.sub(x, darkest)?, span)?, BRIGHTEST)? };
    let planes = Dim::product(&dims[..2]);
    let x = c.reshape(x, [std::slice::from_ref(&planes), &dims[2..]].concat())?;
    let levels = c.cast(c.clamp(x, 0.0, BRIGHTEST)?, DType::I32)?;

    let tile_size = [0, 1].map(|axis| dims[2 + axis].div_ceil(tiles[axis]));
    let curves = tile_curves(c, levels, &tiles, &tile_size)?;
    let plane = c.lay_along(c.iota(DType::I32, planes)?, 0, 3)?;
    let neighbours = |axis: usize| nearest_tiles(c, axis, &dims[2 + axis], &tile_size[axis], tiles[axis]);
    let mut blended = c.scalar(DType::F32, 0.0)?;
    for (row, row_weight) in neighbours(0)? {
        for (column, column_weight) in neighbours(1)? {
            let value = c.pick(curves, &[plane, row, column, levels])?;
            blended = c.add(blended, c.mul(value, c.mul(row_weight, column_weight)?)?)?;
        }
    }
    let result = c.reshape(c.add(c.mul(blended, span)?, darkest)?, dims)?;
    if is_channels_last { c.move_axis(result, 1, 3) } else { Ok(result) }
}

/// The two tiles whose centres are nearest to each pixel along a picture's axis, each with its weight in the blend.
fn nearest_tiles(
    c: &Cx,
    axis: usize,
    length: &Dim,
    tile_length: &Dim,
    tile_count: i64,
) -> Result<[(ValueId, ValueId); 2]> {
    let tile_length = c.float_size(tile_length)?;
    let position = c.sub(c.div(c.iota(DType::F32, length.clone())?, tile_length)?, 0.5)?;
    let position = c.lay_along(position, 1 + axis, 3)?;
    let before = c.unary(Unary::Floor, position)?;
    let fraction = c.sub(position, before)?;
    let clamped = |tile: ValueId| c.clamp(tile, 0.0, (tile_count - 1) as f64);
    Ok([(clamped(before)?, c.sub(1.0, fraction)?), (clamped(c.add(before, 1.0)?)?, fraction)])
}

/// For each plane, row and column of tiles, what each level becomes, from 0 to 1.
fn tile_curves(c: &Cx, levels: ValueId, tiles: &[i64], tile_size: &[Dim; 2]) -> Result<ValueId> {
    let dims = c.dims(levels);
    let margin = |axis: usize| (Dim::ZERO, &tile_size[axis] * tiles[axis] - &dims[1 + axis]);
    let padded = c.pad(levels, vec![(Dim::ZERO, Dim::ZERO), margin(0), margin(1)], PadMode::Symmetric, None)?;
    let tiled_dims =
        vec![dims[0].clone(), tiles[0].into(), tile_size[0].clone(), tiles[1].into(), tile_size[1].clone()];
    let tile_grid = [dims[0].clone(), tiles[0].into(), tiles[1].into()];
    let area = Dim::product(tile_size);
    let by_tile =
        c.reshape(c.move_axis(c.reshape(padded, tiled_dims)?, 3, 2)?, vec![Dim::product(&tile_grid), area.clone()])?;
    // All the tiles' histograms are counted at once, in bins that lie one tile after another.
    let first_bins = c.unsqueeze(c.mul(c.iota(DType::I32, Dim::product(&tile_grid))?, LEVELS as f64)?, &[1])?;
    let bins = c.flatten(c.add(by_tile, first_bins)?)?;
    let ones = c.filled(DType::F32, 1.0, c.dims(bins))?;
    let counts = c.segments(ones, bins, Dim::product(&tile_grid) * LEVELS, Reduction::Sum)?;
    let mut counts = c.reshape(counts, [&tile_grid[..], &[LEVELS.into()]].concat())?;

    let area = c.float_size(area)?;
    let limit = c.float("clip_limit", 4.0)?;
    if limit > 0.0 {
        // What is cut off the tallest bins is shared among all.
        let clipped = c.min(counts, c.mul(area, limit / LEVELS as f64)?)?;
        counts = c.add(clipped, c.reduce(Reduction::Mean, c.sub(counts, clipped)?, &[3], true)?)?;
    }
    let cumulative = c.emit(CumSum { axis: 3, exclusive: false, reverse: false }, &[counts])?;
    let at_darkest = c.narrow(cumulative, 3, 0, 1)?;
    let above_darkest = c.sub(area, at_darkest)?;
    let shifted = c.sub(cumulative, at_darkest)?;
    let divisor = c.select(c.equal(above_darkest, 0.0)?, c.scalar(DType::F32, 1.0)?, above_darkest)?;
    c.clamp(c.div(shifted, divisor)?, 0.0, 1.0)
}
