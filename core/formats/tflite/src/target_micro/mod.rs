//! What a file needs in order to run in TFLite Micro: a plan of its memory, the size of its arena, and C++ that holds it.
//!
//! All of it is worked out from a written file, which `program` reads as TFLite Micro sees it. `kernels` knows what each
//! op keeps in the arena, and `timeline` when each buffer is in use. `order` and `placement` search for the least
//! memory, `arena` adds up the need, and `cpp` writes the sources.
//!
//! The runtime's side is described at
//! <https://github.com/tensorflow/tflite-micro/blob/main/tensorflow/lite/micro/docs/memory_management.md>.

mod arena;
mod cpp;
mod kernels;
mod order;
mod placement;
mod program;
mod timeline;

use bytes::Bytes;
use tensorlathe_format::source::Node;
use tensorlathe_format::{Firmware, Footprint, SourceFile};
use tensorlathe_ir::Result;

use placement::Layout;
use program::{OFFLINE_PLAN, Program, UNPLANNED};

/// The first word of an offline plan.
const PLAN_VERSION: i32 = 1;

pub struct MicroFirmware;

impl Firmware for MicroFirmware {
    #[inline(never)]
    fn footprint(&self, file: &[u8]) -> Result<Footprint> {
        Ok(arena::footprint(&Program::read(file)?, file.len()))
    }

    #[inline(never)]
    fn sources(&self, file: &[u8], source_name: &str) -> Result<[SourceFile; 2]> {
        let program = Program::read(file)?;
        cpp::sources(&program, &arena::footprint(&program, file.len()), file, source_name)
    }
}

/// Puts the `nodes` of a file's main graph into the order that needs the least memory. Gives the metadata that tells
/// TFLite Micro where each tensor lies when the file is written again in that order.
#[inline(never)]
pub fn plan_memory(file: &[u8], nodes: &mut Vec<Node>) -> Result<(String, Bytes)> {
    let program = Program::read(file)?;
    ensure!(program.main().operators.len() == nodes.len(), "its operators are not those that were raised");
    let mut layout = placement::tightest(&program);
    if let Some(order) = order::frugal(&program) {
        let reordered = placement::tightest(&program.reordered(&order));
        if reordered.height < layout.height {
            *nodes = order.iter().map(|&position| std::mem::take(&mut nodes[position])).collect();
            layout = reordered;
        }
    }
    Ok((OFFLINE_PLAN.into(), encoded(&program, &layout)?))
}

fn encoded(program: &Program, layout: &Layout) -> Result<Bytes> {
    if i32::try_from(layout.height).is_err() {
        unsupported!("its tensors take {} bytes at once, and TFLite Micro's arena holds at most 2 GiB", layout.height);
    }
    // TFLite Micro looks a region's variables up among the main graph's offsets, and would give them no memory.
    let has_inner_variables = program.tensors[program.main().tensor_count..].iter().any(|tensor| tensor.is_variable);
    let offsets = layout.offsets.iter().map(|offset| match offset {
        Some(offset) if !has_inner_variables => *offset as i32,
        _ => UNPLANNED,
    });
    let head = [PLAN_VERSION, program.graphs.len() as i32, program.tensors.len() as i32];
    Ok(head.into_iter().chain(offsets).flat_map(i32::to_le_bytes).collect())
}
