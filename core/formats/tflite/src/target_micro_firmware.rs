//! Gives a file for TFLite Micro its plan of memory, and tells its footprint and its C++.

use bytes::Bytes;
use tensorlathe_format::source::Node;
use tensorlathe_format::{Firmware, Footprint, SourceFile};
use tensorlathe_ir::Result;

use crate::target_micro::placement::{self, Layout};
use crate::target_micro::program::Program;
use crate::target_micro::{arena, cpp, order};
use crate::target_micro_read::{OFFLINE_PLAN, UNPLANNED, read_program};

/// The first word of an offline plan.
const PLAN_VERSION: i32 = 1;

pub struct MicroFirmware;

impl Firmware for MicroFirmware {
    #[inline(never)]
    fn footprint(&self, file: &[u8]) -> Result<Footprint> {
        Ok(arena::footprint(&read_program(file)?, file.len()))
    }

    #[inline(never)]
    fn sources(&self, file: &[u8], source_name: &str) -> Result<[SourceFile; 2]> {
        let program = read_program(file)?;
        cpp::sources(&program, &arena::footprint(&program, file.len()), file, source_name)
    }
}

/// Puts the `nodes` of a file's main graph into the order that needs the least memory. Gives the metadata that tells
/// TFLite Micro where each tensor lies when the file is written again in that order.
#[inline(never)]
pub fn plan_memory(file: &[u8], nodes: &mut Vec<Node>) -> Result<(String, Bytes)> {
    let program = read_program(file)?;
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
