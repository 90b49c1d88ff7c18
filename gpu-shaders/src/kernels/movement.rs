//! Kernels that copy elements. They treat every type as 32-bit words.

use std::ops::Range;

use tensorlathe_core::exec::{DeviceTensor, View, around, collapse, dense_strides, pad_sources};
use tensorlathe_core::prim::{Pad, Resize};
use tensorlathe_core::{Accelerator, DType, Tensor};

use crate::Gpu;
use crate::shader::Shader;

fn copy_between(gpu: &Gpu, x: &DeviceTensor, source: View, out: &DeviceTensor, to: View) -> Option<()> {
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
        (view.shape[last], view.offset) = (view.shape[last] / 4, view.offset / 4);
    }
    let element = if is_vector { "vec4u" } else { "u32" };
    let shader = Shader::new(include_str!("../wgsl/copy.wgsl")).view("source", &views[0]).view("to", &views[1]);
    gpu.for_each(views[0].count(), shader.input("x", element, x).output(element, out))
}

pub fn copy(gpu: &Gpu, x: &DeviceTensor, view: View, out: &DeviceTensor) -> Option<()> {
    let dense = View { strides: dense_strides(&view.shape), shape: view.shape.clone(), offset: 0 };
    copy_between(gpu, x, view, out, dense)
}

/// One dispatch for each part, so any number of parts fits the limit on bindings.
pub fn concat(gpu: &Gpu, parts: &[DeviceTensor], axis: usize, out: &DeviceTensor) -> Option<()> {
    let (strides, mut offset) = (dense_strides(&out.shape), 0);
    for part in parts {
        let dense = View { shape: part.shape.clone(), strides: dense_strides(&part.shape), offset: 0 };
        copy_between(gpu, part, dense, out, View { shape: part.shape.clone(), strides: strides.clone(), offset })?;
        offset += part.shape[axis] * strides[axis] as usize;
    }
    Some(())
}

fn table(gpu: &Gpu, entries: Vec<i32>) -> Option<DeviceTensor> {
    gpu.upload(&Tensor::new(&[entries.len()], entries).ok()?)
}

pub fn pad(gpu: &Gpu, op: &Pad, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let mut shader =
        Shader::new(include_str!("../wgsl/pad.wgsl")).repeat("$a", out.shape.len()).flag("fill", x.len() == 2);
    let (mut sources, strides, out_strides) = (Vec::new(), dense_strides(&x[0].shape), dense_strides(&out.shape));
    for (axis, (before, _)) in op.pads.iter().enumerate() {
        shader = shader.param(&format!("table{axis}"), sources.len()).param(&format!("size{axis}"), out.shape[axis]);
        shader = shader
            .param(&format!("stride{axis}"), strides[axis])
            .param(&format!("out_stride{axis}"), out_strides[axis]);
        let rows = pad_sources(op.mode, before.known()? as usize, x[0].shape[axis], out.shape[axis]);
        sources.extend(rows.into_iter().map(|row| row.map_or(-1, |row| row as i32)));
    }
    let sources = table(gpu, sources)?;
    let shader = x.iter().zip(["x", "fill"]).fold(shader, |shader, (tensor, name)| shader.input(name, "u32", tensor));
    gpu.for_each(out.shape.iter().product(), shader.input("sources", "i32", &sources).output("u32", out))
}

/// Gathers by coordinates into the `axes` of the data.
pub fn gather(gpu: &Gpu, x: &[DeviceTensor], axes: Range<usize>, out: &DeviceTensor) -> Option<()> {
    let ([outer, _, inner], count) = (around(&x[0].shape, axes.clone()), out.shape.iter().product::<usize>());
    let shader = Shader::new(include_str!("../wgsl/gather.wgsl")).repeat("$d", axes.len()).set("depth", axes.len());
    let shader = x[0].shape[axes]
        .iter()
        .enumerate()
        .fold(shader, |shader, (at, &length)| shader.param(&format!("length{at}"), length));
    let shader = shader.param("inner", inner).param("picks", count / outer / inner);
    gpu.for_each(count, shader.input("x", "u32", &x[0]).input("indices", "i32", &x[1]).output("u32", out))
}

/// Resamples one axis after another, by the taps that the CPU uses too.
pub fn resize(gpu: &Gpu, op: &Resize, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let mut x = x.clone();
    for (at, resized) in op.axes.iter().enumerate().rev() {
        let axis = resized.axis;
        let next = if at == 0 {
            out.clone()
        } else {
            gpu.allocate(DType::F32, &[&x.shape[..axis], &out.shape[axis..]].concat())?
        };
        let ([outer, length, inner], size) = (around(&x.shape, axis..axis + 1), out.shape[axis]);
        let taps = op.taps(length, size, resized.scale).into_iter().flat_map(|(row, weight)| [row, weight.to_bits()]);
        let taps = table(gpu, taps.map(u32::cast_signed).collect())?;
        let shader = Shader::new(include_str!("../wgsl/resample.wgsl"))
            .repeat("$t", op.taps_per_position())
            .set("taps", op.taps_per_position());
        let shader = shader.param("length", length).param("size", size).param("inner", inner);
        gpu.for_each(
            outer * size * inner,
            shader.input("x", "f32", &x).input("taps", "vec2i", &taps).output("f32", &next),
        )?;
        x = next;
    }
    Some(())
}
