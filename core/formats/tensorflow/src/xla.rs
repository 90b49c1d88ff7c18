//! Reads TensorFlow's ops that hold XLA's: `XlaCallModule`, with a StableHLO module, and the older single ones.

use std::collections::HashSet;

use bytes::Bytes;
use prost::Message;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_format::source::{self, Attr, Graph, Node};
use tensorlathe_ir::Result;
use tensorlathe_mlir_import::{Binding, Body, jax, module_of, values};
use tensorlathe_stablehlo::with_ops;
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;

/// XLA's three messages of dimension numbers have only integers and lists of them, which are read alike.
#[derive(Message)]
struct Numbers {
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

/// Each message's fields in order, under StableHLO's names.
const FIELDS: [(&str, &str); 3] = [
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

/// An attribute of one of these ops that holds bytes.
pub fn attr_of(op: &str, name: &str, value: &proto::AttrValue) -> Option<Result<Attr>> {
    let Some(Value::S(bytes)) = value.value.as_ref().filter(|_| op.starts_with("Xla")) else { return None };
    let Some((_, names)) = FIELDS.iter().find(|(own, _)| op.starts_with(own) && name == "dimension_numbers") else {
        return Some(Ok(Attr::Text(format!("{} bytes", bytes.len()))));
    };
    let fields = |n: Numbers| {
        let all = [n.first, n.second, n.third, n.fourth, n.fifth, n.sixth, n.seventh, n.eighth, n.ninth, n.tenth];
        let named = names.split_whitespace().zip(all.into_iter().chain([n.eleventh, n.twelfth]));
        let field = |(name, numbers): (&str, Vec<i64>)| {
            let is_one = name.ends_with("_dim") || name.ends_with("_dimension");
            (name.to_string(), if is_one { numbers.last().copied().unwrap_or(0).into() } else { numbers.into() })
        };
        Attr::Dict(named.filter(|own| own.0 != "-").map(field).collect())
    };
    Some(Numbers::decode(bytes.clone()).map(fields).map_err(damaged))
}

/// Gives the graph of one of TensorFlow's functions.
type Library<'a> = &'a dyn Fn(&str) -> Result<Graph>;

/// Inlines the module of the call at `position`, which then hands on its results. A module that cannot be read leaves
/// the call as one box, with the cause.
pub fn open_module(graph: &mut Graph, position: usize, stored: &proto::Node, library: Library) {
    let call = graph.nodes[position].clone();
    let sizes = (graph.nodes.len(), graph.values.len(), graph.effects.len());
    let bytes = match stored.attr.get("module").and_then(|own| own.value.as_ref()) {
        Some(Value::S(bytes)) => bytes.clone(),
        _ => Bytes::new(),
    };
    match inline(graph, &call, &bytes, library) {
        Ok(results) => {
            let mut after = graph.effects.split_off(sizes.2);
            // Nothing in the module is an output of the graph around it, whether or not it is used.
            let used: HashSet<_> =
                graph.nodes[sizes.0..].iter().flat_map(|own| own.inputs.iter().flatten()).chain(&results).collect();
            let is_spare = |at: &usize| !graph.nodes[*at].outputs.iter().any(|own| used.contains(own));
            after.extend((sizes.0..graph.nodes.len()).filter(is_spare));
            let call = &mut graph.nodes[position];
            call.after.extend(after);
            call.inputs = results.into_iter().map(Some).collect();
        }
        Err(error) => {
            graph.nodes.truncate(sizes.0);
            graph.values.truncate(sizes.1);
            graph.effects.truncate(sizes.2);
            graph.nodes[position].attrs.push(("unread".into(), Attr::Text(format!("its module: {error}"))));
            for (&value, shape) in
                call.outputs.iter().zip(call.attr("Sout").and_then(Attr::as_list).unwrap_or_default())
            {
                if let Attr::Shape(shape) = shape {
                    graph[value].stored.shape.clone_from(shape);
                }
            }
        }
    }
}

fn inline(graph: &mut Graph, call: &Node, bytes: &Bytes, library: Library) -> Result<Vec<source::ValueId>> {
    let texts = |name: &str| -> Vec<&str> {
        call.attr(name).and_then(Attr::as_list).unwrap_or_default().iter().filter_map(Attr::as_text).collect()
    };
    let version = call.attr("version").and_then(Attr::as_int).unwrap_or(0);
    let newest = jax::NEWEST_CONVENTION;
    ensure!(version <= newest, "the call has version {version}, and this release reads up to {newest}");
    let prefix = &format!("{}/", call.name);
    let first = graph.nodes.len();
    let platforms = texts("platforms");
    let results = with_ops(bytes, |parsed| {
        let module = module_of(parsed);
        let main = module.definition("main")?;
        let platform = jax::platform_among(&platforms);
        let mut given = call.inputs.iter().flatten();
        let mut specs = texts("dim_args_spec").into_iter();
        let mut arguments = Vec::new();
        for (at, own) in main.regions[0].arguments.iter().enumerate() {
            arguments.push(if at == 0 && platforms.len() > 1 {
                jax::platform_index(graph, own.ty.stored.dtype, platform, prefix)?
            } else if let Some(supplied) = jax::supplied(graph, main, at, platform, prefix)? {
                supplied
            } else if let Some(spec) = specs.next() {
                Binding::Value(size_argument(graph, call, spec, &own.ty.stored)?)
            } else {
                Binding::Value(*given.next().ok_or_else(|| invalid!("it takes more arguments than the call has"))?)
            });
        }
        ensure!(given.next().is_none(), "it takes fewer arguments than the call has");
        let mut body = Body::new(&module);
        std::mem::swap(&mut body.graph, graph);
        let results = body.inline(&main.regions[0], &arguments, prefix);
        std::mem::swap(&mut body.graph, graph);
        let kept = results?.into_iter().enumerate().filter(|(at, _)| !jax::gives_token(main, *at));
        Ok(values(&kept.map(|own| own.1).collect::<Vec<_>>()))
    })?;
    ensure!(results.len() == call.outputs.len(), "it gives {} results, not {}", results.len(), call.outputs.len());
    if texts("disabled_checks").contains(&"shape_assertions") {
        jax::drop_assertions(&mut graph.nodes[first..]);
    }
    attach_callees(&mut graph.nodes[first..], &texts("function_list"), library).map(|()| results)
}

/// The first versions pass free sizes as arguments. `spec` is an input's number, a point, and its axis.
fn size_argument(graph: &mut Graph, call: &Node, spec: &str, stored: &source::Stored) -> Result<source::ValueId> {
    let parsed =
        spec.split_once('.').and_then(|(at, axis)| Some((at.parse::<usize>().ok()?, axis.parse::<i64>().ok()?)));
    let Some((&input, axis)) = parsed.and_then(|(at, axis)| Some((call.inputs.get(at)?, axis))) else {
        bail!("\"{spec}\" names no axis of an input")
    };
    let name = format!("{}/size_{spec}", call.name);
    let value = graph.add_value(&name, stored.clone());
    let attrs = vec![("dimension".into(), axis.into())];
    let op = "stablehlo.get_dimension_size".into();
    graph
        .add_node(Node { name, op, attrs, inputs: vec![input], outputs: vec![value], ..Node::default() })
        .map(|()| value)
}

/// Gives each call back into TensorFlow its function as a region.
fn attach_callees(nodes: &mut [Node], listed: &[&str], library: Library) -> Result<()> {
    for node in nodes {
        node.regions.iter_mut().try_for_each(|region| attach_callees(&mut region.nodes, listed, library))?;
        if node.op == "stablehlo.custom_call@tf.call_tf_function" {
            let numbered = || listed.get(usize::try_from(node.attr("called_index")?.as_int()?).ok()?).copied();
            let name = numbered().or(node.attr("called_func").and_then(Attr::as_text));
            node.regions = vec![library(name.ok_or_else(|| invalid!("a call into TensorFlow names no function"))?)?];
        }
    }
    Ok(())
}
