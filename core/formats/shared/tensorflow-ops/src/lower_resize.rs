//! Lowers those of TensorFlow's ops for resizing that no primitive matches. They all give `float32`.

use tensorlathe_builder::{Filter, Outside};
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Dim, Error, Result, ValueId};

pub const RULES: &[(&str, Rule)] = &[
    ("ResizeBicubic", |c| {
        along_both_axes(c, &|x, axis, size| {
            let step = step_between(c, &c.dims(x)[axis], &size)?;
            cubic_by_table(c, x, axis, size, step, c.flag("half_pixel_centers")?)
        })
    }),
    ("ResizeArea", |c| {
        along_both_axes(c, &|x, axis, size| {
            let width = step_between(c, &c.dims(x)[axis], &size)?;
            c.resample_areas(x, axis, size, width)
        })
    }),
    ("ScaleAndTranslate", |c| along_both_axes(c, &|x, axis, size| scale_and_translate(c, x, axis, size))),
];

/// TensorFlow looks the cubic's weights up in a table with this many steps between two pixels.
const TABLE_STEPS: f64 = 1024.0;

/// Resizes the height and then the width of the first input to the sizes in the second.
fn along_both_axes(c: &Cx, resize: &dyn Fn(ValueId, usize, Dim) -> Result<ValueId>) -> Result<ValueId> {
    let sizes = c.sizes_at(1)?;
    ensure!(c.rank(c.x()?) == 4 && sizes.len() == 2, "needs a batch of images and two sizes");
    let mut images = c.cast(c.x()?, DType::F32)?;
    for (axis, size) in (1..).zip(sizes) {
        images = resize(images, axis, size)?;
    }
    Ok(images)
}

/// How far apart in the input two neighbours of the output lie.
fn step_between(c: &Cx, input: &Dim, output: &Dim) -> Result<ValueId> {
    // With aligned corners, the gaps between pixels count instead of the pixels, unless the output has just one.
    let uncounted = if c.flag("align_corners")? { Dim::ONE.is_less(output) } else { Dim::ZERO };
    c.div(c.float_size(input - &uncounted)?, c.float_size((output - &uncounted).greatest(1))?)
}

/// Resizes one axis as `tf.image.resize` does with its bicubic method.
pub fn resize_bicubic(c: &Cx, x: ValueId, axis: usize, size: Dim) -> Result<ValueId> {
    let step = c.div(c.float_size(c.dims(x).remove(axis))?, c.float_size(size.greatest(1))?)?;
    cubic_by_table(c, x, axis, size, step, true)
}

/// Samples an axis with a cubic filter, at `size` positions that are `step` apart and rounded to the table's steps.
///
/// Half-pixel centres also change the filter's coefficient, and how it treats the image's edge.
fn cubic_by_table(
    c: &Cx,
    x: ValueId,
    axis: usize,
    size: Dim,
    step: ValueId,
    has_half_pixel_centers: bool,
) -> Result<ValueId> {
    let pixels = c.iota(DType::F32, size)?;
    let (positions, filter, outside) = if has_half_pixel_centers {
        (c.sub(c.mul(c.add(pixels, 0.5)?, step)?, 0.5)?, Filter::Cubic(-0.5), Outside::Excluded)
    } else {
        (c.mul(pixels, step)?, Filter::Cubic(-0.75), Outside::ReadsEdge)
    };
    let rounded_positions = c.div(c.unary(Unary::Round, c.mul(positions, TABLE_STEPS)?)?, TABLE_STEPS)?;
    c.resample(x, axis, rounded_positions, filter, c.scalar(DType::F32, 1.0)?, outside)
}

/// The point `p` of the input, where the first pixel spans 0 to 1, goes to `p * scale + translation`.
fn scale_and_translate(c: &Cx, x: ValueId, axis: usize, size: Dim) -> Result<ValueId> {
    let filter = match c.text("kernel_type", "lanczos3")?.to_ascii_lowercase().as_str() {
        "lanczos1" => Filter::Lanczos(1.0),
        "lanczos3" => Filter::Lanczos(3.0),
        "lanczos5" => Filter::Lanczos(5.0),
        "gaussian" => Filter::Gaussian,
        "box" => Filter::Box,
        "triangle" => Filter::Triangle,
        "keyscubic" => Filter::Cubic(-0.5),
        "mitchellcubic" => Filter::Mitchell,
        other => bail!("{other} is not a kernel type"),
    };
    // The scale and the translation each have an entry for the height, and one for the width.
    let for_this_axis = |position| Ok::<_, Error>(c.unstack(c.arg(position)?, 0, 2)?[axis - 1]);
    let scale = for_this_axis(2)?;
    ensure!(c.splat(scale).is_none_or(|scale| scale > 0.0), "its scales must be above 0");
    let step = c.div(1.0, scale)?;
    let output_centers = c.add(c.iota(DType::F32, size)?, 0.5)?;
    let centers = c.sub(c.mul(output_centers, step)?, c.mul(step, for_this_axis(3)?)?)?;
    // To keep a shrinking image from aliasing, the filter widens with the step.
    let stretch = if c.int("antialias", 1)? != 0 { c.max(step, 1.0)? } else { c.scalar(DType::F32, 1.0)? };
    let resized = c.resample(x, axis, c.sub(centers, 0.5)?, filter, stretch, Outside::Excluded)?;
    c.fill_outside(resized, axis, centers, c.float_size(c.dims(x).remove(axis))?, 0.0)
}
