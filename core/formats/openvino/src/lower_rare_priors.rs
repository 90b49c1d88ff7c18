//! Lowers OpenVINO's ops that come before a detector's suppression: SSD's prior boxes, and YOLO's activations.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, limits};

use crate::settings::{floats, ints, is_on};

pub const RULES: &[(&str, Rule)] = &[("PriorBox", prior_box), ("PriorBoxClustered", clustered), ("RegionYolo", region)];

/// Aspect ratios that are closer than this count as one.
const RATIO_TOLERANCE: f32 = 1e-6;
/// The most sizes or ratios that a node may list. Real ones have a handful.
const MOST_SHAPES: usize = limits::NESTING;

/// The corners of boxes of each width and height in `shapes`, around the centre of each cell of a grid, and then their
/// variances. `steps` are a cell's width and height in pixels, or 0 for the image's share.
fn priors(c: &Cx, shapes: &[[f32; 2]], steps: [f64; 2], offset: f64) -> Result<ValueId> {
    let ([rows, columns], [height, width]) = (&c.sizes_at(0)?[..], &c.sizes_at(1)?[..]) else {
        bail!("it needs the height and the width of its grid, and of the image")
    };
    let mut starts = Vec::new();
    let mut ends = Vec::new();
    for (side, (cells, pixels)) in [(columns, width), (rows, height)].into_iter().enumerate() {
        let pixels = c.float_size(pixels)?;
        let step =
            if steps == [0.0; 2] { c.div(pixels, c.float_size(cells)?)? } else { c.scalar(DType::F32, steps[side])? };
        let centres = c.lay_along(c.mul(c.add(c.iota(DType::F32, cells.clone())?, offset)?, step)?, 1 - side, 3)?;
        let halves = c.constant(Tensor::new(&[shapes.len()], shapes.iter().map(|shape| shape[side] / 2.0).collect())?);
        let everywhere =
            |edges| c.broadcast_to(c.div(edges, pixels)?, vec![rows.clone(), columns.clone(), shapes.len().into()]);
        starts.push(everywhere(c.sub(centres, halves)?)?);
        ends.push(everywhere(c.add(centres, halves)?)?);
    }
    let corners = c.stack(&[starts, ends].concat(), 3)?;
    let corners = if c.flag("clip")? { c.clamp(corners, 0.0, 1.0)? } else { corners };
    let variances = Some(floats(c, "variance")?).filter(|given| !given.is_empty()).unwrap_or(vec![0.1]);
    let variances = c.broadcast_to(c.constant(Tensor::new(&[variances.len()], variances)?), c.dims(corners))?;
    c.stack(&[c.flatten(corners)?, c.flatten(variances)?], 0)
}

fn prior_box(c: &Cx) -> Result<ValueId> {
    let mut has_fixed_boxes = false;
    for name in ["fixed_size", "fixed_ratio", "density"] {
        has_fixed_boxes |= !floats(c, name)?.is_empty();
    }
    if has_fixed_boxes || !is_on(c, "scale_all_sizes")? {
        unsupported!("fixed sizes, densities and sizes that are not all scaled are not supported");
    }
    let least_sizes = floats(c, "min_size")?;
    let most_sizes = floats(c, "max_size")?;
    let listed_ratios = floats(c, "aspect_ratio")?;
    ensure_limit!(
        least_sizes.len().max(listed_ratios.len()) <= MOST_SHAPES,
        "it lists more than {MOST_SHAPES} sizes or ratios"
    );
    let flips = c.flag("flip")?;
    let mut ratios = vec![1.0_f32];
    for ratio in listed_ratios {
        if ratios.iter().all(|known| (known - ratio).abs() >= RATIO_TOLERANCE) {
            ratios.push(ratio);
            ratios.extend(flips.then_some(ratio.recip()));
        }
    }
    let has_squares_first = is_on(c, "min_max_aspect_ratios_order")?;
    let mut shapes = Vec::new();
    for (index, size) in least_sizes.into_iter().enumerate() {
        let first = shapes.len();
        shapes.extend(ratios.iter().map(|ratio| [size * ratio.sqrt(), size / ratio.sqrt()]));
        if let Some(most) = most_sizes.get(index) {
            shapes.insert(if has_squares_first { first + 1 } else { shapes.len() }, [(size * most).sqrt(); 2]);
        }
    }
    let step = c.float("step", 0.0)?;
    let offset = c.float("offset", 0.0)?;
    priors(c, &shapes, [step; 2], if step == 0.0 { 0.5 } else { offset })
}

fn clustered(c: &Cx) -> Result<ValueId> {
    let sides = floats(c, "width")?.into_iter().zip(floats(c, "height")?);
    let shapes: Vec<[f32; 2]> = sides.map(|(width, height)| [width, height]).collect();
    let common_step = c.float("step", 0.0)?;
    let steps =
        [c.float("step_w", 0.0)?, c.float("step_h", 0.0)?].map(|step| if step == 0.0 { common_step } else { step });
    priors(c, &shapes, steps, c.float("offset", 0.0)?)
}

/// Each region's channels are a box, its objectness and its classes. The centre and the objectness get a sigmoid. The
/// classes get one too in YOLOv3, and a softmax in YOLOv2, whose result is also flattened.
fn region(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let mut dims = c.dims(x);
    let [batch, _, height, width] = &dims[..] else { bail!("its input must have 4 axes") };
    let has_softmax = is_on(c, "do_softmax")?;
    let all_regions = Dim::from(c.required_int("num")?);
    let masked_regions = Dim::from(ints(c, "mask")?.len());
    let sizes = [2.into(), Dim::from(c.required_int("coords")?) - 2, Dim::ONE, c.required_int("classes")?.into()];
    let regions = if has_softmax { all_regions } else { masked_regions };
    let entries = c.reshape(x, vec![batch.clone(), regions, Dim::sum(sizes.clone()), height * width])?;
    let [centre, extent, objectness, classes] = c.split(entries, 2, &sizes)?[..] else {
        bail!("its regions are incomplete")
    };
    let sigmoid = |x| c.unary(Unary::Sigmoid, x);
    let classes = if has_softmax { c.softmax(classes, 2, false)? } else { sigmoid(classes)? };
    let activated = c.concat(&[sigmoid(centre)?, extent, sigmoid(objectness)?, classes], 2)?;
    let first = c.int("axis", 1)?;
    let last = c.int("end_axis", 3)?;
    if has_softmax {
        let merged = c.axis(x, first)?..c.axis(x, last)? + 1;
        let Some(size) = dims.get(merged.clone()).map(Dim::product) else { bail!("its last axis is before its first") };
        dims.splice(merged, [size]);
    }
    c.reshape(activated, dims)
}
