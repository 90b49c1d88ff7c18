//! LSTM and GRU layers, whose inputs have already passed their weights.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::Cell;
use tensorlathe_runtime::{DeviceTensor, View};

use super::movement::{all_dense, copy};
use crate::device::Device;
use crate::device::memory::viewed;
use crate::shader::{Access, Shader, WORK_OF_A_LOAD, wgsl};

/// Queues a dispatch for each step, or two for a GRU whose reset gate comes before the candidate's weights.
///
/// The operands are the inputs, the recurrent weights, the first output, and an LSTM's first cell or the bias of a
/// GRU's candidate. The results are all outputs, of `shape`, then the last output, and an LSTM's last cell.
pub fn launch(device: &Device, cell: Cell, x: &[DeviceTensor], shape: &[usize]) -> Option<Vec<DeviceTensor>> {
    let x = all_dense(device, x)?;
    let &[steps, batch, units] = shape else { return None };
    let step_shape = [batch, units];

    // The first output goes before the others, so that every step finds the previous one in the same way.
    let outputs = device.allocate(DType::F32, &[steps + 1, batch, units])?;
    let state = device.allocate(DType::F32, &step_shape)?;
    copy(device, &x[2], View::dense(&step_shape), &outputs)?;
    let is_lstm = matches!(cell, Cell::Lstm { .. });
    if is_lstm {
        copy(device, &x[3], View::dense(&step_shape), &state)?;
    }

    let gates = x[0].shape[2] / units;
    let candidate_bias = if cell == (Cell::Gru { resets_after: true }) { x.get(3) } else { None };
    for step in 0..steps {
        for phase in phases(cell) {
            let shader = Shader::new(wgsl!("recurrence"))
                .with(wgsl!("functions"))
                .with(wgsl!("division"))
                .work(units * gates * WORK_OF_A_LOAD)
                .constant("PHASE", phase)
                .param("units", units)
                .param("step", step)
                .float_param("clip", cell_clip(cell))
                .input("inputs", "f32", &x[0])
                .input("weights", "f32", &x[1])
                .optional_input("candidate_bias", "f32", candidate_bias)
                .buffer(Access::ReadWrite, "state", "f32", &state)
                .output("f32", &outputs);
            device.for_each(batch * units, shader)?;
        }
    }

    let all_outputs = View { offset: batch * units, ..View::dense(shape) };
    let last_output = View { offset: steps * batch * units, ..View::dense(&step_shape) };
    let mut results = vec![viewed(outputs.clone(), all_outputs), viewed(outputs, last_output)];
    if is_lstm {
        results.push(state);
    }
    Some(results)
}

/// The dispatches of one step, by their names in `recurrence.wgsl`.
fn phases(cell: Cell) -> &'static [&'static str] {
    match cell {
        Cell::Lstm { .. } => &["LSTM"],
        Cell::Gru { resets_after: true } => &["GRU_RESET_AFTER"],
        Cell::Gru { resets_after: false } => &["GRU_RESET", "GRU_OUTPUT"],
    }
}

/// A clip of 0 is none.
fn cell_clip(cell: Cell) -> f32 {
    match cell {
        Cell::Lstm { clip } => clip.0,
        Cell::Gru { .. } => 0.0,
    }
}
