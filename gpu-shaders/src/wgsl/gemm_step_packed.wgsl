// The inner step of gemm_registers.wgsl for packed weights, which takes a quad of each column of `b`.
//
// Other files: gemm.wgsl and gemm_packed.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const DEPTH_STEP = 4;

var<private> b_blocks: array<mat4x4f, VECTORS>;

// The stride of `b` is 1, so that `row_start` counts positions from the layer's start.
fn load_b_vector(vector: i32, row_start: i32) {
    b_blocks[vector] = packed_block(vector, row_start - layer.b_start);
}

fn add_row(row: i32, k: i32) {
    unrolled_add_product(row, quad_of_a(row, k));
}

fn add_product(vector: i32, row: i32, factors: vec4f) {
    sums[row][vector] += b_blocks[vector] * factors;
}
