//! The discrete Fourier transform.

use serde::{Deserialize, Serialize};

use super::Primitive;
use super::checks::{is_float, same_dtype};
use crate::{Result, Type};

/// The forward transform along the last axis. It takes a real signal, or the real and imaginary parts of a complex one,
/// and gives the two parts of the spectrum.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fourier {
    /// Whether to give only the frequencies from 0 to half the length.
    pub onesided: bool,
}

impl Primitive for Fourier {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (&[real] | &[real, _]) = operands else { bail!("takes one or two operands, not {}", operands.len()) };
        is_float(real)?;
        same_dtype(operands)?;
        for imaginary in &operands[1..] {
            let differs = real.dims.iter().zip(&imaginary.dims).any(|(m, n)| m.differs(n));
            ensure!(real.rank() == imaginary.rank() && !differs, "the parts {real} and {imaginary} differ in shape");
        }
        let mut spectrum = real.clone();
        let Some(length) = spectrum.dims.last_mut() else { bail!("cannot transform a scalar") };
        if self.onesided {
            *length = &*length / 2 + 1;
        }
        Ok(vec![spectrum; 2])
    }
}
