//! Lowers the quantize and dequantize ops of PT2E, and the fake quantization of training. They keep their scales.
//!
//! <https://docs.pytorch.org/ao/stable/pt2e_quantization/index.html>

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Dequantize, Quantize, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;

pub const RULES: &[(&str, Rule)] = &[
    (
        "quantized_decomposed.quantize_per_tensor quantized_decomposed.quantize_per_channel \
         quantized_decomposed.quantize_per_token quantized_decomposed.quantize_per_channel_group",
        |c| {
            c.ignore(&["dtype"]);
            let levels = Levels::of(c, c.result_dtype()?)?;
            c.reshape(levels.quantize(c, in_groups(c)?)?, c.dims(c.x()?))
        },
    ),
    (
        "quantized_decomposed.dequantize_per_tensor quantized_decomposed.dequantize_per_channel \
         quantized_decomposed.dequantize_per_token quantized_decomposed.dequantize_per_channel_group",
        |c| {
            c.ignore(&["quant_min", "quant_max", "dtype", "out_dtype", "output_dtype"]);
            let levels = Levels::of(c, c.dtype(c.x()?))?;
            c.reshape(levels.dequantize(c, in_groups(c)?)?, c.dims(c.x()?))
        },
    ),
    (
        "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine fake_quantize_per_tensor_affine_cachemask \
         fake_quantize_per_channel_affine_cachemask quantized_decomposed.fake_quant_per_channel",
        fake_quantize,
    ),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("quantized_decomposed.choose_qparams", choose_levels)];

/// The input. If groups of its elements have a scale each, those groups are its rows.
fn in_groups(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    if !c.get("group_size").is_given() {
        return Ok(x);
    }
    let dims = c.dims(x);
    let size = dims[c.axis(x, -1)?].least(c.get("group_size").int()?).greatest(1);
    c.reshape(x, vec![Dim::product(&dims) / &size, size])
}

/// Scales and zero points, in a shape that broadcasts to that of [`in_groups`].
struct Levels {
    scale: ValueId,
    zero_point: ValueId,
    bits: usize,
}

impl Levels {
    fn of(c: &Cx, dtype: DType) -> Result<Self> {
        if !dtype.is_integer() || dtype.size() > 4 {
            unsupported!("{dtype} is not supported as a quantized type");
        }
        let named = |one: &'static str, many: &'static str| if c.get(one).is_given() { one } else { many };
        let x = in_groups(c)?;
        let placed = |values: ValueId| {
            if c.get("axis").is_given() {
                c.lay_along(c.flatten(values)?, c.axis(x, c.get("axis").int()?)?, c.rank(x))
            } else if c.get("group_size").is_given() {
                c.lay_along(c.flatten(values)?, 0, 2)
            } else if c.ty(values).count() == Some(1) {
                c.reshape(values, vec![Dim::ONE; c.rank(x)])
            } else {
                c.with_rank(values, c.rank(x))
            }
        };
        let scale = placed(c.get(named("scale", "scales")).tensor_as(DType::F32)?)?;
        let zero_point = c.get(named("zero_point", "zero_points")).or(0).tensor_as(dtype)?;
        Ok(Self { scale, zero_point: c.spread(placed(zero_point)?, c.dims(scale))?, bits: 8 * dtype.size() })
    }

    /// The primitive clamps to its type's range. A narrower one is applied to the floats.
    fn quantize(&self, c: &Cx, x: ValueId) -> Result<ValueId> {
        let op = Quantize { bits: self.bits };
        let (lowest, highest) = op.bounds(c.dtype(self.zero_point));
        let least = c.get("quant_min").int()?;
        let greatest = c.get("quant_max").int()?;
        let mut x = c.cast(x, DType::F32)?;
        if least > lowest {
            x = c.max(x, c.real(least, self.scale, self.zero_point)?)?;
        }
        if greatest < highest {
            x = c.min(x, c.real(greatest, self.scale, self.zero_point)?)?;
        }
        c.emit(op, &[x, self.scale, self.zero_point])
    }

    fn dequantize(&self, c: &Cx, integers: ValueId) -> Result<ValueId> {
        c.emit(Dequantize { bits: self.bits }, &[integers, self.scale, self.zero_point])
    }
}

/// Goes through the narrowest type that holds the node's range.
fn fake_quantize(c: &Cx) -> Result<ValueId> {
    if c.optional_tensor("zero_point")?.is_some_and(|zero_point| c.dtype(zero_point).is_float()) {
        unsupported!("zero points that are floats are not supported");
    }
    let least = c.get("quant_min").float()?;
    let greatest = c.get("quant_max").float()?;
    let holds_range = |dtype: &DType| {
        let (lowest, highest) = dtype.range();
        lowest <= least && greatest <= highest
    };
    let dtype = [DType::I8, DType::U8, DType::I16].into_iter().find(holds_range).unwrap_or(DType::I32);
    let levels = Levels::of(c, dtype)?;
    levels.dequantize(c, levels.quantize(c, c.x()?)?)
}

/// The scale and the zero point that cover the input's range and 0, for dynamic quantization.
fn choose_levels(c: &Cx) -> Result<Vec<ValueId>> {
    c.ignore(&["dtype"]);
    let elements = c.flatten(c.cast(c.x()?, DType::F32)?)?;
    let low = c.min(c.reduce(Reduction::Min, elements, &[0], true)?, 0.0)?;
    let high = c.max(c.reduce(Reduction::Max, elements, &[0], true)?, 0.0)?;
    let least = c.get("quant_min").float()?;
    let greatest = c.get("quant_max").float()?;
    let scale = c.max(c.div(c.sub(high, low)?, greatest - least)?, c.get("eps").float()?)?;
    let zero_point = c.sub(least, c.unary(Unary::Round, c.div(low, scale)?)?)?;
    Ok(vec![scale, c.clamp(zero_point, least, greatest)?])
}
