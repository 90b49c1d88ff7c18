fn each_row(row: i32, base: i32, first: i32) {
    var share = 0.0;
    for (var i = first; i < p.length; i += STEP) { share += x[base + i]; }
    // A row of equal elements must come out as the bias, and a small epsilon would magnify an error in its mean.
    let mean = divide(vec4(gathered(share, first, SUM)), vec4(f32(p.length))).x;
    share = 0.0;
    for (var i = first; i < p.length; i += STEP) { share += (x[base + i] - mean) * (x[base + i] - mean); }
    let factor = inverseSqrt(gathered(share, first, SUM) / f32(p.length) + p.epsilon);
    for (var i = first; i < p.length; i += STEP) { out[base + i] = (x[base + i] - mean) * factor * scale[i] + bias[i]; }
}
