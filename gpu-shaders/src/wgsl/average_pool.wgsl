// Average pooling, in strips of one pixel and runs of one tap.
//
// Prelude: params.low_w and high_w, between which taps are counted, and the same for h and d.
// Other files: window.wgsl; `averaged(sum, count)`, from integer_average.wgsl or else from the prelude.

fn initial_sum(channel: i32) -> Sum {
    return Sum();
}

fn add_run(line_start: i32, x: i32, channel: i32, tap: i32) {
    sums[0] += pixel_at(line_start, x, channel);
}

fn complete_sums(corner: vec3i) {
    sums[0] = averaged(sums[0], counted_taps(corner));
}

fn counted_taps(corner: vec3i) -> i32 {
    let dilations = vec3i(params.dilation_w, params.dilation_h, params.dilation_d);
    let low = vec3i(params.low_w, params.low_h, params.low_d);
    let high = vec3i(params.high_w, params.high_h, params.high_d);
    let first = (max(low - corner, vec3i(0)) + dilations - 1) / dilations;
    let end = (high - corner + dilations - 1) / dilations;
    let counts = min(end, vec3i(params.kernel_w, params.kernel_h, params.kernel_d)) - first;
    return counts.x * counts.y * counts.z;
}
