//! Lowers OpenVINO's state: `ReadValue` gives what a variable holds, and `Assign` what it holds in the next run.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::Size;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, Result, Tensor, ValueId, list};

pub const RULES: &[(&str, Rule)] = &[
    ("ReadValue", read),
    ("Assign", |c| {
        c.write(handle(c)?, c.x()?)?;
        c.x()
    }),
];

fn handle(c: &Cx) -> Result<ValueId> {
    let name = c.text("variable_id", "")?;
    let Some(handle) = c.handle(name) else {
        unsupported!("no ReadValue of the main graph has the variable \"{name}\"")
    };
    Ok(handle)
}

fn read(c: &Cx) -> Result<ValueId> {
    let handle = handle(c)?;
    let first = c.constant(first_value(c)?);
    c.initialize_variables(|| c.write(handle, first).map(|()| vec![]))?;
    c.read(handle)
}

/// What the variable holds before the first run. A decoder's cache starts empty, with the batch size of its inputs.
fn first_value(c: &Cx) -> Result<Constant> {
    let Some(given) = c.optional(0) else { return zeros(c) };
    if let Some(constant) = c.as_constant(given) {
        return Ok(constant);
    }
    let fill = match c.producer(given) {
        Some((Prim::Broadcast(_), operands)) => c.splat(operands[0]),
        _ => None,
    };
    let Some(fill) = fill else {
        unsupported!("a variable whose first value is computed from the inputs is not supported")
    };
    let shape: Vec<usize> = c.dims(given).iter().map(|size| size.known().map_or(1, |size| size as usize)).collect();
    if c.ty(given).shape().is_none() {
        c.warn(format!(
            "its state starts in the shape {}, with 1 for each free size; set the inputs' shapes for another",
            list(&shape)
        ));
    }
    Constant::splat(Tensor::from_floats(c.dtype(given), &[], [fill].into_iter())?, &shape)
}

/// Zeros of the stored type, in which a free size is 0.
fn zeros(c: &Cx) -> Result<Constant> {
    let stored = c.stored();
    let (Some(dtype), Some(sizes)) = (stored.dtype, stored.shape) else { bail!("its variable has no type") };
    let length =
        |size: &Size| if let Size::Fixed(size) = size { usize::try_from(*size).unwrap_or(usize::MAX) } else { 0 };
    let shape: Vec<usize> = sizes.iter().map(length).collect();
    Constant::splat(Tensor::from_floats(dtype, &[], [0.0].into_iter())?, &shape)
}
