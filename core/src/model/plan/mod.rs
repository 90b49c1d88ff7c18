//! Assigns each node to the GPU or the CPU, and groups the nodes into clusters that run without a transfer.
//!
//! A plan is made in three steps. `needs` finds what each node's ops ask for, and the user's pins override that.
//! `units` chooses a device for each node that depends on the inputs. `stages` groups those nodes.

mod device;
mod needs;
mod stages;
mod units;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use tensorlathe_format::lower::Request;
use tensorlathe_format::source::{Port, ValueId};
use tensorlathe_ir::{Graph, Result};
use tensorlathe_runtime::{CpuNodes, is_float_work};

use super::{Model, OpenOptions, ValueInfo};
pub use device::Device;
pub use needs::HasKernel;
use needs::{Need, note_needs};
use stages::{Stage, device_of, stages};
use units::Units;

/// Where each node of a model runs when there is a GPU.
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

/// Nodes that run together on one device, with no transfer between them.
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
    /// The node that produces it.
    pub from: String,
    pub to: Device,
}

/// A node's name, and the name scopes around it from the nearest on.
fn scopes_of(name: &str) -> impl Iterator<Item = &str> {
    let scopes = [name].into_iter().chain(name.rmatch_indices('/').map(|(slash, _)| &name[..slash]));
    scopes.flat_map(|scope| [scope, scope.trim_start_matches('/')])
}

/// Whether `scope` is the node's name, or a name scope around it.
pub(crate) fn in_scope(name: &str, scope: &str) -> bool {
    scopes_of(name).any(|enclosing| enclosing == scope)
}

/// The device that a node is pinned to. The nearest scope that has a pin decides.
fn pin_of(pins: &BTreeMap<String, Device>, name: &str) -> Option<Device> {
    scopes_of(name).find_map(|scope| pins.get(scope).copied())
}

impl Model {
    /// Refuses a pin that names no node and no name scope.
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
    #[inline(never)]
    pub fn plan(&self, has_kernel: HasKernel) -> Plan {
        let mut plan = Plan::default();
        let mut needs = HashMap::new();
        note_needs(&self.lowered.graph, has_kernel, &mut needs);

        let pins = self.inherited_pins();
        let spread_pins = self.spread_pins(&pins);
        for (&name, need) in &mut needs {
            match pin_of(&pins, name).or_else(|| spread_pins.get(name).copied()) {
                Some(Device::Gpu) if need.is_for_cpu() => plan.unmet_pins.push(name.into()),
                Some(Device::Gpu) => *need = Need::Gpu,
                Some(Device::Cpu) => *need = Need::Cpu,
                None => {}
            }
            if *need > Need::Any {
                plan.devices.insert(name.into(), if need.is_for_cpu() { Device::Cpu } else { Device::Gpu });
            }
        }
        plan.unmet_pins.sort_unstable();

        let units = Units::placed(&self.source, &self.lowered, &needs);
        plan.devices.extend(units.in_order.iter().map(|unit| (unit.node.name.clone(), unit.device)));
        self.add_clusters_and_transfers(&units, &mut plan);
        plan
    }

    /// For each node that is fused with a pinned one, the pin of the first such node.
    fn spread_pins(&self, pins: &BTreeMap<String, Device>) -> HashMap<String, Device> {
        let mut spread = HashMap::new();
        if pins.is_empty() {
            return spread;
        }
        for nodes in self.nodes_pinned_together() {
            if let Some(pin) = nodes.iter().find_map(|name| pin_of(pins, name)) {
                spread.extend(nodes.into_iter().map(|name| (name, pin)));
            }
        }
        spread
    }

    /// The user's pins, where a node in a branch or a loop that has no pin takes that of the branch or loop.
    fn inherited_pins(&self) -> BTreeMap<String, Device> {
        let mut pins = self.pins.clone();
        for node in self.source.graph.all_nodes().filter(|node| !node.regions.is_empty()) {
            let Some(pin) = pin_of(&pins, &node.name) else { continue };
            let inner_names = node.regions.iter().flat_map(|region| &region.nodes).map(|inner| &inner.name);
            let unpinned: Vec<String> = inner_names.filter(|name| pin_of(&pins, name).is_none()).cloned().collect();
            pins.extend(unpinned.into_iter().map(|name| (name, pin)));
        }
        pins
    }

    fn add_clusters_and_transfers(&self, units: &Units, plan: &mut Plan) {
        // A value that is several ports has the name of the first.
        let ports = self.lowered.inputs.iter().chain(&self.lowered.outputs);
        let ports: HashMap<ValueId, &Port> = ports.rev().map(|port| (port.value, port)).collect();
        let name_of =
            |value: ValueId| ports.get(&value).map_or(&self.source.graph[value].name, |port| &port.name).clone();
        let names_of = |values: BTreeSet<usize>| values.into_iter().map(|number| name_of(ValueId(number))).collect();

        for (number, stage) in stages(&self.source, &self.lowered, units).into_iter().enumerate() {
            let Stage { nodes, inputs, outputs } = stage;
            if !outputs.is_empty() {
                let device = device_of(number);
                plan.clusters.push(Cluster { device, nodes, inputs: names_of(inputs), outputs: names_of(outputs) });
            }
        }

        let mut sent = BTreeSet::new();
        for consumer in &units.in_order {
            for &value in consumer.node.inputs.iter().flatten() {
                let Some(producer) = units.producer_of(value).map(|index| &units.in_order[index]) else { continue };
                if producer.device != consumer.device && sent.insert(value.0) {
                    let tensor = self.info(&name_of(value), value);
                    plan.transfers.push(Transfer { tensor, from: producer.node.name.clone(), to: consumer.device });
                }
            }
        }
    }

    /// One cluster as a model of its own. `options` are those that this model was opened with.
    #[doc(hidden)]
    pub fn of_cluster(&self, cluster: &Cluster, options: &OpenOptions) -> Result<Model> {
        if !self.lowered.graph.states.is_empty() {
            unsupported!("{} writes to variables, which clusters cannot share", self.name);
        }
        let mut cut = OpenOptions { pins: BTreeMap::new(), dims: BTreeMap::new(), ..options.clone() };
        let old_names = |names: &[String]| names.iter().map(|name| options.old_name(name).to_string()).collect();
        cut.inputs = old_names(&cluster.inputs);
        cut.outputs = old_names(&cluster.outputs);
        let is_port = |name: &String| cut.inputs.contains(name) || cut.outputs.contains(name);
        cut.renames = options.renames.clone().into_iter().filter(|(name, _)| is_port(name)).collect();
        cut.shapes.retain(|name, _| cut.inputs.contains(name) || !options.inputs.contains(name));
        cut.dtypes.retain(|name, _| cut.inputs.contains(name) || !options.inputs.contains(name));
        let part = self.edited(&cut)?;
        if options.dims.is_empty() {
            return Ok(part);
        }
        // The part may name its sizes otherwise, so they are fixed by position.
        part.relowered(Request { fixed_sizes: self.request.fixed_sizes.clone(), ..part.request.clone() })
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
