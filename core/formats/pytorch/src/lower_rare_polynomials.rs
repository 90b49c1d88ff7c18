//! Lowers the orthogonal polynomials of `torch.special`, by their recurrences. Each element has its degree in `n`.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_arithmetic::{is_finite, truncate};
use crate::lower_rare_distances::floats;

pub const RULES: &[(&str, Rule)] = &[
    ("special_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_t", |c| chebyshev(c, 1.0, 0.0)),
    ("special_chebyshev_polynomial_u special_shifted_chebyshev_polynomial_u", |c| chebyshev(c, 2.0, 0.0)),
    ("special_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_v", |c| chebyshev(c, 2.0, -1.0)),
    ("special_chebyshev_polynomial_w special_shifted_chebyshev_polynomial_w", |c| chebyshev(c, 2.0, 1.0)),
    ("special_hermite_polynomial_h", |c| hermite(c, 2.0)),
    ("special_hermite_polynomial_he", |c| hermite(c, 1.0)),
    ("special_laguerre_polynomial_l", |c| {
        let x = floats(c, "x")?;
        let factor = |degree| c.sub(c.add(c.mul(degree, 2.0)?, 1.0)?, x);
        recur(c, c.sub(1.0, x)?, &|degree, terms| averaged(c, factor(degree)?, degree, terms))
    }),
    ("special_legendre_polynomial_p", |c| {
        let x = floats(c, "x")?;
        let factor = |degree| c.mul(c.add(c.mul(degree, 2.0)?, 1.0)?, x);
        recur(c, x, &|degree, terms| averaged(c, factor(degree)?, degree, terms))
    }),
];

/// Gives the next polynomial from a degree, and the polynomials of the degree before and of that one.
type Recurrence<'a> = &'a dyn Fn(ValueId, [ValueId; 2]) -> Result<ValueId>;

/// The four kinds differ only in their polynomial of degree 1, `slope * x + offset`.
fn chebyshev(c: &Cx, slope: f64, offset: f64) -> Result<ValueId> {
    let x = floats(c, "x")?;
    let x = if c.node.op.contains("shifted") { c.sub(c.mul(x, 2.0)?, 1.0)? } else { x };
    let doubled = c.mul(x, 2.0)?;
    recur(c, c.add(c.mul(x, slope)?, offset)?, &|_, [previous, current]| c.sub(c.mul(doubled, current)?, previous))
}

fn hermite(c: &Cx, scale: f64) -> Result<ValueId> {
    let x = floats(c, "x")?;
    recur(c, c.mul(x, scale)?, &|degree, [previous, current]| {
        c.mul(c.sub(c.mul(x, current)?, c.mul(degree, previous)?)?, scale)
    })
}

/// `(factor * current - degree * previous) / (degree + 1)`.
fn averaged(c: &Cx, factor: ValueId, degree: ValueId, [previous, current]: [ValueId; 2]) -> Result<ValueId> {
    c.div(c.sub(c.mul(factor, current)?, c.mul(degree, previous)?)?, c.add(degree, 1.0)?)
}

/// Goes from the polynomial 1 and `linear` up to each element's degree. A negative degree gives 0.
fn recur(c: &Cx, linear: ValueId, next: Recurrence) -> Result<ValueId> {
    let dtype = c.dtype(linear);
    let degrees = truncate(c, c.get("n").tensor_as(dtype)?)?;
    let degrees = c.select(is_finite(c, degrees)?, degrees, -1.0)?;
    let dims = c.dims(c.add(linear, degrees)?);
    let goes_on = |state: &[ValueId]| c.reduce(Reduction::Max, c.flatten(c.less(state[0], degrees)?)?, &[0], false);
    let turn = |state: &[ValueId]| {
        let higher = c.select(c.less(state[0], degrees)?, next(state[0], [state[1], state[2]])?, state[2])?;
        Ok(vec![c.add(state[0], 1.0)?, state[2], c.reshape(higher, dims.clone())?])
    };
    let start = [c.scalar(dtype, 1.0)?, c.filled(dtype, 1.0, dims.clone())?, c.broadcast_to(linear, dims.clone())?];
    let values = c.repeat_while(&start, &goes_on, &turn)?[2];
    c.select(c.less(degrees, 1.0)?, c.cast(c.equal(degrees, 0.0)?, dtype)?, values)
}
