//! The code that loads a TFLite file in LiteRT, and runs one of its signatures.

use tensorlathe_format::snippet::{Language, Snippet, Usage, UsedPort, lines};
use tensorlathe_ir::DType;

/// A file without a signature is none of ours, and its ports have no names to be called by.
#[inline(never)]
pub fn snippets(usage: &Usage) -> Vec<Snippet> {
    let Some(key) = &usage.signature else { return vec![] };
    Snippet::all([
        (Language::Python, python(usage, key)),
        (Language::JavaScript, javascript(usage, key)),
        (Language::Kotlin, kotlin(usage, key)),
        (Language::Cpp, cpp(usage, key)),
    ])
}

/// A comment that lists the other signatures, if there are any.
fn others(usage: &Usage, language: Language) -> String {
    let keys: Vec<String> = usage.other_signatures.iter().map(|key| language.literal(key)).collect();
    let mark = if language == Language::Python { "#" } else { "//" };
    if keys.is_empty() { String::new() } else { format!("{mark} Its other signatures: {}\n", keys.join(", ")) }
}

fn python(usage: &Usage, key: &str) -> Option<String> {
    let text = |text| Language::Python.literal(text);
    Some(format!(
        "import numpy as np\nfrom ai_edge_litert.interpreter import Interpreter\n\n\
         interpreter = Interpreter({})\n{}run = interpreter.get_signature_runner({})\n{}outputs = run(**inputs)\n{}",
        text(&usage.file),
        others(usage, Language::Python),
        text(key),
        usage.python_inputs()?,
        usage.python_outputs(),
    ))
}

fn javascript(usage: &Usage, key: &str) -> Option<String> {
    let text = |text: &str| Language::JavaScript.literal(text);
    // LiteRT.js has only these types, and refuses any tensor for an input that has a free size.
    let is_taken = |port: &UsedPort| [DType::F32, DType::I32, DType::U8].contains(&port.dtype);
    if !usage.inputs.iter().chain(&usage.outputs).all(is_taken) || usage.inputs.iter().any(|port| port.is_free) {
        return None;
    }
    let inputs = lines(&usage.inputs, &|_, port| {
        let data = format!("new {}({})", port.typed_array()?, port.count());
        Some(format!("  {}: new Tensor({data}, [{}]), // {}", text(&port.name), port.sizes(), port.remark))
    })?;
    let outputs = lines(&usage.outputs, &|_, UsedPort { name, remark, .. }| {
        Some(format!("console.log(await outputs[{}].data()); // {remark}", text(name)))
    })?;
    Some(format!(
        "import {{ loadAndCompile, loadLiteRt, Tensor }} from \"@litertjs/core\";\n\n\
         await loadLiteRt(\"node_modules/@litertjs/core/wasm/\");\n\
         const model = await loadAndCompile(encodeURIComponent({}), {{ accelerator: \"wasm\" }});\n\
         {}const signature = model.signatures[{}];\nconst outputs = await signature.run({{\n{inputs}}});\n{outputs}",
        text(&usage.file),
        others(usage, Language::JavaScript),
        text(key),
    ))
}

fn kotlin(usage: &Usage, key: &str) -> Option<String> {
    let text = |text: &str| Language::Kotlin.literal(text);
    let key = text(key);
    let is_taken = |port: &UsedPort| port.dtype.is_numeric() && ![DType::F16, DType::F64].contains(&port.dtype);
    if !usage.inputs.iter().chain(&usage.outputs).all(is_taken) {
        return None;
    }
    let mut resizes = String::new();
    for (index, port) in usage.inputs.iter().enumerate().filter(|(_, port)| port.is_free) {
        resizes += &format!("    interpreter.resizeInput({index}, intArrayOf({}))\n", port.sizes());
    }
    let inputs = lines(&usage.inputs, &|_, port| {
        Some(format!("        {} to {}, // {}", text(&port.name), port.kotlin_buffer(), port.remark))
    })?;
    let outputs = lines(&usage.outputs, &|_, UsedPort { name, remark, .. }| {
        let name = text(name);
        Some(format!(
            "    println(interpreter.getOutputTensorFromSignature({name}, {key}).asReadOnlyBuffer()) // {remark}"
        ))
    })?;
    Some(format!(
        "import java.io.File\nimport java.nio.ByteBuffer\nimport java.nio.ByteOrder\nimport org.tensorflow.lite.Interpreter\n\n\
         {}fun runModel(folder: File) = Interpreter(File(folder, {})).use {{ interpreter ->\n{resizes}    \
         val inputs = mapOf<String, Any>(\n{inputs}    )\n    \
         interpreter.runSignature(inputs, mapOf<String, Any>(), {key})\n{outputs}}}\n",
        others(usage, Language::Kotlin),
        text(&usage.file),
    ))
}

fn cpp(usage: &Usage, key: &str) -> Option<String> {
    let text = |text: &str| Language::Cpp.literal(text);
    let mut resizes = String::new();
    for port in usage.inputs.iter().filter(|port| port.is_free) {
        resizes += &format!("  runner->ResizeInputTensor({}, {{{}}});\n", text(&port.name), port.sizes());
    }
    let inputs = lines(&usage.inputs, &|_, port| {
        let data = format!("static_cast<{}*>(runner->input_tensor({})->data.data)", port.cpp_type()?, text(&port.name));
        Some(format!("  std::fill_n({data}, {}, 0);  // {}", port.count(), port.remark))
    })?;
    let outputs = lines(&usage.outputs, &|index, port| {
        let data = format!("runner->output_tensor({})->data.data", text(&port.name));
        Some(format!("  auto* output{index} = static_cast<const {}*>({data});  // {}", port.cpp_type()?, port.remark))
    })?;
    Some(format!(
        "#include <algorithm>\n#include <cstdint>\n\n#include \"tensorflow/lite/interpreter_builder.h\"\n\
         #include \"tensorflow/lite/kernels/register.h\"\n\nint main() {{\n  \
         auto model = tflite::FlatBufferModel::BuildFromFile({});\n  \
         tflite::ops::builtin::BuiltinOpResolver resolver;\n  std::unique_ptr<tflite::Interpreter> interpreter;\n  \
         if (!model || tflite::InterpreterBuilder(*model, resolver)(&interpreter) != kTfLiteOk) return 1;\n\
         {}  auto* runner = interpreter->GetSignatureRunner({});\n{resizes}  \
         if (runner->AllocateTensors() != kTfLiteOk) return 1;\n{inputs}  \
         if (runner->Invoke() != kTfLiteOk) return 1;\n{outputs}}}\n",
        text(&usage.file),
        others(usage, Language::Cpp).replacen("//", "  //", 1),
        text(key),
    ))
}
