//! Scaled dot-product attention, in one dispatch.

use tensorlathe_ir::DType;
use tensorlathe_runtime::{DeviceTensor, View, collapse};

use super::MOST_TURNS;
use super::alignment::rows_start_at_vectors;
use super::movement::dense;
use crate::device::memory::{layout_of, viewed};
use crate::device::{Device, Tuning};
use crate::shader::{Shader, WORK_OF_A_LOAD, WORKGROUP_SIZE, wgsl};

/// A software adapter takes queries in pairs up to this depth.
const DEEPEST_PAIRED_QUERY: usize = 64;

/// How the work is divided among invocations.
#[derive(Clone, Copy)]
struct Tiling {
    /// The queries in a tile.
    queries: usize,
    /// The invocations that take a tile together, each with a part of the keys.
    sharers: usize,
}

impl Tiling {
    /// A real GPU needs many invocations. A software one needs few loads, so it takes queries in pairs.
    fn choose(tuning: Tuning, depth: usize) -> Self {
        match tuning {
            Tuning::Hardware => Self { queries: 1, sharers: 8 },
            Tuning::Software if depth <= DEEPEST_PAIRED_QUERY => Self { queries: 2, sharers: 1 },
            Tuning::Software => Self { queries: 1, sharers: 1 },
        }
    }
}

/// The operands are the queries, the keys and the values, each `[batch, heads, positions, …]`, and maybe a bias for the
/// scores. `shape` is the result's.
pub fn launch(device: &Device, scale: f32, x: &[DeviceTensor], shape: &[usize]) -> Option<DeviceTensor> {
    let &[batch, heads, queries, width] = shape else { return None };
    let &[_, _, keys, depth] = &x[1].shape[..] else { return None };
    let is_whole_vectors = width.is_multiple_of(4) && depth.is_multiple_of(4);
    if !is_whole_vectors || (device.is_software && keys > MOST_TURNS) {
        return None;
    }

    let tiling = Tiling::choose(device.tuning, depth);
    let elements_loaded = keys.div_ceil(tiling.sharers) * (depth + width);
    let work = elements_loaded.saturating_mul(tiling.queries + WORK_OF_A_LOAD / 4);
    let mut shader = tiled_shader(tiling, depth / 4, width / 4).work(work);
    for (name, operand) in ["queries", "keys", "values"].into_iter().zip(x) {
        shader = with_operand(device, shader, name, operand)?;
    }
    shader = with_bias(shader, x.get(3), &[batch, heads, queries, keys]);

    let out = device.allocate(DType::F32, shape)?;
    let tiles = queries.div_ceil(tiling.queries);
    let shader = shader
        .float_param("scale", scale)
        .param("heads", heads)
        .param("batch_heads", batch * heads)
        .param("queries", queries)
        .param("keys", keys)
        .param("tiles", tiles)
        .output("vec4f", &out);
    let invocations = batch * heads * tiles * tiling.sharers;
    device.dispatch(invocations.div_ceil(WORKGROUP_SIZE), shader)?;

    // The shader stores `[batch, queries, heads, width]`.
    let strides = [queries * heads * width, width, heads * width, 1].map(|stride| stride as isize).to_vec();
    Some(viewed(out, View { shape: shape.to_vec(), strides, offset: 0 }))
}

fn tiled_shader(Tiling { queries, sharers }: Tiling, depth_vectors: usize, width_vectors: usize) -> Shader {
    let shader = Shader::new(wgsl!("attention"))
        .with(wgsl!("exp_below"))
        .constant("SHARERS", sharers)
        .constant("QUERIES", queries)
        .constant("DEPTH_VECTORS", depth_vectors)
        .constant("WIDTH_VECTORS", width_vectors)
        .unroll("start_query", 0..queries, "head: i32, first_query: i32")
        .unroll("load_query", 0..depth_vectors, "query: i32, start: i32")
        .unroll("load_key", 0..depth_vectors, "start: i32")
        .unroll("load_value", 0..width_vectors, "start: i32")
        .unroll("attend", 0..queries, "key: i32")
        .unroll("add_later_product", 1..depth_vectors, "query: i32")
        .unroll("add_value", 0..width_vectors, "query: i32, rescale: f32, weight: f32")
        .unroll("store_query", 0..queries, "head: i32")
        .unroll("store_vector", 0..width_vectors, "query: i32, start: i32");
    if sharers > 1 {
        shader.with(wgsl!("attention_sharers")).unroll("merge_sum", 0..width_vectors, "lane: i32, rescale: f32")
    } else {
        shader.declare("fn merge_sharers(lane: i32) {}")
    }
}

/// Binds an operand as whole vectors. A view is copied only if it does not consist of those.
fn with_operand(device: &Device, shader: Shader, name: &str, operand: &DeviceTensor) -> Option<Shader> {
    let (mut base, mut view) = layout_of(operand);
    if !rows_start_at_vectors(&view) {
        (base, view) = layout_of(&dense(device, operand)?);
    }
    Some(with_head_layout(shader, name, &view, 4).input(name, "vec4f", &base))
}

fn with_bias(shader: Shader, bias: Option<&DeviceTensor>, scores_shape: &[usize]) -> Shader {
    let (base, view) = bias.map(layout_of).unzip();
    // The shader names the bias's layout even if there is no bias, which then gets that of a scalar.
    let view = view.unwrap_or_else(|| View::dense(&[1; 4])).spread(scores_shape);
    with_head_layout(shader, "bias", &view, 1)
        .param("bias_key_step", view.strides[3])
        .constant("HAS_BIAS", bias.is_some())
        .optional_input("bias", "f32", base.as_ref())
}

/// For a view of `[batch, heads, positions, …]`, declares `name_head(head)`, where a head starts, and
/// `params.name_step`, from one position to the next. Both count in units of `unit` elements.
fn with_head_layout(shader: Shader, name: &str, view: &View, unit: isize) -> Shader {
    let strides = view.strides[..2].iter().map(|stride| stride / unit).collect();
    let heads = View { shape: view.shape[..2].to_vec(), strides, offset: view.offset / unit as usize };
    shader
        .view(&format!("{name}_head"), &collapse(vec![heads])[0])
        .param(format_args!("{name}_step"), view.strides[2] / unit)
}
