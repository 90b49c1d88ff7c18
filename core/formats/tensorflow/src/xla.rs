//! Reads TensorFlow's ops that hold XLA's: `XlaCallModule`, with a StableHLO module, and the older single ones.

use std::collections::HashSet;

use bytes::Bytes;
use prost::Message;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_format::source::{self, Attr, Graph, Node};
use tensorlathe_ir::Result;
use tensorlathe_mlir_import::{Binding, Body, jax, module_of, values};
use tensorlathe_stablehlo::with_parsed_module;
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;

/// Any of XLA's three messages of dimension numbers. They have only integers and lists of them, which are read alike.
#[derive(Message)]
struct DimensionNumbers {
    #[prost(int64, repeated, tag = 1)]
    first: Vec<i64>,
    #[prost(int64, repeated, tag = 2)]
    second: Vec<i64>,
    #[prost(int64, repeated, tag = 3)]
    third: Vec<i64>,
    #[prost(int64, repeated, tag = 4)]
    fourth: Vec<i64>,
    #[prost(int64, repeated, tag = 5)]
    fifth: Vec<i64>,
    #[prost(int64, repeated, tag = 6)]
    sixth: Vec<i64>,
    #[prost(int64, repeated, tag = 7)]
    seventh: Vec<i64>,
    #[prost(int64, repeated, tag = 8)]
    eighth: Vec<i64>,
    #[prost(int64, repeated, tag = 9)]
    ninth: Vec<i64>,
    #[prost(int64, repeated, tag = 10)]
    tenth: Vec<i64>,
    #[prost(int64, repeated, tag = 11)]
    eleventh: Vec<i64>,
    #[prost(int64, repeated, tag = 12)]
    twelfth: Vec<i64>,
}

/// For each family of ops, its message's fields in order, under StableHLO's names. `-` marks a number that is unused.
const FIELD_NAMES: [(&str, &str); 3] = [
    ("XlaDot", "lhs_contracting_dimensions rhs_contracting_dimensions lhs_batching_dimensions rhs_batching_dimensions"),
    (
        "XlaGather",
        "offset_dims collapsed_slice_dims start_index_map index_vector_dim operand_batching_dims \
        start_indices_batching_dims",
    ),
    (
        "XlaConv",
        "- - kernel_input_feature_dimension kernel_output_feature_dimension - kernel_spatial_dimensions \
        input_batch_dimension input_feature_dimension output_batch_dimension output_feature_dimension \
        input_spatial_dimensions output_spatial_dimensions",
    ),
];

/// Reads an attribute of one of XLA's ops that holds bytes. Gives `None` for any other attribute.
pub fn attr_of(op: &str, name: &str, value: &proto::AttrValue) -> Option<Result<Attr>> {
    let Some(Value::S(bytes)) = &value.value else { return None };
    if !op.starts_with("Xla") {
        return None;
    }
    Some(match FIELD_NAMES.iter().find(|(family, _)| op.starts_with(family)) {
        Some((_, field_names)) if name == "dimension_numbers" => read_dimension_numbers(bytes, field_names),
        _ => Ok(Attr::Text(format!("{} bytes", bytes.len()))),
    })
}

fn read_dimension_numbers(bytes: &Bytes, field_names: &str) -> Result<Attr> {
    let DimensionNumbers {
        first,
        second,
        third,
        fourth,
        fifth,
        sixth,
        seventh,
        eighth,
        ninth,
        tenth,
        eleventh,
        twelfth,
    } = DimensionNumbers::decode(bytes.clone()).map_err(damaged)?;
    let fields = [first, second, third, fourth, fifth, sixth, seventh, eighth, ninth, tenth, eleventh, twelfth];
    let mut entries = Vec::new();
    for (name, axes) in field_names.split_whitespace().zip(fields).filter(|(name, _)| *name != "-") {
        let is_single_axis = name.ends_with("_dim") || name.ends_with("_dimension");
        // Protobuf leaves out an integer that is 0.
        let value = if is_single_axis { axes.last().copied().unwrap_or(0).into() } else { axes.into() };
        entries.push((name.to_string(), value));
    }
    Ok(Attr::Dict(entries))
}

/// Gives the graph of one of TensorFlow's functions.
type Library<'a> = &'a dyn Fn(&str) -> Result<Graph>;

/// Inlines the module of the call at `position`, which then hands on its results. A module that cannot be read leaves
/// the call as one box, with the cause.
pub fn open_module(graph: &mut Graph, position: usize, stored: &proto::Node, library: Library) {
    let call = graph.nodes[position].clone();
    let first_node = graph.nodes.len();
    let first_value = graph.values.len();
    let first_effect = graph.effects.len();
    let bytes = match stored.attr.get("module").and_then(|attr| attr.value.as_ref()) {
        Some(Value::S(bytes)) => bytes.clone(),
        _ => Bytes::new(),
    };
    match inline(graph, &call, &bytes, library) {
        Ok(results) => {
            let mut after = graph.effects.split_off(first_effect);
            // Nothing in the module is an output of the graph around it, whether or not it is used.
            let used: HashSet<_> = graph.nodes[first_node..]
                .iter()
                .flat_map(|node| node.inputs.iter().flatten())
                .chain(&results)
                .collect();
            let is_unused = |&node: &usize| !graph.nodes[node].outputs.iter().any(|output| used.contains(output));
            after.extend((first_node..graph.nodes.len()).filter(is_unused));
            let call = &mut graph.nodes[position];
            call.after.extend(after);
            call.inputs = results.into_iter().map(Some).collect();
        }
        Err(error) => {
            graph.nodes.truncate(first_node);
            graph.values.truncate(first_value);
            graph.effects.truncate(first_effect);
            graph.nodes[position].attrs.push(("unread".into(), Attr::Text(format!("its module: {error}"))));
            let output_shapes = call.attr("Sout").and_then(Attr::as_list).unwrap_or_default();
            for (&value, shape) in call.outputs.iter().zip(output_shapes) {
                if let Attr::Shape(shape) = shape {
                    graph[value].stored.shape.clone_from(shape);
                }
            }
        }
    }
}

/// Adds the nodes of the module in `bytes` to `graph`, and gives the results of its main function.
fn inline(graph: &mut Graph, call: &Node, bytes: &Bytes, library: Library) -> Result<Vec<source::ValueId>> {
    let texts = |name: &str| -> Vec<&str> {
        call.attr(name).and_then(Attr::as_list).unwrap_or_default().iter().filter_map(Attr::as_text).collect()
    };
    let version = call.attr("version").and_then(Attr::as_int).unwrap_or(0);
    let newest = jax::NEWEST_CONVENTION;
    ensure!(version <= newest, "the call has version {version}, and this release reads up to {newest}");
    let prefix = &format!("{}/", call.name);
    let first_node = graph.nodes.len();
    let platforms = texts("platforms");
    let results = with_parsed_module(bytes, |parsed| {
        let module = module_of(parsed);
        let main = module.definition("main")?;
        let platform = jax::platform_among(&platforms);
        let mut call_inputs = call.inputs.iter().flatten();
        let mut size_specs = texts("dim_args_spec").into_iter();
        let mut arguments = Vec::new();
        for (position, argument) in main.regions[0].arguments.iter().enumerate() {
            arguments.push(if position == 0 && platforms.len() > 1 {
                jax::platform_index(graph, argument.ty.stored.dtype, platform, prefix)?
            } else if let Some(supplied) = jax::supplied_argument(graph, main, position, platform, prefix)? {
                supplied
            } else if let Some(spec) = size_specs.next() {
                Binding::Value(size_argument(graph, call, spec, &argument.ty.stored)?)
            } else {
                Binding::Value(
                    *call_inputs.next().ok_or_else(|| invalid!("it takes more arguments than the call has"))?,
                )
            });
        }
        ensure!(call_inputs.next().is_none(), "it takes fewer arguments than the call has");
        // The body borrows the graph, and must give it back even if inlining fails.
        let mut body = Body::new(&module);
        std::mem::swap(&mut body.graph, graph);
        let results = body.inline(&main.regions[0], &arguments, prefix);
        std::mem::swap(&mut body.graph, graph);
        let kept = results?.into_iter().enumerate().filter(|(position, _)| !jax::gives_token(main, *position));
        Ok(values(&kept.map(|(_, result)| result).collect::<Vec<_>>()))
    })?;
    ensure!(results.len() == call.outputs.len(), "it gives {} results, not {}", results.len(), call.outputs.len());
    if texts("disabled_checks").contains(&"shape_assertions") {
        jax::drop_assertions(&mut graph.nodes[first_node..]);
    }
    attach_callees(&mut graph.nodes[first_node..], &texts("function_list"), library)?;
    Ok(results)
}

/// The first versions pass free sizes as arguments. `spec` is an input's number, a point, and its axis.
fn size_argument(graph: &mut Graph, call: &Node, spec: &str, stored: &source::Stored) -> Result<source::ValueId> {
    let Some((input, axis)) = parse_size_spec(call, spec) else { bail!("\"{spec}\" names no axis of an input") };
    let name = format!("{}/size_{spec}", call.name);
    let size = graph.add_value(&name, stored.clone());
    graph.add_node(Node {
        name,
        op: "stablehlo.get_dimension_size".into(),
        attrs: vec![("dimension".into(), axis.into())],
        inputs: vec![input],
        outputs: vec![size],
        ..Node::default()
    })?;
    Ok(size)
}

fn parse_size_spec(call: &Node, spec: &str) -> Option<(Option<source::ValueId>, i64)> {
    let (position, axis) = spec.split_once('.')?;
    Some((*call.inputs.get(position.parse::<usize>().ok()?)?, axis.parse().ok()?))
}

/// Gives each call back into TensorFlow its function as a region.
fn attach_callees(nodes: &mut [Node], function_list: &[&str], library: Library) -> Result<()> {
    for node in nodes {
        for region in &mut node.regions {
            attach_callees(&mut region.nodes, function_list, library)?;
        }
        if node.op == "stablehlo.custom_call@tf.call_tf_function" {
            let index = node.attr("called_index").and_then(Attr::as_int);
            let by_index = index.and_then(|index| function_list.get(usize::try_from(index).ok()?).copied());
            let by_name = node.attr("called_func").and_then(Attr::as_text);
            let Some(function) = by_index.or(by_name) else { bail!("a call into TensorFlow names no function") };
            node.regions = vec![library(function)?];
        }
    }
    Ok(())
}
