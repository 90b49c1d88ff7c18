//! Lowers the ops that draw random numbers. They have PyTorch's distributions, but not its sequence of numbers.

use std::f64::consts::PI;

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Random, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_creation::{made_dims, made_dtype};
use crate::lower_reduce::size_as;
use crate::promotion::real;

/// A uniform `float32` takes this many values.
const DISTINCT_DRAWS: f64 = (1 << 24) as f64;

pub const RULES: &[(&str, Rule)] = &[
    ("rand rand_like uniform", |c| {
        let low = c.get("from").or(0.0).float()?;
        let span = c.get("to").or(1.0).float()? - low;
        let draws = draw(c, false, made_dims(c)?)?;
        if low == 0.0 && span == 1.0 { Ok(draws) } else { c.add(c.mul(draws, span)?, low) }
    }),
    ("randn randn_like", |c| draw(c, true, made_dims(c)?)),
    ("normal normal_functional", |c| normal(c, 0.0, 1.0)),
    ("log_normal", |c| c.unary(Unary::Exp, normal(c, 1.0, 2.0)?)),
    ("exponential", |c| c.div(exponential(c, made_dims(c)?)?, c.get("lambd").or(1.0).float()?)),
    ("geometric", |c| {
        let rate = -(-c.get("p").float()?).ln_1p();
        c.add(c.unary(Unary::Floor, c.div(exponential(c, made_dims(c)?)?, rate)?)?, 1.0)
    }),
    ("cauchy", |c| {
        let standard = c.tan(c.mul(c.sub(draw(c, false, made_dims(c)?)?, 0.5)?, PI)?)?;
        c.add(c.mul(standard, c.get("sigma").or(1.0).float()?)?, c.get("median").or(0.0).float()?)
    }),
    ("bernoulli", |c| {
        let takes_self = c.overload() == "default";
        let chance = if takes_self { c.get("self") } else { c.get("p").or(0.5) };
        c.less(draw(c, false, made_dims(c)?)?, chance.tensor_as(DType::F32)?)
    }),
    ("randint randint_like", |c| integers(c, c.get("low").or(0), c.get("high"))),
    ("random", |c| integers(c, c.get("from").or(0), c.get("to").or(i64::MAX))),
    ("randperm", |c| {
        let length = c.get("n").size()?;
        Ok(c.top_k(draw(c, false, vec![length.clone()])?, length, 0, true)?[1])
    }),
    ("multinomial", multinomial),
];

fn draw(c: &Cx, normal: bool, dims: Vec<Dim>) -> Result<ValueId> {
    if !made_dtype(c)?.is_numeric() {
        unsupported!("random numbers of {} are not supported", made_dtype(c)?);
    }
    c.emit(Random { normal, dims }, &[])
}

fn normal(c: &Cx, default_mean: f64, default_deviation: f64) -> Result<ValueId> {
    let mean = c.get("mean").or(default_mean).tensor_as(DType::F32)?;
    let deviation = c.get("std").or(default_deviation).tensor_as(DType::F32)?;
    let has_shape = c.get("self").is_given() || c.get("size").is_given();
    let dims = if has_shape { made_dims(c)? } else { c.dims(c.add(mean, deviation)?) };
    c.add(c.mul(draw(c, true, dims)?, deviation)?, mean)
}

/// Draws of mean 1. None is 0, since models take their logarithm.
fn exponential(c: &Cx, dims: Vec<Dim>) -> Result<ValueId> {
    c.unary(Unary::Neg, c.unary(Unary::Log, c.max(draw(c, false, dims)?, 0.5 / DISTINCT_DRAWS)?)?)
}

/// Integers from `low`, and below `high`.
fn integers(c: &Cx, low: Argument, high: Argument) -> Result<ValueId> {
    let low = low.tensor_as(DType::I64)?;
    let span = c.cast(c.sub(high.tensor_as(DType::I64)?, low)?, DType::F32)?;
    if c.splat(span).is_some_and(|span| span > DISTINCT_DRAWS) {
        unsupported!("draws among more than {DISTINCT_DRAWS} integers are not supported");
    }
    c.add(c.cast(c.mul(draw(c, false, made_dims(c)?)?, span)?, DType::I64)?, low)
}

fn multinomial(c: &Cx) -> Result<ValueId> {
    let weights = c.cast(real(c, c.x()?)?, DType::F32)?;
    let count = c.get("num_samples").size()?;
    let last = c.axis(weights, -1)?;
    if !c.get("replacement").flag()? {
        // Each class waits an exponential time at the rate of its weight, and the first to come are drawn.
        return Ok(c.top_k(c.div(weights, exponential(c, c.dims(weights))?)?, count, last, true)?[1]);
    }
    let classes = c.multinomial(c.unary(Unary::Log, c.with_rank(weights, 2)?)?, count.clone(), DType::I64)?;
    let classes = c.min(classes, size_as(c, &c.dims(weights)[last] - 1, DType::I64)?)?;
    c.reshape(classes, [&c.dims(weights)[..last], &[count]].concat())
}
