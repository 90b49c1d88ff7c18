// Fills the slab of `b` in gemm_shared.wgsl from a plain matrix.
//
// Prelude: `load_b`.
// Other files: gemm.wgsl and gemm_shared.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

fn share_b(tap: i32, slab_start: i32) {
    unrolled_share_b_row(tap, slab_start);
}

// Each invocation loads its columns of four rows of `b`.
fn share_b_row(row: i32, tap: i32, slab_start: i32) {
    let slab_row = down * 4 + row;
    let k = slab_start + slab_row;
    let row_start = layer.b_start + (tap * params.depth + min(k, params.depth - 1)) * params.b_stride;
    unrolled_share_b_vector(slab_row, row_start, k < params.depth);
}

fn share_b_vector(vector: i32, slab_row: i32, row_start: i32, exists: bool) {
    b_slab[slab_row][across + SIDE * vector] = Held(select(Vector(), load_b(row_start + b_columns[vector]), exists));
}
