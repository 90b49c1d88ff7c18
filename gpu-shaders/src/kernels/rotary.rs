//! Rotary embedding, which follows its operands' strides.

use tensorlathe_ir::prim::Rotary;
use tensorlathe_runtime::{DeviceTensor, View, collapse};

use crate::device::Device;
use crate::device::memory::layout_of;
use crate::shader::{Shader, wgsl};

pub fn launch(device: &Device, op: &Rotary, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let (&features, rows) = out.shape.split_last()?;
    let last = rows.len();
    let pairs = x[1].shape[last];
    let mut shader = Shader::new(wgsl!("rotary"))
        .constant("IS_INTERLEAVED", op.interleaved)
        .param("pairs", pairs)
        .param("features", features)
        .output("f32", out);
    for (name, operand) in ["x", "cosines", "sines"].into_iter().zip(x) {
        let (base, View { shape, strides, offset }) = layout_of(operand);
        let row_starts = View { shape: shape[..last].to_vec(), strides: strides[..last].to_vec(), offset }.spread(rows);
        shader = shader
            .view(&format!("{name}_row"), &collapse(vec![row_starts])[0])
            .param(format_args!("{name}_step"), strides[last])
            .input(name, "f32", &base);
    }
    device.for_each(rows.iter().product::<usize>() * (features - pairs), shader)
}
