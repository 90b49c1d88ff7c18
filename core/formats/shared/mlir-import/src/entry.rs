//! Reads a module: picks the function to use, names its inputs and outputs, and finds its variables.

use std::collections::HashMap;

use tensorlathe_format::source::{Attr, Graph, Port, choose_signature};
use tensorlathe_ir::{Constant, Result};
use tensorlathe_mlir_syntax::NAME_ATTR;
use tensorlathe_mlir_syntax::syntax::{Op, Parsed, field};

use crate::import::{Binding, Body, Module, values};
use crate::jax;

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
    let functions = functions_in(contents(&parsed.ops).1);
    ensure!(!functions.is_empty(), "it holds no function");
    Ok(entries(&functions).into_iter().map(|(key, _)| key).collect())
}

pub fn module_of<'a>(parsed: &'a Parsed<'a>) -> Module<'a> {
    Module::new(parsed, functions_in(contents(&parsed.ops).1).into_iter().collect())
}

/// The module around a file's ops, if there is one, and those ops.
fn contents<'a>(top: &'a [Op<'a>]) -> (Option<&'a Op<'a>>, &'a [Op<'a>]) {
    match top {
        [op] if op.name == "builtin.module" => (Some(op), op.regions.first().map_or(&[][..], |region| &region.ops)),
        ops => (None, ops),
    }
}

fn functions_in<'a>(ops: &'a [Op<'a>]) -> Vec<(&'a str, &'a Op<'a>)> {
    let defined = ops.iter().filter(|op| op.name == "func.func" && !op.regions.is_empty());
    defined.filter_map(|op| Some((op.text("sym_name")?, op))).collect()
}

/// `platform` numbers the one to use, for a module that JAX has exported for several.
pub fn import_entry(parsed: &Parsed, wanted: Option<&str>, platform: usize) -> Result<ImportedEntry> {
    let (wrapper, ops) = contents(&parsed.ops);
    let named = |kind: &'static str| {
        ops.iter().filter(move |op| op.name == kind).filter_map(|op| Some((op.text("sym_name")?, op)))
    };
    let functions = functions_in(ops);
    let entries = entries(&functions);
    let signatures = choose_signature(entries.iter().map(|(key, _)| key.to_string()).collect(), wanted)?;
    let Some(&(_, entry)) = entries.iter().find(|(key, _)| Some(*key) == signatures.first().map(String::as_str)) else {
        bail!("it holds no function")
    };

    let module = module_of(parsed);
    let mut body = Body::new(&module);
    let starters = ops.iter().filter(|op| op.name == "tf_saved_model.session_initializer");
    let starters = starters.flat_map(|op| op.attr("initializers").and_then(Attr::as_list).unwrap_or_default());
    if !entry.regions[0].ops.iter().any(|op| op.name == "tfl.call_once") {
        starters.filter_map(Attr::as_text).try_for_each(|name| body.call_once(name))?;
    }
    let keeps_suffix = wrapper.is_some_and(|op| op.attr("tfl.schema_version").is_some());
    let mut arguments = Vec::new();
    let mut by_jax = jax::argument_names(&module, entry);
    for (at, own) in entry.regions[0].arguments.iter().enumerate() {
        let name = port_name(entry, ["arg_attrs", "inputs"], at, keeps_suffix).or(by_jax[at].take());
        arguments.push(match port_attr(entry, "arg_attrs", at, "tf_saved_model.bound_input") {
            Some(variable) => Binding::Value(body.variable(&variable.to_string())?),
            None => jax::supplied(&mut body.graph, entry, at, platform, "")?
                .unwrap_or_else(|| body.argument(name.as_ref().unwrap_or(&own.name), &own.ty)),
        });
    }
    let results = body.inline(&entry.regions[0], &arguments, "")?;
    let mut graph = body.graph;
    for (at, result) in results.chunks(1).enumerate().filter(|(at, _)| !jax::gives_token(entry, *at)) {
        for value in values(result) {
            let is_free = |name: &String| !graph.inputs.iter().chain(&graph.outputs).any(|port| port.name == *name);
            let by_jax = jax::result_name(entry, at).filter(is_free);
            let name = port_name(entry, ["res_attrs", "outputs"], at, keeps_suffix).or(by_jax);
            graph.outputs.push(Port { name: name.unwrap_or(format!("output_{}", graph.outputs.len())), value });
        }
    }
    let signatures = if entries.len() > 1 || exported_names(entry).next().is_some() { signatures } else { vec![] };
    if module.is_stablehlo {
        jax::name_free_sizes(&mut graph);
    }
    let initial_value = |(name, op): (&str, &Op)| {
        if let Some(Attr::Tensor(value)) = op.attr("value") { Some((name.to_string(), value.clone())) } else { None }
    };
    Ok(ImportedEntry {
        graph,
        signatures,
        is_stablehlo: module.is_stablehlo,
        graph_def_version: field(wrapper.and_then(|op| op.attr("tf.versions")), "producer").and_then(Attr::as_int),
        global_tensors: named("tf_saved_model.global_tensor").filter_map(initial_value).collect(),
    })
}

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

pub fn port_attr<'a>(function: &'a Op, list: &str, at: usize, name: &str) -> Option<&'a Attr> {
    field(function.attr(list)?.as_list()?.get(at), name)
}

fn port_name(function: &Op, [attrs, names]: [&str; 2], at: usize, keeps_suffix: bool) -> Option<String> {
    let own = |name| port_attr(function, attrs, at, name);
    let key = || own("tf_saved_model.index_path")?.as_list()?.last()?.as_text();
    let listed = || {
        let name = field(function.attr("tf.entry_function"), names)?.as_text()?.split(',').nth(at)?;
        Some(if keeps_suffix { name } else { name.trim_end_matches(":0") }).filter(|name| !name.is_empty())
    };
    let name = own(NAME_ATTR).and_then(Attr::as_text).or_else(key).or_else(listed);
    name.or_else(|| own("tf._user_specified_name")?.as_text()).map(String::from)
}
