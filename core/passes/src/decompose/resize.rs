//! Resizing as gathers, and the test of whether a target's kind of resizing can stand in for another.
//!
//! <https://onnx.ai/onnx/operators/onnx__Resize.html>

use tensorlathe_builder::{Builder, Filter, Outside};
use tensorlathe_ir::prim::{Coordinates, Interpolation, Resize, ResizeAxis, Rounding, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, element_count};

/// Two resizes are compared position by position only up to this length of the result.
const LONGEST_COMPARED: i64 = 1 << 20;
/// Two resizes of a free length by a whole factor up to this are compared at the lengths below.
const LARGEST_COMPARED_FACTOR: i64 = 64;
const SAMPLE_LENGTHS: [i64; 4] = [1, 2, 7, 4099];

/// One term of an interpolation. Both vectors have an element for each position along the resized axis.
struct Tap {
    /// The positions in the input that are read.
    indices: ValueId,
    /// These are not used where there is only one tap.
    weights: ValueId,
}

/// Resizes one axis at a time, as a weighted sum of one gather for each tap.
pub fn resize_by_gathering(b: &Builder, op: &Resize, mut x: ValueId) -> Result<ValueId> {
    for resized in &op.axes {
        let axis = resized.axis;
        let length = &b.dims(x)[axis];
        let taps = match (length.known(), resized.size.known()) {
            (Some(input_length), Some(output_length)) => {
                constant_taps(b, op, resized, input_length as usize, output_length as usize)?
            }
            _ => {
                let coordinates = computed_coordinates(b, op, resized, length)?;
                match op.interpolation {
                    Interpolation::Nearest(rounding) => computed_taps(b, coordinates, Some(rounding), length)?,
                    Interpolation::Linear => computed_taps(b, coordinates, None, length)?,
                    Interpolation::Cubic { a, exclude_outside } => {
                        let outside = if exclude_outside { Outside::Excluded } else { Outside::ReadsEdge };
                        let stretch = b.scalar(DType::F32, 1.0)?;
                        x = b.resample(x, axis, coordinates, Filter::Cubic(a.0.into()), stretch, outside)?;
                        continue;
                    }
                }
            }
        };
        let mut sum = None;
        for Tap { indices, weights } in taps {
            let mut term = b.gather(x, indices, axis, 0)?;
            if op.taps_per_position() > 1 {
                term = b.mul(term, b.lay_along(b.cast(weights, b.dtype(x))?, axis, b.rank(x))?)?;
            }
            sum = Some(match sum {
                Some(earlier_terms) => b.add(earlier_terms, term)?,
                None => term,
            });
        }
        x = sum.unwrap_or(x);
    }
    Ok(x)
}

fn constant_taps(
    b: &Builder,
    op: &Resize,
    resized: &ResizeAxis,
    input_length: usize,
    output_length: usize,
) -> Result<Vec<Tap>> {
    let tap_count = op.taps_per_position();
    // This refuses a table that is past the limit on a tensor's size.
    element_count(DType::I64, &[tap_count, output_length])?;
    let table = op.taps(input_length, output_length, resized.scale);
    let mut taps = Vec::new();
    for tap in 0..tap_count {
        let column = table.iter().skip(tap).step_by(tap_count);
        let (indices, weights): (Vec<i32>, Vec<f32>) = column.map(|&(index, weight)| (index as i32, weight)).unzip();
        let indices = b.constant(Tensor::new(&[output_length], indices)?);
        let weights = b.constant(Tensor::new(&[output_length], weights)?);
        taps.push(Tap { indices, weights });
    }
    Ok(taps)
}

/// Where in the input each position of the output lies. With free sizes, the graph itself must compute that.
fn computed_coordinates(b: &Builder, op: &Resize, resized: &ResizeAxis, length: &Dim) -> Result<ValueId> {
    let float = |size: Dim| b.cast(b.sizes(DType::I32, &[], vec![size])?, DType::F32);
    let input_length = float(length.clone())?;
    let output_length = float(resized.size.clone())?;
    let last_index = float(length - 1)?;
    let positions = b.iota(DType::F32, resized.size.clone())?;
    let output_gaps = float((&resized.size - 1).greatest(1))?;

    let to_input_scale = |positions| match resized.scale {
        None if op.multiplies => b.mul(positions, b.div(input_length, output_length)?),
        None => b.div(positions, b.div(output_length, input_length)?),
        Some(scale) => b.div(positions, f64::from(scale.0)),
    };
    let centres = || to_input_scale(b.add(positions, 0.5)?);
    Ok(match op.coordinates {
        Coordinates::Asymmetric => to_input_scale(positions)?,
        Coordinates::Centers => centres()?,
        Coordinates::HalfPixel => b.sub(centres()?, 0.5)?,
        // The factor is 0 for an output of one position, and otherwise 1.
        Coordinates::PytorchHalfPixel => b.mul(b.sub(centres()?, 0.5)?, float((&resized.size - 1).least(1))?)?,
        Coordinates::AlignCorners if op.multiplies => b.mul(positions, b.div(last_index, output_gaps)?)?,
        Coordinates::AlignCorners => b.div(b.mul(positions, last_index)?, output_gaps)?,
    })
}

/// The nearest element to each coordinate, by a `rounding`, or else the two on both sides of it.
fn computed_taps(b: &Builder, coordinates: ValueId, rounding: Option<Rounding>, length: &Dim) -> Result<Vec<Tap>> {
    let last_index = b.float_size(length - 1)?;
    let indices_by = |rounding: Unary, shift: f64| {
        let rounded = b.unary(rounding, b.add(coordinates, shift)?)?;
        b.cast(b.clamp(rounded, 0.0, last_index)?, DType::I32)
    };
    let fractions = b.sub(coordinates, b.unary(Unary::Floor, coordinates)?)?;
    Ok(match rounding {
        Some(rounding) => {
            let indices = match rounding {
                Rounding::Floor => indices_by(Unary::Floor, 0.0)?,
                Rounding::Ceil => indices_by(Unary::Ceil, 0.0)?,
                Rounding::HalfDown => indices_by(Unary::Ceil, -0.5)?,
                Rounding::HalfUp => indices_by(Unary::Floor, 0.5)?,
            };
            vec![Tap { indices, weights: coordinates }]
        }
        None => vec![
            Tap { indices: indices_by(Unary::Floor, 0.0)?, weights: b.sub(1.0, fractions)? },
            Tap { indices: indices_by(Unary::Ceil, 0.0)?, weights: fractions },
        ],
    })
}

/// Whether two resizes of a tensor of `dims` are sure to read the same elements with the same weights.
pub fn resizes_agree(first: &Resize, second: &Resize, dims: &[Dim]) -> bool {
    // Multiplying or dividing differs by a rounding error, which matters only where it can pick another element.
    let is_continuous = !matches!(first.interpolation, Interpolation::Nearest(_));
    let has_same_formula = first.interpolation == second.interpolation
        && first.coordinates == second.coordinates
        && (is_continuous || first.multiplies == second.multiplies);

    first.axes.iter().zip(&second.axes).all(|(first_axis, second_axis)| {
        if has_same_formula && first_axis.scale == second_axis.scale {
            return true;
        }
        let agree_at = |input_length: i64, output_length: i64| {
            let taps = |op: &Resize, scale| op.taps(input_length as usize, output_length as usize, scale);
            output_length <= LONGEST_COMPARED && taps(first, first_axis.scale) == taps(second, second_axis.scale)
        };
        let input_length = &dims[first_axis.axis];
        let output_length = &first_axis.size;
        if let (Some(input_length), Some(output_length)) = (input_length.known(), output_length.known()) {
            return agree_at(input_length, output_length);
        }
        let Some(factor) = (output_length / input_length).known() else { return false };
        input_length * factor == *output_length
            && factor <= LARGEST_COMPARED_FACTOR
            && first.coordinates != Coordinates::AlignCorners
            && SAMPLE_LENGTHS.iter().all(|&length| agree_at(length, length * factor))
    })
}
