//! The code that loads an ONNX file in ONNX Runtime, and runs it.

use tensorlathe_format::snippet::{Language, Snippet, Usage, UsedPort, lines};
use tensorlathe_ir::DType;

#[inline(never)]
pub fn snippets(usage: &Usage) -> Vec<Snippet> {
    Snippet::all([
        (Language::Python, python(usage)),
        (Language::JavaScript, javascript(usage)),
        (Language::Kotlin, kotlin(usage)),
        (Language::Cpp, cpp(usage)),
    ])
}

fn python(usage: &Usage) -> Option<String> {
    Some(format!(
        "import numpy as np\nimport onnxruntime\n\nsession = onnxruntime.InferenceSession({})\n{}\
         names = [{}]\noutputs = dict(zip(names, session.run(names, inputs)))\n{}",
        Language::Python.literal(&usage.file),
        usage.python_inputs()?,
        Language::Python.names(&usage.outputs),
        usage.python_outputs(),
    ))
}

fn javascript(usage: &Usage) -> Option<String> {
    let text = |text: &str| Language::JavaScript.literal(text);
    let inputs = lines(&usage.inputs, &|_, port| {
        let data = format!("new {}({})", port.typed_array()?, port.count());
        let UsedPort { name, dtype, remark, .. } = port;
        Some(format!("  {}: new ort.Tensor(\"{dtype}\", {data}, [{}]), // {remark}", text(name), port.sizes()))
    })?;
    let outputs = lines(&usage.outputs, &|_, UsedPort { name, remark, .. }| {
        Some(format!("console.log(outputs[{}].data); // {remark}", text(name)))
    })?;
    // A browser cannot look beside the model for its weights.
    let side_file = |path: &String| format!("{{ path: {0}, data: encodeURIComponent({0}) }}", text(path));
    let side_files: Vec<String> = usage.side_files.iter().map(side_file).collect();
    let options = if side_files.is_empty() {
        String::new()
    } else {
        format!(", {{ externalData: [{}] }}", side_files.join(", "))
    };
    Some(format!(
        "import * as ort from \"onnxruntime-web\";\n\n\
         const session = await ort.InferenceSession.create(encodeURIComponent({}){options});\n\
         const outputs = await session.run({{\n{inputs}}});\n{outputs}",
        text(&usage.file),
    ))
}

fn kotlin(usage: &Usage) -> Option<String> {
    let text = |text: &str| Language::Kotlin.literal(text);
    let inputs = lines(&usage.inputs, &|_, port| {
        let java_type = match port.dtype {
            DType::F32 => "FLOAT".into(),
            DType::F64 => "DOUBLE".into(),
            DType::F16 | DType::Bool | DType::U8 | DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                port.dtype.name().to_ascii_uppercase()
            }
            _ => return None,
        };
        let arguments = format!("{}, longArrayOf({}), OnnxJavaType.{java_type}", port.kotlin_buffer(), port.sizes());
        Some(format!(
            "        {} to OnnxTensor.createTensor(environment, {arguments}), // {}",
            text(&port.name),
            port.remark
        ))
    })?;
    let outputs = lines(&usage.outputs, &|_, UsedPort { name, remark, .. }| {
        Some(format!("        println(outputs.get({}).get().value) // {remark}", text(name)))
    })?;
    Some(format!(
        "import ai.onnxruntime.OnnxJavaType\nimport ai.onnxruntime.OnnxTensor\nimport ai.onnxruntime.OrtEnvironment\n\
         import java.io.File\nimport java.nio.ByteBuffer\nimport java.nio.ByteOrder\n\nfun runModel(folder: File) {{\n    \
         val environment = OrtEnvironment.getEnvironment()\n    \
         val session = environment.createSession(File(folder, {}).path)\n    \
         val inputs = mapOf<String, OnnxTensor>(\n{inputs}    )\n    \
         session.run(inputs).use {{ outputs ->\n{outputs}    }}\n}}\n",
        text(&usage.file),
    ))
}

fn cpp(usage: &Usage) -> Option<String> {
    let element =
        |port: &UsedPort| if port.dtype == DType::F16 { Some("Ort::Float16_t".into()) } else { port.cpp_type() };
    let inputs = lines(&usage.inputs, &|_, port| {
        Some(format!("  inputs.push_back(zeros<{}>({{{}}}));  // {}", element(port)?, port.sizes(), port.remark))
    })?;
    let outputs = lines(&usage.outputs, &|index, port| {
        Some(format!(
            "  auto* output{index} = outputs[{index}].GetTensorData<{}>();  // {}",
            element(port)?,
            port.remark
        ))
    })?;
    Some(format!(
        "#include <algorithm>\n#include <vector>\n\n#include <onnxruntime_cxx_api.h>\n\n\
         template <typename T>\nOrt::Value zeros(std::vector<int64_t> shape) {{\n  \
         auto value = Ort::Value::CreateTensor<T>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());\n  \
         std::fill_n(value.template GetTensorMutableData<T>(), value.GetTensorTypeAndShapeInfo().GetElementCount(), T());\n  \
         return value;\n}}\n\nint main() {{\n  Ort::Env environment;\n  \
         Ort::Session session(environment, ORT_TSTR({}), Ort::SessionOptions());\n  std::vector<Ort::Value> inputs;\n{inputs}  \
         std::vector<const char*> input_names = {{{}}};\n  std::vector<const char*> output_names = {{{}}};\n  \
         auto outputs = session.Run(Ort::RunOptions(), input_names.data(), inputs.data(), inputs.size(),\n                             \
         output_names.data(), output_names.size());\n{outputs}}}\n",
        Language::Cpp.literal(&usage.file),
        Language::Cpp.names(&usage.inputs),
        Language::Cpp.names(&usage.outputs),
    ))
}
