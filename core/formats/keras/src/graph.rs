//! Makes a source graph of a model's layers. Nested models are inlined, and masks become values.
//!
//! A node's inputs are its positional arguments, its named ones, its masks and its weights. Attributes say where
//! each starts: `NAME_input` for a named argument, `_maskN` for the mask of input N, and `_weights`.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value as Json;
use tensorlathe_format::SideFile;
use tensorlathe_format::source::{Attr, Attrs, Graph, Node, Port, Release, Size, Stored, ValueId, Variable};
use tensorlathe_ir::{DType, Result, limits};

use crate::calls::{Argument, Call, Reference, attr_of, references};
use crate::weights::Weights;

pub struct Assembler<'a> {
    pub graph: Graph,
    pub variables: Vec<Variable>,
    /// Major and minor. Where releases of Keras differ, a model does what it did in the one that saved it.
    pub(crate) release: Release,
    pub(crate) masks: HashMap<ValueId, ValueId>,
    pub(crate) side_file: Option<SideFile<'a>>,
    /// The float types other than `float32` that layers ask for.
    pub(crate) other_floats: BTreeSet<&'static str>,
    pub(crate) known: HashSet<&'static str>,
    /// An archive holds the weights of a layer that several models share only once.
    shared: HashMap<String, Weights>,
    names: HashSet<String>,
    pub(crate) depth: usize,
    pub(crate) calls: usize,
}

/// A call, with its tensors found.
#[derive(Clone, Default)]
pub struct Arguments {
    pub positional: Vec<Option<ValueId>>,
    pub named: Vec<(String, Vec<ValueId>)>,
    pub attrs: Attrs,
    /// The layer's first weight, if a wrapper computes it.
    pub kernel: Option<ValueId>,
    /// The last of the call's results that the model uses. Nothing else tells how many results code has.
    pub last_result: usize,
}

impl Arguments {
    pub fn of(values: &[ValueId]) -> Self {
        Self { positional: values.iter().copied().map(Some).collect(), ..Self::default() }
    }
}

pub fn class_of(layer: &Json) -> &str {
    layer["class_name"].as_str().unwrap_or_default()
}

pub fn name_of(layer: &Json) -> &str {
    layer["name"].as_str().or(layer["config"]["name"].as_str()).unwrap_or(class_of(layer))
}

pub fn layers_of(model: &Json) -> Option<&[Json]> {
    let is_model = matches!(class_of(model), "Sequential" | "Functional" | "Model" | "Pipeline")
        || model["config"]["input_layers"].is_array();
    model["config"].get("layers").unwrap_or(&model["config"]).as_array().filter(|_| is_model).map(Vec::as_slice)
}

impl<'a> Assembler<'a> {
    pub fn new(release: Release, side_file: Option<SideFile<'a>>) -> Self {
        Self {
            graph: Graph::default(),
            variables: vec![],
            release,
            masks: HashMap::new(),
            side_file,
            other_floats: BTreeSet::new(),
            known: crate::DIALECT.names().collect(),
            shared: HashMap::new(),
            names: HashSet::new(),
            depth: 0,
            calls: 0,
        }
    }

    pub fn whole_model(&mut self, model: &Json, weights: &Weights) -> Result<()> {
        let Some(layers) = layers_of(model) else {
            unsupported!(
                "its model, {}, is defined by code, which is never run; export it as a SavedModel with `model.export`",
                class_of(model)
            )
        };
        let config = &model["config"];
        let find = |name| layers.iter().find(|layer| name_of(layer) == name);
        let mut inputs: Vec<_> = references(&config["input_layers"])
            .into_iter()
            .filter_map(|(key, (name, ..))| Some((key.unwrap_or(name).into(), find(name)?)))
            .collect();
        if let (true, Some(first)) = (inputs.is_empty(), layers.first()) {
            inputs.push((
                name_of(first).to_string() + if class_of(first) == "InputLayer" { "" } else { "_input" },
                first,
            ));
        }
        for (name, layer) in inputs {
            let sizes = [
                &layer["config"]["batch_shape"],
                &layer["config"]["batch_input_shape"],
                &config["build_input_shape"],
                &model["build_config"]["input_shape"],
            ];
            let sizes = sizes.into_iter().find(|sizes| !sizes.is_null()).map(attr_of);
            let shape = sizes.and_then(|sizes| {
                Some(sizes.as_list()?.iter().map(|size| Size::of_number(size.as_int().unwrap_or(-1))).collect())
            });
            let dtype = layer["config"]["dtype"]
                .as_str()
                .map_or(DType::F32, |name| DType::from_name(name).unwrap_or(DType::Other("string")));
            let value = self.graph.add_value(&name, Stored { dtype: Some(dtype), shape });
            self.graph.inputs.push(Port { name, value });
        }
        let given: Vec<ValueId> = self.graph.inputs.iter().map(|port| port.value).collect();
        let results = self.model(model, layers, &Arguments::of(&given), weights, "")?;
        let keys = references(&config["output_layers"]).into_iter().map(|(key, (name, ..))| key.unwrap_or(name));
        for (value, name) in results.into_iter().zip(keys.chain(layers.last().map(name_of).into_iter().cycle())) {
            let is_taken = |name: &String| self.graph.outputs.iter().any(|port| port.name == *name);
            let mut names = [name.to_string()].into_iter().chain((1..).map(|count| format!("{name}_{count}")));
            let name = names.find(|name| !is_taken(name)).unwrap_or_default();
            self.graph.outputs.push(Port { name, value });
        }
        Ok(())
    }

    pub(crate) fn model(
        &mut self,
        model: &Json,
        layers: &[Json],
        given: &Arguments,
        weights: &Weights,
        prefix: &str,
    ) -> Result<Vec<ValueId>> {
        let own_weights = self.weights_of_each(layers, weights);
        let inherited: Attrs = given.attrs.iter().filter(|(name, _)| name == "training").cloned().collect();
        let mut values: Vec<ValueId> = given.positional.iter().flatten().copied().collect();
        if model["config"].get("output_layers").is_some() {
            return self.functional(&model["config"], layers, (&values, &inherited), &own_weights, prefix);
        }
        for (layer, weights) in layers.iter().zip(&own_weights).filter(|(layer, _)| class_of(layer) != "InputLayer") {
            let arguments = Arguments { attrs: inherited.clone(), ..Arguments::of(&values) };
            values = self.layer(layer, &format!("{prefix}{}", name_of(layer)), arguments, weights)?;
        }
        Ok(values)
    }

    fn weights_of_each(&mut self, layers: &[Json], weights: &Weights) -> Vec<Weights> {
        if !weights.by_position {
            let names: Vec<&str> = layers.iter().map(name_of).collect();
            // Some files leave a nested model's name out of its weights' paths.
            let by_name = |layer: &Json| match weights.of_name(name_of(layer), &names) {
                found if found.all.is_empty() && layers_of(layer).is_some() => weights.clone(),
                found => found,
            };
            return layers.iter().map(by_name).collect();
        }
        let mut counts = HashMap::<&str, usize>::new();
        let by_position = |(layer, class): (&Json, _)| {
            let count = counts.entry(class).or_default();
            let found = weights.of_slot(class, std::mem::replace(count, *count + 1));
            let earlier = self.shared.entry(format!("{class} {}", name_of(layer))).or_default();
            if !found.all.is_empty() || earlier.all.is_empty() {
                *earlier = found;
            }
            earlier.clone()
        };
        layers.iter().map(|layer| (layer, class_of(layer))).map(by_position).collect()
    }

    fn functional(
        &mut self,
        config: &Json,
        layers: &[Json],
        (given, inherited): (&[ValueId], &Attrs),
        weights: &[Weights],
        prefix: &str,
    ) -> Result<Vec<ValueId>> {
        let inputs = references(&config["input_layers"]);
        let outputs = references(&config["output_layers"]);
        ensure!(
            inputs.len() == given.len(),
            "the model \"{prefix}\" takes {} inputs, not {}",
            inputs.len(),
            given.len()
        );
        let mut results: HashMap<&str, Vec<Vec<ValueId>>> =
            inputs.iter().zip(given).map(|((_, (name, ..)), &value)| (*name, vec![vec![value]])).collect();
        let calls: Vec<Vec<Call>> = layers
            .iter()
            .map(|layer| layer["inbound_nodes"].as_array().into_iter().flatten().map(Call::parse).collect())
            .collect();
        // A nested model counts the call that built it, except where Keras 3 names it in an argument.
        let mut lasts = HashMap::<&str, usize>::new();
        let mut last_results = HashMap::<&str, usize>::new();
        for (name, call, result) in
            calls.iter().flatten().flat_map(Call::references).chain(outputs.iter().map(|(_, own)| *own))
        {
            lasts.entry(name).and_modify(|last| *last = call.max(*last)).or_insert(call);
            last_results.entry(name).and_modify(|last| *last = result.max(*last)).or_insert(result);
        }
        let nested = layers.iter().zip(&calls).filter(|(layer, _)| layers_of(layer).is_some());
        let skipped: HashMap<&str, usize> = nested
            .map(|(layer, calls)| match self.release.major {
                ..3 => (
                    name_of(layer),
                    lasts.get(name_of(layer)).map_or(0, |last| last.saturating_sub(calls.len().saturating_sub(1))),
                ),
                _ => (name_of(layer), usize::from(!matches!(class_of(layer), "Sequential" | "Pipeline"))),
            })
            .collect();
        let find = |results: &HashMap<&str, Vec<Vec<ValueId>>>, (name, call, result): Reference, skips: bool| {
            let call = call.saturating_sub(skipped.get(name).copied().filter(|_| skips).unwrap_or(0));
            results.get(name)?.get(call)?.get(result).copied()
        };

        // A shared layer's later calls may need layers that are listed after it.
        let mut has_progressed = true;
        let is_old = self.release.major < 3;
        while std::mem::take(&mut has_progressed) {
            for ((layer, calls), weights) in layers.iter().zip(&calls).zip(weights) {
                while let Some(call) = calls.get(results.get(name_of(layer)).map_or(0, Vec::len)) {
                    let Some(mut arguments) = arguments_of(call, &|reference| find(&results, reference, is_old)) else {
                        break;
                    };
                    arguments.attrs.extend(inherited.iter().cloned());
                    arguments.last_result = last_results.get(name_of(layer)).copied().unwrap_or(0);
                    let own = self.layer(layer, &format!("{prefix}{}", name_of(layer)), arguments, weights)?;
                    results.entry(name_of(layer)).or_default().push(own);
                    has_progressed = true;
                }
            }
        }
        let output = |&(_, own): &(_, Reference)| {
            find(&results, own, true).ok_or_else(|| invalid!("nothing leads to the output \"{}\"", own.0))
        };
        outputs.iter().map(output).collect()
    }

    /// Adds a node that has `results` results, named after it.
    pub(crate) fn node(&mut self, mut node: Node, results: usize) -> Result<Vec<ValueId>> {
        if !self.names.insert(node.name.clone()) {
            node.name = format!("{}_{}", node.name, self.graph.nodes.len());
        }
        let name = |at: usize| if at == 0 { node.name.clone() } else { format!("{}:{at}", node.name) };
        node.outputs = (0..results).map(|at| self.graph.add_value(name(at), Stored::default())).collect();
        let outputs = node.outputs.clone();
        self.graph.add_node(node).map(|()| outputs)
    }

    pub(crate) fn step(&mut self, op: &str, name: &str, inputs: &[ValueId], attrs: Attrs) -> Result<ValueId> {
        let inputs = inputs.iter().copied().map(Some).collect();
        Ok(self.node(Node { op: op.into(), name: name.into(), inputs, attrs, ..Node::default() }, 1)?[0])
    }

    pub(crate) fn leaf(
        &mut self,
        op: &str,
        class: &str,
        name: &str,
        arguments: Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        let Arguments { positional: inputs, named, attrs, kernel, last_result } = arguments;
        let mut node =
            Node { op: op.into(), spelling: Some(class.into()), name: name.into(), inputs, attrs, ..Node::default() };
        let add = |node: &mut Node, attr: String, values: &[ValueId]| {
            node.attrs.push((attr, node.inputs.len().into()));
            node.inputs.extend(values.iter().copied().map(Some));
        };
        let positional = node.inputs.len();
        add(&mut node, "_named".into(), &[]);
        named.iter().for_each(|(name, values)| add(&mut node, format!("{name}_input"), values));
        let masks: Vec<Option<ValueId>> = node.inputs.iter().map(|&value| self.masks.get(&value?).copied()).collect();
        masks
            .iter()
            .enumerate()
            .filter_map(|(at, mask)| Some((at, (*mask)?)))
            .for_each(|(at, mask)| add(&mut node, format!("_mask{at}"), &[mask]));
        let constants =
            weights.all.iter().map(|(path, weight)| self.graph.add_constant(format!("{name}/{path}"), weight.clone()));
        add(&mut node, "_weights".into(), &kernel.into_iter().chain(constants).collect::<Vec<_>>());

        let is_set = |name: &str| node.attr(name) == Some(&Attr::Bool(true));
        let states = if op.contains("LSTM") { 2 } else { 1 };
        let count = match op {
            "Code" => 1 + last_result.min(limits::RESULTS - 1),
            _ => 1 + usize::from(is_set("return_attention_scores")) + if is_set("return_state") { states } else { 0 },
        };
        let given = named.iter().find(|(name, _)| name == "mask").and_then(|(_, mask)| mask.first().copied());
        let is_stateful = is_set("stateful");
        let mask = self.mask_after(&node, &masks[..positional], given)?;
        if is_stateful {
            self.keep_state(&mut node, states)?;
        }
        if op == "MultiHeadAttention" && self.release >= (Release { major: 3, minor: 8 }) {
            // It strips its inputs of their masks, for every layer that uses them later.
            node.inputs.iter().flatten().for_each(|input| _ = self.masks.remove(input));
        }
        let results = self.node(node, count)?;
        self.masks.extend(mask.map(|mask| (results[0], mask)));
        Ok(results)
    }
}

fn arguments_of(call: &Call, find: &dyn Fn(Reference) -> Option<ValueId>) -> Option<Arguments> {
    let mut arguments = Arguments::default();
    let all = |references: &[Reference]| references.iter().map(|&own| find(own)).collect::<Option<Vec<_>>>();
    for argument in &call.positional {
        match argument {
            Argument::Tensors(references) => arguments.positional.extend(all(references)?.into_iter().map(Some)),
            Argument::Literal(json) => {
                arguments.attrs.extend(
                    (!json.is_null()).then(|| (format!("argument_{}", arguments.positional.len()), attr_of(json))),
                );
                arguments.positional.push(None);
            }
        }
    }
    for (name, argument) in &call.named {
        match argument {
            Argument::Tensors(references) => arguments.named.push((name.to_string(), all(references)?)),
            Argument::Literal(json)
                if *name == "name" || json.is_null() || name.ends_with("mask") && !json.is_boolean() => {}
            Argument::Literal(json) => arguments.attrs.push((name.to_string(), attr_of(json))),
        }
    }
    Some(arguments)
}
