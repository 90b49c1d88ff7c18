//! Checks of operands that the rules of many primitives share. Each fails with a message about the node.

use crate::{Dim, Result, Type, list};

/// The operands as an array, if there are just `N` of them.
pub(super) fn exactly<'a, const N: usize>(operands: &[&'a Type]) -> Result<[&'a Type; N]> {
    operands.try_into().map_err(|_| invalid!("takes {N} operands, not {}", operands.len()))
}

pub(super) fn has_axis(ty: &Type, axis: usize) -> Result<()> {
    ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
    Ok(())
}

pub(super) fn is_float(ty: &Type) -> Result<()> {
    ensure!(ty.dtype.is_float(), "needs a float operand, not {ty}");
    Ok(())
}

pub(super) fn same_dtype(operands: &[&Type]) -> Result<()> {
    ensure!(operands.windows(2).all(|pair| pair[0].dtype == pair[1].dtype), "mixes element types: {}", list(operands));
    Ok(())
}

/// The shape that shapes of one rank broadcast to.
pub(super) fn broadcast_dims(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let dims: Option<Vec<Dim>> = a.iter().zip(b).map(|(m, n)| m.broadcast(n)).collect();
    match dims {
        Some(dims) if a.len() == b.len() => Ok(dims),
        _ => bail!("{} and {} do not broadcast", list(a), list(b)),
    }
}

/// Splits `[x, weights]` or `[x, weights, bias]`, and checks the bias against the weights' last axis.
pub(super) fn weighted<'a>(operands: &[&'a Type]) -> Result<(&'a Type, &'a Type)> {
    same_dtype(operands)?;
    let without_bias = if operands.len() == 3 { &operands[..2] } else { operands };
    let [x, weights] = exactly(without_bias)?;
    if let (Some(bias), Some(channels)) = (operands.get(2), weights.dims.last()) {
        let fits = bias.rank() == 1 && !bias.dims[0].differs(channels);
        ensure!(fits, "the bias {bias} does not fit {channels} channels");
    }
    Ok((x, weights))
}
