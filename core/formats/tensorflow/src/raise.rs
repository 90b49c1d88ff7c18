//! Raises primitives to TensorFlow's ops. Attributes that follow from the operands' types are left to the writers.

use tensorlathe_format::raise::{Emitter, Hoisting, Raised, RaisingRules, edge_cases};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    Binary, Conv, Coordinates, Interpolation, Layout, NanOrder, PadMode, Pooling, Prim, Reduction, Unary, Window,
};
use tensorlathe_ir::{self as ir, DType, Dim, Graph, Result, Type};
use tensorlathe_passes::Pipeline;
use tensorlathe_tensorflow_ops::common::legalize::{builtin_resize, cropping_name, padding_name};

use crate::legalize::legalize;

pub fn raise(graph: &ir::Graph, pipeline: &Pipeline) -> Result<Raised> {
    let graph = &*edge_cases::for_nan_order(graph, NanOrder::Loses)?;
    let target = RaisingRules {
        layout: Layout::ChannelsLast,
        pipeline,
        takes: &|_, (op, _), _| Ok(*op == tensorlathe_ir::prim::Fused::Log1p),
        // These ops' type attributes default to `float32` and `complex64`.
        takes_fourier: &|op, parts| parts[0].dtype == DType::F32 && !(op.onesided && parts.len() == 2),
        collecting: tensorlathe_passes::lists::Collecting::InBlocks { carries_empty_tensors: true },
        legalize: &legalize,
        raise: &raise_op,
        raise_many,
        quantizes: &|_, _| false,
        convolves_integers: false,
        finish: &|_| Ok(()),
        size_dtype: DType::I32,
        shape_op: |e, x, ty| e.node("Shape", &[x], &[], ty),
        copy: |e, x| Ok(e.node("Identity", &[x], &[], &e.ty(x))),
    };
    let mut raised = tensorlathe_format::raise::raise(graph, &target)?;
    let region_attrs = &["cond", "body", "then_branch", "else_branch"];
    Hoisting { region_attrs, on_new_operand: carry_last_operand }.share_weights(&mut raised);
    Ok(raised)
}

/// A `While` gives back all that it takes, and so must its body.
fn carry_last_operand(raised: &mut Raised, position: usize) {
    let node = &raised.graph.nodes[position];
    let Some((body, &Some(operand))) = node.attr("body").and_then(Attr::as_int).zip(node.inputs.last()) else { return };
    let name = format!("{}/{}", node.name, raised.graph[operand].name);
    let body = &mut raised.regions[body as usize].graph;
    body.outputs.extend(body.inputs.last().cloned());
    let ty = raised.types[operand.0].clone();
    let result = raised.graph.add_value(name, (&ty).into());
    raised.types.push(ty);
    raised.graph.nodes[position].outputs.push(result);
}

fn raise_op(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let node = |name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)]| Ok(e.node(name, inputs, attrs, ty));
    let indices = |value| if e.ty(value).dtype == DType::I64 { Ok(value) } else { e.cast(value, DType::I32) };
    let scalar = |value: usize| e.scalar(DType::I32, value as f64);
    match op {
        Prim::Iota(op) => node("Range", &[scalar(0)?, e.scalar_size(&op.length)?, scalar(1)?], &[]),
        Prim::Unary(op) => Ok(unary(e, *op, x[0])),
        Prim::Binary(op) => node(&binary_name(*op, ty.dtype), x, &[]),
        Prim::Select(_) => node("SelectV2", x, &[]),
        Prim::Cast(_) => node("Cast", x, &[]),
        Prim::Reshape(_) => node("Reshape", &[x[0], e.reshape_target(ty.dims.clone())?], &[]),
        Prim::Transpose(op) => node("Transpose", &[x[0], e.axes(&op.perm)?], &[]),
        Prim::Broadcast(op) => node("BroadcastTo", &[x[0], e.sizes(&op.dims)?], &[]),
        Prim::Slice(op) => {
            let bounds = op.axes.iter().zip(e.ty(x[0]).dims).map(|(range, length)| range.python_bounds(&length));
            let (starts, ends): (Vec<Dim>, Vec<Dim>) = bounds.unzip();
            let steps = e.ints(op.axes.iter().map(|range| range.step))?;
            node("StridedSlice", &[x[0], e.sizes(&starts)?, e.sizes(&ends)?, steps], &[])
        }
        Prim::Concat(op) => node("ConcatV2", &[x, &[scalar(op.axis)?]].concat(), &[]),
        Prim::Pad(op) => {
            let amounts: Vec<Dim> =
                op.pads.iter().flat_map(|(before, after)| [before.clone(), after.clone()]).collect();
            let amounts = e.reshape(e.sizes(&amounts)?, vec![ty.rank().into(), 2.into()])?;
            match op.mode {
                PadMode::Constant => node("PadV2", &[x[0], amounts, x[1]], &[]),
                mode => {
                    node("MirrorPad", &[x[0], amounts], &[("mode", format!("{mode:?}").to_uppercase().as_str().into())])
                }
            }
        }
        Prim::Tile(op) => node("Tile", &[x[0], e.sizes(&op.repeats)?], &[]),
        Prim::Gather(op) => node("GatherV2", &[x[0], indices(x[1])?, scalar(op.axis)?], &[]),
        Prim::GatherNd(_) => node("GatherNd", &[x[0], indices(x[1])?], &[]),
        Prim::Scatter(op) => scatter(e, op.combine, [x[0], indices(x[1])?, x[2]]),
        Prim::Random(op) => {
            node(if op.normal { "RandomStandardNormal" } else { "RandomUniform" }, &[e.sizes(&op.dims)?], &[])
        }
        Prim::DepthToSpace(op) => {
            node(if op.inverse { "SpaceToDepth" } else { "DepthToSpace" }, x, &[("block_size", op.block.into())])
        }
        Prim::Reduce(op) => {
            let name = match (op.kind, ty.dtype) {
                (Reduction::Max, DType::Bool) => "Any".into(),
                (Reduction::Min, DType::Bool) => "All".into(),
                (kind, _) => format!("{kind:?}"),
            };
            node(&name, &[x[0], e.axes(&op.axes)?], &[("keep_dims", true.into())])
        }
        Prim::ArgReduce(op) => {
            let squeezed = ty.with_dims([&ty.dims[..op.axis], &ty.dims[op.axis + 1..]].concat());
            let name = if op.largest { "ArgMax" } else { "ArgMin" };
            e.reshape(e.node(name, &[x[0], scalar(op.axis)?], &[], &squeezed), ty.dims.clone())
        }
        Prim::CumSum(op) => node(
            "Cumsum",
            &[x[0], scalar(op.axis)?],
            &[("exclusive", op.exclusive.into()), ("reverse", op.reverse.into())],
        ),
        Prim::Softmax(op) => node(if op.log { "LogSoftmax" } else { "Softmax" }, x, &[]),
        Prim::MatMul(_) => node(if ty.rank() == 2 { "MatMul" } else { "BatchMatMulV2" }, x, &[]),
        Prim::Conv(op) => conv(e, op, x, ty),
        Prim::ConvTranspose(op) => {
            let attrs = window_attrs(&op.window, cropping_name(op, &e.ty(x[0]).dims[1..3]))?;
            let inputs = [e.sizes(&ty.dims)?, e.transpose(x[1], vec![0, 1, 3, 2])?, x[0]];
            Ok(biased(e, node("Conv2DBackpropInput", &inputs, &attrs)?, x.get(2)))
        }
        Prim::Pool(op) => {
            let mut attrs = window_attrs(&op.window, padding_name(&op.window, &e.ty(x[0]).dims[1..3]))?;
            attrs.push(("ksize", over_all_axes(&op.window.kernel)));
            node(if op.kind == Pooling::Max { "MaxPool" } else { "AvgPool" }, x, &attrs)
        }
        Prim::Resize(op) => {
            let Some(op) = builtin_resize(op, &e.ty(x[0]).dims) else {
                unsupported!("TensorFlow cannot resize this way")
            };
            let centers = matches!(op.coordinates, Coordinates::HalfPixel | Coordinates::Centers);
            let attrs = [
                ("align_corners", (op.coordinates == Coordinates::AlignCorners).into()),
                ("half_pixel_centers", centers.into()),
            ];
            let name =
                if op.interpolation == Interpolation::Linear { "ResizeBilinear" } else { "ResizeNearestNeighbor" };
            node(name, &[x[0], e.sizes(&ty.dims[1..3])?], &attrs)
        }
        _ => unsupported!("TensorFlow has no such op"),
    }
}

fn unary(e: &Emitter, op: Unary, x: ValueId) -> ValueId {
    match op {
        Unary::Not => e.node("LogicalNot", &[x], &[], &e.ty(x)),
        Unary::LeakyRelu(alpha) => e.node("LeakyRelu", &[x], &[("alpha", alpha.0.into())], &e.ty(x)),
        // The other ops carry TensorFlow's names.
        _ => e.node(&format!("{op:?}"), &[x], &[], &e.ty(x)),
    }
}

fn binary_name(op: Binary, dtype: DType) -> String {
    match op {
        Binary::Add => "AddV2".into(),
        Binary::Div if dtype.is_float() => "RealDiv".into(),
        Binary::Max | Binary::Min => format!("{op:?}imum"),
        Binary::And | Binary::Or => format!("Logical{op:?}"),
        _ => format!("{op:?}").replace("Bit", "Bitwise"),
    }
}

fn scatter(e: &Emitter, combine: Option<Reduction>, x: [ValueId; 3]) -> Result<ValueId> {
    let name = match combine {
        None => "TensorScatterUpdate",
        Some(Reduction::Max) => "TensorScatterMax",
        Some(Reduction::Min) => "TensorScatterMin",
        Some(Reduction::Prod) => {
            let ids = e.reshape(x[1], e.ty(x[1]).dims[..1].to_vec())?;
            let ty = e.ty(x[0]);
            let products = e.node("UnsortedSegmentProd", &[x[2], ids, e.scalar_size(&ty.dims[0])?], &[], &ty);
            return e.emit(Binary::Mul, &[x[0], products]);
        }
        Some(_) => "TensorScatterAdd",
    };
    Ok(e.node(name, &x, &[], &e.ty(x[0])))
}

fn over_all_axes(spatial: &[i64]) -> Attr {
    [&[1], spatial, &[1]].concat().into()
}

fn window_attrs(window: &Window, padding: Option<&str>) -> Result<Vec<(&'static str, Attr)>> {
    let Some(padding) = padding else { unsupported!("TensorFlow cannot pad this way") };
    let mut attrs = vec![("padding", padding.into()), ("strides", over_all_axes(&window.strides))];
    attrs.extend(window.dilations.iter().any(|&n| n > 1).then(|| ("dilations", over_all_axes(&window.dilations))));
    Ok(attrs)
}

fn biased(e: &Emitter, x: ValueId, bias: Option<&ValueId>) -> ValueId {
    bias.map_or(x, |&bias| e.node("BiasAdd", &[x, bias], &[], &e.ty(x)))
}

fn conv(e: &Emitter, op: &Conv, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let window = &op.window;
    let input = e.ty(x[0]).dims;
    let filter = e.ty(x[1]).dims;
    let attrs = window_attrs(window, padding_name(window, &input[1..input.len() - 1]))?;
    // The depthwise kernel takes one stride, and ignores dilation.
    let is_plain = window.strides.iter().all(|&n| n == window.strides[0]) && window.dilations.iter().all(|&n| n == 1);
    let result = match &filter[..] {
        [height, width, inputs, outputs] if inputs.is(1) && op.groups > 1 && is_plain => {
            let filter = e.reshape(x[1], vec![height.clone(), width.clone(), op.groups.into(), outputs / op.groups])?;
            e.node("DepthwiseConv2dNative", &[x[0], filter], &attrs, ty)
        }
        _ => e.node(if filter.len() == 4 { "Conv2D" } else { "Conv3D" }, &x[..2], &attrs, ty),
    };
    // TensorFlow fuses a `BiasAdd` into a kernel that has no groups.
    let result = match x.get(2) {
        Some(&bias) if op.groups > 1 => e.node("AddV2", &[result, bias], &[], ty),
        bias => biased(e, result, bias),
    };
    Ok(op.activation.unary().map_or(result, |activation| unary(e, activation, result)))
}

fn fourier(e: &Emitter, onesided: bool, parts: &[ValueId], ty: &Type) -> Result<Vec<ValueId>> {
    let signal = e.ty(parts[0]);
    let complex = |ty: &Type| Type::new(DType::COMPLEX64, ty.dims.clone());
    let spectrum = if onesided {
        e.node("RFFT", &[parts[0], e.sizes(&signal.dims[signal.rank() - 1..])?], &[], &complex(ty))
    } else {
        let imaginary = parts.get(1).copied().map_or_else(|| e.scalar(DType::F32, 0.0), Ok)?;
        e.node("FFT", &[e.node("Complex", &[parts[0], imaginary], &[], &complex(&signal))], &[], &complex(ty))
    };
    Ok(["Real", "Imag"].map(|part| e.node(part, &[spectrum], &[], ty)).to_vec())
}

fn raise_many(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let node = |name, inputs: &[ValueId], attrs: &[(&str, Attr)], types: &[Type]| {
        e.node_with_results(name, inputs.iter().copied().map(Some).collect(), attrs, types)
    };
    Ok(match op {
        Prim::NonZero(_) => node("Where", x, &[], types),
        Prim::TopK(op) => node("TopKV2", &[x[0], e.scalar_size(&op.k)?], &[], types),
        Prim::Fused(_) => node("Log1p", x, &[], types),
        Prim::Fourier(op) => fourier(e, op.onesided, x, &types[0])?,
        Prim::Unique(_) => node("Unique", x, &[], types),
        Prim::Suppress(op) => {
            node("NonMaxSuppressionV3", &[x[0], x[1], e.scalar_size(&op.most)?, x[2], x[3]], &[], types)
        }
        Prim::While(op) => {
            let [condition, body] = op.condition_and_body();
            let attrs = [("cond", e.region(&condition)?.into()), ("body", e.region(&body)?.into())];
            node("While", x, &attrs, &e.passed_through_loop(x, types))[1..=types.len()].to_vec()
        }
        _ => {
            let regions =
                op.regions().into_iter().map(|region: &Graph| e.region(region)).collect::<Result<Vec<_>>>()?;
            node("If", x, &[("then_branch", regions[0].into()), ("else_branch", regions[1].into())], types)
        }
    })
}
