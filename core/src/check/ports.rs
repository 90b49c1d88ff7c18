//! Makes a tensor of one model's port fit the other model's, where their names, layouts or types differ.

use tensorlathe_cpu::{self as cpu, dequantize_tensor, quantize_tensor};
use tensorlathe_format::Target;
use tensorlathe_format::source::{Port, Size};
use tensorlathe_ir::prim::{Layout, Transpose, permute};
use tensorlathe_ir::{DType, Dim, Quantization, Result, Tensor, list};

use super::tolerance::{self, Gap};
use crate::model::Model;

/// For each of the `names`, the position of its counterpart among the `others`.
///
/// That is the one that has its name, as it is or as `written`. If one is then left on each side, those two belong together.
pub fn counterparts(names: &[&str], others: &[&str], written: &dyn Fn(&str) -> String) -> Vec<Option<usize>> {
    let named = |name: &str| others.iter().position(|&other| other == name);
    let mut positions: Vec<_> = names.iter().map(|name| named(&written(name)).or_else(|| named(name))).collect();
    let left: Vec<usize> = (0..others.len()).filter(|&other| !positions.contains(&Some(other))).collect();
    let mut unmatched: Vec<_> = positions.iter_mut().filter(|position| position.is_none()).collect();
    if let ([position], &[other]) = (&mut unmatched[..], &left[..]) {
        **position = Some(other);
    }
    positions
}

/// An input's sizes, if its rank is known.
pub fn dims_of<'a>(model: &'a Model, port: &Port) -> Option<&'a [Dim]> {
    model.lowered.values[port.value.0].dims.as_deref()
}

/// The orders of axes in which another model may have a tensor: as it is, and with its channels moved.
fn axis_orders(rank: usize) -> Vec<Vec<usize>> {
    let mut orders = vec![(0..rank).collect()];
    if rank > 2 {
        orders.push(Layout::ChannelsLast.transpose_to(Layout::ChannelsFirst, rank));
        orders.push(Layout::ChannelsFirst.transpose_to(Layout::ChannelsLast, rank));
    }
    orders
}

/// An order of axes in which the sizes `given` do not contradict those that are `wanted`.
///
/// Free sizes fit any order, so it is the first of those in which the most fixed sizes meet.
fn fitting_order(given: &[Dim], wanted: &[Dim]) -> Option<Vec<usize>> {
    let mut best = None;
    for order in axis_orders(given.len()).into_iter().filter(|_| given.len() == wanted.len()) {
        let moved = permute(given, &order);
        let fixed: Vec<_> =
            moved.iter().zip(wanted).filter_map(|(ours, theirs)| ours.known().zip(theirs.known())).collect();
        if fixed.iter().all(|(ours, theirs)| ours == theirs)
            && best.as_ref().is_none_or(|(most, _)| fixed.len() > *most)
        {
            best = Some((fixed.len(), order));
        }
    }
    best.map(|(_, order)| order)
}

fn transposed(tensor: &Tensor, order: Vec<usize>) -> Result<Tensor> {
    if order.is_sorted() {
        return Ok(tensor.clone());
    }
    cpu::eval(&Transpose { perm: order }.into(), std::slice::from_ref(tensor))
}

/// An input with its channels where `wanted` has them, or with the axes of length 1 that it has. If neither fits, the
/// input stays as it is, and the run says what is wrong with it.
pub fn in_shape(tensor: &Tensor, wanted: &[Dim]) -> Result<Tensor> {
    if let Some(order) = fitting_order(&Dim::of_shape(tensor.shape()), wanted) {
        return transposed(tensor, order);
    }
    let shape: Vec<usize> = wanted.iter().map(|dim| dim.known().unwrap_or(1) as usize).collect();
    let long_axes = |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
    let is_flat = |shape: &[usize]| long_axes(shape) == [tensor.count()];
    let has_same_count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size)) == Some(tensor.count());
    let keeps_order = long_axes(&shape) == long_axes(tensor.shape()) || is_flat(&shape) || is_flat(tensor.shape());
    if has_same_count && keeps_order { tensor.reshaped(&shape) } else { Ok(tensor.clone()) }
}

/// An input in another element type. Either side's integers may stand for floats, as its quantization says.
pub fn in_type(tensor: Tensor, dtype: DType, quantizations: [Option<Quantization>; 2]) -> Result<Tensor> {
    let is_integer = tensor.dtype().is_integer();
    match quantizations {
        [Some(given), Some(wanted)] if is_integer && given != wanted => {
            quantize_tensor(dequantize_tensor(tensor, &given)?, &wanted)
        }
        [Some(given), None] if is_integer && dtype.is_float() => dequantize_tensor(tensor, &given)?.cast(dtype),
        [_, Some(wanted)] if tensor.dtype().is_float() => quantize_tensor(tensor.cast(DType::F32)?, &wanted),
        _ => tensor.cast(dtype),
    }
}

/// Two outputs as floats, if their integers do not stand for the same numbers. Otherwise they stay as they are.
pub fn in_common_type(outputs: [Tensor; 2], quantizations: [Option<Quantization>; 2]) -> Result<[Tensor; 2]> {
    let [expected, actual] = outputs;
    Ok(match quantizations {
        [Some(ours), Some(theirs)] if ours != theirs => {
            [dequantize_tensor(expected, &ours)?, dequantize_tensor(actual, &theirs)?]
        }
        [_, Some(theirs)] if expected.dtype().is_float() => {
            let actual = dequantize_tensor(actual, &theirs)?.cast(expected.dtype())?;
            [expected, actual]
        }
        [Some(ours), _] if actual.dtype().is_float() => {
            [dequantize_tensor(expected, &ours)?.cast(actual.dtype())?, actual]
        }
        // A conversion for a device narrows these.
        _ if expected.dtype() == DType::I64 && actual.dtype() == DType::I32 => [expected, actual.cast(DType::I64)?],
        _ => [expected, actual],
    })
}

/// How far apart two outputs are, relative to the first's scale.
pub fn distance(expected: &Tensor, actual: &Tensor) -> f64 {
    if expected.shape() != actual.shape() {
        return f64::INFINITY;
    }
    let wanted = expected.to_floats();
    Gap::between(&wanted, &actual.to_floats(), tolerance::scale(&wanted)).relative().min(f64::MAX)
}

/// An output in the layout in which it is nearest to the other model's.
pub fn in_nearest_layout(expected: &Tensor, actual: &Tensor) -> Result<Tensor> {
    let mut nearest = expected.clone();
    for order in axis_orders(expected.shape().len()) {
        let candidate = transposed(expected, order)?;
        if distance(&candidate, actual) < distance(&nearest, actual) {
            nearest = candidate;
        }
    }
    Ok(nearest)
}

impl Model {
    /// This model with each free size of an input set to what `other` has fixed it to, and a sentence for each such input.
    pub(super) fn at_sizes_of(&self, other: &Model) -> Result<(Model, Vec<String>)> {
        let mut model = self.clone();
        let mut notes = Vec::new();
        for (port, counterpart) in self.lowered.inputs.iter().zip(self.inputs_in(other)) {
            let wanted = counterpart.and_then(|counterpart| dims_of(other, counterpart));
            let Some((given, wanted)) = dims_of(self, port).zip(wanted) else { continue };
            let Some(order) = fitting_order(given, wanted) else { continue };
            let declared: Vec<Size> = given.iter().map(Size::of_dim).collect();
            let mut shape = declared.clone();
            for (axis, size) in order.into_iter().zip(wanted) {
                if let Some(size) = size.known() {
                    shape[axis] = Size::of_number(size);
                }
            }
            if shape != declared {
                let name = &port.name;
                notes.push(format!(
                    "Since {} fixes its sizes, \"{name}\" was tried only at {}.",
                    other.name,
                    list(&shape)
                ));
                model = model.with_shape(name, Some(shape))?;
            }
        }
        Ok((model, notes))
    }

    /// For each of this model's inputs, the one of `other` that gets the same values.
    pub(super) fn inputs_in<'a>(&self, other: &'a Model) -> Vec<Option<&'a Port>> {
        let states: Vec<String> =
            self.lowered.graph.states.iter().map(|state| other.written_name(&state.name)).collect();
        let ports: Vec<&Port> = other.lowered.inputs.iter().filter(|port| !states.contains(&port.name)).collect();
        let names: Vec<&str> = self.lowered.inputs.iter().map(|port| port.name.as_str()).collect();
        let other_names: Vec<&str> = ports.iter().map(|port| port.name.as_str()).collect();
        let positions = counterparts(&names, &other_names, &|name| other.written_name(name));
        positions.into_iter().map(|position| Some(ports[position?])).collect()
    }

    /// An output of this model in the source's `dtype`, if it has another only because its format lacks that one.
    pub(super) fn in_source_type(&self, output: Tensor, dtype: DType) -> Result<Tensor> {
        let stands_for_it = |target: &dyn Target| {
            let written = target.port_dtype(dtype);
            // A format that narrows types may also have to widen `float16`, in its older versions.
            let narrows = target.port_dtype(DType::F64) != DType::F64;
            written == output.dtype() || (narrows && (written, output.dtype()) == (DType::F16, DType::F32))
        };
        if output.dtype() != dtype && self.format().target().is_some_and(stands_for_it) {
            return output.cast(dtype);
        }
        Ok(output)
    }

    /// A port's name as this model's format writes it.
    pub(super) fn written_name(&self, name: &str) -> String {
        self.format().target().map_or_else(|| name.into(), |target| target.port_name(name))
    }
}
