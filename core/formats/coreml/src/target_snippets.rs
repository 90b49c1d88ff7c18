//! The code that loads a package in Core ML, and runs it on zeros.

use tensorlathe_format::snippet::{Language, Snippet, Usage, UsedPort};

pub fn snippets(usage: &Usage) -> Vec<Snippet> {
    // Core ML takes the folder that the zip holds.
    let package = usage.file.strip_suffix(".zip").unwrap_or(&usage.file);
    vec![Snippet::new(Language::Swift, swift(package, usage)), Snippet::new(Language::Python, python(package, usage))]
}

fn lines(ports: &[UsedPort], line: &dyn Fn(&UsedPort) -> String) -> String {
    ports.iter().map(|port| format!("{} {}\n", line(port), port.remark)).collect()
}

fn swift(package: &str, usage: &Usage) -> String {
    let text = |text: &str| Language::Swift.literal(text);
    let inputs =
        lines(&usage.inputs, &|port| format!("    {0}: try zeros({0}, [{1}]), //", text(&port.name), port.sizes()));
    let outputs = lines(&usage.outputs, &|port| format!("print(outputs.featureValue(for: {})!) //", text(&port.name)));
    format!(
        r#"import CoreML

let compiled = try MLModel.compileModel(at: URL(fileURLWithPath: {package}))
let model = try MLModel(contentsOf: compiled)

func zeros(_ name: String, _ shape: [NSNumber]) throws -> MLFeatureValue {{
    let input = model.modelDescription.inputDescriptionsByName[name]!
    if let picture = input.imageConstraint {{
        return try MLFeatureValue(imageAt: URL(fileURLWithPath: "picture.png"), constraint: picture)
    }}
    let array = try MLMultiArray(shape: shape, dataType: input.multiArrayConstraint!.dataType)
    for index in 0..<array.count {{ array[index] = 0 }}
    return MLFeatureValue(multiArray: array)
}}

let inputs = try MLDictionaryFeatureProvider(dictionary: [
{inputs}])
// A model with state takes `using: state` too, from `let state = model.makeState()`.
let outputs = try model.prediction(from: inputs)
{outputs}"#,
        package = text(package)
    )
}

fn python(package: &str, usage: &Usage) -> String {
    let text = |text: &str| Language::Python.literal(text);
    let inputs = lines(&usage.inputs, &|port| {
        format!("    {}: np.zeros([{}], np.{}),  #", text(&port.name), port.sizes(), port.dtype)
    });
    let outputs = lines(&usage.outputs, &|port| format!("print(outputs[{}])  #", text(&port.name)));
    format!(
        r#"import coremltools as ct  # It predicts only on macOS.
import numpy as np

model = ct.models.MLModel({package})
description = model.get_spec().description
inputs = {{
{inputs}}}
for feature in description.input:
    if feature.type.HasField("imageType"):
        from PIL import Image

        _, channels, height, width = inputs[feature.name].shape
        inputs[feature.name] = Image.new("L" if channels == 1 else "RGB", (width, height))
outputs = model.predict(inputs, state=model.make_state() if description.state else None)
{outputs}"#,
        package = text(package)
    )
}
