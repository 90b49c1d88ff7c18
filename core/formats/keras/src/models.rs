//! Walks a sequential or a functional model, and adds each call of its layers to the graph.

use std::collections::HashMap;

use serde_json::Value as Json;
use tensorlathe_format::source::{Attr, Attrs, Port, Size, Stored, ValueId};
use tensorlathe_ir::{DType, Result};

use crate::assembler::{Arguments, Assembler};
use crate::calls::{Argument, Call, Reference, references};
use crate::config::{attr_of, class_of, layers_of, name_of};
use crate::weights::Weights;

impl Assembler<'_> {
    /// Adds the outermost model, whose inputs and outputs become the graph's.
    pub fn add_whole_model(&mut self, model: &Json, weights: &Weights) -> Result<()> {
        let Some(layers) = layers_of(model) else {
            unsupported!(
                "its model, {}, is defined by code, which is never run; export it as a SavedModel with `model.export`",
                class_of(model)
            )
        };
        let mut inputs = Vec::new();
        for (name, layer) in input_layers(model, layers) {
            let value = self.graph.add_value(&name, input_type(model, layer));
            self.graph.inputs.push(Port { name, value });
            inputs.push(value);
        }
        let results = self.add_model(model, layers, &Arguments::of(&inputs), weights, "")?;

        // A result that the model does not list is named after the last layer.
        let listed = references(&model["config"]["output_layers"]);
        let listed_names = listed.into_iter().map(|(key, reference)| key.unwrap_or(reference.layer));
        let names = listed_names.chain(layers.last().map(name_of).into_iter().cycle());
        for (value, name) in results.into_iter().zip(names) {
            let name = self.unused_output_name(name);
            self.graph.outputs.push(Port { name, value });
        }
        Ok(())
    }

    fn unused_output_name(&self, wanted: &str) -> String {
        let mut name = wanted.to_string();
        let mut suffix = 0;
        while self.graph.outputs.iter().any(|port| port.name == name) {
            suffix += 1;
            name = format!("{wanted}_{suffix}");
        }
        name
    }

    /// Adds one call of a model, and gives its results. The names of its nodes start with `prefix`.
    pub fn add_model(
        &mut self,
        model: &Json,
        layers: &[Json],
        arguments: &Arguments,
        weights: &Weights,
        prefix: &str,
    ) -> Result<Vec<ValueId>> {
        let body = Body {
            layers,
            weights: self.weights_of_each(layers, weights),
            inherited_attrs: arguments.attrs.iter().filter(|(name, _)| name == "training").cloned().collect(),
            prefix,
        };
        let inputs: Vec<ValueId> = arguments.positional.iter().flatten().copied().collect();
        if model["config"].get("output_layers").is_some() {
            self.add_functional(&model["config"], &body, &inputs)
        } else {
            self.add_sequential(&body, inputs)
        }
    }

    fn weights_of_each(&mut self, layers: &[Json], weights: &Weights) -> Vec<Weights> {
        if !weights.by_position {
            return weights_by_name(layers, weights);
        }
        let mut counts_by_class = HashMap::<&str, usize>::new();
        let mut of_each = Vec::new();
        for layer in layers {
            let class = class_of(layer);
            let earlier = counts_by_class.entry(class).or_default();
            let in_slot = weights.of_slot(class, *earlier);
            *earlier += 1;
            // A shared layer's slot is empty in each model but the first that has it.
            let shared = self.shared_weights.entry(format!("{class} {}", name_of(layer))).or_default();
            if !in_slot.entries.is_empty() || shared.entries.is_empty() {
                *shared = in_slot;
            }
            of_each.push(shared.clone());
        }
        of_each
    }

    fn add_sequential(&mut self, body: &Body, mut values: Vec<ValueId>) -> Result<Vec<ValueId>> {
        for (layer, weights) in body.layers.iter().zip(&body.weights) {
            if class_of(layer) != "InputLayer" {
                let arguments = Arguments { attrs: body.inherited_attrs.clone(), ..Arguments::of(&values) };
                values = self.add_layer(layer, &body.node_name(layer), arguments, weights)?;
            }
        }
        Ok(values)
    }

    fn add_functional(&mut self, config: &Json, body: &Body, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        let input_references = references(&config["input_layers"]);
        let outputs: Vec<Reference> =
            references(&config["output_layers"]).into_iter().map(|(_, output)| output).collect();
        ensure!(
            input_references.len() == inputs.len(),
            "the model \"{}\" takes {} inputs, not {}",
            body.prefix,
            input_references.len(),
            inputs.len()
        );
        let mut results = CallResults::default();
        for ((_, reference), &input) in input_references.iter().zip(inputs) {
            results.by_layer.insert(reference.layer, vec![vec![input]]);
        }
        let calls: Vec<Vec<Call>> = body.layers.iter().map(calls_of).collect();
        let last_used = last_used(&calls, &outputs);
        for (layer, calls) in body.layers.iter().zip(&calls) {
            if layers_of(layer).is_some() {
                let count = self.unlisted_calls(layer, calls.len(), last_used.get(name_of(layer)));
                results.unlisted_calls.insert(name_of(layer), count);
            }
        }

        // A nested model counts the call that built it, except where Keras 3 names it in an argument.
        let find_argument = if self.release.major < 3 { CallResults::counting_unlisted } else { CallResults::listed };
        // A shared layer's later calls may need layers that are listed after it, so this takes several passes.
        let mut has_progressed = true;
        while has_progressed {
            has_progressed = false;
            for ((layer, calls), weights) in body.layers.iter().zip(&calls).zip(&body.weights) {
                let name = name_of(layer);
                while let Some(call) = calls.get(results.call_count(name))
                    && let Some(mut arguments) = arguments_of(call, &|reference| find_argument(&results, reference))
                {
                    arguments.attrs.extend(body.inherited_attrs.iter().cloned());
                    arguments.last_result = last_used.get(name).map_or(0, |last| last.result);
                    let values = self.add_layer(layer, &body.node_name(layer), arguments, weights)?;
                    results.by_layer.entry(name).or_default().push(values);
                    has_progressed = true;
                }
            }
        }
        let value_of = |output: Reference| {
            results
                .counting_unlisted(output)
                .ok_or_else(|| invalid!("nothing leads to the output \"{}\"", output.layer))
        };
        outputs.into_iter().map(value_of).collect()
    }

    /// How many calls of a nested model references count, before those that the configuration lists.
    fn unlisted_calls(&self, model: &Json, listed_calls: usize, last_used: Option<&LastUsed>) -> usize {
        if self.release.major >= 3 {
            return usize::from(!matches!(class_of(model), "Sequential" | "Pipeline"));
        }
        let last_listed = listed_calls.saturating_sub(1);
        last_used.map_or(0, |last| last.call.saturating_sub(last_listed))
    }
}

/// A model's layers, and what each call of them needs beside its arguments.
struct Body<'a> {
    layers: &'a [Json],
    /// The weights of each layer.
    weights: Vec<Weights>,
    /// The arguments of the model's call that it hands on to its layers.
    inherited_attrs: Attrs,
    prefix: &'a str,
}

impl Body<'_> {
    fn node_name(&self, layer: &Json) -> String {
        format!("{}{}", self.prefix, name_of(layer))
    }
}

/// The results of the calls of a functional model that have been added so far.
#[derive(Default)]
struct CallResults<'a> {
    /// For each layer, the results of each of its calls.
    by_layer: HashMap<&'a str, Vec<Vec<ValueId>>>,
    /// For each nested model, what [`Assembler::unlisted_calls`] gives.
    unlisted_calls: HashMap<&'a str, usize>,
}

impl CallResults<'_> {
    fn call_count(&self, layer: &str) -> usize {
        self.by_layer.get(layer).map_or(0, Vec::len)
    }

    /// The value of a reference that counts only the listed calls.
    fn listed(&self, reference: Reference) -> Option<ValueId> {
        self.by_layer.get(reference.layer)?.get(reference.call)?.get(reference.result).copied()
    }

    /// The value of a reference that also counts a nested model's unlisted calls.
    fn counting_unlisted(&self, reference: Reference) -> Option<ValueId> {
        let unlisted = self.unlisted_calls.get(reference.layer).copied().unwrap_or(0);
        self.listed(Reference { call: reference.call.saturating_sub(unlisted), ..reference })
    }
}

/// The highest call and the highest result of a layer that anything refers to.
#[derive(Default)]
struct LastUsed {
    call: usize,
    result: usize,
}

fn last_used<'a>(calls: &[Vec<Call<'a>>], outputs: &[Reference<'a>]) -> HashMap<&'a str, LastUsed> {
    let mut by_layer = HashMap::<&str, LastUsed>::new();
    for reference in calls.iter().flatten().flat_map(Call::references).chain(outputs.iter().copied()) {
        let last = by_layer.entry(reference.layer).or_default();
        last.call = last.call.max(reference.call);
        last.result = last.result.max(reference.result);
    }
    by_layer
}

fn calls_of(layer: &Json) -> Vec<Call<'_>> {
    layer["inbound_nodes"].as_array().into_iter().flatten().map(Call::parse).collect()
}

/// Each input's name, and the layer that declares its type. A sequential model has one input, before its first layer.
fn input_layers<'a>(model: &Json, layers: &'a [Json]) -> Vec<(String, &'a Json)> {
    let mut inputs = Vec::new();
    for (key, reference) in references(&model["config"]["input_layers"]) {
        if let Some(layer) = layers.iter().find(|layer| name_of(layer) == reference.layer) {
            inputs.push((key.unwrap_or(reference.layer).to_string(), layer));
        }
    }
    if inputs.is_empty()
        && let Some(first) = layers.first()
    {
        let suffix = if class_of(first) == "InputLayer" { "" } else { "_input" };
        inputs.push((format!("{}{suffix}", name_of(first)), first));
    }
    inputs
}

fn input_type(model: &Json, layer: &Json) -> Stored {
    // Versions of Keras keep the shape in different places.
    let candidates = [
        &layer["config"]["batch_shape"],
        &layer["config"]["batch_input_shape"],
        &model["config"]["build_input_shape"],
        &model["build_config"]["input_shape"],
    ];
    let sizes = candidates.into_iter().find(|sizes| !sizes.is_null()).map(attr_of);
    let size_of = |size: &Attr| Size::of_number(size.as_int().unwrap_or(-1));
    let shape = sizes.as_ref().and_then(Attr::as_list).map(|sizes| sizes.iter().map(size_of).collect());
    let dtype = match layer["config"]["dtype"].as_str() {
        Some(name) => DType::from_name(name).unwrap_or(DType::Other("string")),
        None => DType::F32,
    };
    Stored { dtype: Some(dtype), shape }
}

fn weights_by_name(layers: &[Json], weights: &Weights) -> Vec<Weights> {
    let names: Vec<&str> = layers.iter().map(name_of).collect();
    let of_layer = |layer: &Json| {
        let under_name = weights.of_name(name_of(layer), &names);
        // Some files leave a nested model's name out of its weights' paths.
        if under_name.entries.is_empty() && layers_of(layer).is_some() { weights.clone() } else { under_name }
    };
    layers.iter().map(of_layer).collect()
}

/// Resolves a call's tensors with `find`. Gives `None` if one of them has no value yet.
fn arguments_of(call: &Call, find: &dyn Fn(Reference) -> Option<ValueId>) -> Option<Arguments> {
    let values_of = |references: &[Reference]| references.iter().copied().map(find).collect::<Option<Vec<_>>>();
    let mut arguments = Arguments::default();
    for argument in &call.positional {
        match argument {
            Argument::Tensors(references) => arguments.positional.extend(values_of(references)?.into_iter().map(Some)),
            Argument::Literal(json) => {
                if !json.is_null() {
                    arguments.attrs.push((format!("argument_{}", arguments.positional.len()), attr_of(json)));
                }
                arguments.positional.push(None);
            }
        }
    }
    for (name, argument) in &call.named {
        match argument {
            Argument::Tensors(references) => arguments.named.push((name.to_string(), values_of(references)?)),
            Argument::Literal(json) => {
                // A mask without tensors is none, but `use_causal_mask` is a flag.
                let is_absent_mask = name.ends_with("mask") && !json.is_boolean();
                if *name != "name" && !json.is_null() && !is_absent_mask {
                    arguments.attrs.push((name.to_string(), attr_of(json)));
                }
            }
        }
    }
    Some(arguments)
}
