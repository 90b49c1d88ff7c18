//! The softmax of bytes, and its logarithm.

use super::fixed_point::{Multiplier, exp, inverse_of_one_plus, log, shifted, times};

/// All that follows from the scale of the logits.
pub struct Softmax {
    /// It makes a difference of logits a number with 5 bits before the point.
    to_exponent: Multiplier,
    /// How many steps below the largest a logit may be, and still count.
    reach: usize,
    /// For each distance below the largest, the exponential as a fraction. It is worked out when it is first needed.
    exponentials: [Option<i32>; 256],
}

impl Softmax {
    pub fn new(scale: f64) -> Self {
        let to_exponent = Multiplier::of(libm::ldexp(scale, 26).min(i32::MAX.into()));
        let reach = libm::ldexp(31.0, 26 - to_exponent.exponent) as usize;
        Self { to_exponent, reach, exponentials: [None; 256] }
    }

    fn exponential(&mut self, distance: u8) -> i32 {
        let exponential = || exp(self.to_exponent.apply(-i32::from(distance)));
        if usize::from(distance) > self.reach {
            0
        } else {
            *self.exponentials[usize::from(distance)].get_or_insert_with(exponential)
        }
    }

    /// The sum of the exponentials, with 12 bits before the point.
    fn total(&mut self, distances: &[u8]) -> i32 {
        distances.iter().fold(0, |total: i32, &distance| total.saturating_add(shifted(self.exponential(distance), -12)))
    }

    /// Replaces each logit's distance below the row's largest by its probability, in 256ths.
    pub fn probabilities(&mut self, row: &mut [u8]) {
        let total = self.total(row);
        let headroom = total.leading_zeros() as i32;
        let inverse = inverse_of_one_plus((total << headroom) & i32::MAX);
        for element in row {
            *element = shifted(times(inverse, self.exponential(*element)), headroom - 35).min(255) as u8;
        }
    }

    /// Replaces each logit's distance below the row's largest by 255 plus its log probability in 16ths.
    pub fn log_probabilities(&mut self, row: &mut [u8]) {
        let log_total = log(self.total(row));
        for element in row {
            let exponent = self.to_exponent.apply(-i32::from(*element)).saturating_sub(log_total);
            let counts = usize::from(*element) <= self.reach;
            *element = if counts { (shifted(exponent, -22) + 255).clamp(0, 255) as u8 } else { 0 };
        }
    }
}
