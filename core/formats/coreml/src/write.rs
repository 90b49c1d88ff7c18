//! Writes a model's file: its description, and its one function with that function's states and classifier.

use std::collections::HashMap;

use prost::Message;
use tensorlathe_format::Conversion;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::protobuf::field_head;
use tensorlathe_format::raise::Raised;
use tensorlathe_ir::{DType, Dim, Graph, Result, Type, list};

use crate::codes::{PROGRAM_FIELD, STRING};
use crate::proto::{
    Block, DictionaryFeature, DictionaryType, Empty, FeatureType, Function, Immediate, ListType, Metadata, Model,
    ModelDescription, NamedFunction, NamedType, Operation, Program, Specialization, StateType, TextEntry, Value,
    ValueType, Values,
};
use crate::target_limits::specification_version;
use crate::target_ports::labels;
use crate::write_block::{BlockWriter, Shared};
use crate::write_names::{Names, rename};
use crate::write_value::{
    WeightFile, dimension, named_type, operation, parameter, parameter_in_place, text_value, value_type,
};
use crate::{write_features, write_package};

/// The output that holds a classifier's best label, as coremltools names it.
const LABEL_OUTPUT: &str = "classLabel";

/// Lays out the package of `raised`, which is `graph` in Core ML's ops.
pub fn write(raised: &Raised, graph: &Graph, ios: u32, conversion: &Conversion) -> Result<Draft> {
    let mut shared = Shared { ios, names: Names::default(), weights: WeightFile::new(), pipeline: conversion.pipeline };
    for port in graph.inputs.iter().chain(graph.given_outputs()) {
        shared.names.fresh(&port.name);
    }
    let mut description = ModelDescription {
        inputs: write_features::inputs(graph, conversion)?,
        metadata: Some(metadata(conversion)),
        ..ModelDescription::default()
    };

    let mut declared = Vec::new();
    let mut inputs = Vec::new();
    for port in graph.given_inputs() {
        declared.push(named_type(&port.name, graph.ty(port.value)));
        inputs.push(port.name.clone());
    }
    let mut reads = Vec::new();
    for port in graph.state_inputs() {
        let ty = graph.ty(port.value);
        let state = StateType { contents: Some(value_type(ty).into()) };
        let value_type = ValueType { state: Some(state.into()), ..ValueType::default() };
        declared.push(NamedType { name: port.name.clone(), value_type: Some(value_type) });
        description.states.push(write_features::state(&port.name, ty));
        let name = shared.names.fresh(&format!("{}_read", port.name));
        reads.push(operation(
            "read_state",
            &name,
            vec![parameter("input", [port.name.clone()])],
            vec![named_type(&name, ty)],
        ));
        inputs.push(name);
    }
    let mut writer = BlockWriter::new(&mut shared, raised, &inputs);
    writer.operations = reads;
    writer.write_nodes()?;
    let block = finish_block(writer, raised, graph, labels(conversion), &mut description)?;

    let specification_version = specification_version(ios)?;
    let opset = format!("CoreML{}", specification_version - 1);
    let specializations = vec![Specialization { opset: opset.clone(), block: Some(block) }];
    let main =
        NamedFunction { name: "main".into(), function: Some(Function { inputs: declared, opset, specializations }) };
    let program = Program { version: 1, functions: vec![main] }.encode_to_vec();
    let head = Model { specification_version, description: Some(description), is_updatable: false }.encode_to_vec();
    let model = [head, field_head(PROGRAM_FIELD, program.len() as u64), program].concat();
    Ok(write_package::draft(shared.weights.finish(), model))
}

/// Writes the states back, and gives the outputs their names. The first output that has a score for each of the
/// `labels` becomes a classifier's.
fn finish_block(
    mut writer: BlockWriter,
    raised: &Raised,
    graph: &Graph,
    labels: &[String],
    description: &mut ModelDescription,
) -> Result<Block> {
    let (outputs, next_states) = raised.graph.outputs.split_at(graph.given_outputs().len());
    for (state, next) in graph.state_inputs().iter().zip(next_states) {
        let parameters = vec![parameter("input", [state.name.clone()]), parameter("data", [writer.port(next.value)?])];
        let name = writer.shared.names.fresh(&format!("{}_write", state.name));
        writer.operations.push(operation("write_state", &name, parameters, vec![]));
    }

    let results = writer.results(outputs.iter().map(|port| port.value))?;
    let mut block = Block::default();
    let mut new_names = HashMap::new();
    for (port, result) in outputs.iter().zip(results) {
        let ty = writer.port_type(port.value);
        let has_scores = ty.dtype == DType::F32 && ty.count() == Some(labels.len() as u64);
        if has_scores && description.predicted_feature_name.is_empty() {
            let label = writer.shared.names.fresh(LABEL_OUTPUT);
            writer.operations.push(classify(result, labels, &label, &port.name));
            describe_classifier(description, &label, &port.name);
            block.outputs.insert(0, label);
        } else {
            description.outputs.push(write_features::output(&port.name, &ty));
            new_names.insert(result, port.name.clone());
        }
        block.outputs.push(port.name.clone());
    }
    if !labels.is_empty() && description.predicted_feature_name.is_empty() {
        writer.shared.pipeline.warn(format!(
            "no output has {} scores, so the result is no classifier, and has the labels in its metadata",
            labels.len()
        ));
        let entry = TextEntry { key: "labels".into(), value: labels.join("\n") };
        description.metadata.get_or_insert_default().user_defined.push(entry);
    }
    block.operations = writer.operations;
    rename(&mut block, &new_names);
    Ok(block)
}

fn classify(scores: String, labels: &[String], label_name: &str, scores_name: &str) -> Operation {
    let text = Type::new(STRING, vec![]);
    let list = ListType { element: Some(value_type(&text).into()), length: Some(dimension(&Dim::from(labels.len()))) };
    let items = Values { values: labels.iter().map(|label| text_value(label)).collect() };
    let classes = Value {
        value_type: Some(ValueType { list: Some(list.into()), ..ValueType::default() }),
        immediate: Some(Immediate { list: Some(items), ..Immediate::default() }),
        blob: None,
    };
    let by_label = DictionaryType {
        key: Some(value_type(&text).into()),
        value: Some(value_type(&Type::new(DType::F64, vec![])).into()),
    };
    let by_label = ValueType { dictionary: Some(by_label.into()), ..ValueType::default() };
    let outputs =
        vec![named_type(label_name, &text), NamedType { name: scores_name.into(), value_type: Some(by_label) }];
    operation(
        "classify",
        label_name,
        vec![parameter("probabilities", [scores]), parameter_in_place("classes", classes)],
        outputs,
    )
}

fn describe_classifier(description: &mut ModelDescription, label_name: &str, scores_name: &str) {
    let by_label = DictionaryFeature { integer_keys: None, text_keys: Some(Empty {}) };
    let label = FeatureType { text: Some(Empty {}), ..FeatureType::default() };
    let scores = FeatureType { dictionary: Some(by_label), ..FeatureType::default() };
    description.outputs.insert(0, write_features::feature(label_name, label));
    description.outputs.push(write_features::feature(scores_name, scores));
    description.predicted_feature_name = label_name.into();
    description.predicted_probabilities_name = scores_name.into();
}

/// The description that is asked for, and what the source says of itself in the fields that Core ML has.
fn metadata(conversion: &Conversion) -> Metadata {
    let given = &conversion.source.metadata;
    let text =
        |wanted: &str| given.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.clone()).unwrap_or_default();
    let mut user_defined = Vec::new();
    let mut add = |key: &str, value: String| user_defined.push(TextEntry { key: key.into(), value });
    if conversion.keeps_format {
        for (key, value) in given.iter().filter(|(key, _)| !crate::read::STANDARD_METADATA.contains(&key.as_str())) {
            add(key, value.clone());
        }
    }
    if let Some(scaling) = conversion.app.scaling.as_ref().filter(|_| conversion.app.pixels.is_none()) {
        conversion.pipeline.warn("the picture's scaling is only noted in the metadata; with --pixels, Core ML takes pictures and scales them");
        add("picture.mean", list(&scaling.mean));
        add("picture.std", list(&scaling.std));
        add("picture.channels", if scaling.bgr { "BGR" } else { "RGB" }.into());
    }
    Metadata {
        short_description: conversion.app.description.clone().unwrap_or_else(|| text("description")),
        version: if conversion.keeps_format { text("version") } else { String::new() },
        author: text("author"),
        license: text("license"),
        user_defined,
    }
}
