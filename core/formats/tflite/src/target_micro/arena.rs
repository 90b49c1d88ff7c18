//! Adds up the arena that TFLite Micro needs for a file.
//!
//! The arena's tail holds what lasts: the interpreter's records and the variables. Its head serves three purposes in turn:
//! it describes each operator's tensors while that is prepared, it holds the planner's lists, and then the tensors.

use std::cmp::Reverse;

use tensorlathe_format::{Footprint, StepMemory};

use super::kernels::{aligned, lasting_bytes};
use super::placement::{Arena, Block, Blocks};
use super::program::{Operator, Program, Tensor};
use super::timeline::{Span, Timeline};

/// The allocators, the planner, and what is lost to alignment. An allocator that records its use is the largest.
const FIXED_BYTES: u64 = 496;
const SUBGRAPH_BYTES: u64 = 32;
const TENSOR_RECORD_BYTES: u64 = 24;
const OPERATOR_RECORD_BYTES: u64 = 64;
const POINTER_BYTES: u64 = 8;
const NAMED_VARIABLE_BYTES: u64 = 48;
/// A `TfLiteTensor`, and the head of its quantization.
const DESCRIPTION_BYTES: u64 = 64;
const QUANTIZATION_BYTES: u64 = 28;
const SCRATCH_REQUEST_BYTES: u64 = 16;
/// Room is kept for this many further requests for scratch buffers.
const SPARE_SCRATCH_REQUESTS: u64 = 12;
/// What the planner notes of each tensor or scratch buffer, and of each that it must place.
const LIFETIME_BYTES: u64 = 32;
const PLANNER_ENTRY_BYTES: u64 = 40;
/// All but the tensors is raised by this percentage, for the fields that other releases may add.
const MARGIN_PERCENT: u64 = 3;

pub fn footprint(program: &Program, file_bytes: usize) -> Footprint {
    let timeline = Timeline::of(program);
    let scratch_count = timeline.scratch.iter().map(|(sizes, _)| sizes.len() as u64).sum();
    let records = record_bytes(program, scratch_count);
    let tensor_bytes = height(program, &timeline);
    let running = tensor_bytes + port_bytes(program);
    let need = records + running.max(starting_bytes(program, scratch_count));

    let loads = Blocks::of(program, &timeline).loads(&timeline);
    let step = |(operator, span): (&Operator, &Span)| StepMemory {
        op: operator.op.clone(),
        node: operator.outputs.first().map_or(String::new(), |&output| program.tensors[output].name.clone()),
        bytes: loads[span.first..=span.last].iter().copied().max().unwrap_or(0),
    };
    Footprint {
        flash_bytes: file_bytes as u64,
        arena_bytes: aligned(need + (need - tensor_bytes) * MARGIN_PERCENT / 100),
        tensor_bytes,
        steps: program.main().operators.iter().zip(&timeline.steps).map(step).collect(),
    }
}

/// The height of the tensors and scratch buffers. The runtime places those that the file's plan leaves to it, from the
/// largest to the smallest.
fn height(program: &Program, timeline: &Timeline) -> u64 {
    let mut arena = Arena::default();
    let mut unplanned = Vec::new();
    for (index, tensor) in program.tensors.iter().enumerate().filter(|(_, tensor)| tensor.is_in_arena()) {
        let block = Block { bytes: aligned(tensor.bytes()), span: timeline.span_of(index) };
        match tensor.planned_offset {
            Some(offset) => arena.place_at(offset, block),
            None => unplanned.push(block),
        }
    }
    for (sizes, span) in &timeline.scratch {
        unplanned.extend(sizes.iter().map(|&bytes| Block { bytes, span: *span }));
    }
    unplanned.reverse();
    unplanned.sort_by_key(|block| Reverse(block.bytes));
    for block in unplanned {
        arena.place(block);
    }
    arena.height()
}

/// The tail, as it is when the planner runs.
fn record_bytes(program: &Program, scratch_count: u64) -> u64 {
    let operators = program.operators().map(|operator| OPERATOR_RECORD_BYTES + lasting_bytes(program, operator));
    let variables = program.tensors.iter().filter(|tensor| tensor.is_variable).map(|tensor| aligned(tensor.bytes()));
    let named_variables = program.named_variables().into_iter().map(|bytes| NAMED_VARIABLE_BYTES + aligned(bytes));
    FIXED_BYTES
        + SUBGRAPH_BYTES * program.graphs.len() as u64
        + TENSOR_RECORD_BYTES * program.tensors.len() as u64
        + POINTER_BYTES * scratch_count
        + operators.chain(variables).chain(named_variables).sum::<u64>()
}

/// What the tail gains last: a description of each input and output.
fn port_bytes(program: &Program) -> u64 {
    let bytes_of = |ports: &Vec<usize>| {
        let descriptions: u64 = ports.iter().map(|&port| description_bytes(&program.tensors[port])).sum();
        aligned(descriptions) + aligned(POINTER_BYTES * ports.len() as u64)
    };
    bytes_of(&program.main().inputs) + bytes_of(&program.main().outputs)
}

/// The most that the head holds before it holds tensors. For a tiny model that is more than they take.
fn starting_bytes(program: &Program, scratch_count: u64) -> u64 {
    let placed = program.tensors.iter().filter(|tensor| tensor.is_in_arena()).count() as u64 + scratch_count;
    let lifetimes = program.tensors.len() as u64 + scratch_count;
    let planning = LIFETIME_BYTES * lifetimes + PLANNER_ENTRY_BYTES * placed;
    let preparing = program.operators().map(|operator| preparing_bytes(program, operator)).max().unwrap_or(0);
    SCRATCH_REQUEST_BYTES * (scratch_count + SPARE_SCRATCH_REQUESTS) + aligned(planning.max(preparing))
}

fn preparing_bytes(program: &Program, operator: &Operator) -> u64 {
    let tensors = operator.operands().chain(operator.outputs.iter().copied());
    let descriptions: u64 = tensors.map(|tensor| description_bytes(&program.tensors[tensor])).sum();
    // These kernels ask for their tensors in two functions, and nothing is freed between them.
    let asks_twice = operator.op.contains("CONV") || ["MEAN", "SUM", "RESHAPE", "MUL"].contains(&operator.op.as_str());
    if asks_twice { 2 * descriptions } else { descriptions }
}

fn description_bytes(tensor: &Tensor) -> u64 {
    match tensor.scales.len() as u64 {
        0 => DESCRIPTION_BYTES,
        channels => DESCRIPTION_BYTES + (QUANTIZATION_BYTES + 4 * channels).next_multiple_of(POINTER_BYTES),
    }
}
