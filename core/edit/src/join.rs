//! Joins two models: some outputs of the first become inputs of the second.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tensorlathe_core::{Files, Result, Size};
use tensorlathe_format::source::Stored;
use tensorlathe_ir::list;
use tensorlathe_tree::{Graph, Port, PortKind, TensorId, unused_name};

use crate::draft::{Draft, open_model};
use crate::inference::Inference;
use crate::names::port_named;

/// What comes before each name of the second model that the first has too.
const PREFIX: &str = "joined/";

impl Draft {
    /// `wires` lead from the names of outputs to those of the second model's inputs. This gives both graphs side
    /// by side, as they were before they were wired.
    pub fn join(&mut self, files: &Files, wires: &BTreeMap<String, String>) -> Result<Graph> {
        let model = open_model(files, None)?;
        let is_alike = model.format() == self.home.format;
        ensure_option!(is_alike, "{} is in another format, {}; convert it first", model.name(), model.format());
        let (main, all) = tensorlathe_core::main_file(files)?;
        let (tree, mut second) = self.tree.read(&main, &all, &model.source)?;
        self.tree = tree;
        let inference = Inference::new(&model, &second, &*self.tree);
        self.graph.outputs.retain(|port| port.kind != PortKind::Implied);
        let pairs = pairs(&self.graph, &second, wires)?;
        self.old_faults.extend(Arc::make_mut(&mut self.inference).append(&self.graph, inference));

        self.set_names_apart(&mut second);
        let (inputs, outputs) = self.graph.append(second);
        let unwired = self.graph.clone();
        let mut further_outputs: Vec<Port> = outputs.iter().map(|port| self.adopted(port)).collect();
        for &(output, input) in &pairs {
            let from = self.graph.outputs[output].tensor;
            let to = inputs[input].tensor;
            self.check_fit(from, to)?;
            self.hand_over(to, from, &unwired.order)?;
            further_outputs.iter_mut().filter(|port| port.tensor == to).for_each(|port| port.tensor = from);
            if let Some(placeholder) = self.graph.producer(to) {
                self.take_out(placeholder);
            }
            self.graph[to].is_removed = true;
        }
        for (_, port) in inputs.iter().enumerate().filter(|(at, _)| pairs.iter().all(|(_, input)| input != at)) {
            self.graph.inputs.push(self.adopted(port));
        }
        let kept = self.graph.outputs.iter().enumerate().filter(|(at, _)| pairs.iter().all(|(output, _)| output != at));
        self.graph.outputs = kept.map(|(_, port)| port.clone()).chain(further_outputs).collect();
        Ok(unwired)
    }

    /// A port of the second model, as one of the first.
    fn adopted(&self, port: &Port) -> Port {
        let new_port = self.graph.new_port(port.tensor);
        let alias = port.alias.clone().filter(|_| self.graph.has_aliases).or(new_port.alias.clone());
        Port { alias, kind: port.kind, ..new_port }
    }

    fn check_fit(&mut self, output: TensorId, input: TensorId) -> Result<()> {
        self.learn_type(input);
        let given = self.inference.of(output).stored();
        let taken = &self.graph[input].stored;
        let clash =
            |sizes: (&Size, &Size)| matches!(sizes, (Size::Fixed(first), Size::Fixed(second)) if first != second);
        let shapes = given.shape.as_ref().zip(taken.shape.as_ref());
        let shapes_clash =
            shapes.is_some_and(|(first, second)| first.len() != second.len() || first.iter().zip(second).any(clash));
        let dtypes_clash = given.dtype.zip(taken.dtype).is_some_and(|(first, second)| first != second);
        let text = |ty: &Stored| {
            format!(
                "{}{}",
                ty.dtype.map_or("", |dtype| dtype.name()),
                ty.shape.as_deref().map(list).unwrap_or_default()
            )
        };
        ensure_option!(
            !shapes_clash && !dtypes_clash,
            "the output \"{}\" is {}, and the input \"{}\" takes {}",
            self.graph[output].name,
            text(&given),
            self.graph[input].name.trim_start_matches(PREFIX),
            text(taken)
        );
        Ok(())
    }

    /// Renames what the second model has under a name of the first's.
    fn set_names_apart(&self, second: &mut Graph) {
        let first_names = names_of(&self.graph);
        let second_names = names_of(second);
        let tensors = second.tensors.iter_mut().map(|tensor| &mut tensor.name);
        let nodes = second.nodes.iter_mut().map(|node| &mut node.name);
        let aliases = second.inputs.iter_mut().chain(&mut second.outputs).filter_map(|port| port.alias.as_mut());
        let is_taken = |name: &str| first_names.contains(name) || second_names.contains(name);
        for name in tensors.chain(nodes).chain(aliases).filter(|name| first_names.contains(name.as_str())) {
            *name = unused_name(&format!("{PREFIX}{name}"), &is_taken);
        }
    }
}

fn names_of(graph: &Graph) -> HashSet<String> {
    let tensors = graph.tensor_ids().map(|id| graph[id].name.as_str());
    let nodes = graph.order.iter().map(|&id| graph[id].name.as_str());
    let ports = graph.ports().map(|port| graph.port_name(port));
    tensors.chain(nodes).chain(ports).filter(|name| !name.is_empty()).map(String::from).collect()
}

/// The position of each wire's output in the first graph, and of its input in the second.
fn pairs(first: &Graph, second: &Graph, wires: &BTreeMap<String, String>) -> Result<Vec<(usize, usize)>> {
    if wires.is_empty() {
        let count = first.outputs.len();
        let input_count = second.inputs.len();
        ensure_option!(count == input_count, "{count} outputs meet {input_count} inputs, so say which to wire");
        return Ok((0..count).zip(0..count).collect());
    }
    let mut pairs = Vec::new();
    for (output, name) in wires {
        let input =
            port_named(second, &second.inputs, "input", name).map_err(|error| error.within("the second model"))?;
        ensure_option!(pairs.iter().all(|(_, other)| *other != input), "two wires lead to \"{name}\"");
        pairs.push((port_named(first, &first.outputs, "output", output)?, input));
    }
    Ok(pairs)
}
