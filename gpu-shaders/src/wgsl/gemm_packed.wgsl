// Gives the matrix kernels a `b` that is packed. Each column of `b` is a row of the packed weights, in which each tap
// is padded to whole quads. `layer.b_start` is the layer's first such row.
//
// Other files: gemm.wgsl and packed.wgsl.

// The rows that hold a vector of columns. The last column stands in for those past the end.
fn packed_rows(vector: i32) -> vec4i {
    return layer.b_start + min(b_columns[vector] + vec4(0, 1, 2, 3), vec4(params.columns - 1));
}

// A vector of columns, in the four rows of `b` from a position on.
fn packed_block(vector: i32, position: i32) -> mat4x4f {
    let rows = packed_rows(vector);
    return transpose(mat4x4f(
        quad_at(rows.x, position),
        quad_at(rows.y, position),
        quad_at(rows.z, position),
        quad_at(rows.w, position),
    ));
}

// Four elements of a row of `a`. What lies in the padding or past the depth is zero.
fn quad_of_a(row: i32, k: i32) -> vec4f {
    let start = tap_starts[row];
    return select(vec4f(), load_a(max(start, 0) + k), (vec4(0, 1, 2, 3) + k < vec4(params.depth)) & vec4(start >= 0));
}
