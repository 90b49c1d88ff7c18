//! How a matrix product is divided among invocations, and the WGSL files and loops of each way.

use crate::device::Tuning;
use crate::device::packing::{Format, QUAD_LENGTH};
use crate::device::weights::CHUNK_BYTES;
use crate::shader::{Shader, WORKGROUP_SIZE, wgsl};

/// The invocations along each side of a workgroup that shares a tile, as in `gemm_shared.wgsl`.
const WORKGROUP_SIDE: usize = 8;
/// A workgroup shares its operands only if the rows, the columns and the depth all reach this.
const SHORTEST_SHARED_SIDE: usize = 16;
/// The rows, and the columns, of the larger shared tiles.
const LARGE_TILE_SIDE: usize = 64;
/// With this many of the larger shared tiles, a GPU of middling size is still kept busy.
const MANY_TILES: usize = 128;
/// So many invocations share a depth, or twice as many if each would still have several steps.
const FEWEST_SHARERS: usize = 16;
/// Only a product of bytes has anything to do before and after its loops.
const NO_HOOKS: &str = "fn start_depth() {} fn end_depth() {}";

/// Who computes a tile.
#[derive(Clone, Copy, PartialEq)]
pub enum Team {
    /// One invocation, which loads its operands by itself.
    Invocation,
    /// A workgroup, which loads its operands together.
    Workgroup,
    /// This many invocations, each with a part of the depth.
    Sharers(usize),
}

#[derive(Clone, Copy)]
pub struct Tiling {
    pub team: Team,
    /// The rows that one invocation computes.
    pub rows: usize,
    /// The vectors of four columns that it computes in each.
    pub vectors: usize,
}

/// What a product's inner loop reads.
#[derive(Clone, Copy)]
pub enum Operands {
    /// Plain matrices. `is_a_aligned` says whether the first may be loaded in whole vectors.
    Plain {
        is_a_aligned: bool,
    },
    Packed(Format),
    /// Words of four bytes, with the second operand by column.
    Bytes,
}

fn chunk_length(format: Format) -> usize {
    8 * CHUNK_BYTES / format.code.bits()
}

impl Tiling {
    pub fn choose(tuning: Tuning, layers: usize, rows: usize, depth: usize, columns: usize) -> Self {
        let is_software = tuning == Tuning::Software;
        let is_shared = !is_software && rows.min(columns).min(depth) >= SHORTEST_SHARED_SIDE;
        let team = if is_shared { Team::Workgroup } else { Team::Invocation };
        let large_tiles = layers * (rows / LARGE_TILE_SIDE) * (columns / LARGE_TILE_SIDE);
        if rows < 4 {
            Self { team, rows: 1, vectors: if is_software { 2 } else { 1 } }
        } else if is_software || (is_shared && large_tiles >= MANY_TILES) {
            Self { team, rows: 8, vectors: 2 }
        } else {
            Self { team, rows: 4, vectors: 1 }
        }
    }

    /// The tiling of `gemm_few_rows.wgsl`, for a matmul that it suits.
    pub fn for_few_rows(tuning: Tuning, rows: usize, depth: usize, operands: Operands) -> Option<Self> {
        let steps = match operands {
            Operands::Plain { .. } => return None,
            Operands::Packed(format) => depth / chunk_length(format),
            Operands::Bytes => depth,
        };
        let team = Team::Sharers(if steps >= 4 * FEWEST_SHARERS { 2 * FEWEST_SHARERS } else { FEWEST_SHARERS });
        let tiling = Self { team, rows: if rows == 1 { 1 } else { 4 }, vectors: 1 };
        (tuning == Tuning::Hardware && rows < SHORTEST_SHARED_SIDE).then_some(tiling)
    }

    /// The rows and the columns of a tile.
    pub fn tile_shape(self) -> [usize; 2] {
        let side = if self.team == Team::Workgroup { WORKGROUP_SIDE } else { 1 };
        [side * self.rows, side * 4 * self.vectors]
    }

    pub fn invocations_in_team(self) -> usize {
        match self.team {
            Team::Invocation => 1,
            Team::Workgroup => WORKGROUP_SIZE,
            Team::Sharers(sharers) => sharers,
        }
    }

    /// The multiply-adds of one invocation.
    pub fn work(self, depth: usize) -> usize {
        let sharers = if let Team::Sharers(sharers) = self.team { sharers } else { 1 };
        depth.div_ceil(sharers).saturating_mul(self.rows * 4 * self.vectors)
    }

    /// The kernel's files and loops. It still lacks its buffers and sizes.
    pub fn shader(self, operands: Operands, uses_float16: bool) -> Shader {
        let Self { team, rows, vectors } = self;
        let mut shader = Shader::new(wgsl!("gemm"))
            .constant("ROWS", rows)
            .constant("VECTORS", vectors)
            .unroll("start_vector", 0..vectors, "first_column: i32")
            .unroll("start_row", 0..rows, "first_row: i32")
            .unroll("start_tap", 0..rows, "reach: vec3i")
            .unroll("add_row", 0..rows, "k: i32")
            .unroll("store_vector", 0..vectors, "row: i32, layer_row: i32, first_column: i32");
        shader = match operands {
            Operands::Plain { .. } => shader.declare(NO_HOOKS),
            Operands::Packed(_) => shader.declare(NO_HOOKS).with(wgsl!("gemm_packed")),
            Operands::Bytes => shader
                .with(wgsl!("integer_dot"))
                .unroll("load_zero_points", 0..vectors, "")
                .unroll("subtract_from_row", 0..rows, "")
                .unroll("subtract_from_vector", 0..vectors, "row: i32"),
        };
        match team {
            Team::Invocation => {
                self.with_step(shader, operands).with(wgsl!("gemm_registers")).unroll("move_row_up", 1..rows, "")
            }
            Team::Workgroup => self.with_shared_tile(shader, operands, uses_float16),
            Team::Sharers(sharers) => self.with_sharers(shader, sharers, operands),
        }
    }

    /// The inner step in which an invocation loads its operands by itself.
    fn with_step(self, shader: Shader, operands: Operands) -> Shader {
        let (step, parameters) = match operands {
            Operands::Plain { is_a_aligned: false } => (wgsl!("gemm_step_one"), "row: i32, factor: Scalar"),
            Operands::Plain { is_a_aligned: true } => (wgsl!("gemm_step_four"), "row: i32, factors: Vector"),
            Operands::Packed(_) => (wgsl!("gemm_step_packed"), "row: i32, factors: Vector"),
            Operands::Bytes => (wgsl!("integer_step"), "row: i32, a_word: i32"),
        };
        shader.with(step).unroll("load_b_vector", 0..self.vectors, "start: i32").unroll(
            "add_product",
            0..self.vectors,
            parameters,
        )
    }

    fn with_shared_tile(self, shader: Shader, operands: Operands, uses_float16: bool) -> Shader {
        let Self { rows, vectors, .. } = self;
        let shader = shader
            .with(wgsl!("gemm_shared"))
            .unroll("share_a_row", 0..rows, "slab_start: i32")
            .unroll("load_b_vector", 0..vectors, "start: i32")
            .unroll("add_product", 0..vectors, "row: i32, factors: Held")
            .unroll("store_row", 0..rows, "first_row: i32, first_column: i32");
        let shader =
            if uses_float16 { shader.enable_float16().alias("Held", "vec4h") } else { shader.alias("Held", "Sum") };
        let with_plain_slab = |shader: Shader| {
            shader
                .with(wgsl!("gemm_slab_plain"))
                .constant("USES_FLOAT16", uses_float16)
                .unroll("widen_row", 0..rows, "")
                .unroll("widen_vector", 0..vectors, "row: i32")
        };
        match operands {
            Operands::Plain { .. } => with_plain_slab(shader)
                .with(wgsl!("gemm_share_plain"))
                .unroll("share_b_row", 0..4, "tap: i32, slab_start: i32")
                .unroll("share_b_vector", 0..vectors, "slab_row: i32, row_start: i32, exists: bool"),
            Operands::Packed(_) => with_plain_slab(shader).with(wgsl!("gemm_share_packed")).unroll(
                "share_b_block",
                0..vectors,
                "position: i32, rows_left: i32",
            ),
            Operands::Bytes => shader
                .with(wgsl!("integer_slab"))
                .unroll("share_b_row", 0..4, "tap: i32, slab_start: i32")
                .unroll("share_b_vector", 0..vectors, "slab_row: i32, position: i32")
                .unroll("add_padding", 0..vectors, ""),
        }
    }

    fn with_sharers(self, shader: Shader, sharers: usize, operands: Operands) -> Shader {
        let shader = shader.with(wgsl!("gemm_few_rows")).constant("SHARERS", sharers).unroll(
            "share_sum",
            0..self.rows,
            "lane: i32",
        );
        let Operands::Packed(format) = operands else { return self.with_step(shader, operands) };
        let chunk_length = chunk_length(format);
        shader
            .with(wgsl!("gemm_chunk"))
            .constant("HAS_SMALL_BLOCKS", format.blocks_in_row > 1 && !format.block_size.is_multiple_of(chunk_length))
            .unroll("load_chunk", 0..4, "k: i32")
            .unroll("add_quad", 0..chunk_length / QUAD_LENGTH, "chunk_start: i32")
            .unroll("load_scaling", 0..4, "k: i32")
            .unroll("decode_quad", 0..4, "bit: i32")
    }
}
