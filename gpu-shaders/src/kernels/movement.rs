//! Ops that move elements, and resizing. Those that only copy treat every type as 32-bit words.

use std::ops::Range;

use tensorlathe_ir::prim::{Pad, PadMode, Prim, Resize};
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::{DeviceTensor, View, around, collapse, dense_strides};

use crate::device::Device;
use crate::device::memory::{layout_of, strided, viewed};
use crate::shader::{Shader, wgsl};

/// The result of a transpose, a broadcast or a slice, which only gives other strides to the same elements.
pub fn restride(op: &Prim, x: &DeviceTensor, shape: &[usize]) -> Option<DeviceTensor> {
    let (base, view) = layout_of(x);
    Some(viewed(base, view.through(op, shape)?))
}

/// The elements are copied only if strides cannot give them the new shape.
pub fn reshape(device: &Device, x: &DeviceTensor, shape: &[usize]) -> Option<DeviceTensor> {
    let (base, view) = layout_of(x);
    match view.reshaped(shape) {
        Some(view) => Some(viewed(base, view)),
        None => Some(DeviceTensor { shape: shape.to_vec(), ..dense(device, x)? }),
    }
}

/// The tensor with its elements in order. A view is copied, once.
pub fn dense(device: &Device, x: &DeviceTensor) -> Option<DeviceTensor> {
    let Some(strided) = strided(x) else { return Some(x.clone()) };
    if strided.dense_copy.get().is_none() {
        let (base, view) = layout_of(x);
        let out = device.allocate(x.dtype, &x.shape)?;
        copy(device, &base, view, &out)?;
        strided.dense_copy.get_or_init(|| out);
    }
    strided.dense_copy.get().cloned()
}

pub fn all_dense(device: &Device, tensors: &[DeviceTensor]) -> Option<Vec<DeviceTensor>> {
    tensors.iter().map(|tensor| dense(device, tensor)).collect()
}

/// Copies a view of `x` to the start of `out`.
pub fn copy(device: &Device, x: &DeviceTensor, view: View, out: &DeviceTensor) -> Option<()> {
    let destination = View::dense(&view.shape);
    copy_between(device, x, view, out, destination)
}

fn copy_between(device: &Device, x: &DeviceTensor, source: View, out: &DeviceTensor, destination: View) -> Option<()> {
    let mut views = collapse(vec![source, destination]);
    let mut element = "u32";
    if views.iter().all(is_whole_vectors) {
        views.iter_mut().for_each(count_in_vectors);
        element = "vec4u";
    }
    let shader = Shader::new(wgsl!("copy"))
        .view("source", &views[0])
        .view("destination", &views[1])
        .input("x", element, x)
        .output(element, out);
    device.for_each(views[0].count(), shader)
}

/// Whether a view consists of aligned vectors of four elements.
fn is_whole_vectors(view: &View) -> bool {
    let last = view.shape.len() - 1;
    view.strides[last] == 1
        && view.shape[last].is_multiple_of(4)
        && view.offset.is_multiple_of(4)
        && view.strides[..last].iter().all(|stride| stride % 4 == 0)
}

/// Makes a view of whole vectors count those instead of their elements.
fn count_in_vectors(view: &mut View) {
    let last = view.shape.len() - 1;
    for stride in &mut view.strides[..last] {
        *stride /= 4;
    }
    view.shape[last] /= 4;
    view.offset /= 4;
}

/// Queues one dispatch for each part, so any number of parts fits the limit on bindings. The first lands at `start`
/// along the axis.
pub fn concat(device: &Device, parts: &[DeviceTensor], axis: usize, start: usize, out: &DeviceTensor) -> Option<()> {
    let strides = dense_strides(&out.shape);
    let mut offset = start * strides[axis] as usize;
    for part in parts {
        let (base, source) = layout_of(part);
        let destination = View { shape: part.shape.clone(), strides: strides.clone(), offset };
        copy_between(device, &base, source, out, destination)?;
        offset += part.shape[axis] * strides[axis] as usize;
    }
    Some(())
}

struct PaddedAxis {
    length: usize,
    padded_length: usize,
    padding_before: usize,
}

impl PaddedAxis {
    fn is_unpadded(&self) -> bool {
        self.length == self.padded_length
    }
}

/// The axes of a padding, from the innermost on. Neighbours that are not padded are merged.
fn padded_axes(op: &Pad, shape: &[usize], padded_shape: &[usize]) -> Option<Vec<PaddedAxis>> {
    let mut axes: Vec<PaddedAxis> = Vec::new();
    for ((&length, &padded_length), (before, _)) in shape.iter().zip(padded_shape).zip(&op.pads).rev() {
        if let Some(inner) = axes.last_mut()
            && inner.is_unpadded()
            && length == padded_length
        {
            let length = inner.length * length;
            *inner = PaddedAxis { length, padded_length: length, padding_before: 0 };
        } else {
            axes.push(PaddedAxis { length, padded_length, padding_before: before.known()? as usize });
        }
    }
    Some(axes)
}

/// A second operand is the value to fill with.
pub fn pad(device: &Device, op: &Pad, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let mut axes = padded_axes(op, &x[0].shape, &out.shape)?;
    let innermost = axes.first_mut()?;
    let is_whole_vectors = innermost.is_unpadded() && innermost.length.is_multiple_of(4);
    let element_length = if is_whole_vectors { 4 } else { 1 };
    innermost.length /= element_length;
    innermost.padded_length /= element_length;
    innermost.padding_before /= element_length;

    let lengths: Vec<usize> = axes.iter().map(|axis| axis.length).collect();
    let padded_lengths: Vec<usize> = axes.iter().map(|axis| axis.padded_length).collect();
    let paddings_before: Vec<usize> = axes.iter().map(|axis| axis.padding_before).collect();
    let strides: Vec<usize> = (0..axes.len()).map(|axis| lengths[..axis].iter().product()).collect();
    let mode = match op.mode {
        PadMode::Constant => "CONSTANT",
        PadMode::Edge => "EDGE",
        PadMode::Wrap => "WRAP",
        PadMode::Reflect => "REFLECT",
        PadMode::Symmetric => "SYMMETRIC",
    };
    let fill = x.get(1);
    let shader = Shader::new(wgsl!("pad"))
        .alias("Element", if is_whole_vectors { "vec4u" } else { "u32" })
        .constant("MODE", mode)
        .constant("HAS_FILL", fill.is_some())
        .unroll("follow_axis", 0..axes.len(), "")
        .param_list("axis_length", &lengths)
        .param_list("padded_length", &padded_lengths)
        .param_list("padding_before", &paddings_before)
        .param_list("axis_stride", &strides)
        .input("x", "Element", &x[0])
        .optional_input("fill", "u32", fill)
        .output("Element", out);
    device.for_each(out.shape.iter().product::<usize>() / element_length, shader)
}

/// The second operand holds coordinates along the `axes` of the first.
pub fn gather(device: &Device, x: &[DeviceTensor], axes: Range<usize>, out: &DeviceTensor) -> Option<()> {
    let [outer, _, inner] = around(&x[0].shape, axes.clone());
    let count: usize = out.shape.iter().product();
    let shader = Shader::new(wgsl!("gather"))
        .constant("AXES", axes.len())
        .unroll("follow_coordinate", 0..axes.len(), "pick: i32")
        .param_list("axis_length", &x[0].shape[axes])
        .param("inner", inner)
        .param("picks", count / outer / inner)
        .input("x", "u32", &x[0])
        .input("indices", "i32", &x[1])
        .output("u32", out);
    device.for_each(count, shader)
}

/// Resamples one axis after another, from the last to the first, by the taps that the CPU uses too.
pub fn resize(device: &Device, op: &Resize, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let mut source = x.clone();
    for (index, resized) in op.axes.iter().enumerate().rev() {
        let axis = resized.axis;
        let destination = if index == 0 {
            out.clone()
        } else {
            device.allocate(DType::F32, &[&source.shape[..axis], &out.shape[axis..]].concat())?
        };
        let [outer, length, inner] = around(&source.shape, axis..axis + 1);
        let resized_length = out.shape[axis];
        let taps = upload_taps(device, &op.taps(length, resized_length, resized.scale))?;
        let shader = Shader::new(wgsl!("resample"))
            .constant("TAPS", op.taps_per_position())
            .unroll("add_tap", 0..op.taps_per_position(), "coordinate: i32, start: i32")
            .param("length", length)
            .param("resized_length", resized_length)
            .param("inner", inner)
            .input("x", "f32", &source)
            .input("taps", "vec2i", &taps)
            .output("f32", &destination);
        device.for_each(outer * resized_length * inner, shader)?;
        source = destination;
    }
    Some(())
}

/// Makes a table of each tap's coordinate and the bits of its weight.
fn upload_taps(device: &Device, taps: &[(u32, f32)]) -> Option<DeviceTensor> {
    let words = taps.iter().flat_map(|&(coordinate, weight)| [coordinate, weight.to_bits()]);
    let words: Vec<i32> = words.map(u32::cast_signed).collect();
    device.upload(&Tensor::new(&[words.len()], words).ok()?)
}
