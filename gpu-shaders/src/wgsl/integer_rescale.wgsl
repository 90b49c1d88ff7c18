// Scales 32-bit sums to bytes, to the very ones that the CPU gives.
//
// Prelude: params.zero_point, lowest and highest.

// Steps are clamped to this before the zero point is added, so that nothing overflows.
const MOST_STEPS = 512;

fn byte_of(steps: vec4i) -> vec4i {
    let limited_steps = clamp(steps, vec4(-MOST_STEPS), vec4(MOST_STEPS));
    return min(max(limited_steps + params.zero_point, vec4(params.lowest)), vec4(params.highest));
}

// Halves go to even.
fn times_single(sum: vec4i, multiplier: vec4f) -> vec4i {
    return vec4i(round(clamp(vec4f(sum) * multiplier, vec4f(-MOST_STEPS), vec4f(MOST_STEPS))));
}

struct Wide { high: vec4u, low: vec4u }

fn wide_product(a: vec4u, b: vec4u) -> Wide {
    let half = vec4(16u);
    let mask = vec4(0xffffu);
    let first_middle = (a >> half) * (b & mask) + (((a & mask) * (b & mask)) >> half);
    let second_middle = (a & mask) * (b >> half) + (first_middle & mask);
    return Wide((a >> half) * (b >> half) + (first_middle >> half) + (second_middle >> half), a * b);
}

fn wide_sum(a: Wide, b: vec4u) -> Wide {
    return Wide(a.high + vec4u(a.low + b < b), a.low + b);
}

// A magnitude over a power of two of at least 2, with halves going up.
fn halved(magnitude: vec4u, times: vec4i) -> vec4u {
    let twice = magnitude >> vec4u(clamp(times - 1, vec4(0), vec4(31)));
    return select((twice >> vec4(1u)) + (twice & vec4(1u)), vec4u(), times > vec4(32));
}

fn with_sign(magnitude: vec4u, is_negative: vec4<bool>) -> vec4i {
    let steps = vec4i(min(magnitude, vec4u(MOST_STEPS)));
    return select(steps, -steps, is_negative);
}

// sum * significand * 2^(exponent - 31), with LiteRT's two roundings. The significand is not negative.
fn times_fixed_point(sum: vec4i, significand: vec4i, exponent: vec4i) -> vec4i {
    let is_negative = sum < vec4(0);
    let left = vec4u(clamp(exponent, vec4(0), vec4(31)));
    let largest = vec4(0x7fffffffu) + vec4u(is_negative);
    let magnitude = bitcast<vec4u>(abs(sum));
    let shifted = select(magnitude << left, largest, magnitude > (largest >> left));
    // Halves go up, which for a negative product is towards zero.
    let product = wide_sum(wide_product(shifted, vec4u(significand)), vec4(1u << 30u) - vec4u(is_negative));
    let high_half = (product.high << vec4(1u)) | (product.low >> vec4(31u));
    return with_sign(select(high_half, halved(high_half, -exponent), exponent < vec4(0)), is_negative);
}

// The product with a float64, given by its two words. That is rounded to 53 bits, and then with halves away from zero.
fn times_double(sum: vec4i, low_word: vec4u, high_word: vec4u) -> vec4i {
    let magnitude = bitcast<vec4u>(abs(sum));
    let zeros = min(countLeadingZeros(magnitude), vec4(31u));
    // The factors' leading bits are 31 and 62, so that of the product's upper 64 bits is 61 or 62.
    let factor = magnitude << zeros;
    let upper = (((high_word & vec4(0xfffffu)) | vec4(0x100000u)) << vec4(10u)) | (low_word >> vec4(22u));
    let product = wide_sum(wide_product(factor, upper), wide_product(factor, low_word << vec4(10u)).high);
    let rounded = wide_sum(product, select(vec4(1u << 8u), vec4(1u << 9u), product.high >= vec4(1u << 30u)));
    let exponent = vec4i((high_word >> vec4(20u)) & vec4(0x7ffu)) - 1023;
    let times = vec4i(zeros) - 2 - exponent;
    return with_sign(halved(rounded.high, times), (sum < vec4(0)) != (high_word >= vec4(0x80000000u)));
}
