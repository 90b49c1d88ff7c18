// Completes the sums of an integer product whose result is bytes.
//
// Prelude: RESCALING; `load_multipliers`, which gives four words; params.multiplier_count.
// Other files: integer_rescale.wgsl.

const SINGLE = 0;
const DOUBLE = 1;
const FIXED_POINT = 2;

fn completed(sum: vec4i, column: i32) -> vec4i {
    if RESCALING == SINGLE {
        return byte_of(times_single(sum, bitcast<vec4f>(load_multipliers(column))));
    }
    if RESCALING == FIXED_POINT {
        let exponents = load_multipliers(params.multiplier_count + column);
        return byte_of(times_fixed_point(sum, load_multipliers(column), exponents));
    }
    let first = bitcast<vec4u>(load_multipliers(2 * column));
    let second = bitcast<vec4u>(load_multipliers(min(2 * column + 4, 2 * params.multiplier_count - 2)));
    return byte_of(times_double(sum, vec4(first.xz, second.xz), vec4(first.yw, second.yw)));
}
