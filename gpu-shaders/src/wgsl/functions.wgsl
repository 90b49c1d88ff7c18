// Elementwise functions that WGSL lacks, or leaves too loose.
alias F = vec4f;
alias I = vec4i;

// Some GPUs compute tanh from exponentials, which overflow, and which cancel near zero.
fn safe_tanh(x: F) -> F {
    let s = x * x;
    return select(tanh(clamp(x, F(-15.0), F(15.0))), x * (1.0 + s * (s * (2.0 / 15.0) - 1.0 / 3.0)), s < F(0.01));
}

// Abramowitz and Stegun 7.1.26, and near zero the Taylor series.
fn erf(x: F) -> F {
    let s = x * x;
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t;
    return select(sign(x) * (1.0 - tail * exp(-s)), 1.128379167 * x * (1.0 + s * (s * 0.1 - 1.0 / 3.0)), s < F(0.01));
}

fn expm1(x: F) -> F {
    return select(exp(x) - 1.0, x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x / 24.0))), abs(x) < F(0.05));
}

// WGSL's pow is undefined for a negative base, and for 0 to the power of 0.
fn power(a: F, b: F) -> F {
    let size = select(pow(abs(a), b), F(1.0), b == F(0.0));
    let signed = select(pow(a, b), select(size, -size, fract(b * 0.5) != F(0.0)), fract(b) == F(0.0));
    return select(size, signed, a < F(0.0));
}

// With an infinite divisor, the usual formula would multiply it by zero.
fn floor_mod(a: F, b: F) -> F {
    let by_infinity = select(a, b, a * sign(b) < F(0.0));
    return select(a - floor(a / b) * b, by_infinity, (abs(b) > F(3.4e38)) & (abs(a) <= F(3.4e38)));
}

// The built-in sine is only accurate between -pi and pi. Two pi is split so that the first product is exact.
fn one_turn(x: F) -> F {
    let turns = round(x * 0.15915494309);
    return (x - turns * 6.28125) - turns * 0.0019353071795864769;
}

// WGSL may assume that there is no NaN, so it is told by its bits.
fn is_number(x: F) -> vec4<bool> {
    return (bitcast<vec4u>(x) & vec4(0x7fffffffu)) <= vec4(0x7f800000u);
}
