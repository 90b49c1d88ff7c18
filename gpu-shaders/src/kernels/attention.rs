//! Attention, with no matrix of scores. `attention.wgsl` says what groups and rows are.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::{Attention, AttentionOperands};
use tensorlathe_runtime::{DeviceTensor, View, collapse};

use super::alignment::rows_start_at_vectors;
use super::movement::dense;
use super::{MOST_TURNS, elementwise};
use crate::device::memory::{layout_of, viewed};
use crate::device::{Device, Tuning};
use crate::shader::{Shader, WORK_OF_A_LOAD, WORKGROUP_SIZE, wgsl};

/// A software adapter keeps a head in registers up to this depth and width, and two up to half of it.
const WIDEST_IN_REGISTERS: usize = 128;
/// How many elements of a tile's queries fit workgroup memory, beside all else that is there.
const MOST_SHARED_ELEMENTS: usize = 2304;
/// With fewer workgroups than this, the keys are divided into spans, so that a GPU of middling size is kept busy.
const MANY_WORKGROUPS: usize = 128;
const MOST_SPANS: usize = 64;
/// A span of fewer keys would not repay the merging.
const SHORTEST_SPAN: usize = 2 * WORKGROUP_SIZE;
/// A window that reaches this far has no end. `attention.wgsl` keeps positions below a quarter of it.
const ENDLESS_REACH: u32 = 1 << 30;

/// One call's operands and sizes.
struct Layer<'a> {
    device: &'a Device,
    op: &'a Attention,
    x: AttentionOperands<&'a DeviceTensor>,
    batch: usize,
    heads: usize,
    key_heads: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    width: usize,
}

/// `shape` is the result's.
pub fn launch(device: &Device, op: &Attention, operands: &[DeviceTensor], shape: &[usize]) -> Option<DeviceTensor> {
    let x = op.operands(operands).ok()?;
    let &[batch, heads, queries, width] = shape else { return None };
    let &[_, key_heads, keys, depth] = &x.keys.shape[..] else { return None };
    let layer = Layer { device, op, x, batch, heads, key_heads, queries, keys, depth, width };

    // The shaders store `[batch, queries, heads, width]`.
    let out = device.allocate(x.queries.dtype, shape)?;
    let fits_registers = [depth, width].iter().all(|&size| size.is_multiple_of(4) && size <= WIDEST_IN_REGISTERS);
    if device.tuning == Tuning::Software && fits_registers && keys <= MOST_TURNS {
        layer.in_registers(&out)?;
    } else {
        layer.in_workgroups(&out)?;
    }
    elementwise::round(device, &out)?;
    let strides = [queries * heads * width, width, heads * width, 1].map(|stride| stride as isize).to_vec();
    Some(viewed(out, View { shape: shape.to_vec(), strides, offset: 0 }))
}

impl Layer<'_> {
    fn groups(&self) -> usize {
        self.batch * self.key_heads
    }

    fn group_rows(&self) -> usize {
        self.heads / self.key_heads * self.queries
    }

    /// For a software adapter, on which barriers are slow, and which needs few loads more than many invocations.
    fn in_registers(&self, out: &DeviceTensor) -> Option<()> {
        let rows = if 2 * self.depth <= WIDEST_IN_REGISTERS { 2 } else { 1 };
        let depth_vectors = self.depth / 4;
        let width_vectors = self.width / 4;
        let shader = self
            .with_operands(Shader::new(wgsl!("attention_registers")), rows)?
            .work((self.keys * (self.depth + self.width)).saturating_mul(rows + WORK_OF_A_LOAD / 4))
            .constant("WIDTH_VECTORS", width_vectors)
            .unroll("start_row", 0..rows, "group: i32, first_index: i32")
            .unroll("load_query", 0..depth_vectors, "row: i32")
            .unroll("load_key", 0..depth_vectors, "start: i32")
            .unroll("load_value", 0..width_vectors, "start: i32")
            .unroll("attend", 0..rows, "key: i32")
            .unroll("add_later_product", 1..depth_vectors, "row: i32")
            .unroll("add_value", 0..width_vectors, "row: i32, rescale: f32, weight: f32")
            .unroll("store_row", 0..rows, "")
            .unroll("store_vector", 0..width_vectors, "row: i32");
        self.device.for_each(self.groups() * self.group_rows().div_ceil(rows), self.with_result(shader, out)?)
    }

    fn in_workgroups(&self, out: &DeviceTensor) -> Option<()> {
        let fits = |&rows: &usize| rows * self.depth.next_multiple_of(4) <= MOST_SHARED_ELEMENTS;
        let rows = [16, 8, 4].into_iter().filter(fits).find(|&rows| rows < 2 * self.group_rows() || rows == 4)?;
        let width_vectors = self.width.div_ceil(4);
        let column_lanes = width_vectors.next_power_of_two().min(WORKGROUP_SIZE);
        let column_tiles = width_vectors.div_ceil(column_lanes);
        let tiles = self.groups() * self.group_rows().div_ceil(rows) * column_tiles;

        // One token has few tiles however long its cache is, so workgroups take spans of that.
        let wanted_spans = (MANY_WORKGROUPS / tiles).min(self.keys / SHORTEST_SPAN).clamp(1, MOST_SPANS);
        let span_length = self.keys.div_ceil(wanted_spans).next_multiple_of(WORKGROUP_SIZE);
        let spans = self.keys.div_ceil(span_length);
        if self.device.is_software && 4 * span_length > MOST_TURNS {
            return None;
        }

        let quads = 0..rows / 4;
        let shader = self
            .with_operands(Shader::new(wgsl!("attention_shared")), rows)?
            .work(span_length / WORKGROUP_SIZE * (self.depth + 4 * column_lanes) * (rows + WORK_OF_A_LOAD / 4))
            .constant("COLUMN_LANES", column_lanes)
            .unroll("start_quad", quads.clone(), "")
            .unroll("add_products", quads.clone(), "vector: i32, key_vector: vec4f")
            .unroll("share_scores", quads.clone(), "key: i32, exists: bool, lane: i32")
            .unroll("mask_score", 0..4, "quad: i32, key: i32, exists: bool")
            .unroll("share_weights", quads.clone(), "lane: i32")
            .unroll("add_value", quads.clone(), "key_in_step: i32, value: vec4f")
            .unroll("store_quad", quads, "rows_left: i32, span: i32, vector: i32, lane: i32")
            .param("column_tiles", column_tiles)
            .param("spans", spans)
            .param("span_length", span_length);
        if spans == 1 {
            let shader = self.with_result(shader, out)?.declare(
                "fn store_sums(out_row: i32, span: i32, vector: i32, sum: vec4f, largest: f32, total: f32) \
                 { store_attended(out_row, vector, sum, largest, total); }",
            );
            return self.device.dispatch(tiles, shader);
        }

        let out_rows = self.batch * self.heads * self.queries;
        let span_sums = self.device.allocate(DType::F32, &[out_rows, spans, width_vectors + 1, 4])?;
        let shader = shader.with(wgsl!("attention_spans")).param("width_vectors", width_vectors);
        self.device.dispatch(tiles * spans, shader.output("vec4f", &span_sums))?;
        let merging = self
            .with_sizes(Shader::new(wgsl!("attention_merge")))
            .work(3 * WORK_OF_A_LOAD * spans)
            .param("spans", spans)
            .param("width_vectors", width_vectors)
            .input("span_sums", "vec4f", &span_sums);
        self.device.for_each(out_rows * width_vectors, self.with_result(merging, out)?)
    }

    /// What all the shaders take.
    fn with_sizes(&self, shader: Shader) -> Shader {
        shader.with(wgsl!("exp_below")).param("heads", self.heads).param("width", self.width)
    }

    /// Completes a shader with `attention.wgsl`, for tiles of so many rows.
    fn with_operands(&self, shader: Shader, rows: usize) -> Option<Shader> {
        let Self { op, x, .. } = self;
        let reach = |reach: Option<u32>| reach.map_or(ENDLESS_REACH, |reach| reach.min(ENDLESS_REACH));
        let mut shader = self
            .with_sizes(shader)
            .with(wgsl!("attention"))
            .with(wgsl!("functions"))
            .with(wgsl!("division"))
            .constant("ROWS", rows)
            .constant("DEPTH_VECTORS", self.depth.div_ceil(4))
            .constant("HAS_SOFT_CAP", op.soft_cap.is_some())
            .constant("HAS_LENGTHS", x.lengths.is_some())
            .float_param("scale", op.scale.0)
            .float_param("soft_cap", op.soft_cap.map_or(1.0, |cap| cap.0))
            .param("behind", reach(op.behind))
            .param("ahead", reach(op.ahead))
            .param("key_heads", self.key_heads)
            .param("group_heads", self.heads / self.key_heads)
            .param("group_rows", self.group_rows())
            .param("queries", self.queries)
            .param("keys", self.keys)
            .param("depth", self.depth)
            .param("tiles", self.group_rows().div_ceil(rows));
        for (name, operand) in [("queries", x.queries), ("keys", x.keys), ("values", x.values)] {
            shader = self.with_heads(shader, name, operand)?;
        }
        for (name, vector) in [("offsets", x.offsets), ("lengths", x.lengths)] {
            let step = vector.is_some_and(|vector| vector.shape[0] > 1);
            shader = self.with_vector(shader, name, "i32", vector)?.param(format_args!("{name}_step"), step);
        }
        Some(self.with_mask(shader))
    }

    /// Completes a shader with `attention_result.wgsl`.
    fn with_result(&self, shader: Shader, out: &DeviceTensor) -> Option<Shader> {
        let shader = shader
            .with(wgsl!("attention_result"))
            .constant("HAS_SINKS", self.x.sinks.is_some())
            .float_param("blind_result", if self.op.zeroes_blind_queries { 0.0 } else { f32::NAN })
            .vector_output(self.width.is_multiple_of(4), out);
        self.with_vector(shader, "sinks", "f32", self.x.sinks)
    }

    fn with_vector(&self, shader: Shader, name: &str, element: &str, vector: Option<&DeviceTensor>) -> Option<Shader> {
        let vector = match vector {
            Some(vector) => Some(dense(self.device, vector)?),
            None => None,
        };
        Some(shader.optional_input(name, element, vector.as_ref()))
    }

    /// Binds the queries, the keys or the values where they lie, unless their features are not neighbours.
    fn with_heads(&self, shader: Shader, name: &str, operand: &DeviceTensor) -> Option<Shader> {
        let (mut base, mut view) = layout_of(operand);
        if view.strides[3] != 1 {
            (base, view) = layout_of(&dense(self.device, operand)?);
        }
        let is_aligned = rows_start_at_vectors(&view) && view.shape[3].is_multiple_of(4);
        let view = view.spread(&[&[self.batch], &view.shape[1..]].concat());
        Some(with_head_layout(shader, name, &view).vector_input(name, is_aligned, &base))
    }

    fn with_mask(&self, shader: Shader) -> Shader {
        let kind = match self.x.mask {
            None => "NO_MASK",
            Some(mask) if mask.dtype == DType::Bool => "BOOLEAN_MASK",
            Some(_) => "ADDED_MASK",
        };
        let (base, view) = self.x.mask.map(layout_of).unzip();
        // The shader names the mask's layout even if there is no mask, which then gets that of a scalar.
        let view =
            view.unwrap_or_else(|| View::dense(&[1; 4])).spread(&[self.batch, self.heads, self.queries, self.keys]);
        with_head_layout(shader, "mask", &view)
            .param("mask_key_step", view.strides[3])
            .constant("MASK", kind)
            .optional_input("mask", "i32", base.as_ref())
    }
}

/// For a view of `[batch, heads, positions, …]`, declares `name_head(head)`, where a head starts, and
/// `params.name_step`, from one position to the next.
fn with_head_layout(shader: Shader, name: &str, view: &View) -> Shader {
    let heads = View { shape: view.shape[..2].to_vec(), strides: view.strides[..2].to_vec(), offset: view.offset };
    shader.view(&format!("{name}_head"), &collapse(vec![heads])[0]).param(format_args!("{name}_step"), view.strides[2])
}
