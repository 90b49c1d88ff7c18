// Division and remainders as IEEE 754 has them. WGSL's own division may be 2.5 ULP off, so that floor(41 / 41) is 0:
// https://www.w3.org/TR/WGSL/#concrete-float-accuracy. Its fma need not be fused, so the corrections are in integers.
//
// This file stands alone.

// The biased exponent: 0 for zero and subnormals, and 255 for infinity and NaN.
fn exponent_of(x: vec4f) -> vec4i {
    return (bitcast<vec4i>(x) >> vec4(23u)) & vec4(0xff);
}

fn is_normal_exponent(exponent: vec4i) -> vec4<bool> {
    return (exponent > vec4(0)) & (exponent < vec4(255));
}

fn are_normal(a: vec4f, b: vec4f) -> vec4<bool> {
    return is_normal_exponent(exponent_of(a)) & is_normal_exponent(exponent_of(b));
}

// The 24 bits of a normal number's significand.
fn significand_of(x: vec4f) -> vec4i {
    return (bitcast<vec4i>(x) & vec4(0x7fffff)) | vec4(0x800000);
}

// The nearest float to a / b.
fn divide(a: vec4f, b: vec4f) -> vec4f {
    let divisor = significand_of(b);
    // The dividend is doubled where that brings the quotient between 1 and 2.
    let is_doubled = significand_of(a) < divisor;
    let dividend = significand_of(a) << vec4u(is_doubled);
    let exponent = exponent_of(a) - exponent_of(b) + 127 - vec4i(is_doubled);

    // An estimate that is a few units off leaves a remainder that fits 32 bits, though the products wrap.
    let reciprocal = 1.0 / vec4f(divisor);
    var quotient = vec4i(vec4f(dividend) * reciprocal * 0x1p23f);
    var remainder = bitcast<vec4i>((vec4u(dividend) << vec4(23u)) - vec4u(quotient) * vec4u(divisor));
    let correction = vec4i(round(vec4f(remainder) * reciprocal));
    remainder -= correction * divisor;
    // No quotient lies exactly halfway between two normal floats.
    quotient += correction + vec4i(2 * remainder > divisor) - vec4i(2 * remainder < -divisor);

    // The quotient's leading bit adds one to the exponent.
    let magnitude = (vec4u(clamp(exponent, vec4(1), vec4(254)) - 1) << vec4(23u)) + vec4u(quotient);
    let sign_bit = (bitcast<vec4u>(a) ^ bitcast<vec4u>(b)) & vec4(0x80000000u);
    let is_normal = are_normal(a, b) & is_normal_exponent(exponent);
    return select(a / b, bitcast<vec4f>(magnitude | sign_bit), is_normal);
}

// The exact remainder of |a| / |b|, by long division of the significands.
fn remainder_of_magnitudes(a: vec4f, b: vec4f) -> vec4f {
    let divisor = vec4u(significand_of(b));
    var remainder = vec4u(significand_of(a)) % divisor;
    var bits_left = vec4u(max(exponent_of(a) - exponent_of(b), vec4(0)));
    while any(bits_left > vec4(0u)) {
        // A remainder has 24 bits, which leaves room for 8 more.
        let bits = min(bits_left, vec4(8u));
        remainder = (remainder << bits) % divisor;
        bits_left -= bits;
    }
    let power_of_two = bitcast<vec4f>(clamp(exponent_of(b), vec4(1), vec4(254)) << vec4(23u));
    let exact = vec4f(remainder) * 0x1p-23f * power_of_two;
    // Where there is no remainder, as for a divisor of zero, the usual formula gives NaN.
    let by_formula = abs(a) - floor(abs(a / b)) * abs(b);
    return select(select(by_formula, exact, are_normal(a, b)), abs(a), abs(a) < abs(b));
}

// The remainder that has the divisor's sign.
fn floor_mod(a: vec4f, b: vec4f) -> vec4f {
    let magnitude = remainder_of_magnitudes(a, b);
    let truncated = select(magnitude, -magnitude, a < vec4f());
    let signs_differ = (a < vec4f()) != (b < vec4f());
    return select(truncated, truncated + b, (magnitude != vec4f()) & signs_differ);
}
