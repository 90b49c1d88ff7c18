// Completes the sums of an integer product whose result is floats.
//
// Prelude: `load_multipliers` and `load_float_bias`.

fn completed(sum: vec4i, column: i32) -> vec4f {
    return vec4f(sum) * load_multipliers(column) + load_float_bias(column);
}
