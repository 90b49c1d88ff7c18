//! A format that is only its crate and a row of the table gets all that the others get.

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_core::{
    ConvertOptions, Files, Format, Model, OpenOptions, Runner, TargetListing, Tensor, supported_ops,
};
use tensorlathe_ir::Constant;

/// Enough for the weights to be compared by their place in the file, and not by their values.
const WIDTH: usize = 2000;

fn weights() -> Vec<f32> {
    (0..WIDTH).map(|position| position as f32 / 8.0 - 100.0).collect()
}

/// A folder with a model of three entries, and a file that is no model.
fn toy_files() -> Files {
    let mut file = b"TOY\nforward: Scale Shift\nremember: Accumulate\nstrange: Fly\n\0".to_vec();
    file.extend(weights().into_iter().flat_map(f32::to_le_bytes));
    let mut files = Files::from_bytes("folder/model.toy", file);
    files.add("folder/notes.txt", Arc::new(Bytes::from("no model")));
    files
}

fn open() -> Model {
    Model::open(&toy_files(), &OpenOptions::default()).unwrap()
}

/// The same files, at another signature.
fn entry(model: &Model, signature: &str) -> Model {
    let mut options = OpenOptions::default();
    options.signature = Some(signature.into());
    model.edited(&options).unwrap()
}

/// Runs on an input that is all threes, and gives the first output.
fn run_on_threes(runner: &mut Runner) -> Vec<f32> {
    let inputs = [("x".to_string(), Tensor::new(&[1, WIDTH], vec![3f32; WIDTH]).unwrap())];
    let (_, output) = pollster::block_on(runner.run(&inputs, &|_| {})).unwrap().outputs.remove(0);
    output.values::<f32>().unwrap().to_vec()
}

fn weight_of(model: &Model) -> Constant {
    model.source.graph.values.iter().find_map(|value| value.constant.clone()).unwrap()
}

#[test]
fn it_is_found_inspected_and_listed() {
    let model = open();
    assert_eq!(model.format(), Format::Toy);
    assert_eq!(model.inspect().outputs[0].type_text(), "float32[batch,2000]");
    assert_eq!(supported_ops(Format::Toy), ["Accumulate", "Scale", "Shift"]);
    let refusal = Model::open(&Files::from_bytes("a.txt", "hello"), &OpenOptions::default()).err().unwrap();
    assert!(refusal.to_string().contains("Toy"), "{refusal}");
}

#[test]
fn it_converts_to_every_target() {
    let model = open();
    let expected: Vec<f32> = weights().into_iter().map(|weight| 3.0 * weight + weight).collect();
    let mut targets = TargetListing::all();
    targets.retain(|target| !target.is_for_language_models);
    assert_eq!(targets.len(), 6);
    for target in targets {
        let converted = model.convert(&ConvertOptions::new(target.format), &|_| {}).unwrap().model;
        assert_eq!(run_on_threes(&mut converted.runner(None)), expected, "{}", target.format);
    }
}

#[test]
fn it_is_no_target_and_its_unknown_ops_are_obstacles() {
    let model = open();
    let refusal = model.convert(&ConvertOptions::new(Format::Toy), &|_| {}).err().unwrap();
    assert!(refusal.to_string().contains("the targets are TFLite, ONNX"), "{refusal}");
    let obstacles = entry(&model, "strange").obstacles(&ConvertOptions::new(Format::Onnx));
    assert_eq!(obstacles[0].node, "Fly_0");
}

#[test]
fn its_entries_share_their_weights_and_variables() {
    let forward = open();
    let remember = entry(&forward, "remember");
    assert_eq!(remember.inspect().signatures[0], "remember");
    assert_eq!(weight_of(&forward), weight_of(&remember));
    assert_eq!(remember.source.variables[0].initial, Some(weight_of(&forward)));
    // Equal numbers in another file are another weight.
    assert_ne!(weight_of(&forward), weight_of(&open()));

    let mut runner = remember.runner(None);
    run_on_threes(&mut runner);
    assert_eq!(run_on_threes(&mut runner)[0], -100.0 + 3.0 + 3.0);
}
