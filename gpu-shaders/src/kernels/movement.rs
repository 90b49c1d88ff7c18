//! Kernels that copy elements. They treat every type as 32-bit words.

use std::ops::Range;

use tensorlathe_ir::prim::{Pad, PadMode, Prim, Resize};
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::{DeviceTensor, View, around, collapse, dense_strides};

use crate::device::Device;
use crate::memory::{layout_of, strided, viewed};
use crate::shader::{Shader, wgsl};

/// The result of an op that only gives other strides to the same elements.
pub fn as_view(gpu: &Device, op: &Prim, x: &DeviceTensor, shape: &[usize]) -> Option<DeviceTensor> {
    let (base, view) = layout_of(x);
    match op {
        Prim::Reshape(_) => match view.reshaped(shape) {
            Some(view) => Some(viewed(base, view)),
            None => Some(DeviceTensor { shape: shape.to_vec(), ..dense(gpu, x)? }),
        },
        _ => Some(viewed(base, view.through(op, shape)?)),
    }
}

/// The tensor with its elements in order. A view is copied, once.
pub fn dense(gpu: &Device, x: &DeviceTensor) -> Option<DeviceTensor> {
    let Some(own) = strided(x) else { return Some(x.clone()) };
    if own.copy.get().is_none() {
        let (base, view) = layout_of(x);
        let out = gpu.allocate(x.dtype, &x.shape)?;
        copy(gpu, &base, view, &out)?;
        own.copy.get_or_init(|| out);
    }
    own.copy.get().cloned()
}

fn copy_between(gpu: &Device, x: &DeviceTensor, source: View, out: &DeviceTensor, to: View) -> Option<()> {
    let mut views = collapse(vec![source, to]);
    let last = views[0].shape.len() - 1;
    let is_aligned = |view: &View| {
        view.strides[last] == 1
            && view.shape[last].is_multiple_of(4)
            && view.offset.is_multiple_of(4)
            && view.strides[..last].iter().all(|n| n % 4 == 0)
    };
    let is_vector = views.iter().all(is_aligned);
    for view in views.iter_mut().filter(|_| is_vector) {
        view.strides[..last].iter_mut().for_each(|stride| *stride /= 4);
        view.shape[last] = view.shape[last] / 4;
        view.offset = view.offset / 4;
    }
    let element = if is_vector { "vec4u" } else { "u32" };
    let shader = Shader::new(wgsl!("copy")).view("source", &views[0]).view("to", &views[1]);
    gpu.for_each(views[0].count(), shader.input("x", element, x).output(element, out))
}

pub fn copy(gpu: &Device, x: &DeviceTensor, view: View, out: &DeviceTensor) -> Option<()> {
    let to = View::dense(&view.shape);
    copy_between(gpu, x, view, out, to)
}

/// One dispatch for each part, so any number of parts fits the limit on bindings.
pub fn concat(gpu: &Device, parts: &[DeviceTensor], axis: usize, out: &DeviceTensor) -> Option<()> {
    let strides = dense_strides(&out.shape);
    let mut offset = 0;
    for part in parts {
        let (base, view) = layout_of(part);
        copy_between(gpu, &base, view, out, View { shape: part.shape.clone(), strides: strides.clone(), offset })?;
        offset += part.shape[axis] * strides[axis] as usize;
    }
    Some(())
}

fn table(gpu: &Device, entries: Vec<i32>) -> Option<DeviceTensor> {
    gpu.upload(&Tensor::new(&[entries.len()], entries).ok()?)
}

pub fn pad(gpu: &Device, op: &Pad, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let source = match op.mode {
        PadMode::Constant => "return at;",
        PadMode::Edge => "return clamp(at, 0, length - 1);",
        PadMode::Wrap => "return modulo(at, length);",
        PadMode::Reflect => "let own = modulo(at, max(2 * length - 2, 1)); return min(own, 2 * length - 2 - own);",
        PadMode::Symmetric => "let own = modulo(at, 2 * length); return min(own, 2 * length - 1 - own);",
    };
    // From the innermost on: each axis's length, its padded length and the padding before it. Plain ones are merged.
    let mut axes: Vec<[usize; 3]> = Vec::new();
    for ((&length, &size), (before, _)) in x[0].shape.iter().zip(&out.shape).zip(&op.pads).rev() {
        match axes.last_mut().filter(|inner| inner[0] == inner[1] && length == size) {
            Some(inner) => *inner = [inner[0] * length, inner[1] * length, 0],
            None => axes.push([length, size, before.known()? as usize]),
        }
    }
    let [length, size, _] = *axes.first()?;
    let (element, width) = if length == size && length.is_multiple_of(4) { ("vec4u", 4) } else { ("u32", 1) };
    axes[0] = axes[0].map(|number| number / width);
    let shader = Shader::new(wgsl!("pad")).set("source", source).set("element", element);
    let mut shader = shader.repeat("$a", axes.len()).flag("fill", x.len() == 2);
    let mut stride = 1;
    for (axis, [length, size, before]) in axes.into_iter().enumerate() {
        shader = shader.param(format_args!("length{axis}"), length).param(format_args!("size{axis}"), size);
        shader = shader.param(format_args!("before{axis}"), before).param(format_args!("stride{axis}"), stride);
        stride *= length;
    }
    let shader = x.iter().skip(1).fold(shader.input("x", element, &x[0]), |all, fill| all.input("fill", "u32", fill));
    gpu.for_each(out.shape.iter().product::<usize>() / width, shader.output(element, out))
}

/// Gathers by coordinates into the `axes` of the data.
pub fn gather(gpu: &Device, x: &[DeviceTensor], axes: Range<usize>, out: &DeviceTensor) -> Option<()> {
    let [outer, _, inner] = around(&x[0].shape, axes.clone());
    let count = out.shape.iter().product::<usize>();
    let shader = Shader::new(wgsl!("gather")).repeat("$d", axes.len()).set("depth", axes.len());
    let shader = x[0].shape[axes]
        .iter()
        .enumerate()
        .fold(shader, |shader, (at, &length)| shader.param(format_args!("length{at}"), length));
    let shader = shader.param("inner", inner).param("picks", count / outer / inner);
    gpu.for_each(count, shader.input("x", "u32", &x[0]).input("indices", "i32", &x[1]).output("u32", out))
}

/// Resamples one axis after another, by the taps that the CPU uses too.
pub fn resize(gpu: &Device, op: &Resize, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let mut x = x.clone();
    for (at, resized) in op.axes.iter().enumerate().rev() {
        let axis = resized.axis;
        let next = if at == 0 {
            out.clone()
        } else {
            gpu.allocate(DType::F32, &[&x.shape[..axis], &out.shape[axis..]].concat())?
        };
        let [outer, length, inner] = around(&x.shape, axis..axis + 1);
        let size = out.shape[axis];
        let taps = op.taps(length, size, resized.scale).into_iter().flat_map(|(row, weight)| [row, weight.to_bits()]);
        let taps = table(gpu, taps.map(u32::cast_signed).collect())?;
        let shader =
            Shader::new(wgsl!("resample")).repeat("$t", op.taps_per_position()).set("taps", op.taps_per_position());
        let shader = shader.param("length", length).param("size", size).param("inner", inner);
        gpu.for_each(
            outer * size * inner,
            shader.input("x", "f32", &x).input("taps", "vec2i", &taps).output("f32", &next),
        )?;
        x = next;
    }
    Some(())
}
