// Rounds the bits of each float32, in place, to the nearest float16 or bfloat16, with halves to even.
//
// Prelude: IS_FLOAT16; the buffer `out`.

const SIGN_BIT = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;
const DROPPED_BITS = select(16u, 13u, IS_FLOAT16);
// The bits of 65504, and of 2 to the -14.
const LARGEST_FLOAT16 = 0x477fe000u;
const SMALLEST_NORMAL_FLOAT16 = 0x38800000u;

fn run_item(index: i32) {
    let magnitude = out[index] & ~SIGN_BIT;
    if magnitude >= INFINITY_BITS {
        return;
    }
    let just_under_half = (1u << (DROPPED_BITS - 1u)) - 1u;
    let last_kept_bit = (magnitude >> DROPPED_BITS) & 1u;
    var rounded = ((magnitude + just_under_half + last_kept_bit) >> DROPPED_BITS) << DROPPED_BITS;
    if IS_FLOAT16 {
        if rounded > LARGEST_FLOAT16 {
            rounded = INFINITY_BITS;
        }
        // The steps of float16 are never finer than 2 to the -24.
        if magnitude < SMALLEST_NORMAL_FLOAT16 {
            rounded = bitcast<u32>(round(bitcast<f32>(magnitude) * 0x1p24f) * 0x1p-24f);
        }
    }
    out[index] = rounded | (out[index] & SIGN_BIT);
}
