//! Lowers ONNX's ops for transformers.

use tensorlathe_builder::transformer_formulas::attention_stages;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Attention, AttentionOperands, Binary, CacheWrite, Float, PadMode, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

pub const RULES: &[(&str, Rule)] = &[
    ("RotaryEmbedding", |c| rotary(c, [c.arg(1)?, c.arg(2)?], c.optional(3))),
    ("TensorScatter", tensor_scatter),
    ("GroupedMatMul", grouped_matmul),
    ("GeGLU", |c| {
        let gelu = if c.text("approximate", "none")? == "tanh" { Unary::GeluTanh } else { Unary::Gelu };
        c.mul(c.apply(gelu)?, c.arg(1)?)
    }),
    ("SwiGLU", |c| c.mul(c.mul(c.x()?, c.unary(Unary::Sigmoid, c.mul(c.x()?, c.float("alpha", 1.0)?)?)?)?, c.arg(1)?)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("Attention", attention)];

/// Splits keys or values into heads, and appends them to those of earlier steps.
pub fn append_to_past(c: &Cx, past: Option<ValueId>, new: ValueId, heads: i64) -> Result<ValueId> {
    let mut parts = Vec::from_iter(past);
    parts.push(c.split_heads(new, heads)?);
    c.concat(&parts, 2)
}

/// The queries, and the node's `scale` or else the usual one.
pub fn scaled(c: &Cx, queries: ValueId) -> Result<(ValueId, Float)> {
    match c.float("scale", 0.0)? {
        0.0 => c.with_usual_scale(queries),
        scale => Ok((queries, Float(scale as f32))),
    }
}

pub fn soft_cap(c: &Cx) -> Result<Option<Float>> {
    let cap = c.float("softcap", 0.0)?;
    Ok((cap > 0.0).then_some(Float(cap as f32)))
}

/// How far a window reaches. A negative number stands for no limit, and a huge one is as good as none.
pub fn reach(keys: i64) -> Option<u32> {
    keys.try_into().ok()
}

/// A size as an `int32` scalar.
fn scalar_size(c: &Cx, size: Dim) -> Result<ValueId> {
    c.sizes(DType::I32, &[], vec![size])
}

/// Multiplies each row by the matrices that its indices pick, and adds their biases.
fn grouped_matmul(c: &Cx) -> Result<ValueId> {
    let picked = |position| c.gather(c.arg(position)?, c.arg(2)?, 0, 0);
    let rows = c.unsqueeze(c.x()?, &[1, 2])?;
    let product = c.matmul_transposed((rows, false), (picked(1)?, c.flag("transB")?))?;
    let product = c.squeeze(product, &[2])?;
    if c.optional(3).is_some() { c.add(product, picked(3)?) } else { Ok(product) }
}

/// Gives the output, the keys and the values with their past, and the scores at the stage that the node asks for.
///
/// <https://onnx.ai/onnx/operators/onnx__Attention.html>
fn attention(c: &Cx) -> Result<Vec<ValueId>> {
    let (queries, scale) = scaled(c, c.split_heads(c.x()?, c.int("q_num_heads", 0)?)?)?;
    let key_heads = c.int("kv_num_heads", 0)?;
    let keys = append_to_past(c, c.optional(4), c.arg(1)?, key_heads)?;
    let values = append_to_past(c, c.optional(5), c.arg(2)?, key_heads)?;
    let dtype = c.dtype(queries);
    // The values may be of another type than the queries. The softmax is computed in at least `float32` in any case.
    let common_dtype = if c.dtype(values) == dtype || dtype == DType::F64 { dtype } else { DType::F32 };
    c.attr("softmax_precision");
    let [common_queries, common_keys, common_values] = [queries, keys, values].map(|x| c.cast(x, common_dtype));

    let mut operands = AttentionOperands::new(common_queries?, common_keys?, common_values?);
    operands.mask = c.optional(3).map(|mask| padded_mask(c, mask, &c.dims(keys)[2])).transpose()?;
    operands.lengths = c.optional(6).map(|lengths| c.for_each_sequence(lengths)).transpose()?;
    operands.offsets = match (c.optional(4), operands.lengths) {
        (Some(past), _) => Some(c.for_all_sequences(&c.dims(past)[2])?),
        (None, Some(lengths)) => Some(c.sub(lengths, c.for_all_sequences(&c.dims(queries)[2])?)?),
        (None, None) => None,
    };
    let right_window = c.int("right_window_size", -1)?;
    let op = Attention {
        scale,
        soft_cap: soft_cap(c)?,
        behind: reach(c.int("left_window_size", -1)?),
        ahead: reach(if c.flag("is_causal")? { 0 } else { right_window }),
        zeroes_blind_queries: true,
        ..Attention::default()
    };

    let output = c.cast(c.attention(op.clone(), operands)?, dtype)?;
    let mut outputs = vec![if c.rank(c.x()?) == 3 { c.merge_heads(output)? } else { output }, keys, values];
    let output_mode = c.int("qk_matmul_output_mode", 0)?;
    if c.node.outputs.len() > outputs.len() {
        let stages = attention_stages(c, op, operands)?;
        let stages = [stages.products, stages.capped, stages.masked, stages.weights];
        let Some(&stage) = stages.get(output_mode as usize) else { bail!("it has no such output mode") };
        outputs.push(c.cast(stage, dtype)?);
    }
    Ok(outputs)
}

/// A mask with four axes, which also hides the keys that lie past the end of the given one.
fn padded_mask(c: &Cx, mask: ValueId, key_count: &Dim) -> Result<ValueId> {
    ensure!(c.rank(mask) <= 4, "its mask {} has too many axes", c.ty(mask));
    let mask = c.with_rank(mask, 4)?;
    let dtype = c.dtype(mask);
    let mask = if dtype.is_integer() { c.cast(mask, DType::F32)? } else { mask };
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); 4];
    pads[3].1 = (key_count - &c.dims(mask)[3]).greatest(0);
    let fill = c.scalar(c.dtype(mask), if dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY })?;
    c.pad(mask, pads, PadMode::Constant, Some(fill))
}

/// Rotates pairs of features. `positions` picks rows of the tables. Features beyond the tables' width stay as they are.
pub fn rotary(c: &Cx, [cos, sin]: [ValueId; 2], positions: Option<ValueId>) -> Result<ValueId> {
    let features = c.dims(c.x()?).pop().unwrap_or(Dim::ONE);
    let pair_count = c.dims(cos).pop().unwrap_or(Dim::ONE);
    // ONNX Runtime takes wider tables, and then reads them as if they had been reshaped.
    if let rotated_width @ 1.. = c.int("rotary_embedding_dim", 0)?
        && (&pair_count * 2).differs(&rotated_width.into())
    {
        unsupported!("tables of {pair_count} pairs are not supported for rotating {rotated_width} features");
    }
    let heads = match c.int("num_heads", 0)? {
        heads @ 1.. => heads,
        _ => (features / (&pair_count * 2)).known().unwrap_or(0),
    };
    let x = c.split_heads(c.x()?, heads)?;
    let interleaved = c.flag("interleaved")?;
    let rotated = match positions {
        Some(positions) => c.rotate_by_position(x, [cos, sin], positions, interleaved)?,
        None => c.rotary(x, [c.unsqueeze(cos, &[1])?, c.unsqueeze(sin, &[1])?], interleaved)?,
    };
    if c.rank(c.x()?) == 3 { c.merge_heads(rotated) } else { Ok(rotated) }
}

/// <https://onnx.ai/onnx/operators/onnx__TensorScatter.html>
fn tensor_scatter(c: &Cx) -> Result<ValueId> {
    let cache = c.x()?;
    let axis = c.axis(cache, c.int("axis", -2)?)?;
    let starts = c.optional(2).map_or_else(|| c.for_all_sequences(0), |starts| c.for_each_sequence(starts))?;
    if c.text("mode", "linear")? == "circular" {
        return write_around(c, cache, c.arg(1)?, starts, axis);
    }
    c.emit(CacheWrite { axis, grows_to: None }, &[cache, c.arg(1)?, starts])
}

/// Writes an update into a cache that is a ring. Each position looks up the element of the update that lands on it.
fn write_around(c: &Cx, cache: ValueId, update: ValueId, starts: ValueId, axis: usize) -> Result<ValueId> {
    let rank = c.rank(cache);
    let cache = c.move_axis(cache, axis, 1)?;
    let update = c.move_axis(update, axis, 1)?;
    let cache_dims = c.dims(cache);
    let starts = c.unsqueeze(c.broadcast_to(starts, cache_dims[..1].to_vec())?, &[1])?;
    let distances = c.sub(c.iota(DType::I32, cache_dims[1].clone())?, starts)?;
    let sources = c.binary(Binary::FloorMod, distances, scalar_size(c, cache_dims[1].clone())?)?;
    let last_source = c.sub(scalar_size(c, c.dims(update).remove(1))?, 1.0)?;
    let clamped = c.clamp(sources, 0.0, last_source)?;
    let is_updated = c.lay_along(c.equal(clamped, sources)?, 0, rank)?;
    let updated = c.select(is_updated, c.gather(update, clamped, 1, 1)?, cache)?;
    c.move_axis(updated, 1, axis)
}
