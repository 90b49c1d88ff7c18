//! Chooses a device for each node that depends on the inputs, from its need and those of its neighbours.

use std::collections::{BTreeSet, HashMap};

use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::{Node, Source, ValueId};

use super::device::Device;
use super::needs::Need;

/// A node of the main graph that depends on the inputs' values.
pub struct Unit<'a> {
    pub node: &'a Node,
    need: Need,
    /// The units whose results it reads.
    producers: Vec<usize>,
    /// The units that must have run before it: its producers, and those whose results' sizes it reads.
    pub predecessors: BTreeSet<usize>,
    pub device: Device,
}

/// All units of a model.
pub struct Units<'a> {
    /// In running order. Units refer to each other by their positions here.
    pub in_order: Vec<Unit<'a>>,
    /// For each value of the source graph, the unit that produces it.
    by_value: Vec<Option<usize>>,
}

impl<'a> Units<'a> {
    /// Finds the units, and gives each its device. `needs` goes by the nodes' names.
    pub fn placed(source: &'a Source, lowered: &Lowered, needs: &HashMap<&str, Need>) -> Self {
        let mut units = Self::find(source, lowered, needs);
        keep_near_cpu_work(&mut units.in_order);
        follow_producers(&mut units.in_order);
        units
    }

    /// The position of the unit that produces `value`, if one does.
    pub fn producer_of(&self, value: ValueId) -> Option<usize> {
        self.by_value[value.0]
    }

    fn find(source: &'a Source, lowered: &Lowered, needs: &HashMap<&str, Need>) -> Self {
        let graph = &source.graph;
        let mut units = Self { in_order: Vec::new(), by_value: vec![None; graph.values.len()] };
        let mut varies = vec![false; graph.values.len()];
        for input in &lowered.inputs {
            varies[input.value.0] = true;
        }
        // Arithmetic on sizes is no unit, but it waits for the tensors whose sizes it takes.
        let mut sized_by = vec![BTreeSet::new(); graph.values.len()];
        for index in graph.order() {
            let node = &graph.nodes[index];
            if !lowered.needed[index] || !node.role.is_lowered() {
                continue;
            }
            let operands = || node.inputs.iter().flatten();
            let producers: Vec<usize> = operands().filter_map(|&value| units.producer_of(value)).collect();
            let predecessors: BTreeSet<usize> =
                operands().flat_map(|value| &sized_by[value.0]).chain(&producers).copied().collect();

            let need = needs.get(node.name.as_str()).copied();
            let is_folded = node.outputs.iter().all(|value| lowered.values[value.0].elements.is_some());
            let is_unit = need.is_some() || (!is_folded && operands().any(|value| varies[value.0]));
            for value in node.outputs.iter().filter(|&&value| !is_input(lowered, value)) {
                if is_unit {
                    units.by_value[value.0] = Some(units.in_order.len());
                    varies[value.0] = true;
                } else {
                    sized_by[value.0] = predecessors.clone();
                }
            }
            if is_unit {
                let need = need.unwrap_or(Need::Any);
                units.in_order.push(Unit { node, need, producers, predecessors, device: Device::Gpu });
            }
        }
        units
    }
}

pub fn is_input(lowered: &Lowered, value: ValueId) -> bool {
    lowered.inputs.iter().any(|port| port.value == value)
}

/// Light work goes to the GPU, unless it lies between the host and work that must be on the CPU.
fn keep_near_cpu_work(units: &mut [Unit]) {
    // Whether all that a unit reads can be on the CPU, and whether some of that must be.
    let mut is_on_host = Vec::<bool>::new();
    let mut follows_cpu = Vec::<bool>::new();
    for unit in units.iter() {
        let can_stay = unit.need < Need::Gpu && unit.producers.iter().all(|&producer| is_on_host[producer]);
        let has_cpu_producer = unit.producers.iter().any(|&producer| follows_cpu[producer]);
        is_on_host.push(unit.need.is_for_cpu() || can_stay);
        follows_cpu.push(unit.need == Need::Cpu || (can_stay && has_cpu_producer));
    }
    // Whether a unit has a consumer that works on the GPU, and whether it leads to one that must be on the CPU.
    let mut feeds_gpu = vec![false; units.len()];
    let mut feeds_cpu = vec![false; units.len()];
    for (index, unit) in units.iter_mut().enumerate().rev() {
        let stays = is_on_host[index] && !feeds_gpu[index] && (follows_cpu[index] || feeds_cpu[index]);
        let is_for_cpu = unit.need.is_for_cpu() || stays;
        let is_idle = unit.need == Need::Any && !feeds_gpu[index];
        unit.device = if is_for_cpu { Device::Cpu } else { Device::Gpu };
        for &producer in &unit.producers {
            feeds_cpu[producer] |= unit.need == Need::Cpu || (stays && feeds_cpu[index]);
            feeds_gpu[producer] |= !is_for_cpu && !is_idle;
        }
    }
}

/// Work that is not worth a transfer runs on the GPU if an operand is there.
fn follow_producers(units: &mut [Unit]) {
    for index in 0..units.len() {
        let reads_from_gpu = units[index].producers.iter().any(|&producer| units[producer].device == Device::Gpu);
        let unit = &mut units[index];
        match unit.need {
            Need::Any | Need::Light if reads_from_gpu => unit.device = Device::Gpu,
            Need::Any => unit.device = Device::Cpu,
            _ => {}
        }
    }
}
