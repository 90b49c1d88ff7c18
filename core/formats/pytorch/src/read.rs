//! Reads a program into a source, by its signature: which inputs are weights, and which outputs are changes.

use std::collections::HashMap;

use serde_json::Value as Json;
use tensorlathe_files::File;
use tensorlathe_format::source::{Graph, Port, ReadSamples, RegionBudget, Source, ValueId};
use tensorlathe_ir::{Constant, Result};

use crate::archive::{self, Program, pickled_tensors};
use crate::json::{case, list, malformed, text};
use crate::read_arguments::Written;
use crate::read_graph::{Context, GraphReader, Scope};
use crate::read_types::FreeSizes;
use crate::size_demands::size_demands;
use crate::state::{self, Change};
use crate::tree::{self, Path};

/// The newest major version of the schema. A new one is a change that old readers get wrong.
const SCHEMA: i64 = 8;

pub fn read(file: &File, signature: Option<&str>) -> Result<Source> {
    let program = archive::open(file, signature)?;
    let json = &program.json;
    let release = json["torch_version"].as_str().unwrap_or("2");
    if json["schema_version"]["major"].as_i64().is_some_and(|major| major > SCHEMA) {
        unsupported!("PyTorch {release} saved it in a newer form than this version of Tensorlathe reads");
    }
    let module = &json["graph_module"];
    let context =
        Context { sizes: free_sizes(module)?, ranges: &json["range_constraints"], regions: RegionBudget::default() };
    let mut reader = ProgramReader {
        program: &program,
        module,
        reader: GraphReader::new(&context),
        scope: Scope::new(&module["graph"]),
        weights: HashMap::new(),
        input_paths: vec![],
        changes: vec![],
        warnings: vec![],
    };
    reader.add_inputs()?;
    reader.reader.add_nodes(&mut reader.scope)?;
    reader.add_outputs()?;
    let source = reader.finish()?;
    Ok(Source {
        signatures: program.names.clone(),
        metadata: vec![("producer".into(), format!("PyTorch {release}"))],
        has_true_size_names: true,
        size_demands: size_demands(json, &context.sizes, &source.graph),
        ..source
    })
}

fn free_sizes(module: &Json) -> Result<FreeSizes> {
    let mut sizes = FreeSizes::default();
    for spec in list(&module["signature"], "input_specs")? {
        if let Some(name) = spec["user_input"]["arg"]["as_tensor"]["name"].as_str() {
            sizes.declare(&module["graph"]["tensor_values"][name]);
        }
    }
    Ok(sizes)
}

struct ProgramReader<'a> {
    program: &'a Program,
    module: &'a Json,
    reader: GraphReader<'a>,
    scope: Scope<'a>,
    /// The value of each parameter, buffer and constant, by its dotted name.
    weights: HashMap<&'a str, ValueId>,
    /// For each of the graph's inputs, its place in `(args, kwargs)`.
    input_paths: Vec<Path>,
    /// The changes that the signature declares. A program that is not decomposed makes them in place instead.
    changes: Vec<Change>,
    warnings: Vec<String>,
}

impl<'a> ProgramReader<'a> {
    fn add_inputs(&mut self) -> Result<()> {
        let mut paths = tree::leaves(self.module, "in_spec").into_iter();
        let mut weight_specs = Vec::new();
        for spec in list(&self.module["signature"], "input_specs")? {
            match case(spec)? {
                ("user_input", input) => self.add_input(&input["arg"], paths.next().unwrap_or_default())?,
                ("constant_input", _) => _ = paths.next(),
                (kind @ ("parameter" | "buffer" | "tensor_constant"), weight) => weight_specs.push((kind, weight)),
                ("token", token) => {
                    let value = self.reader.value_of(&self.scope, &Written::None)?;
                    self.scope.values.insert(text(&token["arg"], "name")?, value);
                }
                // The nodes that take a custom object are refused.
                _ => {}
            }
        }
        // These come second, so that the inputs keep their names where a weight has the same.
        for (kind, weight) in weight_specs {
            let name = text(weight, &format!("{kind}_name"))?;
            let constant = self.weight(name).map_err(|error| error.within(format!("weight \"{name}\"")))?;
            let unique_name = self.reader.new_name(name);
            let value = self.reader.graph.add_constant(unique_name, constant);
            self.weights.insert(name, value);
            self.scope.values.insert(text(&weight["arg"], "name")?, value);
        }
        Ok(())
    }

    fn weight(&self, name: &str) -> Result<Constant> {
        let Some(tensor) = self.program.weights.get(name) else {
            unsupported!("the archive does not hold it as a plain dense tensor")
        };
        tensor.constant()
    }

    /// An argument that is not a value of the graph was fixed by exporting, and is no input.
    fn add_input(&mut self, argument: &'a Json, path: Path) -> Result<()> {
        let written = Written::read(argument)?;
        let Written::Named { name: placeholder, .. } = written else { return Ok(()) };
        let name = self.reader.new_name(tree::input_name(self.module, &path).as_deref().unwrap_or(placeholder));
        let value = self.reader.define(&mut self.scope, &written, name.clone())?;
        self.reader.graph.inputs.push(Port { name, value });
        self.input_paths.push(path);
        Ok(())
    }

    fn add_outputs(&mut self) -> Result<()> {
        let mut paths = tree::leaves(self.module, "out_spec").into_iter();
        for spec in list(&self.module["signature"], "output_specs")? {
            let (kind, output) = case(spec)?;
            let changed = match kind {
                "user_output" => {
                    self.add_output(&Written::read(&output["arg"])?, &paths.next().unwrap_or_default())?;
                    continue;
                }
                "token" => continue,
                "buffer_mutation" => self.weights.get(text(output, "buffer_name")?),
                "parameter_mutation" => self.weights.get(text(output, "parameter_name")?),
                "user_input_mutation" => self.scope.values.get(text(output, "user_input_name")?),
                _ => unsupported!("it is a graph for training, with a {kind}; export the forward pass alone"),
            };
            let last = self.scope.values.get(text(&output["arg"], "name")?);
            let (Some(&tensor), Some(&last)) = (changed, last) else { return Err(malformed(kind)) };
            self.changes.push(Change { tensor, last });
        }
        Ok(())
    }

    /// `None` and texts are no outputs.
    fn add_output(&mut self, written: &Written<'a>, path: &Path) -> Result<()> {
        if matches!(written, Written::None) || matches!(written, Written::Fixed(attr) if attr.as_text().is_some()) {
            return Ok(());
        }
        let value = self.reader.value_of(&self.scope, written)?;
        let graph = &mut self.reader.graph;
        let name = tree::output_name(path).unwrap_or_else(|| format!("output_{}", graph.outputs.len()));
        add_port(graph, name, value);
        Ok(())
    }

    fn finish(mut self) -> Result<Source> {
        let sample_inputs = self.sample_inputs();
        let mut graph = std::mem::take(&mut self.reader.graph);
        let mut watched: Vec<ValueId> = graph.inputs.iter().map(|port| port.value).collect();
        watched.extend((0..graph.values.len()).map(ValueId).filter(|&value| graph[value].constant.is_some()));
        let mut changes = std::mem::take(&mut self.changes);
        changes.extend(state::follow_writes(&mut graph, &watched)?);

        let (buffers, inputs): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| graph[change.tensor].constant.is_some());
        self.refuse_shared_storage(&graph, &buffers)?;
        for change in inputs {
            let input = graph[change.tensor].name.clone();
            self.warnings
                .push(format!("it changes its input {input} in place, which the output {input}_updated stands for"));
            add_port(&mut graph, format!("{input}_updated"), change.last);
        }
        let variables = state::add_variables(&mut graph, &buffers)?;
        Ok(Source { variables, sample_inputs, warnings: self.warnings, ..Source::new(crate::ID, graph) })
    }

    /// A write to one weight would also change another that lies in the same storage.
    fn refuse_shared_storage(&self, graph: &Graph, changes: &[Change]) -> Result<()> {
        let storage_of = |value: ValueId| Some(&self.program.weights.get(&graph[value].name)?.storage.path);
        let mut writers = HashMap::new();
        writers.extend(changes.iter().filter_map(|change| Some((storage_of(change.tensor)?, change.tensor))));
        let operands = graph.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
        for &value in operands.filter(|&&value| graph[value].constant.is_some()) {
            if let Some(&writer) = storage_of(value).and_then(|storage| writers.get(storage))
                && writer != value
            {
                unsupported!(
                    "it changes \"{}\", which shares its memory with \"{}\"",
                    graph[writer].name,
                    graph[value].name
                );
            }
        }
        Ok(())
    }

    /// The inputs that the program was exported with. It runs without them, so any that cannot be read is left out.
    fn sample_inputs(&self) -> Option<ReadSamples> {
        let file = self.program.sample_inputs.clone()?;
        let named = |(port, path): (&Port, &Path)| (port.name.clone(), tree::joined(path, "."));
        let paths: Vec<(String, String)> = self.reader.graph.inputs.iter().zip(&self.input_paths).map(named).collect();
        Some(Box::new(move || {
            let tensors = pickled_tensors(&file).unwrap_or_default();
            let sample = |(input, path): &(String, String)| {
                let (_, tensor) = tensors.iter().find(|(name, _)| name == path)?;
                Some((input.clone(), tensor.constant().ok()?))
            };
            paths.iter().filter_map(sample).collect()
        }))
    }
}

/// Adds an output. Its name must differ from those of all other inputs and outputs.
fn add_port(graph: &mut Graph, wish: String, value: ValueId) {
    let is_taken = |name: &str| graph.inputs.iter().chain(&graph.outputs).any(|port| port.name == name);
    let mut name = wish;
    while is_taken(&name) {
        name = format!("{name}_{}", graph.outputs.len());
    }
    graph.outputs.push(Port { name, value });
}
