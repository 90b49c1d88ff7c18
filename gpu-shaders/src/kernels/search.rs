//! Kernels that sort or place elements by their values.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::Scatter;
use tensorlathe_runtime::{DeviceTensor, View};

use super::movement::copy;
use super::rows::combination_name;
use crate::device::Device;
use crate::shader::{Shader, WORK_OF_A_LOAD, scalar_type, wgsl};

/// The length of the runs that a sort's first pass makes. It must be a power of two.
const FIRST_RUN_LENGTH: usize = 64;

/// Sorts the indices of each row by a merge sort, with a dispatch for each pass.
pub fn top_k(device: &Device, x: &DeviceTensor, values: &DeviceTensor, indices: &DeviceTensor) -> Option<()> {
    let length = *x.shape.last()?;
    let k = *values.shape.last()?;
    let mut sorted: Option<DeviceTensor> = None;
    // The length of the sorted runs once the current pass is done.
    let mut sorted_length = FIRST_RUN_LENGTH;
    loop {
        let is_last = sorted_length >= length;
        let out = if is_last { indices.clone() } else { device.allocate(DType::I32, &x.shape)? };
        let run_length = if sorted.is_some() { sorted_length / 2 } else { sorted_length };
        let shader = Shader::new(wgsl!("top_k"))
            .work(FIRST_RUN_LENGTH * WORK_OF_A_LOAD)
            .constant("IS_FLOAT", x.dtype.is_float())
            .constant("HAS_SORTED", sorted.is_some())
            .constant("HAS_VALUES", is_last)
            .param("length", length)
            .param("k", k)
            .param("run_length", run_length)
            .input("x", "i32", x)
            .output("i32", &out)
            .optional_input("sorted", "i32", sorted.as_ref())
            .optional_output("values", "i32", is_last.then_some(values));
        device.for_each(x.shape.iter().product(), shader)?;
        if is_last {
            return Some(());
        }
        sorted = Some(out);
        sorted_length *= 2;
    }
}

/// The second operand is not the indices, but the table of rows and updates that the host has made of them.
pub fn scatter(device: &Device, op: &Scatter, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let [data, pairs, updates] = x else { return None };
    copy(device, data, View::dense(&out.shape), out)?;

    let update_elements: usize = updates.shape.iter().product();
    let pair_count = pairs.shape[0];
    let shader = Shader::new(wgsl!("scatter"))
        .with(wgsl!("combine"))
        .alias("Scalar", scalar_type(out.dtype))
        .constant("KIND", op.combine.map_or("LATEST", combination_name))
        .param("pair_count", pair_count)
        .param("inner", update_elements / pair_count)
        .input("pairs", "vec2i", pairs)
        .input("updates", "Scalar", updates)
        .output("Scalar", out);
    device.for_each(update_elements, shader)
}

/// The second operand holds where the first bin starts, and the bins to a unit.
pub fn histogram(device: &Device, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let bins = out.shape[0];
    device.for_each(bins, Shader::new(wgsl!("histogram_clear")).output("atomic<i32>", out))?;

    let shader = Shader::new(wgsl!("histogram"))
        .param("bins", bins)
        .input("x", "f32", &x[0])
        .input("binning", "f32", &x[1])
        .output("atomic<i32>", out);
    device.for_each(x[0].shape.iter().product(), shader)
}
