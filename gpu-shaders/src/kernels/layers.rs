//! Attention and recurrent layers.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::Cell;
use tensorlathe_runtime::{DeviceTensor, View, collapse};

use super::{MOST_TURNS, dense, movement, steps_of};
use crate::Tuning;
use crate::device::Device;
use crate::memory::{layout_of, viewed};
use crate::shader::{Access, Shader, WORK_OF_A_LOAD, WORKGROUP, wgsl};

/// Defines `name_head(head)` and `p.name_step`, for a view of `[batch, heads, positions, …]`, in units of `size`.
fn by_heads(shader: Shader, name: &str, view: &View, size: isize) -> Shader {
    let strides = view.strides[..2].iter().map(|stride| stride / size).collect();
    let heads = View { shape: view.shape[..2].to_vec(), strides, offset: view.offset / size as usize };
    let shader = shader.view(&format!("{name}_head"), &collapse(vec![heads])[0]);
    shader.param(format_args!("{name}_step"), view.strides[2] / size)
}

pub fn attention(gpu: &Device, scale: f32, x: &[DeviceTensor], shape: &[usize]) -> Option<DeviceTensor> {
    let (&[batch, heads, queries, width], &[_, _, keys, depth]) = (shape, &x[1].shape[..]) else { return None };
    if !(width.is_multiple_of(4) && depth.is_multiple_of(4)) || (gpu.is_software && keys > MOST_TURNS) {
        return None;
    }
    // A real GPU needs many invocations. A software one needs few loads, so it takes queries in pairs.
    let (sharers, tile) = if gpu.tuning == Tuning::Hardware { (8, 1) } else { (1, 1 + usize::from(depth <= 64)) };
    let products: Vec<String> = (0..depth / 4).map(|at| format!("q$q_{at} * k{at}")).collect();
    let mut shader = Shader::new(wgsl!("attention"))
        .with(wgsl!("exp_below"))
        .work((keys.div_ceil(sharers) * (depth + width)).saturating_mul(tile + WORK_OF_A_LOAD / 4))
        .flag("together", sharers > 1)
        .flag("bias", x.len() == 4)
        .set("products", products.join(" + "))
        .set("sharers", sharers)
        .set("tile", tile)
        .set("vectors", width / 4)
        .repeat("$q", tile)
        .repeat("$d", depth / 4)
        .repeat("$v", width / 4);
    for (name, x) in ["queries", "keys", "values"].into_iter().zip(x) {
        let has_vectors = steps_of(&layout_of(x).1).all(|step| step % 4 == 0);
        let (base, view) = layout_of(&if has_vectors { x.clone() } else { dense(gpu, x)? });
        shader = by_heads(shader, name, &view, 4).input(name, "vec4f", &base);
    }
    if let Some((base, view)) = x.get(3).map(layout_of) {
        let view = view.spread(&[batch, heads, queries, keys]);
        shader = by_heads(shader, "bias", &view, 1).param("bias_key", view.strides[3]).input("bias", "f32", &base);
    }
    let out = gpu.allocate(DType::F32, shape)?;
    let tiles = queries.div_ceil(tile);
    let shader = shader.float("scale", scale).param("heads", heads).param("all_heads", batch * heads);
    let shader = shader.param("queries", queries).param("keys", keys).param("tiles", tiles).output("vec4f", &out);
    gpu.dispatch((batch * heads * tiles * sharers).div_ceil(WORKGROUP), shader)?;
    let strides = [queries * heads * width, width, heads * width, 1].map(|stride| stride as isize).to_vec();
    Some(viewed(out, View { shape: shape.to_vec(), strides, offset: 0 }))
}

/// A dispatch for each step, or two for a GRU whose reset gate comes before the candidate's weights.
pub fn recurrence(gpu: &Device, cell: Cell, x: &[DeviceTensor], shape: &[usize]) -> Option<Vec<DeviceTensor>> {
    let (&[time, batch, units], x) = (shape, x.iter().map(|own| dense(gpu, own)).collect::<Option<Vec<_>>>()?) else {
        return None;
    };
    let out = gpu.allocate(DType::F32, &[time + 1, batch, units])?;
    let kept = gpu.allocate(DType::F32, &shape[1..])?;
    movement::copy(gpu, &x[2], View::dense(&shape[1..]), &out)?;
    let (phases, clip): (&[&str], _) = match cell {
        Cell::Lstm { clip } => (&["lstm"], clip.0),
        Cell::Gru { resets_after: true } => (&["reset_after"], 0.0),
        Cell::Gru { resets_after: false } => (&["reset", "reset_output"], 0.0),
    };
    let is_lstm = phases == ["lstm"];
    let gates = x[0].shape[2] / units;
    if is_lstm {
        movement::copy(gpu, &x[3], View::dense(&shape[1..]), &kept)?;
    }
    for (step, &phase) in (0..time).flat_map(|step| phases.iter().map(move |phase| (step, phase))) {
        let shader = Shader::new(wgsl!("recurrence")).with(wgsl!("functions")).with(wgsl!("division"));
        let shader = ["lstm", "reset", "reset_output", "reset_after"]
            .into_iter()
            .fold(shader, |shader, name| shader.flag(name, name == phase))
            .flag("gru", phase.starts_with("reset_"))
            .work(units * gates * WORK_OF_A_LOAD)
            .set("gates", gates)
            .repeat("$g", gates)
            .param("units", units)
            .param("step", step)
            .float("clip", clip)
            .input("inputs", "f32", &x[0])
            .input("weights", "f32", &x[1])
            .output("f32", &out);
        let shader = match phase {
            "reset_after" => shader.input("late_bias", "f32", &x[3]),
            _ => shader.buffer(Access::ReadWrite, "kept", "f32", &kept),
        };
        gpu.for_each(batch * units, shader)?;
    }
    let from =
        |step: usize, shape: &[usize]| viewed(out.clone(), View { offset: step * batch * units, ..View::dense(shape) });
    Some([from(1, shape), from(time, &shape[1..])].into_iter().chain(is_lstm.then_some(kept)).collect())
}
