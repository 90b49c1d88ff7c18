//! Changes a tensor where it lies.

use tensorlathe_runtime::{DeviceTensor, Exchange, Write};

use super::movement::{concat, dense};
use crate::device::Device;
use crate::device::memory::{layout_of, memory_of};
use crate::shader::{Access, Shader, wgsl};

/// Gives the rows that were overwritten, if any were.
pub fn write(device: &Device, write: &Write) -> Option<Vec<DeviceTensor>> {
    let Write { room, axis, start, parts, exchange } = write;
    // A shader may not read the buffer that it writes to.
    let room_id = memory_of(room)?.id;
    if parts.iter().any(|part| memory_of(&layout_of(part).0).is_some_and(|memory| memory.id == room_id)) {
        return None;
    }
    concat(device, parts, *axis, *start, room)?;
    let Some(Exchange { rows, updates }) = exchange else { return Some(vec![]) };

    // A kernel starts over when it meets a new shader. This dispatch must not be repeated, and so comes last.
    let old_rows = device.allocate(updates.dtype, &updates.shape)?;
    let count: usize = updates.shape.iter().product();
    let shader = Shader::new(wgsl!("exchange"))
        .param("row_length", count / rows.shape[0])
        .input("rows", "i32", rows)
        .input("updates", "u32", &dense(device, updates)?)
        .buffer(Access::ReadWrite, "room", "u32", room)
        .output("u32", &old_rows);
    device.for_each(count, shader)?;
    Some(vec![old_rows])
}
