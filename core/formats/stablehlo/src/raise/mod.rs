//! Raises primitives to StableHLO's ops, which are specified at <https://openxla.org/stablehlo/spec#ops>.
//!
//! An attribute's value is its MLIR text. A region that only combines or compares elements is not built here: the
//! attribute `applies` names it, and `write` spells it out.

mod attrs;
mod elementwise;
mod indexing;
mod legalize;
mod reduce;
mod shape;
mod window;

use tensorlathe_format::plain_prims;
use tensorlathe_format::raise::{Emitter, Raised, RaisingRules, Storage, edge_cases};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{Layout, NanOrder, Prim, Random};
use tensorlathe_ir::{self as ir, DType, Error, Result, Type, refusal};
use tensorlathe_passes::Pipeline;
use tensorlathe_passes::lists::Collecting;

use self::legalize::legalize;

const FROM_DATA: &str = "its size depends on data, and XLA needs sizes that follow from the inputs'";

/// Legalizes a graph of primitives, and turns it into one of StableHLO's ops.
pub fn raise(graph: &ir::Graph, pipeline: &Pipeline) -> Result<Raised> {
    refuse_sizes_from_data(graph, None)?;
    let rules = RaisingRules {
        layout: Layout::ChannelsLast,
        pipeline,
        takes: &|_, _, _| Ok(false),
        transformer_ops: &tensorlathe_format::raise::NoTransformerOps,
        takes_fourier: &|_, _| false,
        collecting: Collecting::InPlace,
        legalize: &legalize,
        raise: &raise_op,
        raise_many,
        quantizes: &|_, _| false,
        convolves_integers: true,
        // Its text would give each narrower element a whole byte.
        storage: Storage {
            casts_from: &|packing| packing.bits() == 8 && packing.unpacked_dtype() == DType::F16,
            ..Storage::PLAIN
        },
        finish: &|_| Ok(()),
        size_dtype: DType::I32,
        shape_op: shape::shape_of,
        copy: |_, x| Ok(x),
    };
    tensorlathe_format::raise::raise(&*edge_cases::for_nan_order(graph, NanOrder::Wins)?, &rules)
}

/// `outer_sizes` is the input in which a region gets the sizes of the graph around it.
fn refuse_sizes_from_data(graph: &ir::Graph, outer_sizes: Option<ir::ValueId>) -> Result<()> {
    let nodes = graph.live_nodes();
    for region in nodes.iter().flat_map(|node| node.op.regions()) {
        let sizes = region.inputs.last().filter(|port| port.name == "sizes");
        refuse_sizes_from_data(region, sizes.map(|port| port.value))?;
    }
    let is_size = |&value: &ir::ValueId| match graph.producer(value) {
        Some(node) => matches!(node.op, Prim::Sizes(_)),
        None => outer_sizes == Some(value),
    };
    let from_data = nodes.iter().filter(|node| {
        if let Prim::Bind(_) = node.op {
            !node.operands.iter().all(is_size)
        } else {
            !node.op.defined_symbols().is_empty()
        }
    });
    let cause = Error::unsupported(FROM_DATA);
    match refusal::summarize(from_data.map(|node| (node.op.name(), &*node.origin, &cause))) {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Raises a primitive that has one result, of type `ty`.
fn raise_op(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    match op {
        Prim::Iota(_) => shape::iota(e, 0, ty),
        Prim::Unary(op) => elementwise::unary(e, *op, x[0], ty),
        Prim::Binary(op) => elementwise::binary(e, *op, x, ty),
        Prim::Select(_) => elementwise::apply(e, "select", x, ty),
        Prim::Cast(_) => Ok(e.node("convert", x, &[], ty)),
        Prim::Reshape(_) => shape::reshape(e, x, ty),
        Prim::Transpose(op) => Ok(e.node("transpose", x, &[("permutation", attrs::array(&op.perm))], ty)),
        Prim::Broadcast(_) => shape::broadcast(e, x[0], &ty.dims),
        Prim::Slice(op) => shape::slice(e, x[0], &op.axes, ty),
        Prim::Concat(op) => Ok(e.node("concatenate", x, &[("dimension", op.axis.into())], ty)),
        Prim::Pad(op) => shape::pad(e, &op.pads, x, ty),
        Prim::Gather(op)
            if op.axis == 0
                && let Some(rows) = e.rows_of_encoded(x[0], x[1])? =>
        {
            Ok(rows)
        }
        Prim::Gather(op) => indexing::gather(e, x, op.axis, e.ty(x[1]).rank(), ty),
        // The last axis of the indices holds coordinates.
        Prim::GatherNd(_) => indexing::gather(e, x, 0, e.ty(x[1]).rank() - 1, ty),
        Prim::Scatter(op) => indexing::scatter(e, op.combine, x, ty),
        Prim::Reduce(op) => reduce::reduce(e, op, x[0], ty),
        Prim::ArgReduce(op) => reduce::arg_reduce(e, op, x[0], ty),
        Prim::CumSum(op) => window::cumulative_sum(e, op, x[0], ty),
        Prim::MatMul(_) => Ok(matmul(e, x, ty)),
        Prim::Conv(op) => Ok(window::conv(e, op, x, ty)),
        Prim::ConvTranspose(op) => window::conv_transpose(e, op, x, ty),
        Prim::Pool(op) => window::pool(e, op, x[0], ty),
        Prim::Random(op) => random(e, op, ty),
        // These are decomposed, refused, or raised elsewhere.
        Prim::Const(_)
        | Prim::Opaque(_)
        | Prim::If(_)
        | Prim::While(_)
        | Prim::Fused(_)
        | Prim::Sizes(_)
        | Prim::Bind(_)
        | Prim::Quantize(_)
        | Prim::Dequantize(_)
        | Prim::Tile(_)
        | Prim::DepthToSpace(_)
        | Prim::Softmax(_)
        | Prim::LayerNorm(_)
        | transformer_prims!()
        | Prim::Resize(_)
        | Prim::Fourier(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Lookup(_)
        | Prim::Suppress(_) => unsupported!("StableHLO has no op for this"),
    }
}

/// Raises a primitive that may have several results.
fn raise_many(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let inputs = x.iter().copied().map(Some).collect();
    let regions = op.regions().into_iter().map(|region| e.region(region)).collect::<Result<Vec<_>>>()?;
    match op {
        Prim::If(_) => Ok(e.node_with_results("if", inputs, &[("regions", regions.into())], types)),
        Prim::While(_) => {
            // The loop also carries its condition, which is no result of the primitive.
            let carried = [&[e.ty(x[0])], types].concat();
            Ok(e.node_with_results("while", inputs, &[("regions", regions.into())], &carried).split_off(1))
        }
        Prim::TopK(op) => reduce::top_k(e, &op.k, x[0], &types[1]),
        // Of these, only those whose sizes depend on data can get here.
        Prim::NonZero(_) | Prim::Unique(_) | Prim::Suppress(_) | Prim::Fused(_) | Prim::Fourier(_) | plain_prims!() => {
            unsupported!("{FROM_DATA}")
        }
    }
}

/// After legalizing, the right operand is a matrix, or has the same batch axes as the left one.
fn matmul(e: &Emitter, x: &[ValueId], ty: &Type) -> ValueId {
    let batch_axes: Vec<usize> = (0..e.ty(x[1]).rank() - 2).collect();
    let fields = [
        ("lhs_batching_dimensions", batch_axes.clone()),
        ("rhs_batching_dimensions", batch_axes.clone()),
        ("lhs_contracting_dimensions", vec![ty.rank() - 1]),
        ("rhs_contracting_dimensions", vec![batch_axes.len()]),
    ];
    e.node("dot_general", x, &[("dot_dimension_numbers", attrs::dimension_numbers("dot", &fields, None))], ty)
}

fn random(e: &Emitter, op: &Random, ty: &Type) -> Result<ValueId> {
    let distribution = format!("#stablehlo<rng_distribution {}>", if op.normal { "NORMAL" } else { "UNIFORM" });
    let inputs = [e.scalar(ty.dtype, 0.0)?, e.scalar(ty.dtype, 1.0)?, e.sizes(&ty.dims)?];
    ensure!(ty.shape().is_some(), "XLA draws random numbers only at fixed sizes; set the input's shape");
    Ok(e.node("rng", &inputs, &[("rng_distribution", Attr::Text(distribution))], ty))
}
