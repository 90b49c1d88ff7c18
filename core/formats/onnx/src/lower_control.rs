//! Lowers ONNX's loop. What its body uses from outside follows the node's own inputs.

use tensorlathe_format::lower::Cx;
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Dim, Error, Result, ValueId};

/// The loop's state is the turn's number, the condition, the carried values, and a list for each scan output.
pub fn repeat(c: &Cx) -> Result<Vec<ValueId>> {
    let body = c.node.regions.first().ok_or_else(|| invalid!("it has no body"))?;
    let captures = c.int(crate::CAPTURES, 0)? as usize;
    let own_inputs = body.inputs.len().saturating_sub(captures);
    let (Some(carried), true) = (own_inputs.checked_sub(2), body.outputs.len() + 1 >= own_inputs) else {
        bail!("its body has too few inputs or outputs")
    };
    let captured =
        (c.node.inputs.len() - captures..c.node.inputs.len()).map(|at| c.arg(at)).collect::<Result<Vec<_>>>()?;
    let scalar = |at: usize| {
        c.optional(at).filter(|_| at + captures < c.node.inputs.len()).map(|value| c.reshape(value, vec![])).transpose()
    };
    let limit = scalar(0)?;
    let condition = scalar(1)?;
    let mut start = vec![c.scalar(DType::I64, 0.0)?, condition.map_or_else(|| c.scalar(DType::Bool, 1.0), Ok)?];
    for at in 2..own_inputs {
        start.push(c.arg(at)?);
    }
    // A loop that may end early appends to its lists.
    let length = match (limit, condition) {
        (Some(limit), None) if body.outputs.len() > carried + 1 => c.read_sizes(c.max(limit, 0.0)?)?.remove(0),
        _ => Dim::ZERO,
    };
    start.extend((carried + 1..body.outputs.len()).map(|_| c.blank_list(length.clone())));
    let goes_on = |state: &[ValueId]| match limit {
        Some(limit) if condition.is_none() => c.less(state[0], limit),
        Some(limit) => c.binary(Binary::And, c.less(state[0], limit)?, state[1]),
        None => Ok(state[1]),
    };
    let turn = |state: &[ValueId]| {
        let results = c.region(0, &[&state[..own_inputs], &captured].concat())?;
        if condition.is_none() && c.splat(results[0]) != Some(1.0) {
            c.defer(Error::unsupported(
                "runtimes disagree on whether a body can end a loop that is given no condition",
            ));
        }
        let mut next =
            vec![c.add(state[0], 1.0)?, if condition.is_some() { c.reshape(results[0], vec![])? } else { state[1] }];
        next.extend(&results[1..=carried]);
        for (&list, &item) in state[own_inputs..].iter().zip(&results[carried + 1..]) {
            next.push(if condition.is_some() {
                c.list_push(list, item)
            } else {
                c.list_set(list, state[0], item, false)
            }?);
        }
        Ok(next)
    };
    ensure!(limit.or(condition).is_some(), "it has neither a trip count nor a condition, so it never ends");
    let mut last = c.repeat_while(&start, &goes_on, &turn)?;
    for list in &mut last[own_inputs..] {
        *list = c.list_stack(*list)?;
    }
    Ok(last.split_off(2))
}
