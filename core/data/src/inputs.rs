//! Fits the tensors that files give to the shapes and types of a model's inputs.

use tensorlathe_ir::{DType, Dim, Result, Tensor, Type, list};

/// The model's inputs, by name.
pub type Inputs = Vec<(String, Type)>;

/// The type of the model's only input, for data that cannot say which input it is for. `what` names that data.
pub fn sole_type<'a>(inputs: &'a Inputs, what: &str) -> Result<&'a Type> {
    let [(_, ty)] = &inputs[..] else { bail!("{what} names no input, and the model has {}", names(inputs)) };
    Ok(ty)
}

/// The inputs' names, as a list for a message.
pub fn names(inputs: &Inputs) -> String {
    list(&inputs.iter().map(|(name, _)| name).collect::<Vec<_>>())
}

/// Gives a plain list of numbers the input's shape. A free batch is 1, and one other free size follows from the rest.
pub fn shaped(flat: Tensor, ty: &Type) -> Result<Tensor> {
    let is_free = |dim: &Dim| dim.known().is_none();
    let free_besides_batch = ty.dims.iter().skip(1).filter(|dim| is_free(dim)).count();
    ensure!(free_besides_batch <= 1, "a list of numbers cannot tell the sizes of {ty}; set the input's shape");
    let mut shape: Vec<usize> = ty.dims.iter().map(|dim| dim.known().unwrap_or(1) as usize).collect();
    // The one axis of a vector is no batch.
    if let Some(axis) = ty.dims.iter().rposition(is_free)
        && (axis > 0 || ty.rank() == 1)
    {
        shape[axis] = flat.count() / shape.iter().product::<usize>().max(1);
    }
    let kind = if flat.dtype() == DType::STRING { "strings" } else { "numbers" };
    flat.reshaped(&shape).map_err(|_| invalid!("it has {} {kind}, which do not make a {ty}", flat.count()))
}

/// Like [`shaped`], but a matrix with a free batch gets as many rows as the list fills.
pub fn shaped_as_rows(flat: Tensor, ty: &Type) -> Result<Tensor> {
    if let [rows, width] = &ty.dims[..]
        && let (None, Some(width @ 1..)) = (rows.known(), width.known())
        && flat.count() > 0
        && flat.count().is_multiple_of(width as usize)
    {
        return flat.reshaped(&[flat.count() / width as usize, width as usize]);
    }
    shaped(flat, ty)
}

/// Fits one sample's tensors to the inputs, in order.
pub fn fit_all(tensors: Vec<Tensor>, inputs: &Inputs) -> Result<Vec<Tensor>> {
    let mut fitted = Vec::with_capacity(inputs.len());
    for (tensor, (name, ty)) in tensors.into_iter().zip(inputs) {
        fitted.push(fit(tensor, ty).map_err(|error| error.within(format!("input \"{name}\"")))?);
    }
    Ok(fitted)
}

/// A sample may leave out a batch of one, and have a wider or a narrower type of the same kind.
fn fit(given: Tensor, ty: &Type) -> Result<Tensor> {
    let mut shape = given.shape().to_vec();
    if shape.len() < ty.rank() {
        shape.insert(0, 1);
    }
    let allows = |dim: &Dim, size: usize| size > 0 && dim.known().is_none_or(|fixed| fixed == size as i64);
    let has_the_shape = shape.len() == ty.rank() && ty.dims.iter().zip(&shape).all(|(dim, &size)| allows(dim, size));
    let has_the_kind = given.dtype().is_float() == ty.dtype.is_float();
    ensure!(has_the_shape && has_the_kind, "it is {}, and must be {ty}", given.ty());

    let fitted = given.cast(ty.dtype)?.reshaped(&shape)?;
    if ty.dtype.is_float() {
        ensure!(fitted.cast(DType::F32)?.words::<f32>().iter().all(|x| x.is_finite()), "it holds NaN or infinity");
    } else {
        ensure!(fitted.to_ints() == given.to_ints(), "it holds a number that is no {}", ty.dtype);
    }
    Ok(fitted)
}
