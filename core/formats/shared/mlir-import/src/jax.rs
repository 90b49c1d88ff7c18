//! JAX's calling convention: the arguments and names that it gives a module.
//! <https://docs.jax.dev/en/latest/export/export.html#module-calling-convention>

use tensorlathe_format::source::{Attr, Graph, Node, Size};
use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_mlir_syntax::syntax::Op;
use tensorlathe_stablehlo_ops::ASSERTION;

use crate::import::{Binding, Module};
use crate::port_attr;

/// The newest calling convention, which is also the newest version of `XlaCallModule`.
pub const NEWEST_CONVENTION: i64 = 10;

/// The function that JAX's `main` calls, after it has worked out and checked the free sizes.
pub const WRAPPED_MAIN: &str = "_wrapped_jax_export_main";

/// The CPU's code is used if the module has it, and else the first platform's.
pub fn platform_among(platforms: &[impl AsRef<str>]) -> usize {
    platforms.iter().position(|own| own.as_ref().eq_ignore_ascii_case("cpu")).unwrap_or(0)
}

pub fn drop_assertions(nodes: &mut [Node]) {
    for node in nodes.iter_mut().filter(|node| node.op == ASSERTION) {
        node.attrs.push(("disabled".into(), true.into()));
    }
}

pub fn platform_index(graph: &mut Graph, dtype: Option<DType>, platform: usize, prefix: &str) -> Result<Binding> {
    let index = Tensor::from_ints(dtype.unwrap_or(DType::I32), &[], vec![platform as i64])?;
    Ok(Binding::Value(graph.add_constant(format!("{prefix}platform_index"), index.into())))
}

/// An argument of `main` that is no input of the model: a token, or the index of the platform.
pub fn supplied(graph: &mut Graph, main: &Op, at: usize, platform: usize, prefix: &str) -> Result<Option<Binding>> {
    let attr = |name| port_attr(main, "arg_attrs", at, name);
    let dtype = main.regions[0].arguments[at].ty.stored.dtype;
    Ok(if dtype == Some(DType::TOKEN) {
        Some(Binding::After(vec![]))
    } else if attr("jax.token").is_some() {
        // Before version 9, a token was passed as an empty tensor.
        let empty = Tensor::from_bytes(DType::Bool, &[0], vec![])?;
        Some(Binding::Value(graph.add_constant(format!("{prefix}token_{at}"), empty.into())))
    } else if attr("jax.global_constant").and_then(Attr::as_text) == Some("_platform_index") {
        Some(platform_index(graph, dtype, platform, prefix)?)
    } else {
        None
    })
}

pub fn gives_token(main: &Op, at: usize) -> bool {
    port_attr(main, "res_attrs", at, "jax.token").is_some()
}

/// The names that the arguments had in Python, if all that have one differ.
pub fn argument_names(module: &Module, main: &Op) -> Vec<Option<String>> {
    let count = main.regions[0].arguments.len();
    let name_in = |function: &Op, from_end: usize| {
        let at = function.regions[0].arguments.len().checked_sub(from_end)?;
        let located = || module.parsed.name_in(&function.regions[0].arguments[at].location, 0);
        port_attr(function, "arg_attrs", at, "jax.arg_info").and_then(Attr::as_text).or_else(located).map(String::from)
    };
    let wrapped = module.definition(WRAPPED_MAIN).ok().filter(|_| main.text("sym_name") == Some("main"));
    let name = |at: usize| name_in(main, count - at).or_else(|| name_in(wrapped?, count - at));
    let names: Vec<Option<String>> = (0..count).map(|at| name(at).filter(|_| module.is_stablehlo)).collect();
    let distinct: std::collections::HashSet<_> = names.iter().flatten().collect();
    let are_distinct = distinct.len() == names.iter().flatten().count();
    // The generic form numbers arguments through the whole module.
    let numbered = |at: usize| {
        let number = main.regions[0].arguments[at].name.strip_prefix("arg").and_then(|own| own.parse::<usize>().ok());
        number.filter(|_| module.is_stablehlo).map(|_| format!("arg{at}"))
    };
    names.iter().enumerate().map(|(at, own)| own.clone().filter(|_| are_distinct).or_else(|| numbered(at))).collect()
}

/// The key of a result that is an entry of a dictionary.
pub fn result_name(main: &Op, at: usize) -> Option<String> {
    let path = port_attr(main, "res_attrs", at, "jax.result_info")?.as_text()?.trim_start_matches("result");
    path.strip_prefix("['")?.strip_suffix("']").filter(|key| !key.contains('\'')).map(String::from)
}

/// Only the messages of its assertions say what a module's free sizes are called, as in `args[0].shape = (b, n, 4)`.
pub fn name_free_sizes(graph: &mut Graph) {
    let message = graph.nodes.iter().filter(|node| node.op == ASSERTION).find_map(|node| {
        let rest = node.attr("error_message")?.as_text()?.split_once("specifications: ")?.1;
        Some(rest.split(". Obtained").next()?.to_string())
    });
    let shapes = message.iter().flat_map(|text| text.split(".shape = (").skip(1));
    let shapes: Vec<Vec<&str>> =
        shapes.filter_map(|text| Some(text.rsplit_once(')')?.0.trim_end_matches(',').split(", ").collect())).collect();
    let is_free = |value: &_| graph[*value].stored.shape.iter().flatten().any(|size| *size == Size::Unknown);
    let free: Vec<_> = graph.inputs.iter().map(|port| port.value).filter(is_free).collect();
    for (value, names) in free.iter().zip(&shapes).filter(|_| free.len() == shapes.len()) {
        let sizes = graph[*value].stored.shape.iter_mut().filter(|own| own.len() == names.len()).flatten();
        for (size, name) in sizes.zip(names).filter(|(size, _)| **size == Size::Unknown) {
            if let Ok([named @ Size::Named(_)]) = Size::parse_shape(name).as_deref() {
                *size = named.clone();
            }
        }
    }
}
