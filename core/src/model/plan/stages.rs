//! Groups placed nodes into stages, and finds the tensors that each stage takes and gives.
//!
//! A run goes through numbered stages, the even ones on the CPU and the odd ones on the GPU. Each unit runs in the
//! earliest stage of its device that its predecessors allow. A stage that gives anything is a cluster.

use std::collections::BTreeSet;

use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::{Source, ValueId};
use tensorlathe_runtime::stage_from;

use super::device::Device;
use super::units::{Units, is_input};

#[derive(Clone, Default)]
pub struct Stage {
    pub nodes: Vec<String>,
    /// The numbers of the values that it takes from the model's inputs or from other stages.
    pub inputs: BTreeSet<usize>,
    /// The numbers of the values that it gives to the model's outputs or to other stages.
    pub outputs: BTreeSet<usize>,
}

/// The device of the stage of this number.
pub fn device_of(stage: usize) -> Device {
    if stage.is_multiple_of(2) { Device::Cpu } else { Device::Gpu }
}

/// The number of each unit's stage.
fn stage_numbers(units: &Units) -> Vec<usize> {
    let mut numbers = Vec::<usize>::new();
    for unit in &units.in_order {
        let earliest = unit.predecessors.iter().map(|&predecessor| numbers[predecessor]).max().unwrap_or(0);
        numbers.push(stage_from(earliest, unit.device == Device::Cpu));
    }
    numbers
}

/// Each stage with its nodes, and the values that it takes and gives.
pub fn stages(source: &Source, lowered: &Lowered, units: &Units) -> Vec<Stage> {
    let numbers = stage_numbers(units);
    let last = numbers.iter().copied().max().unwrap_or(0);
    let stage_of = |value: ValueId| units.producer_of(value).map(|unit| numbers[unit]);
    let mut stages = vec![Stage::default(); last + 1];

    // Each value that is read, with the stage that reads it.
    let mut reads: Vec<(ValueId, usize)> = Vec::new();
    for (unit, &stage) in units.in_order.iter().zip(&numbers) {
        stages[stage].nodes.push(unit.node.name.clone());
        reads.extend(unit.node.inputs.iter().flatten().map(|&operand| (operand, stage)));
    }
    for port in &lowered.outputs {
        let stage = stage_of(port.value).unwrap_or(last);
        stages[stage].outputs.insert(port.value.0);
        reads.push((port.value, stage));
    }

    let graph = &source.graph;
    let producers = graph.producers();
    let mut seen = BTreeSet::new();
    while let Some((value, stage)) = reads.pop() {
        if !seen.insert((value.0, stage)) {
            continue;
        }
        if let Some(producing_stage) = stage_of(value) {
            if producing_stage != stage {
                stages[stage].inputs.insert(value.0);
                stages[producing_stage].outputs.insert(value.0);
            }
        } else if is_input(lowered, value) {
            stages[stage].inputs.insert(value.0);
        } else if let Some(node) = producers[value.0] {
            // Whatever no unit produces is computed in each stage that needs it.
            reads.extend(graph.nodes[node].inputs.iter().flatten().map(|&operand| (operand, stage)));
        }
    }
    stages
}
