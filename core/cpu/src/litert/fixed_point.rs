//! Numbers in fixed point. A *fraction* has 31 bits after the point, and others say how many they have before it.

/// The product of two numbers, in the form of the first if the second is a fraction. Halves go up.
pub fn times(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31).min(i32::MAX.into()) as i32
}

/// `x * 2^exponent`. It saturates, and halves go away from zero.
pub fn shifted(x: i32, exponent: i32) -> i32 {
    let x = i64::from(x);
    if exponent >= 0 {
        return (x << exponent.min(32)).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    }
    let bits = (-exponent).min(62);
    ((x + (1 << (bits - 1)) - i64::from(x < 0)) >> bits) as i32
}

/// The nearest number that has `whole_bits` before the point.
pub fn nearest(x: f64, whole_bits: i32) -> i32 {
    libm::ldexp(x, 31 - whole_bits).round() as i32
}

/// The mean of two numbers. Halves go away from zero.
fn half_sum(a: i32, b: i32) -> i32 {
    let sum = i64::from(a) + i64::from(b);
    ((sum + sum.signum()) / 2) as i32
}

/// A real factor, as `significand * 2^(exponent - 31)`.
#[derive(Clone, Copy)]
pub struct Multiplier {
    pub significand: i32,
    pub exponent: i32,
}

impl Multiplier {
    pub fn of(factor: f64) -> Self {
        let (fraction, exponent) = libm::frexp(factor);
        let significand = libm::ldexp(fraction, 31).round() as i64;
        // Rounding may carry into the next power of two.
        let carry = i32::from(significand == 1 << 31);
        match exponent + carry {
            ..-31 => Self { significand: 0, exponent: 0 },
            exponent => Self { significand: (significand >> carry) as i32, exponent },
        }
    }

    /// The product, which is rounded twice.
    pub fn apply(self, x: i32) -> i32 {
        shifted(times(shifted(x, self.exponent.max(0)), self.significand), self.exponent.min(0))
    }

    /// The product with a wide number, for which only 15 bits of the significand count. Halves go up.
    pub fn apply_to_wide(self, x: i64) -> i32 {
        let significand = i64::from(self.significand.saturating_add(1 << 15) >> 16);
        let bits = (15 - self.exponent).clamp(1, 62);
        ((x * significand + (1 << (bits - 1))) >> bits) as i32
    }

    /// This factor times `2^exponent`.
    pub fn doubled(self, exponent: i32) -> Self {
        Self { exponent: self.exponent + exponent, ..self }
    }

    /// This factor over a positive `count`, with the bits that do not fit cut off.
    pub fn over(self, count: usize) -> Self {
        let gained_bits = (count.ilog2() as i32).min(31 + self.exponent);
        let significand = (i64::from(self.significand) << gained_bits) / count as i64;
        Self { significand: significand as i32, exponent: self.exponent - gained_bits }
    }
}

/// The fraction `exp(x)`, for an `x` that is not positive and has 5 bits before the point.
pub fn exp(x: i32) -> i32 {
    const QUARTER: i32 = 1 << 24;
    if x == 0 {
        return i32::MAX;
    }
    // The last quarter goes through a Taylor series around -1/8, and each bit of the whole quarters is a factor.
    let last_quarter = (x & (QUARTER - 1)) - QUARTER;
    let offset = shifted(last_quarter, 5) + (1 << 28);
    let square = times(offset, offset);
    let higher_terms = times(shifted(times(square, square), -2) + times(square, offset), nearest(1.0 / 3.0, 0));
    let at_centre = nearest(libm::exp(-0.125), 0);
    let series = at_centre.wrapping_add(times(at_centre, offset + shifted(higher_terms + square, -1)));
    let quarters = last_quarter.wrapping_sub(x) / QUARTER;
    let set_bits = (0..7).filter(|bit| quarters & (1 << bit) != 0);
    set_bits.fold(series, |product, bit| times(product, nearest(libm::exp(-0.25 * f64::from(1 << bit)), 0)))
}

/// The fraction `1 / (1 + x)`, for a fraction that is not negative, by three of Newton's steps.
pub fn inverse_of_one_plus(x: i32) -> i32 {
    const ONE: i32 = 1 << 29;
    let half_divisor = half_sum(x, i32::MAX);
    // The estimate has 2 bits before the point.
    let mut estimate = nearest(48.0 / 17.0, 2) + times(half_divisor, nearest(-32.0 / 17.0, 2));
    for _ in 0..3 {
        estimate += shifted(times(estimate, ONE - times(half_divisor, estimate)), 2);
    }
    shifted(estimate, 1)
}

/// The logarithm, with 5 bits before the point, of an `x` of at least 1 that has 12.
pub fn log(x: i32) -> i32 {
    let root = libm::sqrt(std::f64::consts::SQRT_2);
    let half_root_2 = nearest(std::f64::consts::FRAC_1_SQRT_2, 0);
    // `x` is split into a power of `sqrt(2)` and a rest near `1 / root`. The exponent has 6 bits before the point.
    let headroom = |x: i32| x.leading_zeros() as i32 - 1;
    let lowered_headroom = headroom(times(x, half_root_2));
    let rest = shifted(times(shifted(x, headroom(x)), half_root_2), 1).min(shifted(x, lowered_headroom));
    let exponent = (shifted(11 - headroom(x), 25) + (1 << 23)).max(shifted(12 - lowered_headroom, 25) - (1 << 23));

    // The rest goes through a rational function.
    let centre = nearest(1.0 / root, 0);
    let offset = 2 * (rest - centre);
    let square = times(offset, offset);
    let numerator = times(offset, rest) + times(times(offset, square), nearest(11.0 / 240.0 * root, 0));
    let slope = nearest(2.0 / root - root, 0) + offset + times(nearest(root / 20.0, 0), square);
    let denominator_less_one = times(half_sum(rest, centre), slope) + times(nearest(root / 4.0, 0), offset);
    let of_rest = times(shifted(numerator, -6), inverse_of_one_plus(denominator_less_one));
    shifted(times(exponent, nearest(std::f64::consts::LN_2, 0)) + of_rest, 1)
}

/// The factor `1 / sqrt(x)`, by five of Newton's steps. Less than 1 counts as 1.
pub fn inverse_root(x: i32) -> Multiplier {
    if x <= 1 {
        return Multiplier { significand: i32::MAX, exponent: 0 };
    }
    if x >= 1 << 29 {
        return inverse_root(x / 4).doubled(-1);
    }
    // The operand is scaled by a power of 4. It and the estimate have 3 bits before the point.
    let quadruplings = (x.leading_zeros() as i32 - 1) / 2 - 1;
    let half_operand = shifted((x << (2 * quadruplings)) >> 1, -1);
    let mut estimate = 1 << 28;
    for _ in 0..5 {
        let cube = shifted(times(times(estimate, estimate), estimate), 6);
        estimate = shifted(times(nearest(1.5, 3), estimate) - times(half_operand, cube), 3);
    }
    let significand = times(estimate, nearest(std::f64::consts::FRAC_1_SQRT_2, 0));
    let exponent = quadruplings - 11;
    Multiplier { significand: significand << exponent.max(0), exponent: exponent.min(0) }
}
