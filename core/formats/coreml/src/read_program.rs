//! Reads one function of an ML Program into a source graph.
//!
//! A program binds each parameter of an op to a value, most often that of a `const` op. Here such a constant becomes a
//! weight or an attribute, and no node.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tensorlathe_format::SideFile;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_format::source::{
    Attr, Graph, Node, Port, RegionBudget, Source, Stored, ValueId, Variable, choose_signature,
};
use tensorlathe_ir::{Constant, Result, Tensor};

use crate::ID;
use crate::description::{Interface, remarks};
use crate::proto::{Binding, Block, Feature, ModelDescription, NamedType, Operation, Program};
use crate::read_value::{Literal, ValueReader, fixed_type, stored};
use crate::vocabulary::tensor_parameters;

pub fn read(bytes: Bytes, description: &ModelDescription, side_file: SideFile, wanted: Option<&str>) -> Result<Source> {
    let program = Program::decode(bytes).map_err(damaged)?;
    let mut names: Vec<String> = program.functions.iter().map(|function| function.name.clone()).collect();
    // A map's entries come in any order.
    names.sort_by_cached_key(|name| (*name != description.default_function_name, name != "main", name.clone()));
    let signatures = choose_signature(names, wanted)?;
    let chosen = program.functions.iter().find(|function| signatures.first() == Some(&function.name));
    let Some(function) = chosen.and_then(|chosen| chosen.function.as_ref()) else { bail!("it has no function") };
    let specialization = function.specializations.iter().find(|specialization| specialization.opset == function.opset);
    let Some(block) = specialization.and_then(|specialization| specialization.block.as_ref()) else {
        bail!("the function \"{}\" has no ops for its opset \"{}\"", signatures[0], function.opset)
    };
    let described = description.functions.iter().find(|described| described.name == signatures[0]);
    let input_features = described.map_or(&description.inputs, |described| &described.inputs);
    let output_features = described.map_or(&description.outputs, |described| &described.outputs);

    let is_state = |input: &&NamedType| input.value_type.as_ref().is_some_and(|ty| ty.state.is_some());
    let variables = function.inputs.iter().filter(is_state).map(variable).collect::<Result<_>>()?;
    let mut scope = Scope::default();
    for input in function.inputs.iter().filter(|input| !is_state(input)) {
        scope.add_input(&input.name, stored(input.value_type.as_ref()));
    }
    let budget = RegionBudget::default();
    let mut reader = ProgramReader { values: ValueReader::new(side_file), literals: HashMap::new(), budget: &budget };
    let mut graph = reader.block(scope, block)?;
    annotate(&mut graph, input_features, output_features);

    let mut source = Source { signatures, variables, ..Source::new(ID, graph) };
    let labels = take_labels(&mut source);
    source.extras = Some(Arc::new(Interface { inputs: input_features.clone(), labels }));
    Ok(source)
}

/// A state starts as zeros.
fn variable(input: &NamedType) -> Result<Variable> {
    let stored = stored(input.value_type.as_ref());
    let (dtype, shape) = fixed_type(&stored).map_err(|error| error.within(format!("the state \"{}\"", input.name)))?;
    ensure!(dtype.is_numeric(), "the state \"{}\" holds {dtype}", input.name);
    let zeros = Constant::splat(Tensor::from_ints(dtype, &[], vec![0])?, &shape)?;
    Ok(Variable { name: input.name.clone(), initial: Some(zeros), stored, is_reference: false })
}

fn annotate(graph: &mut Graph, inputs: &[Feature], outputs: &[Feature]) {
    for port in graph.inputs.iter().chain(&graph.outputs) {
        if let Some(feature) = inputs.iter().chain(outputs).find(|feature| feature.name == port.name) {
            graph.values[port.value.0].remarks = remarks(feature);
        }
    }
}

/// A classifier's labels. Its output of the best label is text, and so is left out.
fn take_labels(source: &mut Source) -> Vec<String> {
    let graph = &mut source.graph;
    let Some(classify) = graph.nodes.iter().find(|node| node.op == "classify") else { return vec![] };
    if let [label, probabilities] = classify.outputs[..] {
        graph.outputs.retain(|port| port.value != label);
        source.warnings.push(format!(
            "its output \"{}\", the best label, is left out, and \"{}\" is a tensor in the order of the labels",
            graph.values[label.0].name, graph.values[probabilities.0].name
        ));
    }
    let labels = classify.attr("classes").and_then(Attr::as_list).unwrap_or_default();
    labels.iter().map(Attr::to_string).collect()
}

/// The graph of one block so far.
#[derive(Default)]
struct Scope {
    graph: Graph,
    values: HashMap<String, ValueId>,
    /// Whether a name that it lacks belongs to a block around it, and so becomes a further input.
    is_nested: bool,
}

impl Scope {
    fn add_input(&mut self, name: &str, stored: Stored) -> ValueId {
        let value = self.graph.add_value(name, stored);
        self.graph.inputs.push(Port { name: name.into(), value });
        self.values.insert(name.into(), value);
        value
    }

    fn add_constant(&mut self, name: &str, literal: Literal) -> Result<ValueId> {
        let Literal::Tensor(constant, shown_as) = literal else {
            unsupported!("\"{name}\" is not a tensor of numbers")
        };
        let value = self.graph.add_constant(name, constant);
        self.graph[value].shown_as = shown_as;
        Ok(value)
    }
}

struct ProgramReader<'a> {
    values: ValueReader<'a>,
    /// The values of the `const` ops, by name.
    literals: HashMap<String, Literal>,
    budget: &'a RegionBudget,
}

impl ProgramReader<'_> {
    fn block(&mut self, mut scope: Scope, block: &Block) -> Result<Graph> {
        for operation in &block.operations {
            let name = name_of(operation);
            self.operation(&mut scope, operation, &name).map_err(|error| error.at_node(&name))?;
        }
        for name in &block.outputs {
            let value = self.value_named(&mut scope, name)?;
            scope.graph.outputs.push(Port { name: name.clone(), value });
        }
        Ok(scope.graph)
    }

    fn operation(&mut self, scope: &mut Scope, operation: &Operation, name: &str) -> Result<()> {
        if operation.op == "const" {
            let value = operation.attributes.iter().find(|attribute| attribute.name == "val");
            let Some(value) = value.and_then(|value| value.value.as_ref()) else { bail!("the constant has no value") };
            scope.values.remove(name);
            self.literals.insert(name.into(), self.values.read(value)?);
            return Ok(());
        }
        let mut node = Node { name: name.into(), op: operation.op.clone(), ..Node::default() };
        self.bind_parameters(scope, operation, &mut node)?;
        self.read_regions(scope, operation, &mut node)?;
        for output in &operation.outputs {
            let value = scope.graph.add_value(&output.name, stored(output.value_type.as_ref()));
            scope.values.insert(output.name.clone(), value);
            self.literals.remove(&output.name);
            node.outputs.push(value);
        }
        if node.op == "write_state" || node.regions.iter().any(|region| !region.effects.is_empty()) {
            scope.graph.effects.push(scope.graph.nodes.len());
        }
        scope.graph.add_node(node)
    }

    fn bind_parameters(&mut self, scope: &mut Scope, operation: &Operation, node: &mut Node) -> Result<()> {
        let mut parameters = parameters_of(operation);
        if matches!(node.op.as_str(), "read_state" | "write_state") {
            let state = take(&mut parameters, "input").pop().unwrap_or_default();
            node.attrs.push(("state".into(), Attr::Text(state.name)));
        }
        for listed in tensor_parameters(&node.op) {
            let name = listed.trim_end_matches('*');
            let bindings = take(&mut parameters, name);
            ensure!(bindings.len() <= 1 || name != listed, "its parameter {name} is given {} times", bindings.len());
            if bindings.is_empty() {
                node.inputs.push(None);
            }
            for binding in &bindings {
                node.inputs.push(Some(self.operand(scope, binding, &format!("{}/{name}", node.name))?));
            }
        }
        for (name, bindings) in parameters {
            let mut items = Vec::new();
            for binding in &bindings {
                items.push(match self.literal(binding)? {
                    Some(literal) => literal.into_attr(),
                    None => {
                        node.inputs.push(Some(self.value_named(scope, &binding.name)?));
                        Attr::Operand { position: node.inputs.len() - 1, is_number: false }
                    }
                });
            }
            node.attrs.push((name, if items.len() == 1 { items.remove(0) } else { Attr::List(items) }));
        }
        while node.inputs.last() == Some(&None) {
            node.inputs.pop();
        }
        Ok(())
    }

    /// Each region gets all that any of them uses from outside as its last inputs, and so does the node.
    fn read_regions(&mut self, scope: &mut Scope, operation: &Operation, node: &mut Node) -> Result<()> {
        let mut captured: Vec<String> = Vec::new();
        let mut declared_counts = Vec::new();
        for block in &operation.blocks {
            // A loop's body may go by the inputs of its condition.
            let declared = if block.inputs.is_empty() { &operation.blocks[0].inputs } else { &block.inputs };
            let mut inner = Scope { is_nested: true, ..Scope::default() };
            for input in declared {
                inner.add_input(&input.name, stored(input.value_type.as_ref()));
            }
            let budget = self.budget;
            let region = budget.read(|| self.block(inner, block))?;
            captured.extend(region.inputs[declared.len()..].iter().map(|port| port.name.clone()));
            declared_counts.push(declared.len());
            node.regions.push(region);
        }
        captured.sort();
        captured.dedup();
        for name in &captured {
            node.inputs.push(Some(self.value_named(scope, name)?));
        }
        for (region, declared_count) in node.regions.iter_mut().zip(declared_counts) {
            let used = region.inputs.split_off(declared_count);
            for name in &captured {
                let port = used.iter().find(|port| port.name == *name).cloned();
                let port = port
                    .unwrap_or_else(|| Port { name: name.clone(), value: region.add_value(name, Stored::default()) });
                region.inputs.push(port);
            }
        }
        Ok(())
    }

    fn literal(&mut self, binding: &Binding) -> Result<Option<Literal>> {
        match &binding.value {
            Some(value) => self.values.read(value).map(Some),
            None => Ok(self.literals.get(&binding.name).cloned()),
        }
    }

    /// A value that is written in place has no name, and gets `name_in_place`.
    fn operand(&mut self, scope: &mut Scope, binding: &Binding, name_in_place: &str) -> Result<ValueId> {
        match &binding.value {
            Some(value) => scope.add_constant(name_in_place, self.values.read(value)?),
            None => self.value_named(scope, &binding.name),
        }
    }

    fn value_named(&self, scope: &mut Scope, name: &str) -> Result<ValueId> {
        if let Some(&value) = scope.values.get(name) {
            return Ok(value);
        }
        let Some(literal) = self.literals.get(name) else {
            ensure!(scope.is_nested, "nothing gives \"{name}\" a value");
            return Ok(scope.add_input(name, Stored::default()));
        };
        let value = scope.add_constant(name, literal.clone())?;
        scope.values.insert(name.into(), value);
        Ok(value)
    }
}

/// An op goes by its first result, which is distinct, and one without a result by the name that it is given.
fn name_of(operation: &Operation) -> String {
    let given = || {
        let value = operation.attributes.iter().find(|attribute| attribute.name == "name")?.value.as_ref()?;
        value.immediate.as_ref()?.tensor.as_ref()?.texts.as_ref()?.values.first()
    };
    operation.outputs.first().map(|output| &output.name).or_else(given).unwrap_or(&operation.op).clone()
}

/// The bindings of each parameter, by name. Before iOS 18, the ops that decode weights have theirs as attributes.
fn parameters_of(operation: &Operation) -> Vec<(String, Vec<Binding>)> {
    let mut parameters = Vec::new();
    for parameter in &operation.parameters {
        parameters.push((parameter.name.clone(), parameter.argument.clone().unwrap_or_default().bindings));
    }
    for attribute in operation.attributes.iter().filter(|attribute| attribute.name != "name") {
        parameters
            .push((attribute.name.clone(), vec![Binding { name: String::new(), value: attribute.value.clone() }]));
    }
    parameters.sort_by(|(left, _), (right, _)| left.cmp(right));
    parameters
}

fn take(parameters: &mut Vec<(String, Vec<Binding>)>, name: &str) -> Vec<Binding> {
    let position = parameters.iter().position(|(listed, _)| listed == name);
    position.map_or_else(Vec::new, |position| parameters.remove(position).1)
}
