// Scales the last axis to a mean square of 1, and then by a vector.
//
// Prelude: the buffers `x`, `scale` and `out`; params.epsilon.
// Other files: rows.wgsl and combine.wgsl.

fn process_row(row: i32, start: i32, lane: i32) {
    var squares = 0.0;
    for (var i = lane; i < params.length; i += LANES) {
        squares += x[start + i] * x[start + i];
    }
    let factor = inverseSqrt(combine_lanes(squares, lane, SUM) / f32(params.length) + params.epsilon);
    for (var i = lane; i < params.length; i += LANES) {
        out[start + i] = x[start + i] * factor * scale[i];
    }
}
