//! Lowers the higher-order ops that branch and loop. <https://docs.pytorch.org/docs/stable/higher_order_ops/index.html>

use tensorlathe_format::lower::{Cx, MultiRule, only};
use tensorlathe_ir::{Result, ValueId};

use crate::arguments::Arguments;

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("cond", branch), ("while_loop", repeat), ("scan map_impl", scan)];

fn operands(c: &Cx, name: &str) -> Result<Vec<ValueId>> {
    c.get(name).or(vec![]).tensors()
}

fn branch(c: &Cx) -> Result<Vec<ValueId>> {
    let operands = operands(c, "operands")?;
    c.branch(c.tensor("pred")?, &|| c.region(0, &operands), &|| c.region(1, &operands))
}

fn repeat(c: &Cx) -> Result<Vec<ValueId>> {
    let captured = operands(c, "additional_inputs")?;
    let call = |region: usize, carried: &[ValueId]| c.region(region, &[carried, &captured].concat());
    c.repeat_while(&operands(c, "carried_inputs")?, &|carried| only(call(0, carried)?), &|carried| call(1, carried))
}

/// A map is a scan that carries nothing.
fn scan(c: &Cx) -> Result<Vec<ValueId>> {
    let carried = operands(c, "init")?;
    let captured = operands(c, "additional_inputs")?;
    let Some(stack_count) = c.node.outputs.len().checked_sub(carried.len()) else { bail!("it has too few results") };
    let step = |slices: &[ValueId], carried: &[ValueId]| c.region(0, &[carried, slices, &captured].concat());
    c.scan(&operands(c, "xs")?, &carried, stack_count, &step)
}
