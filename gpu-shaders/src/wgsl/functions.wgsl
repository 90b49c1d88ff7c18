// Elementwise functions that WGSL lacks, or leaves too loose.
alias F = vec4f;
alias I = vec4i;

// WGSL may assume that nothing overflows (https://www.w3.org/TR/WGSL/#differences-from-ieee754), so a function that
// has levelled off by `bound` is not given more. Unlike clamp, this keeps NaN.
fn limited(x: F, bound: f32) -> F {
    return select(select(x, F(-bound), x < F(-bound)), F(bound), x > F(bound));
}

fn safe_exp(x: F) -> F {
    return exp(limited(x, 110.0));
}

fn sigmoid(x: F) -> F {
    return 1.0 / (1.0 + exp(limited(-x, 87.0)));
}

// Some GPUs compute tanh from exponentials, which overflow, and which cancel near zero.
fn safe_tanh(wide: F) -> F {
    let x = limited(wide, 15.0);
    let s = x * x;
    return select(tanh(x), x * (1.0 + s * (s * (2.0 / 15.0) - 1.0 / 3.0)), s < F(0.01));
}

fn gelu_tanh(wide: F) -> F {
    let x = limited(wide, 10.0);
    return 0.5 * wide * (1.0 + safe_tanh(0.7978845608 * (x + 0.044715 * x * x * x)));
}

// Abramowitz and Stegun 7.1.26, and near zero the Taylor series.
fn erf(wide: F) -> F {
    let x = limited(wide, 6.0);
    let s = x * x;
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t;
    return select(sign(x) * (1.0 - tail * exp(-s)), 1.128379167 * x * (1.0 + s * (s * 0.1 - 1.0 / 3.0)), s < F(0.01));
}

fn expm1(wide: F) -> F {
    let x = limited(wide, 88.0);
    return select(exp(x) - 1.0, x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x / 24.0))), abs(x) < F(0.05));
}

// WGSL's sqrt may be 1 / inverseSqrt, which is infinite at zero and can miss the root of a perfect square.
fn square_root(x: F) -> F {
    let root = select(sqrt(x), x, x == F());
    let whole = round(root);
    return select(root, whole, whole * whole == x);
}

// WGSL's pow is exp2(b * log2(a)). So it is undefined for a base that is negative or zero, and 2 to the 3 may be 7.9999995.
fn power(a: F, b: F) -> F {
    let is_whole = fract(b) == F();
    let magnitude = select(pow(abs(a), b), F(), (a == F()) & (b > F()));
    let signed = select(pow(a, b), select(magnitude, -magnitude, fract(b * 0.5) != F()), is_whole);
    let is_small = is_whole & (abs(b) < F(128.0));
    return select(select(magnitude, signed, a < F()), whole_power(a, I(select(F(), b, is_small))), is_small);
}

// By repeated squaring, which is exact wherever the result can be.
fn whole_power(base: F, exponent: I) -> F {
    var square = select(base, divide(F(1.0), base), exponent < I());
    var product = F(1.0);
    for (var bits = abs(exponent); any(bits > I()); bits >>= vec4(1u)) {
        product = select(product, product * square, (bits & I(1)) == I(1));
        square = select(square, square * square, bits > I(1));
    }
    return product;
}

// sin(x + quarter_turns * pi / 2), by Taylor series. WGSL's own sine may be off by 2 to the -11, and SwiftShader's is.
fn sine(x: F, quarter_turns: i32) -> F {
    let quarters = round(x * 0.63661977237);
    // Pi / 2 is split so that the first products are exact.
    let r = limited(((x - quarters * 1.5703125) - quarters * 4.837512969970703e-4) - quarters * 7.549789954891882e-8, 1.0);
    let s = r * r;
    let odd = r * (1.0 + s * (s * (1.0 / 120.0 + s * (s * (1.0 / 362880.0) - 1.0 / 5040.0)) - 1.0 / 6.0));
    let even = 1.0 + s * (s * (1.0 / 24.0 + s * (s * (1.0 / 40320.0) - 1.0 / 720.0)) - 0.5);
    let quadrant = I(quarters) + quarter_turns;
    let magnitude = select(odd, even, (quadrant & I(1)) != I());
    return select(magnitude, -magnitude, (quadrant & I(2)) != I());
}

// WGSL's atan may be 4,096 ULP off. The argument is brought below tan(pi / 8), where the Taylor series is short.
fn arctangent(x: F) -> F {
    const EIGHTH_TURN = 0.78539816340;
    let is_steep = abs(x) > F(1.0);
    let slope = select(abs(x), 1.0 / max(abs(x), F(1.0)), is_steep);
    let is_near_diagonal = slope > F(0.41421356237);
    let t = select(slope, (slope - 1.0) / (slope + 1.0), is_near_diagonal);
    var series = F();
    for (var n = 15.0; n > 0.0; n -= 2.0) { series = 1.0 / n - t * t * series; }
    let shallow = t * series + select(F(), F(EIGHTH_TURN), is_near_diagonal);
    let angle = select(shallow, 2.0 * EIGHTH_TURN - shallow, is_steep);
    return select(angle, -angle, x < F());
}

// WGSL may assume that there is no NaN, so it is told by its bits.
fn is_number(x: F) -> vec4<bool> {
    return (bitcast<vec4u>(x) & vec4(0x7fffffffu)) <= vec4(0x7f800000u);
}
