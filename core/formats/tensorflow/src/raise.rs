//! Raises primitives to TensorFlow's ops. Attributes that follow from the operands' types are left to the writers.

use tensorlathe_format::plain_prims;
use tensorlathe_format::raise::{Emitter, Hoisting, Raised, RaisingRules, Storage, edge_cases};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    Binary, Conv, Coordinates, Fused, Interpolation, Layout, NanOrder, Pad, PadMode, Pooling, Prim, Reduction, Resize,
    Slice, Unary, Window,
};
use tensorlathe_ir::{DType, Dim, Graph, Result, Tensor, Type};
use tensorlathe_passes::Pipeline;
use tensorlathe_passes::lists::Collecting;
use tensorlathe_tensorflow_ops::common::legalize::{builtin_resize, cropping_name, padding_name};

use crate::legalize::legalize;

/// The graph in TensorFlow's ops, as the writers of frozen graphs and of MLIR text take it.
pub fn raise(graph: &Graph, pipeline: &Pipeline) -> Result<Raised> {
    let graph = &*edge_cases::for_nan_order(graph, NanOrder::Loses)?;
    let target = RaisingRules {
        layout: Layout::ChannelsLast,
        pipeline,
        takes: &|_, (op, _), _| Ok(*op == Fused::Log1p),
        transformer_ops: &tensorlathe_format::raise::NoTransformerOps,
        // These ops' type attributes default to `float32` and `complex64`.
        takes_fourier: &|op, parts| parts[0].dtype == DType::F32 && !(op.onesided && parts.len() == 2),
        collecting: Collecting::InBlocks { carries_empty_tensors: true },
        legalize: &legalize,
        raise: &raise_op,
        raise_many,
        quantizes: &|_, _| false,
        convolves_integers: false,
        storage: Storage { folds_on_loading: true, ..Storage::PLAIN },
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
    let Some(body) = node.attr("body").and_then(Attr::as_int) else { return };
    let Some(&Some(operand)) = node.inputs.last() else { return };
    let name = format!("{}/{}", node.name, raised.graph[operand].name);
    let body = &mut raised.regions[body as usize].graph;
    body.outputs.extend(body.inputs.last().cloned());
    let ty = raised.types[operand.0].clone();
    let result = raised.graph.add_value(name, (&ty).into());
    raised.types.push(ty);
    raised.graph.nodes[position].outputs.push(result);
}

/// Raises a primitive that has one result. `x` holds its operands.
fn raise_op(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let node = |name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)]| Ok(e.node(name, inputs, attrs, ty));
    let indices = |value| if e.ty(value).dtype == DType::I64 { Ok(value) } else { e.cast(value, DType::I32) };
    let scalar = |value: usize| e.scalar(DType::I32, value as f64);
    match op {
        Prim::Iota(op) => node("Range", &[scalar(0)?, e.scalar_size(&op.length)?, scalar(1)?], &[]),
        Prim::Unary(op) => unary(e, *op, x[0]),
        Prim::Binary(op) => node(binary_name(*op, ty.dtype)?, x, &[]),
        Prim::Select(_) => node("SelectV2", x, &[]),
        Prim::Cast(_) => node("Cast", x, &[]),
        Prim::Reshape(_) => node("Reshape", &[x[0], e.reshape_target(ty.dims.clone())?], &[]),
        Prim::Transpose(op) => node("Transpose", &[x[0], e.axes(&op.perm)?], &[]),
        Prim::Broadcast(op) => node("BroadcastTo", &[x[0], e.sizes(&op.dims)?], &[]),
        Prim::Slice(op) => strided_slice(e, op, x[0], ty),
        Prim::Concat(op) => node("ConcatV2", &[x, &[scalar(op.axis)?]].concat(), &[]),
        Prim::Pad(op) => pad(e, op, x, ty),
        Prim::Tile(op) => node("Tile", &[x[0], e.sizes(&op.repeats)?], &[]),
        Prim::Gather(op)
            if op.axis == 0
                && let Some(rows) = e.rows_of_encoded(x[0], x[1])? =>
        {
            Ok(rows)
        }
        Prim::Gather(op) => node("GatherV2", &[x[0], indices(x[1])?, scalar(op.axis)?], &[]),
        Prim::Lookup(_) => look_up(e, x[0], x[1], ty),
        Prim::GatherNd(_) => node("GatherNd", &[x[0], indices(x[1])?], &[]),
        Prim::Scatter(op) => scatter(e, op.combine, [x[0], indices(x[1])?, x[2]]),
        Prim::Random(op) => {
            node(if op.normal { "RandomStandardNormal" } else { "RandomUniform" }, &[e.sizes(&op.dims)?], &[])
        }
        Prim::DepthToSpace(op) => {
            node(if op.inverse { "SpaceToDepth" } else { "DepthToSpace" }, x, &[("block_size", op.block.into())])
        }
        Prim::Reduce(op) => {
            node(reduction_name(op.kind, ty.dtype), &[x[0], e.axes(&op.axes)?], &[("keep_dims", true.into())])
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
        Prim::Resize(op) => resize(e, op, x[0], ty),
        // The emitter deals with these itself.
        Prim::Const(_) | Prim::Sizes(_) | Prim::Bind(_) => no_such_op(),
        // These go to `raise_many`.
        Prim::If(_)
        | Prim::While(_)
        | Prim::Fused(_)
        | Prim::Fourier(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Suppress(_) => no_such_op(),
        Prim::Opaque(_) | Prim::Quantize(_) | Prim::Dequantize(_) | Prim::LayerNorm(_) | transformer_prims!() => {
            no_such_op()
        }
    }
}

/// Each run imports the table, which TensorFlow does only once. The import's token stands for a control edge.
fn look_up(e: &Emitter, strings: ValueId, keys: ValueId, ty: &Type) -> Result<ValueId> {
    let count = e.ty(keys).count().unwrap_or(0) as usize;
    let positions = e.constant(Tensor::new(&[count], (0..count as i64).collect())?);
    let attrs = [("key_dtype", DType::STRING.into()), ("value_dtype", DType::I64.into())];
    let table = e.node("HashTableV2", &[], &attrs, &Type::new(DType::RESOURCE, vec![]));
    let imported = e.node("LookupTableImportV2", &[table, keys, positions], &[], &Type::new(DType::TOKEN, vec![]));
    Ok(e.node("LookupTableFindV2", &[table, strings, e.scalar(DType::I64, count as f64)?, imported], &[], ty))
}

fn no_such_op<T>() -> Result<T> {
    unsupported!("TensorFlow has no such op")
}

fn unary(e: &Emitter, op: Unary, x: ValueId) -> Result<ValueId> {
    let name = match op {
        Unary::Abs => "Abs",
        Unary::Neg => "Neg",
        Unary::Sign => "Sign",
        Unary::Not => "LogicalNot",
        Unary::Sqrt => "Sqrt",
        Unary::Rsqrt => "Rsqrt",
        Unary::Exp => "Exp",
        Unary::Log => "Log",
        Unary::Sin => "Sin",
        Unary::Cos => "Cos",
        Unary::Atan => "Atan",
        Unary::Tanh => "Tanh",
        Unary::Sigmoid => "Sigmoid",
        Unary::Erf => "Erf",
        Unary::Floor => "Floor",
        Unary::Ceil => "Ceil",
        Unary::Round => "Round",
        Unary::Relu => "Relu",
        Unary::Relu6 => "Relu6",
        Unary::Elu => "Elu",
        Unary::LeakyRelu(alpha) => return Ok(e.node("LeakyRelu", &[x], &[("alpha", alpha.0.into())], &e.ty(x))),
        // Legalizing has decomposed these.
        Unary::HardSwish | Unary::Gelu | Unary::GeluTanh => return no_such_op(),
    };
    Ok(e.node(name, &[x], &[], &e.ty(x)))
}

fn binary_name(op: Binary, dtype: DType) -> Result<&'static str> {
    Ok(match op {
        Binary::Add => "AddV2",
        Binary::Sub => "Sub",
        Binary::Mul => "Mul",
        Binary::Div if dtype.is_float() => "RealDiv",
        Binary::Div => "Div",
        Binary::FloorDiv => "FloorDiv",
        Binary::FloorMod => "FloorMod",
        Binary::Pow => "Pow",
        Binary::Max => "Maximum",
        Binary::Min => "Minimum",
        Binary::And => "LogicalAnd",
        Binary::Or => "LogicalOr",
        Binary::BitAnd => "BitwiseAnd",
        Binary::BitOr => "BitwiseOr",
        Binary::BitXor => "BitwiseXor",
        Binary::Equal => "Equal",
        Binary::Less => "Less",
        Binary::LessEqual => "LessEqual",
        // Legalizing has decomposed this.
        Binary::PRelu => return no_such_op(),
    })
}

fn reduction_name(kind: Reduction, dtype: DType) -> &'static str {
    match kind {
        Reduction::Sum => "Sum",
        Reduction::Mean => "Mean",
        Reduction::Prod => "Prod",
        Reduction::Max if dtype == DType::Bool => "Any",
        Reduction::Max => "Max",
        Reduction::Min if dtype == DType::Bool => "All",
        Reduction::Min => "Min",
    }
}

fn strided_slice(e: &Emitter, op: &Slice, x: ValueId, ty: &Type) -> Result<ValueId> {
    let bounds = op.axes.iter().zip(e.ty(x).dims).map(|(range, length)| range.python_bounds(&length));
    let (starts, ends): (Vec<Dim>, Vec<Dim>) = bounds.unzip();
    let steps = e.ints(op.axes.iter().map(|range| range.step))?;
    Ok(e.node("StridedSlice", &[x, e.sizes(&starts)?, e.sizes(&ends)?, steps], &[], ty))
}

fn pad(e: &Emitter, op: &Pad, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let amounts: Vec<Dim> = op.pads.iter().flat_map(|(before, after)| [before.clone(), after.clone()]).collect();
    let amounts = e.reshape(e.sizes(&amounts)?, vec![ty.rank().into(), 2.into()])?;
    let mirror_mode = match op.mode {
        PadMode::Constant => return Ok(e.node("PadV2", &[x[0], amounts, x[1]], &[], ty)),
        PadMode::Reflect => "REFLECT",
        PadMode::Symmetric => "SYMMETRIC",
        // Legalizing has turned these into copies.
        PadMode::Edge | PadMode::Wrap => unsupported!("TensorFlow cannot pad this way"),
    };
    Ok(e.node("MirrorPad", &[x[0], amounts], &[("mode", mirror_mode.into())], ty))
}

fn resize(e: &Emitter, op: &Resize, x: ValueId, ty: &Type) -> Result<ValueId> {
    let Some(op) = builtin_resize(op, &e.ty(x).dims) else { unsupported!("TensorFlow cannot resize this way") };
    let has_centers = matches!(op.coordinates, Coordinates::HalfPixel | Coordinates::Centers);
    let attrs = [
        ("align_corners", (op.coordinates == Coordinates::AlignCorners).into()),
        ("half_pixel_centers", has_centers.into()),
    ];
    let name = if op.interpolation == Interpolation::Linear { "ResizeBilinear" } else { "ResizeNearestNeighbor" };
    Ok(e.node(name, &[x, e.sizes(&ty.dims[1..3])?], &attrs, ty))
}

fn scatter(e: &Emitter, combine: Option<Reduction>, [x, indices, updates]: [ValueId; 3]) -> Result<ValueId> {
    let ty = e.ty(x);
    let name = match combine {
        None => "TensorScatterUpdate",
        Some(Reduction::Sum | Reduction::Mean) => "TensorScatterAdd",
        Some(Reduction::Max) => "TensorScatterMax",
        Some(Reduction::Min) => "TensorScatterMin",
        Some(Reduction::Prod) => {
            // No scatter multiplies. Legalizing has made this one update the rows of a matrix, which are segments.
            let ids = e.reshape(indices, e.ty(indices).dims[..1].to_vec())?;
            let products = e.node("UnsortedSegmentProd", &[updates, ids, e.scalar_size(&ty.dims[0])?], &[], &ty);
            return e.emit(Binary::Mul, &[x, products]);
        }
    };
    Ok(e.node(name, &[x, indices, updates], &[], &ty))
}

/// Strides, dilations or kernel sizes, with a 1 added for the batch and for the channels.
fn over_all_axes(spatial: &[i64]) -> Attr {
    [&[1], spatial, &[1]].concat().into()
}

fn window_attrs(window: &Window, padding: Option<&str>) -> Result<Vec<(&'static str, Attr)>> {
    let Some(padding) = padding else { unsupported!("TensorFlow cannot pad this way") };
    let mut attrs = vec![("padding", padding.into()), ("strides", over_all_axes(&window.strides))];
    if window.dilations.iter().any(|&dilation| dilation > 1) {
        attrs.push(("dilations", over_all_axes(&window.dilations)));
    }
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
    let has_one_stride = window.strides.iter().all(|&stride| stride == window.strides[0]);
    let suits_depthwise = has_one_stride && window.dilations.iter().all(|&dilation| dilation == 1);
    let result = match &filter[..] {
        [height, width, inputs, outputs] if inputs.is(1) && op.groups > 1 && suits_depthwise => {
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
    match op.activation.unary() {
        Some(activation) => unary(e, activation, result),
        None => Ok(result),
    }
}

/// Transforms the last axis of a signal, which is given as its real part and perhaps its imaginary one.
fn fourier(e: &Emitter, onesided: bool, parts: &[ValueId], ty: &Type) -> Result<Vec<ValueId>> {
    let signal = e.ty(parts[0]);
    let complex = |ty: &Type| Type::new(DType::COMPLEX64, ty.dims.clone());
    let spectrum = if onesided {
        e.node("RFFT", &[parts[0], e.sizes(&signal.dims[signal.rank() - 1..])?], &[], &complex(ty))
    } else {
        let imaginary = match parts.get(1) {
            Some(&imaginary) => imaginary,
            None => e.scalar(DType::F32, 0.0)?,
        };
        let complex_signal = e.node("Complex", &[parts[0], imaginary], &[], &complex(&signal));
        e.node("FFT", &[complex_signal], &[], &complex(ty))
    };
    Ok(["Real", "Imag"].map(|part| e.node(part, &[spectrum], &[], ty)).to_vec())
}

/// Raises a primitive that may have several results, or regions.
fn raise_many(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let node = |name, inputs: &[ValueId], attrs: &[(&str, Attr)], types: &[Type]| {
        e.node_with_results(name, inputs.iter().copied().map(Some).collect(), attrs, types)
    };
    Ok(match op {
        Prim::NonZero(_) => node("Where", x, &[], types),
        Prim::TopK(op) => node("TopKV2", &[x[0], e.scalar_size(&op.k)?], &[], types),
        // It is the only fused op that this target takes.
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
        Prim::If(_) => {
            let branches = op.regions();
            let attrs =
                [("then_branch", e.region(branches[0])?.into()), ("else_branch", e.region(branches[1])?.into())];
            node("If", x, &attrs, types)
        }
        // These go to `raise_op`, or the emitter deals with them itself.
        plain_prims!() => return no_such_op(),
    })
}
