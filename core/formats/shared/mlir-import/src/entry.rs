//! Reads a module: picks the function to use, names its inputs and outputs, and finds its variables.

use std::collections::HashMap;
use std::slice;

use tensorlathe_format::source::{Attr, Graph, Port, choose_signature};
use tensorlathe_ir::{Constant, Result};
use tensorlathe_mlir_syntax::syntax::{Op, Parsed, field};

use crate::binding::{Binding, values};
use crate::body::Body;
use crate::jax;
use crate::module::{declarations, functions_in, module_of, module_op};
use crate::ports::FunctionPort;

/// One function of a module, with all that it calls inlined.
pub struct ImportedEntry {
    pub graph: Graph,
    /// The keys of the functions that a user may choose, with this one's first. A lone plain function has none.
    pub signatures: Vec<String>,
    /// Whether the module has StableHLO's ops, and none of the other dialects'.
    pub is_stablehlo: bool,
    /// The version of the GraphDef that the module was made from, if it says so.
    pub graph_def_version: Option<i64>,
    /// The initial values of a SavedModel's variables, by name.
    pub global_tensors: HashMap<String, Constant>,
}

/// The keys of the functions that a user may choose.
pub fn entry_names<'a>(parsed: &'a Parsed<'a>) -> Result<Vec<&'a str>> {
    let functions = functions_in(parsed);
    ensure!(!functions.is_empty(), "it holds no function");
    Ok(entries(&functions).into_iter().map(|(key, _)| key).collect())
}

/// Imports the function with the `wanted` key, or else the default one. `platform` is the index of the platform to use,
/// for a module that JAX has exported for several.
pub fn import_entry(parsed: &Parsed, wanted: Option<&str>, platform: usize) -> Result<ImportedEntry> {
    let entries = entries(&functions_in(parsed));
    let signatures = choose_signature(entries.iter().map(|(key, _)| key.to_string()).collect(), wanted)?;
    let chosen_key = signatures.first().map(String::as_str);
    let Some(&(_, function)) = entries.iter().find(|(key, _)| Some(*key) == chosen_key) else {
        bail!("it holds no function")
    };
    let module_attr = |name| module_op(parsed)?.attr(name);
    let entry = Entry { function, is_tflite: module_attr("tfl.schema_version").is_some() };

    let module = module_of(parsed);
    let mut body = Body::new(&module);
    if !function.regions[0].ops.iter().any(|op| op.name == "tfl.call_once") {
        call_initializers(&mut body, parsed)?;
    }
    let arguments = entry.bind_arguments(&mut body, platform)?;
    let results = body.inline(&function.regions[0], &arguments, "")?;
    let mut graph = body.graph;
    entry.add_outputs(&mut graph, &results);
    if module.is_stablehlo {
        jax::name_free_sizes(&mut graph);
    }

    let offers_signatures = entries.len() > 1 || exported_names(function).next().is_some();
    Ok(ImportedEntry {
        graph,
        signatures: if offers_signatures { signatures } else { vec![] },
        is_stablehlo: module.is_stablehlo,
        graph_def_version: field(module_attr("tf.versions"), "producer").and_then(Attr::as_int),
        global_tensors: global_tensors(parsed),
    })
}

/// The function that is being imported.
struct Entry<'a> {
    function: &'a Op<'a>,
    /// In a module that was made from a TFLite file, a `:0` is part of a tensor's name.
    is_tflite: bool,
}

impl Entry<'_> {
    /// Each argument is a variable, something that JAX's calling convention supplies, or an input of the model.
    fn bind_arguments(&self, body: &mut Body, platform: usize) -> Result<Vec<Binding>> {
        let jax_names = jax::argument_names(body.module, self.function);
        let mut bindings = Vec::new();
        for (index, (argument, jax_name)) in self.function.regions[0].arguments.iter().zip(jax_names).enumerate() {
            let port = FunctionPort::Argument(index);
            bindings.push(if let Some(variable) = port.attr(self.function, "tf_saved_model.bound_input") {
                Binding::Value(body.add_variable(&variable.to_string())?)
            } else if let Some(supplied) = jax::supplied_argument(&mut body.graph, self.function, index, platform, "")?
            {
                supplied
            } else {
                let name = port.name(self.function, self.is_tflite).or(jax_name);
                body.add_argument(name.as_ref().unwrap_or(&argument.name), &argument.ty)
            });
        }
        Ok(bindings)
    }

    fn add_outputs(&self, graph: &mut Graph, results: &[Binding]) {
        for (index, result) in results.iter().enumerate() {
            if jax::gives_token(self.function, index) {
                continue;
            }
            for value in values(slice::from_ref(result)) {
                let is_unused =
                    |name: &String| !graph.inputs.iter().chain(&graph.outputs).any(|port| port.name == *name);
                let name = FunctionPort::Result(index)
                    .name(self.function, self.is_tflite)
                    .or_else(|| jax::result_name(self.function, index).filter(is_unused))
                    .unwrap_or_else(|| format!("output_{}", graph.outputs.len()));
                graph.outputs.push(Port { name, value });
            }
        }
    }
}

/// Calls the functions that a SavedModel runs when it is loaded.
fn call_initializers(body: &mut Body, parsed: &Parsed) -> Result<()> {
    for op in declarations(parsed).iter().filter(|op| op.name == "tf_saved_model.session_initializer") {
        let initializers = op.attr("initializers").and_then(Attr::as_list).unwrap_or_default();
        for name in initializers.iter().filter_map(Attr::as_text) {
            body.call_once(name)?;
        }
    }
    Ok(())
}

fn global_tensors(parsed: &Parsed) -> HashMap<String, Constant> {
    let mut tensors = HashMap::new();
    for op in declarations(parsed).iter().filter(|op| op.name == "tf_saved_model.global_tensor") {
        if let (Some(name), Some(Attr::Tensor(value))) = (op.text("sym_name"), op.attr("value")) {
            tensors.insert(name.to_string(), value.clone());
        }
    }
    tensors
}

/// The keys of a SavedModel's function, but for those that TensorFlow gives its internal ones.
fn exported_names<'a>(function: &'a Op) -> impl Iterator<Item = &'a str> {
    let names = function.attr("tf_saved_model.exported_names").and_then(Attr::as_list).unwrap_or_default();
    names.iter().filter_map(Attr::as_text).filter(|name| !name.starts_with("__tf_saved_model"))
}

/// The functions that a user may choose, by key: the exported ones, or else the public ones with `main` first.
fn entries<'a>(functions: &[(&'a str, &'a Op<'a>)]) -> Vec<(&'a str, &'a Op<'a>)> {
    let mut entries: Vec<_> =
        functions.iter().flat_map(|&(_, op)| exported_names(op).map(move |key| (key, op))).collect();
    if entries.is_empty() {
        entries.extend(functions.iter().filter(|(_, op)| op.text("sym_visibility") != Some("private")));
        entries.sort_by_key(|(name, op)| (*name != "main", op.attr("tf.entry_function").is_none()));
    }
    entries
}
