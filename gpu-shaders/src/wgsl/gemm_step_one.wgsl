// The inner step of gemm_registers.wgsl that takes one element of each row of `a`.
//
// Prelude: the buffer `a`; `load_b`.
// Other files: gemm.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const DEPTH_STEP = 1;

var<private> b_vectors: array<Vector, VECTORS>;

fn load_b_vector(vector: i32, row_start: i32) {
    b_vectors[vector] = load_b(row_start + b_columns[vector]);
}

fn add_row(row: i32, k: i32) {
    let start = tap_starts[row];
    unrolled_add_product(row, select(Scalar(), a[max(start, 0) + k], start >= 0));
}

fn add_product(vector: i32, row: i32, factor: Scalar) {
    sums[row][vector] += factor * b_vectors[vector];
}
