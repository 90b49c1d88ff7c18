//! Assigns each node to the GPU or the CPU, and groups the nodes into clusters that run without a transfer.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use tensorlathe_format::source::{Node, Port, ValueId};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Result, Type};
use tensorlathe_runtime::{CpuNodes, is_float_work, stage_from};

use super::{Model, OpenOptions, ValueInfo};

/// Where an op runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Device {
    Gpu,
    Cpu,
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Gpu { "GPU" } else { "CPU" })
    }
}

/// Whether a GPU has a kernel for an op on operands of these types.
pub type HasKernel<'a> = &'a dyn Fn(&Prim, &[&Type]) -> bool;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// In running order.
    pub clusters: Vec<Cluster>,
    pub transfers: Vec<Transfer>,
    /// Nodes that are pinned to the GPU, which has no kernel for them.
    pub unmet_pins: Vec<String>,
    /// The device of each node that does work, in branches and loops too.
    #[serde(skip)]
    pub devices: HashMap<String, Device>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub device: Device,
    pub nodes: Vec<String>,
    /// The tensors at which the model is cut to give this cluster alone.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

/// A tensor that a node computes on one device, and another reads on the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub tensor: ValueInfo,
    pub from: String,
    pub to: Device,
}

/// What a node's ops ask for. The greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// It runs where its operands are.
    Any,
    /// The CPU works out its integers or draws its random numbers, wherever any float ops of its node run.
    Host,
    /// It is not worth a transfer.
    Light,
    Gpu,
    Cpu,
}

impl Need {
    fn is_for_cpu(self) -> bool {
        matches!(self, Self::Host | Self::Cpu)
    }
}

/// Notes the needs of the nodes whose ops depend on the inputs, and gives the greatest.
fn note_needs<'a>(graph: &'a Graph, has_kernel: HasKernel, needs: &mut HashMap<&'a str, Need>) -> Need {
    let mut varies = vec![false; graph.value_count()];
    let mut greatest = Need::Any;
    graph.inputs.iter().for_each(|port| varies[port.value.index()] = true);
    for node in graph.live_nodes() {
        let regions = node.op.regions();
        let is_drawn = matches!(node.op, Prim::Random(_));
        if regions.is_empty() && !is_drawn && !node.operands.iter().any(|value| varies[value.index()]) {
            continue;
        }
        node.results.iter().for_each(|value| varies[value.index()] = true);
        let inner = regions.into_iter().map(|region| note_needs(region, has_kernel, needs)).max();
        let need = match node.op {
            // The ops in a region have devices of their own.
            _ if let Some(inner) = inner => {
                if inner > Need::Host {
                    Need::Gpu
                } else {
                    inner
                }
            }
            Prim::Bind(_) => Need::Any,
            Prim::NonZero(_) | Prim::Unique(_) | Prim::Suppress(_) => Need::Cpu,
            _ if !has_kernel(&node.op, &graph.types(&node.operands)) => match is_float_work(graph, node) && !is_drawn {
                true => Need::Cpu,
                false => Need::Host,
            },
            _ if !is_float_work(graph, node) => Need::Any,
            Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_) => Need::Gpu,
            _ => Need::Light,
        };
        let own = needs.entry(&node.origin).or_insert(need);
        *own = need.max(*own);
        greatest = need.max(greatest);
    }
    greatest
}

/// A node's name, and the name scopes around it from the nearest on.
fn scopes_of(name: &str) -> impl Iterator<Item = &str> {
    let scopes = [name].into_iter().chain(name.rmatch_indices('/').map(|(at, _)| &name[..at]));
    scopes.flat_map(|scope| [scope, scope.trim_start_matches('/')])
}

pub(crate) fn in_scope(name: &str, scope: &str) -> bool {
    scopes_of(name).any(|own| own == scope)
}

fn pin_of(pins: &BTreeMap<String, Device>, name: &str) -> Option<Device> {
    scopes_of(name).find_map(|scope| pins.get(scope).copied())
}

/// A node of the main graph that depends on the inputs' values.
struct Unit<'a> {
    node: &'a Node,
    need: Need,
    /// The units whose results it reads, and those that must have run before it.
    givers: Vec<usize>,
    earlier: BTreeSet<usize>,
    device: Device,
}

impl Model {
    pub(crate) fn check_pins(&self) -> Result<()> {
        for name in self.pins.keys() {
            let is_known = self.source.graph.all_nodes().any(|node| in_scope(&node.name, name));
            if !is_known {
                return Err(bad_option!("there is no node or name scope \"{name}\" to pin").in_file(&self.name));
            }
        }
        Ok(())
    }

    /// Where each node runs when there is a GPU.
    #[doc(hidden)]
    pub fn plan(&self, has_kernel: HasKernel) -> Plan {
        let mut needs = HashMap::new();
        let mut plan = Plan::default();
        note_needs(&self.lowered.graph, has_kernel, &mut needs);
        // What lies in a branch or loop goes by that's pin, unless it has its own.
        let mut pins = self.pins.clone();
        for node in self.source.graph.all_nodes().filter(|node| !node.regions.is_empty()) {
            let inner = node.regions.iter().flat_map(|region| &region.nodes).map(|own| &own.name);
            let unpinned: Vec<_> = inner.filter(|name| pin_of(&pins, name).is_none()).cloned().collect();
            pins.extend(
                pin_of(&pins, &node.name).into_iter().flat_map(|pin| unpinned.iter().map(move |n| (n.clone(), pin))),
            );
        }
        for (&name, need) in &mut needs {
            match (pin_of(&pins, name), *need) {
                (Some(Device::Gpu), Need::Cpu | Need::Host) => plan.unmet_pins.push(name.into()),
                (Some(pin), _) => *need = if pin == Device::Gpu { Need::Gpu } else { Need::Cpu },
                (None, _) => {}
            }
            if *need > Need::Any {
                plan.devices.insert(name.into(), if need.is_for_cpu() { Device::Cpu } else { Device::Gpu });
            }
        }
        plan.unmet_pins.sort_unstable();
        let (mut units, unit_of) = self.units(&needs);
        assign(&mut units);
        plan.devices.extend(units.iter().map(|unit| (unit.node.name.clone(), unit.device)));
        self.cluster(&units, &unit_of, &mut plan);
        plan
    }

    /// The units in running order, and for each value the one that gives it.
    fn units(&self, needs: &HashMap<&str, Need>) -> (Vec<Unit<'_>>, Vec<Option<usize>>) {
        let graph = &self.source.graph;
        let lowered = &self.lowered;
        let mut units = Vec::new();
        let mut unit_of = vec![None; graph.values.len()];
        let mut varies = vec![false; graph.values.len()];
        // Arithmetic on sizes is no unit, but it waits for the tensors whose sizes it takes.
        let mut sized_by = vec![BTreeSet::new(); graph.values.len()];
        lowered.inputs.iter().for_each(|port| varies[port.value.0] = true);
        for node in graph.order().into_iter().filter(|&at| lowered.needed[at]).map(|at| &graph.nodes[at]) {
            let inputs = || node.inputs.iter().flatten();
            let need = needs.get(node.name.as_str()).copied();
            let givers: Vec<usize> = inputs().filter_map(|value| unit_of[value.0]).collect();
            let earlier: BTreeSet<usize> =
                inputs().flat_map(|value| &sized_by[value.0]).chain(&givers).copied().collect();
            let is_known = node.outputs.iter().all(|value| lowered.values[value.0].elements.is_some());
            let is_unit = need.is_some() || (!is_known && inputs().any(|value| varies[value.0]));
            let is_given = |value: &&ValueId| !lowered.inputs.iter().any(|port| port.value == **value);
            for value in node.outputs.iter().filter(is_given).filter(|_| node.role.is_lowered()) {
                match is_unit {
                    true => (unit_of[value.0], varies[value.0]) = (Some(units.len()), true),
                    false => sized_by[value.0] = earlier.clone(),
                }
            }
            if is_unit && node.role.is_lowered() {
                units.push(Unit { node, need: need.unwrap_or(Need::Any), givers, earlier, device: Device::Gpu });
            }
        }
        (units, unit_of)
    }

    fn cluster(&self, units: &[Unit], unit_of: &[Option<usize>], plan: &mut Plan) {
        let graph = &self.source.graph;
        let producers = self.source.graph.producers();
        let mut stages = Vec::<usize>::new();
        for unit in units {
            let least = unit.earlier.iter().map(|&at| stages[at]).max().unwrap_or(0);
            stages.push(stage_from(least, unit.device == Device::Cpu));
        }
        let last = stages.iter().copied().max().unwrap_or(0);
        let stage_of = |value: ValueId| unit_of[value.0].map(|at| stages[at]);
        let ports = self.lowered.inputs.iter().chain(&self.lowered.outputs);
        let ports: HashMap<ValueId, &Port> = ports.rev().map(|port| (port.value, port)).collect();
        let name = |value: ValueId| ports.get(&value).map_or(&graph[value].name, |port| &port.name).clone();
        // For each stage, what it takes and what it gives. Whatever no unit gives is computed where it is needed.
        let mut ends = vec![[BTreeSet::new(), BTreeSet::new()]; last + 1];
        let reads = units
            .iter()
            .zip(&stages)
            .flat_map(|(unit, &stage)| unit.node.inputs.iter().flatten().map(move |&v| (v, stage)));
        let mut wanted: Vec<(ValueId, usize)> = reads.collect();
        for port in &self.lowered.outputs {
            let stage = stage_of(port.value).unwrap_or(last);
            ends[stage][1].insert(port.value.0);
            wanted.push((port.value, stage));
        }
        let mut seen = BTreeSet::new();
        while let Some((value, stage)) = wanted.pop() {
            let is_input = self.lowered.inputs.iter().any(|port| port.value == value);
            match (stage_of(value), producers[value.0]) {
                _ if !seen.insert((value.0, stage)) => {}
                (Some(own), _) if own == stage => {}
                (Some(own), _) => _ = (ends[stage][0].insert(value.0), ends[own][1].insert(value.0)),
                (None, _) if is_input => _ = ends[stage][0].insert(value.0),
                (None, Some(at)) => wanted.extend(graph.nodes[at].inputs.iter().flatten().map(|&own| (own, stage))),
                (None, None) => {}
            }
        }
        let mut nodes = vec![vec![]; last + 1];
        units.iter().zip(&stages).for_each(|(unit, &stage)| nodes[stage].push(unit.node.name.clone()));
        for (stage, (nodes, ends)) in
            nodes.into_iter().zip(ends).enumerate().filter(|(_, (_, ends))| !ends[1].is_empty())
        {
            let [inputs, outputs] = ends.map(|values| values.into_iter().map(|at| name(ValueId(at))).collect());
            let device = if stage.is_multiple_of(2) { Device::Cpu } else { Device::Gpu };
            plan.clusters.push(Cluster { device, nodes, inputs, outputs });
        }
        let mut sent = BTreeSet::new();
        for (unit, &value) in
            units.iter().flat_map(|unit| unit.node.inputs.iter().flatten().map(move |own| (unit, own)))
        {
            let giver = unit_of[value.0].map(|at| &units[at]).filter(|giver| giver.device != unit.device);
            if let Some(giver) = giver.filter(|_| sent.insert(value.0)) {
                let tensor = self.ports(&[Port { name: name(value), value }]).remove(0);
                plan.transfers.push(Transfer { tensor, from: giver.node.name.clone(), to: unit.device });
            }
        }
    }

    /// One cluster as a model of its own. `options` are those that this model was opened with.
    #[doc(hidden)]
    pub fn of_cluster(&self, cluster: &Cluster, options: &OpenOptions) -> Result<Model> {
        if !self.lowered.graph.states.is_empty() {
            unsupported!("{} writes to variables, which clusters cannot share", self.name);
        }
        let mut cut = OpenOptions { pins: BTreeMap::new(), ..options.clone() };
        let old = |names: &[String]| names.iter().map(|name| options.old_name(name).to_string()).collect();
        cut.inputs = old(&cluster.inputs);
        cut.outputs = old(&cluster.outputs);
        let is_port = |name: &String| cut.inputs.contains(name) || cut.outputs.contains(name);
        cut.renames = options.renames.clone().into_iter().filter(|(name, _)| is_port(name)).collect();
        cut.shapes.retain(|name, _| cut.inputs.contains(name) || !options.inputs.contains(name));
        self.edited(&cut)
    }
}

/// Light work goes to the GPU, unless it lies between the host and work that must be on the CPU.
fn assign(units: &mut [Unit]) {
    // Whether all that a unit reads can be on the CPU, and whether some of that must be.
    let mut is_on_host = Vec::<bool>::new();
    let mut follows_cpu = Vec::<bool>::new();
    for unit in units.iter() {
        let can_stay = unit.need < Need::Gpu && unit.givers.iter().all(|&at| is_on_host[at]);
        is_on_host.push(unit.need.is_for_cpu() || can_stay);
        follows_cpu.push(unit.need == Need::Cpu || (can_stay && unit.givers.iter().any(|&at| follows_cpu[at])));
    }
    // The same for the units that read it.
    let mut feeds_gpu = vec![false; units.len()];
    let mut feeds_cpu = vec![false; units.len()];
    for at in (0..units.len()).rev() {
        let stays = is_on_host[at] && !feeds_gpu[at] && (follows_cpu[at] || feeds_cpu[at]);
        let is_for_cpu = units[at].need.is_for_cpu() || stays;
        let is_idle = units[at].need == Need::Any && !feeds_gpu[at];
        units[at].device = if is_for_cpu { Device::Cpu } else { Device::Gpu };
        for &giver in &units[at].givers {
            feeds_cpu[giver] |= units[at].need == Need::Cpu || (stays && feeds_cpu[at]);
            feeds_gpu[giver] |= !is_for_cpu && !is_idle;
        }
    }
    for at in 0..units.len() {
        match (units[at].need, units[at].givers.iter().any(|&giver| units[giver].device == Device::Gpu)) {
            (Need::Any | Need::Light, true) => units[at].device = Device::Gpu,
            (Need::Any, false) => units[at].device = Device::Cpu,
            _ => {}
        }
    }
}

impl Plan {
    /// The nodes to keep off the GPU. Those that do no float work follow their operands by themselves.
    pub(crate) fn cpu_nodes(&self, graph: &Graph) -> CpuNodes {
        let mut names = CpuNodes::new();
        for node in graph.live_nodes() {
            names.extend(node.op.regions().into_iter().flat_map(|region| self.cpu_nodes(region)));
            let is_work = !node.operands.is_empty() && node.op.regions().is_empty() && is_float_work(graph, node);
            if is_work && self.devices.get(&*node.origin) == Some(&Device::Cpu) {
                names.insert(node.origin.to_string());
            }
        }
        names
    }
}
