// Makes bytes of what a reduction has summed. An item is an element of `out`.
//
// Prelude: the buffers `sums` and `out`; params.input_zero_point, terms and divisor.
// Other files: integer_average.wgsl.

fn run_item(index: i32) {
    out[index] = averaged(vec4(sums[index] - params.terms * params.input_zero_point), params.divisor).x;
}
