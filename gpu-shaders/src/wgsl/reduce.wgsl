// Reduces each row to one value.
//
// Prelude: Scalar, KIND and IS_MEAN; the buffers `x` and `out`.
// Other files: rows.wgsl, combine.wgsl and division.wgsl.

fn process_row(row: i32, start: i32, lane: i32) {
    var share = Scalar(0);
    if KIND == PRODUCT {
        share = Scalar(1);
    } else if KIND != SUM {
        share = x[start];
    }
    for (var i = lane; i < params.length; i += LANES) {
        share = combine(share, x[start + i * params.inner], KIND);
    }
    let total = combine_lanes(share, lane, KIND);
    if lane == 0 {
        if IS_MEAN {
            out[row] = Scalar(divide(vec4(f32(total)), vec4(f32(params.length))).x);
        } else {
            out[row] = total;
        }
    }
}
