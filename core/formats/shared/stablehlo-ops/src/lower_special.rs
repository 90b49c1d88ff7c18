//! Lowers the functions of the `chlo` dialect, and composites that stand for one function.
//!
//! Those that no primitive computes are as exact as `float32`, whatever their type.

use tensorlathe_builder::Builder;
use tensorlathe_builder::special_functions::{
    digamma, erfc, inverse_erf, log_gamma, next_after, polygamma, scaled_bessel_1, zeta,
};
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{Result, ValueId};

use crate::elementwise::{arithmetic, each, odd_function, unary};

pub const RULES: &[(&str, Rule)] = &[
    ("chlo.acos", |c| in_float32_or_wider(c, Builder::acos)),
    ("chlo.acosh", |c| in_float32_or_wider(c, Builder::acosh)),
    ("chlo.asin", |c| in_float32_or_wider(c, Builder::asin)),
    ("chlo.asinh", |c| in_float32_or_wider(c, Builder::asinh)),
    ("chlo.atanh", |c| in_float32_or_wider(c, Builder::atanh)),
    ("chlo.cosh", |c| in_float32_or_wider(c, Builder::cosh)),
    ("chlo.sinh", |c| in_float32_or_wider(c, Builder::sinh)),
    ("chlo.atan", |c| unary(c, Unary::Atan)),
    ("chlo.erf", |c| unary(c, Unary::Erf)),
    ("chlo.square", |c| each(c, |[x]| arithmetic(c, "multiply", x, x))),
    ("chlo.is_inf", |c| each(c, |[x]| c.equal(c.unary(Unary::Abs, x)?, f64::INFINITY))),
    ("chlo.erfc", |c| in_float32_or_wider(c, erfc)),
    ("chlo.erf_inv", |c| odd_function(c, |magnitude| c.precisely(magnitude, |magnitude| inverse_erf(c, magnitude)))),
    ("chlo.lgamma", |c| in_float32_or_wider(c, log_gamma)),
    ("chlo.digamma", |c| in_float32_or_wider(c, digamma)),
    ("chlo.bessel_i1e", |c| {
        odd_function(c, |magnitude| c.precisely(magnitude, |magnitude| scaled_bessel_1(c, magnitude)))
    }),
    ("chlo.zeta", |c| each(c, |[s, q]| c.precisely(q, |q| zeta(c, c.cast(s, c.dtype(q))?, q)))),
    ("chlo.polygamma", |c| each(c, |[n, x]| c.precisely(x, |x| polygamma(c, c.cast(n, c.dtype(x))?, x)))),
    ("chlo.next_after", |c| each(c, |[x, toward]| next_after(c, x, toward))),
    ("aten.hardswish.default", |c| unary(c, Unary::HardSwish)),
    ("aten.gelu.default", |c| match c.text("approximate", "none")? {
        "none" => unary(c, Unary::Gelu),
        "tanh" => unary(c, Unary::GeluTanh),
        other => unsupported!("the approximation \"{other}\" is not supported"),
    }),
];

fn in_float32_or_wider(c: &Cx, function: fn(&Builder, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    each(c, |[x]| c.precisely(x, |x| function(c, x)))
}
