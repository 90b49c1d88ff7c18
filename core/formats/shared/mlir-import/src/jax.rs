//! JAX's calling convention: the arguments and names that it gives a module.
//! <https://docs.jax.dev/en/latest/export/export.html#module-calling-convention>

use std::collections::HashSet;

use tensorlathe_format::source::{Attr, Graph, Node, Size, ValueId};
use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_mlir_syntax::syntax::Op;
use tensorlathe_stablehlo_ops::ASSERTION;

use crate::binding::Binding;
use crate::module::Module;
use crate::ports::FunctionPort;

/// The newest calling convention, which is also the newest version of `XlaCallModule`.
pub const NEWEST_CONVENTION: i64 = 10;

/// The function that JAX's `main` calls, after it has worked out and checked the free sizes.
pub(crate) const WRAPPED_MAIN: &str = "_wrapped_jax_export_main";

/// The CPU's code is used if the module has it, and else the first platform's.
pub fn platform_among(platforms: &[impl AsRef<str>]) -> usize {
    platforms.iter().position(|platform| platform.as_ref().eq_ignore_ascii_case("cpu")).unwrap_or(0)
}

/// Disables the assertions about free sizes among the nodes.
pub fn drop_assertions(nodes: &mut [Node]) {
    for node in nodes.iter_mut().filter(|node| node.op == ASSERTION) {
        node.attrs.push(("disabled".into(), true.into()));
    }
}

/// Adds the constant that tells a module for several platforms which one it runs on.
pub fn platform_index(graph: &mut Graph, dtype: Option<DType>, platform: usize, prefix: &str) -> Result<Binding> {
    let index = Tensor::from_ints(dtype.unwrap_or(DType::I32), &[], vec![platform as i64])?;
    Ok(Binding::Value(graph.add_constant(format!("{prefix}platform_index"), index.into())))
}

/// An argument of `main` that is no input of the model: a token, or the index of the platform.
pub fn supplied_argument(
    graph: &mut Graph,
    main: &Op,
    index: usize,
    platform: usize,
    prefix: &str,
) -> Result<Option<Binding>> {
    let attr = |name| FunctionPort::Argument(index).attr(main, name);
    let dtype = main.regions[0].arguments[index].ty.stored.dtype;
    Ok(if dtype == Some(DType::TOKEN) {
        Some(Binding::After(vec![]))
    } else if attr("jax.token").is_some() {
        // Before version 9, a token was passed as an empty tensor.
        let empty = Tensor::from_bytes(DType::Bool, &[0], vec![])?;
        Some(Binding::Value(graph.add_constant(format!("{prefix}token_{index}"), empty.into())))
    } else if attr("jax.global_constant").and_then(Attr::as_text) == Some("_platform_index") {
        Some(platform_index(graph, dtype, platform, prefix)?)
    } else {
        None
    })
}

/// Whether a result of `main` is a token, and so no output of the model.
pub fn gives_token(main: &Op, index: usize) -> bool {
    FunctionPort::Result(index).attr(main, "jax.token").is_some()
}

/// The names that the arguments had in Python, if all that have one differ, and else names by position.
pub(crate) fn argument_names(module: &Module, main: &Op) -> Vec<Option<String>> {
    let arguments = &main.regions[0].arguments;
    if !module.is_stablehlo {
        return vec![None; arguments.len()];
    }
    let wrapped = if main.text("sym_name") == Some("main") { module.definition(WRAPPED_MAIN).ok() } else { None };
    let mut names = Vec::new();
    for from_end in (1..=arguments.len()).rev() {
        names.push(python_name(module, main, from_end).or_else(|| python_name(module, wrapped?, from_end)));
    }
    let distinct: HashSet<_> = names.iter().flatten().collect();
    if distinct.len() != names.iter().flatten().count() {
        names.fill(None);
    }
    for (index, (name, argument)) in names.iter_mut().zip(arguments).enumerate() {
        // The generic form numbers arguments through the whole module.
        let is_numbered = argument.name.strip_prefix("arg").is_some_and(|number| number.parse::<usize>().is_ok());
        if name.is_none() && is_numbered {
            *name = Some(format!("arg{index}"));
        }
    }
    names
}

/// Arguments are counted from the end, from 1, since the wrapped function takes the free sizes before those of `main`.
fn python_name(module: &Module, function: &Op, from_end: usize) -> Option<String> {
    let arguments = &function.regions[0].arguments;
    let index = arguments.len().checked_sub(from_end)?;
    let in_attr = FunctionPort::Argument(index).attr(function, "jax.arg_info").and_then(Attr::as_text);
    in_attr.or_else(|| module.parsed.name_in(&arguments[index].location, 0)).map(String::from)
}

/// The key of a result that is an entry of a dictionary.
pub(crate) fn result_name(main: &Op, index: usize) -> Option<String> {
    let path = FunctionPort::Result(index).attr(main, "jax.result_info")?.as_text()?.trim_start_matches("result");
    path.strip_prefix("['")?.strip_suffix("']").filter(|key| !key.contains('\'')).map(String::from)
}

/// Only the messages of its assertions say what a module's free sizes are called, as in `args[0].shape = (b, n, 4)`.
pub(crate) fn name_free_sizes(graph: &mut Graph) {
    let Some(specifications) = graph.nodes.iter().find_map(shape_specifications) else { return };
    let shapes: Vec<Vec<&str>> = specifications.split(".shape = (").skip(1).filter_map(size_names).collect();
    let has_free_size =
        |value: &ValueId| graph[*value].stored.shape.iter().flatten().any(|size| *size == Size::Unknown);
    let free_inputs: Vec<ValueId> = graph.inputs.iter().map(|port| port.value).filter(has_free_size).collect();
    if free_inputs.len() != shapes.len() {
        return;
    }
    for (input, names) in free_inputs.into_iter().zip(shapes) {
        let Some(sizes) = graph[input].stored.shape.as_mut().filter(|sizes| sizes.len() == names.len()) else {
            continue;
        };
        for (size, name) in sizes.iter_mut().zip(names) {
            if *size == Size::Unknown
                && let Ok([named @ Size::Named(_)]) = Size::parse_shape(name).as_deref()
            {
                *size = named.clone();
            }
        }
    }
}

/// The part of an assertion's message that lists the arguments' shapes.
fn shape_specifications(node: &Node) -> Option<String> {
    if node.op != ASSERTION {
        return None;
    }
    let (_, rest) = node.attr("error_message")?.as_text()?.split_once("specifications: ")?;
    rest.split(". Obtained").next().map(String::from)
}

/// The items of a Python tuple, from the text after its opening bracket.
fn size_names(text: &str) -> Option<Vec<&str>> {
    let (items, _) = text.rsplit_once(')')?;
    Some(items.trim_end_matches(',').split(", ").collect())
}
