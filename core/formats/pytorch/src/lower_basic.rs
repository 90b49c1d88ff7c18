//! Lowers a few of the commonest ops.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{Result, ValueId};

use crate::arguments::Arguments;

pub const RULES: &[(&str, Rule)] = &[
    ("add", |c| binary(c, Binary::Add)),
    ("mul", |c| binary(c, Binary::Mul)),
    ("relu", |c| c.apply(Unary::Relu)),
    ("view", |c| c.reshape_inferring(c.x()?, c.get("size").sizes()?)),
    ("sum", |c| c.reduce(Reduction::Sum, c.x()?, &Vec::from_iter(0..c.rank(c.x()?) as i64), false)),
    ("linear", linear),
];

fn binary(c: &Cx, op: Binary) -> Result<ValueId> {
    let dtype = c.result_dtype()?;
    c.binary(op, c.get("self").tensor_as(dtype)?, c.get("other").tensor_as(dtype)?)
}

fn linear(c: &Cx) -> Result<ValueId> {
    let product = c.matmul(c.x()?, c.transpose(c.tensor("weight")?, &[1, 0])?)?;
    c.optional_tensor("bias")?.map_or(Ok(product), |bias| c.add(product, bias))
}
