//! Reads the attributes that hold sizes and axes, and checks them, since they come from a file.

use tensorlathe_format::lower::{Cx, only};
use tensorlathe_ir::{Dim, Result, limits, list};

/// A list of integers, which is empty if the attribute is absent.
pub fn ints(c: &Cx, name: &str) -> Result<Vec<i64>> {
    let values = c.ints(name)?.unwrap_or_default();
    ensure!(
        values.iter().all(|value| (-limits::AXIS..=limits::AXIS).contains(value)),
        "its {name} {} are too large",
        list(&values)
    );
    Ok(values)
}

pub fn dims(c: &Cx, name: &str) -> Result<Vec<Dim>> {
    Ok(ints(c, name)?.into_iter().map(Dim::Known).collect())
}

/// Checks that the numbers are distinct axes of a tensor of `rank`. `name` is for the error.
pub fn distinct_axes(axes: &[i64], name: &str, rank: usize) -> Result<Vec<usize>> {
    let fits = |(index, axis): (usize, &i64)| (0..rank as i64).contains(axis) && !axes[..index].contains(axis);
    ensure!(axes.iter().enumerate().all(fits), "its {name} {} are not distinct axes of {rank}", list(axes));
    Ok(axes.iter().map(|&axis| axis as usize).collect())
}

pub fn axes(c: &Cx, name: &str, rank: usize) -> Result<Vec<usize>> {
    distinct_axes(&ints(c, name)?, name, rank)
}

/// One axis of a tensor of `rank`, which is the first if the attribute is absent.
pub fn axis(c: &Cx, name: &str, rank: usize) -> Result<usize> {
    only(distinct_axes(&[c.int(name, 0)?], name, rank)?)
}
