//! Raises primitives to StableHLO's ops. An attribute's value is its text, and `applies` names an op's region.

use tensorlathe_format::raise::{Emitter, Raised, RaisingRules, edge_cases};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    Binary, ConvTranspose, Layout, NanOrder, Pooling, Prim, Reduction, Slice, SliceAxis, Unary, Window,
};
use tensorlathe_ir::{self as ir, DType, Dim, Result, Type};
use tensorlathe_mlir_syntax::text::joined;
use tensorlathe_passes::Pipeline;

use crate::legalize::{legalize, reverses};

const FROM_DATA: &str = "its size depends on data, and XLA needs sizes that follow from the inputs'";

pub fn raise(graph: &ir::Graph, pipeline: &Pipeline) -> Result<Raised> {
    refuse_sizes_from_data(graph, true)?;
    let target = RaisingRules {
        layout: Layout::ChannelsLast,
        pipeline,
        takes: &|_, _, _| Ok(false),
        takes_fourier: &|_, _| false,
        collecting: tensorlathe_passes::lists::Collecting::InPlace,
        legalize: &legalize,
        raise: &raise_op,
        raise_many,
        quantizes: &|_, _| false,
        convolves_integers: true,
        finish: &|_| Ok(()),
        size_dtype: DType::I32,
        shape_op,
        copy: |_, x| Ok(x),
    };
    tensorlathe_format::raise::raise(&*edge_cases::for_nan_order(graph, NanOrder::Wins)?, &target)
}

fn refuse_sizes_from_data(graph: &ir::Graph, is_main: bool) -> Result<()> {
    let error = tensorlathe_ir::Error::unsupported(FROM_DATA);
    let nodes = graph.live_nodes();
    nodes.iter().flat_map(|node| node.op.regions()).try_for_each(|region| refuse_sizes_from_data(region, false))?;
    // A region gets the sizes around it in a last input.
    let is_size = |&x: &ir::ValueId| match graph.producer(x) {
        Some(node) => matches!(node.op, Prim::Sizes(_)),
        None => !is_main && graph.inputs.last().is_some_and(|port| port.value == x && port.name == "sizes"),
    };
    let from_data = nodes.iter().filter(|node| match node.op {
        Prim::Bind(_) => !node.operands.iter().all(is_size),
        _ => !node.op.defined_symbols().is_empty(),
    });
    tensorlathe_ir::refusal::summarize(from_data.map(|node| (node.op.name(), &*node.origin, &error)))
        .map_or(Ok(()), Err)
}

fn array<T: ToString>(items: impl IntoIterator<Item = T>) -> Attr {
    let items = joined(items, |own| own.to_string());
    Attr::Text(if items.is_empty() { "array<i64>".into() } else { format!("array<i64: {items}>") })
}

fn fields(kind: &str, lists: &[(&str, Vec<usize>)], vector: Option<usize>) -> Attr {
    let filled = lists.iter().filter(|own| !own.1.is_empty());
    let listed = filled.map(|(name, axes)| format!("{name} = [{}]", joined(axes, usize::to_string)));
    let all = listed.chain(vector.map(|axis| format!("index_vector_dim = {axis}")));
    Attr::Text(format!("#stablehlo.{kind}<{}>", joined(all, |own| own)))
}

fn pairs(pads: &[(i64, i64)]) -> Attr {
    let rows = joined(pads, |(before, after)| format!("[{before}, {after}]"));
    Attr::Text(format!("dense<[{rows}]> : tensor<{}x2xi64>", pads.len()))
}

fn fixed(dims: &[Dim]) -> Option<Vec<i64>> {
    dims.iter().map(Dim::known).collect()
}

fn shape_op(e: &Emitter, x: ValueId, ty: &Type) -> ValueId {
    let size = |axis: usize| {
        let scalar = e.node("get_dimension_size", &[x], &[("dimension", axis.into())], &ty.with_dims(vec![]));
        e.node("reshape", &[scalar], &[], &ty.with_dims(vec![Dim::ONE]))
    };
    e.node("concatenate", &(0..e.ty(x).rank()).map(size).collect::<Vec<_>>(), &[("dimension", 0i64.into())], ty)
}

/// An op whose result's sizes, if any is free, are one more operand.
fn sized(e: &Emitter, op: &str, x: &[ValueId], attrs: &[(&str, Attr)], ty: &Type) -> Result<ValueId> {
    if ty.shape().is_some() && x.iter().all(|&own| e.ty(own).shape().is_some()) {
        return Ok(e.node(op, x, attrs, ty));
    }
    Ok(e.node(&format!("dynamic_{op}"), &[x, &[e.sizes(&ty.dims)?]].concat(), attrs, ty))
}

fn spread(e: &Emitter, x: ValueId, dims: &[Dim]) -> Result<ValueId> {
    let own = e.ty(x);
    if own.dims == dims {
        return Ok(x);
    }
    sized(e, "broadcast_in_dim", &[x], &[("broadcast_dimensions", array(0..own.rank()))], &own.with_dims(dims.to_vec()))
}

fn elementwise(e: &Emitter, op: &str, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let operands = x.iter().map(|&own| spread(e, own, &ty.dims)).collect::<Result<Vec<_>>>()?;
    if op.len() > 2 || op == "or" {
        return Ok(e.node(op, &operands, &[], ty));
    }
    let direction = Attr::Text(format!("#stablehlo<comparison_direction {op}>"));
    Ok(e.node("compare", &operands, &[("comparison_direction", direction)], &Type::new(DType::Bool, ty.dims.clone())))
}

fn unary(e: &Emitter, op: Unary, x: ValueId, ty: &Type) -> Result<ValueId> {
    let apply = |name, x: &[ValueId]| elementwise(e, name, x, ty);
    let number = |own| e.scalar(ty.dtype, own);
    let name = match op {
        Unary::Neg => "negate",
        Unary::Exp => "exponential",
        Unary::Sin => "sine",
        Unary::Cos => "cosine",
        Unary::Sigmoid => "logistic",
        Unary::Round => "round_nearest_even",
        Unary::Atan => return apply("atan2", &[x, number(1.0)?]),
        Unary::Elu => {
            return apply("select", &[apply("LT", &[x, number(0.0)?])?, apply("exponential_minus_one", &[x])?, x]);
        }
        _ => return elementwise(e, &format!("{op:?}").to_lowercase(), &[x], ty),
    };
    apply(name, &[x])
}

fn binary(e: &Emitter, op: Binary, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let apply = |name, x: &[ValueId]| elementwise(e, name, x, ty);
    // XLA multiplies by a repeated divisor's reciprocal. What is then rounded, as a pixel's place is, can go wrong.
    let divided = || apply("divide", &[x[0], e.node("optimization_barrier", &[spread(e, x[1], &ty.dims)?], &[], ty)]);
    let name = match op {
        Binary::FloorDiv if ty.dtype.is_float() => return apply("floor", &[divided()?]),
        Binary::Div if ty.dtype.is_float() && ty.rank() <= 1 => return divided(),
        Binary::Add => "add",
        Binary::Sub => "subtract",
        Binary::Mul => "multiply",
        Binary::Div => "divide",
        Binary::Pow => "power",
        Binary::Max => "maximum",
        Binary::Min => "minimum",
        Binary::And | Binary::BitAnd => "and",
        Binary::Or | Binary::BitOr => "or",
        Binary::BitXor => "xor",
        Binary::Equal => "EQ",
        Binary::Less => "LT",
        Binary::LessEqual => "LE",
        Binary::FloorDiv => {
            return apply("divide", &[apply("subtract", &[x[0], binary(e, Binary::FloorMod, x, ty)?])?, x[1]]);
        }
        Binary::FloorMod => {
            let rest = apply("remainder", x)?;
            let zero = e.scalar(ty.dtype, 0.0)?;
            let by_sign = [apply("LT", &[rest, zero])?, apply("GT", &[rest, zero])?];
            let flags = Type::new(DType::Bool, ty.dims.clone());
            let is_off = elementwise(e, "select", &[apply("GT", &[x[1], zero])?, by_sign[0], by_sign[1]], &flags)?;
            return apply("select", &[is_off, apply("add", &[rest, x[1]])?, rest]);
        }
        Binary::PRelu => bail!("{op:?} was not decomposed"),
    };
    apply(name, x)
}

/// The name of a reduction's region, and its first value.
fn combining(e: &Emitter, kind: Reduction, dtype: DType) -> Result<((&'static str, Attr), ValueId)> {
    let (low, high) = if dtype.is_float() { (f64::NEG_INFINITY, f64::INFINITY) } else { dtype.range() };
    let (name, start) = match kind {
        Reduction::Max => ("maximum", e.scalar(dtype, low)?),
        Reduction::Min if dtype == DType::U64 => ("minimum", e.constant(ir::Tensor::new(&[], vec![u64::MAX])?)),
        Reduction::Min => ("minimum", e.scalar(dtype, high)?),
        Reduction::Prod => ("multiply", e.scalar(dtype, 1.0)?),
        _ => ("add", e.scalar(dtype, 0.0)?),
    };
    Ok((("applies", name.into()), start))
}

fn counted(e: &Emitter, axis: usize, ty: &Type) -> Result<ValueId> {
    sized(e, "iota", &[], &[("iota_dimension", axis.into())], ty)
}

fn slice(e: &Emitter, x: ValueId, axes: &[SliceAxis], ty: &Type) -> Result<ValueId> {
    if reverses(axes, &e.ty(x).dims) {
        let backward = (0..axes.len()).filter(|&axis| axes[axis].step < 0);
        return Ok(e.node("reverse", &[x], &[("dimensions", array(backward))], ty));
    }
    let bounds = |(own, length): (&SliceAxis, Dim)| match own.size.at_least(1) {
        true => (own.start.clone(), own.last() + 1),
        false => (own.start.greatest(0).least(&length), (&own.start + &own.size * own.step).greatest(0).least(length)),
    };
    let (starts, limits): (Vec<Dim>, Vec<Dim>) = axes.iter().zip(e.ty(x).dims).map(bounds).unzip();
    let steps = axes.iter().map(|own| own.step);
    Ok(match fixed(&starts).zip(fixed(&limits)).filter(|_| e.ty(x).shape().is_some()) {
        Some((starts, limits)) => {
            let attrs = [("start_indices", array(starts)), ("limit_indices", array(limits)), ("strides", array(steps))];
            e.node("slice", &[x], &attrs, ty)
        }
        None => e.node("real_dynamic_slice", &[x, e.sizes(&starts)?, e.sizes(&limits)?, e.ints(steps)?], &[], ty),
    })
}

/// JAX 0.10.2 on a CPU gives wrong results where it fuses a `pad` of a shortcut's channels with convolutions and a
/// reduction. The barriers keep it from making such a `pad` of this concatenation.
fn pad_channels(e: &Emitter, x: &[ValueId], (before, after): &(Dim, Dim), ty: &Type) -> Result<ValueId> {
    let last = ty.rank() - 1;
    let margin = |size: &Dim| {
        let own = ty.with_dims([&ty.dims[..last], std::slice::from_ref(size)].concat());
        let filled = sized(e, "broadcast_in_dim", &x[1..], &[("broadcast_dimensions", array(0..0))], &own)?;
        Ok((!size.is(0)).then(|| e.node("optimization_barrier", &[filled], &[], &own)))
    };
    let parts: Vec<ValueId> = [margin(before)?, Some(x[0]), margin(after)?].into_iter().flatten().collect();
    Ok(e.node("concatenate", &parts, &[("dimension", last.into())], ty))
}

/// Picks along the axes from `first` on. `is_listed` says that the last axis of the indices holds coordinates.
fn gather(e: &Emitter, x: &[ValueId], first: usize, is_listed: bool, ty: &Type) -> Result<ValueId> {
    let mut sizes = e.ty(x[0]).dims;
    let batch = e.ty(x[1]).rank() - usize::from(is_listed);
    let picked: Vec<usize> = (first..first + sizes.len() + batch - ty.rank()).collect();
    picked.iter().for_each(|&axis| sizes[axis] = Dim::ONE);
    let window = (0..first).chain(first + batch..ty.rank()).collect();
    let lists = [("offset_dims", window), ("collapsed_slice_dims", picked.clone()), ("start_index_map", picked)];
    let numbers = ("dimension_numbers", fields("gather", &lists, Some(batch)));
    Ok(match fixed(&sizes) {
        Some(sizes) => e.node("gather", x, &[numbers, ("slice_sizes", array(sizes))], ty),
        None => e.node("dynamic_gather", &[x[0], x[1], e.sizes(&sizes)?], &[numbers], ty),
    })
}

/// The pads of the spaced input that make a plain convolution of a transposed one, if they are fixed.
pub fn spaced_pads(op: &ConvTranspose, space: &[Dim]) -> Option<Vec<(i64, i64)>> {
    let pads = |(axis, full): (usize, Dim)| {
        let reach = op.window.extent(axis) - 1;
        let before = op.crop[axis].known()?;
        Some((reach - before, reach + before - (full - &op.sizes[axis]).known()?))
    };
    ConvTranspose::full_sizes(&op.window, space).into_iter().enumerate().map(pads).collect()
}

fn fixed_pads(window: &Window, space: &[Dim]) -> Vec<(i64, i64)> {
    window.pads(space).iter().map(|(before, after)| before.known().zip(after.known()).unwrap_or_default()).collect()
}

fn convolution(e: &Emitter, x: &[ValueId], window: &Window, groups: i64, own: [(&str, Attr); 2], ty: &Type) -> ValueId {
    let spatial: Vec<String> = (0..window.kernel.len()).map(|axis| axis.to_string()).collect();
    let kernel = spatial.join(", ");
    let data = window.layout.join("b".into(), spatial, "f".into()).join(", ");
    let attrs = [
        ("dimension_numbers", Attr::Text(format!("#stablehlo.conv<[{data}]x[{kernel}, i, o]->[{data}]>"))),
        ("rhs_dilation", array(&window.dilations)),
        ("feature_group_count", groups.into()),
        ("batch_group_count", 1i64.into()),
    ];
    e.node("convolution", x, &[&attrs[..], &own].concat(), ty)
}

fn raise_op(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let node = |name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)]| Ok(e.node(name, inputs, attrs, ty));
    let space = |window: &Window| e.ty(x[0]).dims[window.layout.spatial_axes(ty.rank())].to_vec();
    let without = |axes: &[usize], dtype| {
        let kept = (0..ty.rank()).filter(|axis| !axes.contains(axis));
        Type::new(dtype, kept.map(|axis| ty.dims[axis].clone()).collect())
    };
    match op {
        Prim::Iota(_) => counted(e, 0, ty),
        Prim::Unary(op) => unary(e, *op, x[0], ty),
        Prim::Binary(op) => binary(e, *op, x, ty),
        Prim::Select(_) => elementwise(e, "select", x, ty),
        Prim::Cast(_) => node("convert", x, &[]),
        Prim::Reshape(_) => sized(e, "reshape", x, &[], ty),
        Prim::Transpose(op) => node("transpose", x, &[("permutation", array(&op.perm))]),
        Prim::Broadcast(_) => spread(e, x[0], &ty.dims),
        Prim::Slice(op) => slice(e, x[0], &op.axes, ty),
        Prim::Concat(op) => node("concatenate", x, &[("dimension", op.axis.into())]),
        Prim::Pad(op)
            if ty.rank() > 2 && op.pads.iter().rev().skip(1).all(|(before, after)| (before + after).is(0)) =>
        {
            pad_channels(e, x, &op.pads[ty.rank() - 1], ty)
        }
        Prim::Pad(op) => {
            let (low, high): (Vec<Dim>, Vec<Dim>) = op.pads.iter().cloned().unzip();
            let none = vec![0; ty.rank()];
            let Some((low, high)) = fixed(&low).zip(fixed(&high)) else {
                return node("dynamic_pad", &[x[0], x[1], e.sizes(&low)?, e.sizes(&high)?, e.ints(none)?], &[]);
            };
            let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
            node("pad", x, &names.into_iter().zip([low, high, none].map(array)).collect::<Vec<_>>())
        }
        Prim::Gather(op) => gather(e, x, op.axis, false, ty),
        Prim::GatherNd(_) => gather(e, x, 0, true, ty),
        Prim::Scatter(op) => {
            let batch = e.ty(x[1]).rank() - 1;
            let rank = e.ty(x[2]).rank();
            let picked: Vec<usize> = (0..ty.rank() + batch - rank).collect();
            let names = ["update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"];
            let lists: Vec<_> = names.into_iter().zip([(batch..rank).collect(), picked.clone(), picked]).collect();
            let applies = op.combine.map(|kind| combining(e, kind, ty.dtype)).transpose()?;
            let applies = applies.map_or(("applies", "replace".into()), |own| own.0);
            node("scatter", x, &[applies, ("scatter_dimension_numbers", fields("scatter", &lists, Some(batch)))])
        }
        Prim::Reduce(op) => {
            let (applies, start) = combining(e, op.kind, ty.dtype)?;
            let attrs = [applies, ("dimensions", array(&op.axes))];
            e.reshape(e.node("reduce", &[x[0], start], &attrs, &without(&op.axes, ty.dtype)), ty.dims.clone())
        }
        Prim::ArgReduce(op) => {
            let own = e.ty(x[0]);
            let kind = if op.largest { Reduction::Max } else { Reduction::Min };
            let positions = counted(e, op.axis, &ty.with_dims(own.dims))?;
            let inputs = [x[0], positions, combining(e, kind, own.dtype)?.1, e.scalar(ty.dtype, 0.0)?];
            let attrs = [("applies", if op.largest { "GT" } else { "LT" }.into()), ("dimensions", array([op.axis]))];
            let types = [own.dtype, ty.dtype].map(|dtype| without(&[op.axis], dtype));
            e.reshape(e.node_with_results("reduce", inputs.map(Some).to_vec(), &attrs, &types)[1], ty.dims.clone())
        }
        Prim::CumSum(op) => {
            let mut sizes = vec![1; ty.rank()];
            let mut pads = vec![(0, 0); ty.rank()];
            sizes[op.axis] = ty.dims[op.axis].known().unwrap_or(1);
            pads[op.axis] = if op.reverse { (0, sizes[op.axis] - 1) } else { (sizes[op.axis] - 1, 0) };
            let (applies, start) = combining(e, Reduction::Sum, ty.dtype)?;
            node(
                "reduce_window",
                &[x[0], start],
                &[applies, ("window_dimensions", array(sizes)), ("padding", pairs(&pads))],
            )
        }
        Prim::MatMul(_) => {
            let batch: Vec<usize> = (0..e.ty(x[1]).rank() - 2).collect();
            let lists = [
                ("lhs_batching_dimensions", batch.clone()),
                ("rhs_batching_dimensions", batch.clone()),
                ("lhs_contracting_dimensions", vec![ty.rank() - 1]),
                ("rhs_contracting_dimensions", vec![batch.len()]),
            ];
            node("dot_general", x, &[("dot_dimension_numbers", fields("dot", &lists, None))])
        }
        Prim::Conv(op) => {
            let own = [
                ("window_strides", array(&op.window.strides)),
                ("padding", pairs(&fixed_pads(&op.window, &space(&op.window)))),
            ];
            Ok(convolution(e, x, &op.window, op.groups, own, ty))
        }
        Prim::ConvTranspose(op) => {
            let pads = spaced_pads(op, &space(&op.window));
            let mut axes = e.ty(x[1]).dims.iter().map(SliceAxis::whole).collect::<Vec<_>>();
            for own in &mut axes[..op.crop.len()] {
                own.start = &own.size - 1;
                own.step = -1;
            }
            let own = [("lhs_dilation", array(&op.window.strides)), ("padding", pairs(&pads.unwrap_or_default()))];
            Ok(convolution(e, &[x[0], e.emit(Slice { axes }, &x[1..2])?], &op.window, op.groups, own, ty))
        }
        Prim::Pool(op) => {
            let window = &op.window;
            let is_max = op.kind == Pooling::Max;
            let (applies, start) = combining(e, if is_max { Reduction::Max } else { Reduction::Sum }, ty.dtype)?;
            let whole = |own: &Vec<i64>| array(window.layout.join(1, own.clone(), 1));
            let attrs = [
                applies,
                ("window_dimensions", whole(&window.kernel)),
                ("window_strides", whole(&window.strides)),
                ("window_dilations", whole(&window.dilations)),
                ("padding", pairs(&window.layout.join((0, 0), fixed_pads(window, &space(window)), (0, 0)))),
            ];
            let pooled = e.node("reduce_window", &[x[0], start], &attrs, ty);
            let area = window.kernel.iter().map(|&own| own as f64);
            if is_max {
                Ok(pooled)
            } else {
                elementwise(e, "divide", &[pooled, e.scalar(ty.dtype, area.product())?], ty)
            }
        }
        Prim::Random(op) => {
            let kind = format!("#stablehlo<rng_distribution {}>", if op.normal { "NORMAL" } else { "UNIFORM" });
            let inputs = [e.scalar(ty.dtype, 0.0)?, e.scalar(ty.dtype, 1.0)?, e.sizes(&ty.dims)?];
            ensure!(ty.shape().is_some(), "XLA draws random numbers only at fixed sizes; set the input's shape");
            node("rng", &inputs, &[("rng_distribution", Attr::Text(kind))])
        }
        _ => unsupported!("StableHLO has no op for this"),
    }
}

fn raise_many(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let inputs = x.iter().copied().map(Some).collect();
    let regions = op.regions().into_iter().map(|own| e.region(own)).collect::<Result<Vec<_>>>()?;
    match op {
        Prim::If(_) => Ok(e.node_with_results("if", inputs, &[("regions", regions.into())], types)),
        // The loop also carries whether to go on.
        Prim::While(_) => {
            let types = [&[e.ty(x[0])], types].concat();
            Ok(e.node_with_results("while", inputs, &[("regions", regions.into())], &types).split_off(1))
        }
        Prim::TopK(op) => {
            let whole = e.ty(x[0]);
            let last = types[0].rank() - 1;
            let positions = counted(e, last, &types[1].with_dims(whole.dims.clone()))?;
            let attrs = [("applies", "GT".into()), ("dimension", last.into()), ("is_stable", true.into())];
            let mut axes: Vec<SliceAxis> = whole.dims.iter().map(SliceAxis::whole).collect();
            axes[last].size = op.k.clone();
            let sorted =
                e.node_with_results("sort", vec![Some(x[0]), Some(positions)], &attrs, &[whole, e.ty(positions)]);
            sorted.into_iter().map(|own| e.emit(Slice { axes: axes.clone() }, &[own])).collect()
        }
        _ => unsupported!("{FROM_DATA}"),
    }
}
