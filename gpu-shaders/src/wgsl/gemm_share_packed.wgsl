// Fills the slab of `b` in gemm_shared.wgsl from packed weights, so that a workgroup decodes each weight once.
//
// Other files: gemm.wgsl, gemm_shared.wgsl and gemm_packed.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

// Each invocation decodes a quad of each of its columns.
fn share_b(tap: i32, slab_start: i32) {
    let k = slab_start + down * 4;
    if k < params.depth {
        unrolled_share_b_block(tap * ((params.depth + 3) & ~3) + k, params.depth - k);
    }
}

fn share_b_block(vector: i32, position: i32, rows_left: i32) {
    let block = packed_block(vector, position);
    let column = across + SIDE * vector;
    b_slab[down * 4][column] = Held(block[0]);
    b_slab[down * 4 + 1][column] = Held(select(vec4f(), block[1], rows_left > 1));
    b_slab[down * 4 + 2][column] = Held(select(vec4f(), block[2], rows_left > 2));
    b_slab[down * 4 + 3][column] = Held(select(vec4f(), block[3], rows_left > 3));
}
