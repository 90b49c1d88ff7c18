// Makes bytes of sums of steps, which are divided by a count.
//
// Prelude: AVERAGING; params.input_scale, output_scale, significand and exponent.
// Other files: integer_rescale.wgsl and division.wgsl.

const AS_FLOATS = 0;
// LiteRT's pooling keeps the scale, and rounds halves away from the integer 0, not from the zero point.
const LITERT_POOLING = 1;
// The multiplier has been divided by the count.
const LITERT_REDUCTION = 2;

fn averaged(sum: vec4i, given_count: i32) -> vec4i {
    let count = max(given_count, 1);
    if AVERAGING == AS_FLOATS {
        return byte_of(times_single(sum, divide(vec4(params.input_scale), vec4(params.output_scale * f32(count)))));
    }
    if AVERAGING == LITERT_POOLING {
        let bytes = sum + count * params.zero_point;
        return byte_of(sign(bytes) * ((abs(bytes) + (count >> 1)) / count) - params.zero_point);
    }
    return byte_of(times_fixed_point(sum, vec4(params.significand), vec4(params.exponent)));
}
