// Resizes the middle axis of [outer, length, inner]. An item is an element of `out`.
//
// Prelude: TAPS, for each coordinate of the result; the buffers `x`, `out` and `taps`, which holds each tap's
// coordinate in `x` and the bits of its weight; params.length, resized_length and inner.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

var<private> sum: f32;

fn run_item(index: i32) {
    let coordinate = index / params.inner % params.resized_length;
    let outer = index / params.inner / params.resized_length;
    let start = outer * params.length * params.inner + index % params.inner;
    sum = 0.0;
    unrolled_add_tap(coordinate, start);
    out[index] = sum;
}

fn add_tap(tap: i32, coordinate: i32, start: i32) {
    let entry = taps[coordinate * TAPS + tap];
    let weight = bitcast<f32>(entry.y);
    sum += x[start + entry.x * params.inner] * weight;
}
