// Elementwise functions that WGSL lacks, or leaves too loose.
//
// Other files: division.wgsl.

// WGSL may assume that nothing overflows (https://www.w3.org/TR/WGSL/#differences-from-ieee754), so a function that
// has levelled off by `bound` is not given more. Unlike clamp, this keeps NaN.
fn limited(x: vec4f, bound: f32) -> vec4f {
    return select(select(x, vec4f(-bound), x < vec4f(-bound)), vec4f(bound), x > vec4f(bound));
}

fn safe_exp(x: vec4f) -> vec4f {
    return exp(limited(x, 110.0));
}

fn sigmoid(x: vec4f) -> vec4f {
    return 1.0 / (1.0 + exp(limited(-x, 87.0)));
}

// Some GPUs compute tanh from exponentials, which overflow, and which cancel near zero.
fn safe_tanh(unlimited: vec4f) -> vec4f {
    let x = limited(unlimited, 15.0);
    let square = x * x;
    let series = x * (1.0 + square * (square * (2.0 / 15.0) - 1.0 / 3.0));
    return select(tanh(x), series, square < vec4f(0.01));
}

fn gelu_tanh(unlimited: vec4f) -> vec4f {
    let x = limited(unlimited, 10.0);
    return 0.5 * unlimited * (1.0 + safe_tanh(0.7978845608 * (x + 0.044715 * x * x * x)));
}

// Abramowitz and Stegun 7.1.26, and near zero the Taylor series.
fn erf(unlimited: vec4f) -> vec4f {
    let x = limited(unlimited, 6.0);
    let square = x * x;
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t;
    let approximation = sign(x) * (1.0 - tail * exp(-square));
    let series = 1.128379167 * x * (1.0 + square * (square * 0.1 - 1.0 / 3.0));
    return select(approximation, series, square < vec4f(0.01));
}

// exp(x) - 1, which near zero comes from the Taylor series.
fn expm1(unlimited: vec4f) -> vec4f {
    let x = limited(unlimited, 88.0);
    let series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x / 24.0)));
    return select(exp(x) - 1.0, series, abs(x) < vec4f(0.05));
}

// WGSL's sqrt may be 1 / inverseSqrt, which is infinite at zero and can miss the root of a perfect square.
fn square_root(x: vec4f) -> vec4f {
    let root = select(sqrt(x), x, x == vec4f());
    let whole = round(root);
    return select(root, whole, whole * whole == x);
}

// WGSL's pow is exp2(exponent * log2(base)). So it is undefined for a base that is negative or zero, and 2 to the 3 may
// be 7.9999995.
fn power(base: vec4f, exponent: vec4f) -> vec4f {
    let is_whole = fract(exponent) == vec4f();
    let is_odd = fract(exponent * 0.5) != vec4f();
    let magnitude = select(pow(abs(base), exponent), vec4f(), (base == vec4f()) & (exponent > vec4f()));
    let of_negative_base = select(pow(base, exponent), select(magnitude, -magnitude, is_odd), is_whole);
    let inexact = select(magnitude, of_negative_base, base < vec4f());
    let is_small_whole = is_whole & (abs(exponent) < vec4f(128.0));
    let exact = whole_power(base, vec4i(select(vec4f(), exponent, is_small_whole)));
    return select(inexact, exact, is_small_whole);
}

// By repeated squaring, which is exact wherever the result can be.
fn whole_power(base: vec4f, exponent: vec4i) -> vec4f {
    var square = select(base, divide(vec4f(1.0), base), exponent < vec4i());
    var product = vec4f(1.0);
    for (var bits = abs(exponent); any(bits > vec4i()); bits >>= vec4(1u)) {
        product = select(product, product * square, (bits & vec4i(1)) == vec4i(1));
        square = select(square, square * square, bits > vec4i(1));
    }
    return product;
}

// sin(x + quarter_turns * pi / 2), by Taylor series. WGSL's own sine may be off by 2 to the -11, and SwiftShader's is.
fn sine(x: vec4f, quarter_turns: i32) -> vec4f {
    let quarters = round(x * 0.63661977237);
    // Pi / 2 is split so that the first products are exact.
    let rest = ((x - quarters * 1.5703125) - quarters * 4.837512969970703e-4) - quarters * 7.549789954891882e-8;
    let angle = limited(rest, 1.0);
    let square = angle * angle;
    let sine_tail = 1.0 / 120.0 + square * (square * (1.0 / 362880.0) - 1.0 / 5040.0);
    let sine_series = angle * (1.0 + square * (square * sine_tail - 1.0 / 6.0));
    let cosine_tail = 1.0 / 24.0 + square * (square * (1.0 / 40320.0) - 1.0 / 720.0);
    let cosine_series = 1.0 + square * (square * cosine_tail - 0.5);
    let quadrant = vec4i(quarters) + quarter_turns;
    let magnitude = select(sine_series, cosine_series, (quadrant & vec4i(1)) != vec4i());
    return select(magnitude, -magnitude, (quadrant & vec4i(2)) != vec4i());
}

// WGSL's atan may be 4,096 ULP off. The argument is brought below tan(pi / 8), where the Taylor series is short.
fn arctangent(x: vec4f) -> vec4f {
    const EIGHTH_TURN = 0.78539816340;
    let is_steep = abs(x) > vec4f(1.0);
    let slope = select(abs(x), 1.0 / max(abs(x), vec4f(1.0)), is_steep);
    let is_near_diagonal = slope > vec4f(0.41421356237);
    let t = select(slope, (slope - 1.0) / (slope + 1.0), is_near_diagonal);
    var series = vec4f();
    for (var n = 15.0; n > 0.0; n -= 2.0) {
        series = 1.0 / n - t * t * series;
    }
    let shallow = t * series + select(vec4f(), vec4f(EIGHTH_TURN), is_near_diagonal);
    let angle = select(shallow, 2.0 * EIGHTH_TURN - shallow, is_steep);
    return select(angle, -angle, x < vec4f());
}

// WGSL may assume that there is no NaN, so it is told by its bits.
fn is_number(x: vec4f) -> vec4<bool> {
    return (bitcast<vec4u>(x) & vec4(0x7fffffffu)) <= vec4(0x7f800000u);
}

// The nearest integer, with halves going away from zero.
fn round_away(x: vec4f) -> vec4f {
    let whole = trunc(x);
    return select(whole, whole + sign(x), abs(x - whole) >= vec4f(0.5));
}
