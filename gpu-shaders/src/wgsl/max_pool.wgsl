// Max pooling, in strips of one pixel and runs of one tap.
//
// Prelude: params.empty_result, for a window that lies wholly in the padding.
// Other files: window.wgsl.

var<private> has_pixel: bool;

fn initial_sum(channel: i32) -> Sum {
    return Sum(Scalar(params.empty_result));
}

fn add_run(line_start: i32, x: i32, channel: i32, tap: i32) {
    if u32(x) < u32(params.in_w) {
        let value = pixel_at(line_start, x, channel);
        sums[0] = select(value, max(sums[0], value), has_pixel);
        has_pixel = true;
    }
}

// The maximum needs nothing more.
fn complete_sums(corner: vec3i) {}
