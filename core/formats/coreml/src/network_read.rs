//! Reads a neural network: how its inputs and outputs are mapped, its pictures' preprocessing, and a classifier's labels.
//!
//! <https://apple.github.io/coremltools/mlmodel/Format/NeuralNetwork.html>

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_format::source::{Graph, Node, Port, RegionBudget, Size, Source, Stored, ValueId};
use tensorlathe_ir::{Constant, DType, Result, Tensor};

use crate::ID;
use crate::codes::{BGR, RGB};
use crate::description::{Interface, image_of, remarks, stored};
use crate::network_layers::{Layer, Scope};
use crate::network_wire::{Message, Schema};
use crate::proto::{Feature, ModelDescription};

// The fields of `NeuralNetworkClassifier`, the first of which the other two kinds of network have too.
const PREPROCESSING: u32 = 2;
const HAS_EXACT_ARRAYS: u32 = 5;
const HAS_PICTURES_OF_RANK_4: u32 = 6;
const TEXT_LABELS: u32 = 100;
const NUMBER_LABELS: u32 = 101;
const PROBABILITIES: u32 = 200;
// Those of `NeuralNetworkPreprocessing`, and of the scaler in it.
const FEATURE: u32 = 1;
const SCALER: u32 = 10;
const MEAN_PICTURE: u32 = 11;
const SCALE: u32 = 10;
const BLUE: u32 = 20;
const GREEN: u32 = 21;
const RED: u32 = 22;
const GRAY: u32 = 30;
/// The one field of a list of labels, and of a mean picture.
const ITEMS: u32 = 1;

/// The op that gives a tensor the type, and where that is possible the shape, that its result has in the file.
pub const AS_FEATURE: &str = "AsFeature";

#[inline(never)]
pub fn read(bytes: &Bytes, description: &ModelDescription) -> Result<Source> {
    let network = Message::parse(bytes)?;
    let mut scope = Scope::default();
    for feature in &description.inputs {
        add_input(&mut scope, feature, &network)?;
    }
    let budget = RegionBudget::default();
    for layer in Layer::all_in(&network, &Schema::load(), 0)? {
        layer.add_to(&mut scope, &budget)?;
    }

    let mut warnings = Vec::from_iter(narrowing_warning(description));
    let labels = labels(&network)?;
    let is_label = |feature: &Feature| !labels.is_empty() && feature.name == description.predicted_feature_name;
    let is_probabilities =
        |feature: &Feature| !labels.is_empty() && feature.name == description.predicted_probabilities_name;
    let has_five_axes = network.int(HAS_EXACT_ARRAYS)? == 0;
    for feature in description.outputs.iter().filter(|feature| !is_label(feature) && !is_probabilities(feature)) {
        let value = scope.get(&feature.name)?;
        let port = add_output(&mut scope.graph, &feature.name, value, tensor_type(feature), has_five_axes)?;
        scope.graph[port].remarks = remarks(feature);
    }
    if !labels.is_empty() {
        let name = add_probabilities(&mut scope, &network, description, labels.len())?;
        warnings.push(format!(
            "its output \"{}\", the best label, is left out, and \"{name}\" is a tensor in the order of the labels",
            description.predicted_feature_name
        ));
    }
    let interface = Interface { inputs: description.inputs.clone(), labels };
    Ok(Source { warnings, extras: Some(Arc::new(interface)), ..Source::new(ID, scope.graph) })
}

/// A feature's type, in which doubles are the `float32` that a network computes in.
pub fn tensor_type(feature: &Feature) -> Stored {
    let stored = stored(feature);
    if stored.dtype == Some(DType::F64) { Stored { dtype: Some(DType::F32), ..stored } } else { stored }
}

pub fn narrowing_warning(description: &ModelDescription) -> Option<String> {
    let mut features = description.inputs.iter().chain(&description.outputs);
    let has_doubles = features.any(|feature| stored(feature).dtype == Some(DType::F64));
    has_doubles
        .then(|| "its inputs and outputs of doubles are taken as float32, which Core ML's networks compute in".into())
}

/// Adds a node that the file has as no layer.
pub fn add_step(graph: &mut Graph, op: &str, inputs: &[ValueId], result: ValueId) -> Result<()> {
    graph.add_node(Node {
        name: format!("{}/{op}", graph[result].name),
        op: op.into(),
        inputs: inputs.iter().copied().map(Some).collect(),
        outputs: vec![result],
        ..Node::default()
    })
}

fn add_input(scope: &mut Scope, feature: &Feature, network: &Message) -> Result<()> {
    let stored = tensor_type(feature);
    let value = scope.define(&feature.name, stored.clone());
    scope.graph[value].remarks = remarks(feature);
    scope.graph.inputs.push(Port { name: feature.name.clone(), value });
    // Each step gives the input's name a new tensor.
    let mut step = |op: &str, constants: Vec<(&str, Constant)>| {
        let mut inputs = vec![scope.get(&feature.name)?];
        for (role, constant) in constants {
            inputs.push(scope.graph.add_constant(format!("{}.{role}", feature.name), constant));
        }
        let result = scope.define(&feature.name, Stored { dtype: Some(DType::F32), shape: None });
        add_step(&mut scope.graph, op, &inputs, result)
    };
    if stored.dtype != Some(DType::F32) {
        step(AS_FEATURE, vec![])?;
    }
    let picture = image_of(feature);
    for bytes in network.all(PREPROCESSING) {
        let preprocessing = Message::parse(bytes)?;
        let name = preprocessing.text(FEATURE);
        let Some(picture) = picture.filter(|_| name.is_empty() || name == feature.name) else { continue };
        if let Some(scaler) = preprocessing.part(SCALER)? {
            let channels: &[u32] = match picture.color_space {
                RGB => &[RED, GREEN, BLUE],
                BGR => &[BLUE, GREEN, RED],
                _ => &[GRAY],
            };
            let number = |&field: &u32| scaler.floats(field).pop().unwrap_or(0.0);
            let scale = Tensor::new(&[], vec![number(&SCALE)])?;
            let biases = Tensor::new(&[channels.len(), 1, 1], channels.iter().map(number).collect())?;
            step("ImageScaler", vec![("scale", scale.into()), ("bias", biases.into())])?;
        } else if let Some(mean) = preprocessing.part(MEAN_PICTURE)? {
            let bytes = mean.bytes(ITEMS);
            step("MeanImage", vec![("mean", Constant::from_bytes(DType::F32, &[bytes.len() / 4], bytes)?)])?;
        }
    }
    if network.int(if picture.is_some() { HAS_PICTURES_OF_RANK_4 } else { HAS_EXACT_ARRAYS })? == 0 {
        step("ToFiveAxes", vec![])?;
    }
    Ok(())
}

/// Makes an output of `value`, and gives the tensor of that port. With `reshapes`, it gets the `declared` shape.
fn add_output(graph: &mut Graph, name: &str, value: ValueId, declared: Stored, reshapes: bool) -> Result<ValueId> {
    let mut result = value;
    if declared.dtype != Some(DType::F32) || (reshapes && declared.shape.is_some()) {
        let is_an_input = graph.inputs.iter().any(|port| port.value == value);
        if graph[value].name == name && !is_an_input {
            graph[value].name = format!("{name}.computed");
        }
        result = graph.add_value(name, Stored { shape: declared.shape.filter(|_| reshapes), ..declared });
        add_step(graph, AS_FEATURE, &[value], result)?;
    }
    graph.outputs.push(Port { name: name.into(), value: result });
    Ok(result)
}

fn labels(network: &Message) -> Result<Vec<String>> {
    if let Some(texts) = network.part(TEXT_LABELS)? {
        return Ok(texts.texts(ITEMS));
    }
    let numbers = network.part(NUMBER_LABELS)?.map_or(Ok(vec![]), |numbers| numbers.ints(ITEMS))?;
    Ok(numbers.into_iter().map(|number| number.to_string()).collect())
}

/// Makes an output of what a classifier pairs with its labels, and gives that output's name.
fn add_probabilities(
    scope: &mut Scope,
    network: &Message,
    description: &ModelDescription,
    classes: usize,
) -> Result<String> {
    let value = match (network.text(PROBABILITIES).as_str(), scope.last) {
        ("", Some(last)) => last,
        (name, _) => scope.get(name)?,
    };
    let mut name = description.predicted_probabilities_name.clone();
    if name.is_empty() {
        name.clone_from(&scope.graph[value].name);
    }
    if scope.graph.outputs.iter().all(|port| port.name != name) {
        let vector = Stored { dtype: Some(DType::F32), shape: Some(vec![Size::Fixed(classes as u64)]) };
        add_output(&mut scope.graph, &name, value, vector, network.int(HAS_EXACT_ARRAYS)? == 0)?;
    }
    Ok(name)
}
