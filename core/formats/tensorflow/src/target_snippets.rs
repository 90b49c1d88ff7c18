//! The code that loads a frozen graph in TensorFlow, and runs it. No runtime for JavaScript or Android reads one.

use tensorlathe_format::snippet::{Language, Snippet, Usage, lines};

#[inline(never)]
pub fn snippets(usage: &Usage) -> Vec<Snippet> {
    Snippet::all([(Language::Python, python(usage)), (Language::Cpp, cpp(usage))])
}

fn python(usage: &Usage) -> Option<String> {
    Some(format!(
        "import numpy as np\nimport tensorflow as tf\n\nwith open({}, \"rb\") as file, tf.Graph().as_default() as graph:\n    \
         tf.graph_util.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name=\"\")\n{}\
         fetches = {{name: f\"{{name}}:0\" for name in [{}]}}\nwith tf.compat.v1.Session(graph=graph) as session:\n    \
         outputs = session.run(fetches, {{f\"{{name}}:0\": array for name, array in inputs.items()}})\n{}",
        Language::Python.literal(&usage.file),
        usage.python_inputs()?,
        Language::Python.names(&usage.outputs),
        usage.python_outputs(),
    ))
}

fn cpp(usage: &Usage) -> Option<String> {
    let inputs = lines(&usage.inputs, &|_, port| {
        let name = Language::Cpp.literal(&port.name);
        Some(format!("      {{{name}, zeros<{}>({{{}}})}},  // {}", port.cpp_type()?, port.sizes(), port.remark))
    })?;
    let outputs = lines(&usage.outputs, &|index, port| {
        Some(format!("  auto output{index} = outputs[{index}].flat<{}>();  // {}", port.cpp_type()?, port.remark))
    })?;
    Some(format!(
        "#include \"tensorflow/core/public/session.h\"\n\nnamespace tf = tensorflow;\n\n\
         template <typename T>\ntf::Tensor zeros(std::vector<int64_t> shape) {{\n  \
         tf::Tensor tensor(tf::DataTypeToEnum<T>::value, tf::TensorShape(shape));\n  tensor.flat<T>().setZero();\n  \
         return tensor;\n}}\n\nint main() {{\n  tf::GraphDef graph;\n  \
         if (!tf::ReadBinaryProto(tf::Env::Default(), {}, &graph).ok()) return 1;\n  \
         std::unique_ptr<tf::Session> session(tf::NewSession(tf::SessionOptions()));\n  \
         std::vector<std::pair<std::string, tf::Tensor>> inputs = {{\n{inputs}  }};\n  \
         std::vector<std::string> names = {{{}}};\n  std::vector<tf::Tensor> outputs;\n  \
         if (!session->Create(graph).ok() || !session->Run(inputs, names, {{}}, &outputs).ok()) return 1;\n{outputs}}}\n",
        Language::Cpp.literal(&usage.file),
        Language::Cpp.names(&usage.outputs),
    ))
}
