// Layer normalization along the last axis.
//
// Prelude: the buffers `x`, `scale`, `bias` and `out`; params.epsilon.
// Other files: rows.wgsl, combine.wgsl and division.wgsl.

fn process_row(row: i32, start: i32, lane: i32) {
    var sum = 0.0;
    for (var i = lane; i < params.length; i += LANES) {
        sum += x[start + i];
    }
    // A row of equal elements must come out as the bias, and a small epsilon would magnify an error in its mean.
    let mean = divide(vec4(combine_lanes(sum, lane, SUM)), vec4(f32(params.length))).x;

    var squares = 0.0;
    for (var i = lane; i < params.length; i += LANES) {
        let deviation = x[start + i] - mean;
        squares += deviation * deviation;
    }
    let variance = combine_lanes(squares, lane, SUM) / f32(params.length);

    let factor = inverseSqrt(variance + params.epsilon);
    for (var i = lane; i < params.length; i += LANES) {
        out[start + i] = (x[start + i] - mean) * factor * scale[i] + bias[i];
    }
}
