//! Lowers the small fused ops that ONNX Runtime's exporter puts around a linear attention, and into the layers of a
//! model that also reads pictures.
//!
//! <https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md>

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::lower_attention::rotary;

pub const RULES: &[(&str, Rule)] = &[
    ("com.microsoft.GatedAdd", |c| {
        if c.optional(3).is_some() {
            unsupported!("a gate that is projected first is not supported");
        }
        c.add(c.x()?, c.mul(c.arg(1)?, c.arg(2)?)?)
    }),
    ("com.microsoft.ScaledSiLU", |c| {
        let alpha = c.scalar(DType::F32, c.float("alpha", 1.0)?)?;
        c.silu(c.precisely(c.x()?, |x| c.mul(x, c.cast(c.optional(1).unwrap_or(alpha), c.dtype(x))?))?)
    }),
    ("com.microsoft.GatedRMSNorm", gated_rms_norm),
    ("com.microsoft.MRotaryEmbedding", multimodal_rotary),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("com.microsoft.LinearAttentionGate", |c| {
    let decay = c.precisely(c.x()?, |x| c.mul(c.softplus(c.add(x, c.arg(1)?)?)?, c.arg(2)?))?;
    let update_rate = c.optional(3).map(|x| c.unary(Unary::Sigmoid, x)).transpose()?;
    Ok([decay].into_iter().chain(update_rate).collect())
})];

/// Normalises each run of as many features as the scale has, and multiplies by a gate.
fn gated_rms_norm(c: &Cx) -> Result<ValueId> {
    let [width] = &c.dims(c.arg(1)?)[..] else { bail!("its scale must be a vector") };
    let epsilon = c.float("epsilon", 1e-5)?;
    c.precisely(c.x()?, |x| {
        let mut dims = c.dims(x);
        let features = dims.pop().unwrap_or(Dim::ONE);
        dims.extend([features / width, width.clone()]);
        let normalized = c.rms_norm(c.reshape(x, dims)?, Some(c.cast(c.arg(1)?, c.dtype(x))?), epsilon)?;
        let gate = c.cast(c.arg(2)?, c.dtype(x))?;
        let gate = match c.text("activation", "silu")? {
            "silu" | "swish" => c.silu(gate)?,
            "sigmoid" => c.unary(Unary::Sigmoid, gate)?,
            other => unsupported!("the gate's activation {other} is not supported"),
        };
        c.mul(c.reshape(normalized, c.dims(x))?, gate)
    })
}

/// A token has a position in time, in height and in width, and each pair of features is rotated by one of those.
fn multimodal_rotary(c: &Cx) -> Result<ValueId> {
    const MOST_PAIRS: i64 = 1 << 16;
    let sections = c.ints("mrope_section")?.unwrap_or_default();
    let [times @ 0..MOST_PAIRS, heights @ 0..MOST_PAIRS, widths @ 0..MOST_PAIRS] = sections[..] else {
        bail!("it needs the sizes of three sections")
    };
    let pair_count = times + heights + widths;
    let takes_turns = c.flag("mrope_layout")?;
    let stream_of = |pair: i64| match pair % 3 {
        _ if !takes_turns => i64::from(pair >= times) + i64::from(pair >= times + heights),
        1 if pair < 3 * heights => 1,
        2 if pair < 3 * widths => 2,
        _ => 0,
    };
    c.attr("is_packed_batching");
    let scale = c.float("scale", 1.0)?;
    let picked_from = |table: ValueId| {
        let rows = c.gather(table, c.arg(1)?, 0, 0)?;
        let streams = c.unstack(rows, 0, 3)?;
        let mut picked = streams[0];
        for stream in [1, 2] {
            let flags = (0..pair_count).map(|pair| i64::from(stream_of(pair) == stream)).collect();
            let is_of_stream = c.constant(Tensor::from_ints(DType::Bool, &[pair_count as usize], flags)?);
            picked = c.select(is_of_stream, streams[stream as usize], picked)?;
        }
        if scale == 1.0 { Ok(picked) } else { c.mul(picked, scale) }
    };
    rotary(c, [picked_from(c.arg(2)?)?, picked_from(c.arg(3)?)?], None)
}
