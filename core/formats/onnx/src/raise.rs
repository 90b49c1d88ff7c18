//! Raises primitives to ONNX ops, for opset 13 and later.

use tensorlathe_format::raise::{Emitter, Raised, RaisingRules, edge_cases, inferable_axis};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    Activation, Binary, ConvTranspose, Coordinates, Interpolation, Layout, NanOrder, Padding, Pooling, Prim, Reduction,
    Resize, Rounding, Slice, SliceAxis, Unary, Window,
};
use tensorlathe_ir::{self as ir, DType, Dim, Result, Tensor, Type};
use tensorlathe_passes::Pipeline;

use crate::legalize::{fixed_pads, legalize, onnx_resize, resize_scales, transposed_margins};
use crate::{code_of, raise_quantized};

fn with_target<T>(opset: i64, pipeline: &Pipeline, work: impl FnOnce(&RaisingRules) -> Result<T>) -> Result<T> {
    work(&RaisingRules {
        layout: Layout::ChannelsFirst,
        pipeline,
        takes: &|_, (op, _), _| Ok(crate::raise_fused::takes(op, opset)),
        // At other lengths ONNX Runtime's `DFT` is inexact: by 0.4% at 16,000.
        takes_fourier: &|_, parts| opset >= 17 && tensorlathe_passes::fft::is_power_of_two(parts[0]),
        collecting: tensorlathe_passes::lists::Collecting::Stacked,
        legalize: &|r, op, operands, result| legalize(r, op, operands, result, opset),
        raise: &|e, op, operands, result| raise_op(e, op, operands, result, opset),
        raise_many: crate::raise_many::raise,
        quantizes: &|r, operands| raise_quantized::is_native(r, operands, opset),
        convolves_integers: false,
        finish: &|raised| raise_quantized::decode_constants(raised, opset),
        size_dtype: DType::I64,
        shape_op: |e, x, ty| e.node("Shape", &[x], &[], ty),
        copy: |e, x| Ok(e.node("Identity", &[x], &[], &e.ty(x))),
    })
}

pub fn legalized(graph: &ir::Graph, opset: i64, pipeline: &Pipeline) -> Result<ir::Graph> {
    with_target(opset, pipeline, |target| Ok(tensorlathe_format::raise::legalized(graph, target)?.0))
}

pub fn raise(graph: &ir::Graph, opset: i64, pipeline: &Pipeline) -> Result<Raised> {
    let graph = edge_cases::for_nan_order(graph, NanOrder::Unordered)?;
    let mut raised = with_target(opset, pipeline, |target| tensorlathe_format::raise::raise(&graph, target))?;
    crate::raise_many::HOISTING.share_weights(&mut raised);
    Ok(raised)
}

fn raise_op(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type, opset: i64) -> Result<ValueId> {
    let node = |name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)]| Ok(e.node(name, inputs, attrs, ty));
    match op {
        Prim::Iota(op) => {
            let bounds = [
                e.scalar(DType::I64, 0.0)?,
                e.reshape(e.sizes(std::slice::from_ref(&op.length))?, vec![])?,
                e.scalar(DType::I64, 1.0)?,
            ];
            e.cast(e.node("Range", &bounds, &[], &Type::new(DType::I64, ty.dims.clone())), ty.dtype)
        }
        Prim::Unary(op) => unary(e, *op, x[0], ty),
        Prim::Binary(op) => binary(e, *op, x[0], x[1], ty),
        Prim::Select(_) => node("Where", x, &[]),
        Prim::Cast(op) => node("Cast", x, &[("to", i64::from(code_of(op.to)).into())]),
        Prim::Quantize(_) | Prim::Dequantize(_) => raise_quantized::raise(e, op, x, ty),
        Prim::Reshape(_) => reshape(e, x[0], ty, opset),
        Prim::Transpose(op) => node("Transpose", x, &[("perm", op.perm.clone().into())]),
        Prim::Broadcast(op) => {
            let needed =
                op.dims.iter().zip(e.ty(x[0]).dims).map(|(to, own)| if *to == own { Dim::ONE } else { to.clone() });
            node("Expand", &[x[0], e.sizes(&needed.collect::<Vec<_>>())?], &[])
        }
        Prim::Slice(op) => slice(e, op, x[0], ty),
        Prim::Concat(op) => node("Concat", x, &[("axis", op.axis.into())]),
        Prim::Pad(op) => {
            let (befores, afters): (Vec<Dim>, Vec<Dim>) = op.pads.iter().cloned().unzip();
            let mode = format!("{:?}", op.mode).to_lowercase();
            node(
                "Pad",
                &[&[x[0], e.sizes(&[befores, afters].concat())?], &x[1..]].concat(),
                &[("mode", mode.as_str().into())],
            )
        }
        Prim::Tile(op) => node("Tile", &[x[0], e.sizes(&op.repeats)?], &[]),
        Prim::Gather(op) => {
            let indices = if e.ty(x[1]).dtype == DType::I32 { x[1] } else { e.cast(x[1], DType::I64)? };
            node("Gather", &[x[0], indices], &[("axis", op.axis.into())])
        }
        Prim::GatherNd(_) => node("GatherND", &[x[0], e.cast(x[1], DType::I64)?], &[]),
        Prim::DepthToSpace(op) => {
            node(if op.inverse { "SpaceToDepth" } else { "DepthToSpace" }, x, &[("blocksize", op.block.into())])
        }
        Prim::Reduce(op) => {
            let name = format!("Reduce{:?}", op.kind);
            let keep = ("keepdims", Attr::Int(1));
            if opset >= 18 || op.kind == Reduction::Sum {
                node(&name, &[x[0], e.axes(&op.axes)?], &[keep])
            } else {
                node(&name, x, &[("axes", op.axes.clone().into()), keep])
            }
        }
        Prim::ArgReduce(op) => {
            let name = if op.largest { "ArgMax" } else { "ArgMin" };
            let attrs = [("axis", op.axis.into()), ("keepdims", Attr::Int(1))];
            e.cast(e.node(name, x, &attrs, &Type::new(DType::I64, ty.dims.clone())), ty.dtype)
        }
        Prim::CumSum(op) => node(
            "CumSum",
            &[x[0], e.scalar(DType::I64, op.axis as f64)?],
            &[("exclusive", op.exclusive.into()), ("reverse", op.reverse.into())],
        ),
        Prim::Softmax(op) => node(if op.log { "LogSoftmax" } else { "Softmax" }, x, &[("axis", Attr::Int(-1))]),
        Prim::LayerNorm(op) => node("LayerNormalization", x, &[("epsilon", op.epsilon.0.into())]),
        Prim::MatMul(op) => {
            let product = match x {
                _ if let Some(product) = raise_quantized::hybrid_product(e, x[0], x[1], ty)? => {
                    x.get(2).map_or(Ok(product), |&bias| node("Add", &[product, bias], &[]))?
                }
                [_, _, _] if ty.rank() == 2 => node("Gemm", x, &[])?,
                &[a, b, bias] => node("Add", &[node("MatMul", &[a, b], &[])?, bias], &[])?,
                _ => node("MatMul", x, &[])?,
            };
            activate(e, op.activation, product)
        }
        Prim::Conv(op) => {
            let count = op.window.kernel.len();
            let filter = e.transpose(x[1], [count + 1, count].into_iter().chain(0..count).collect())?;
            let attrs = [window_attrs(e, &op.window, x[0]), vec![("group", op.groups.into())]].concat();
            activate(e, op.activation, node("Conv", &[&[x[0], filter], &x[2..]].concat(), &attrs)?)
        }
        Prim::ConvTranspose(op) => conv_transpose(e, op, x, ty),
        Prim::Pool(op) => {
            let mut attrs = window_attrs(e, &op.window, x[0]);
            attrs.push(("ceil_mode", op.ceil.into()));
            attrs.extend((op.kind == Pooling::AverageWithPadding).then_some(("count_include_pad", true.into())));
            node(if op.kind == Pooling::Max { "MaxPool" } else { "AveragePool" }, x, &attrs)
        }
        Prim::Resize(op) => resize(e, &onnx_resize(op), x[0], ty),
        Prim::Scatter(op) => {
            let name = |kind| format!("{kind:?}").replace("Sum", "Add").replace("Prod", "Mul").to_lowercase();
            let attrs: Vec<_> = op.combine.map(|kind| ("reduction", name(kind).as_str().into())).into_iter().collect();
            node("ScatterND", &[x[0], e.cast(x[1], DType::I64)?, x[2]], &attrs)
        }
        Prim::Random(op) => {
            let zeros = node("ConstantOfShape", &[e.sizes(&op.dims)?], &[])?;
            node(if op.normal { "RandomNormalLike" } else { "RandomUniformLike" }, &[zeros], &[])
        }
        _ => unsupported!("ONNX has no such op"),
    }
}

fn activate(e: &Emitter, activation: Activation, x: ValueId) -> Result<ValueId> {
    activation.unary().map_or(Ok(x), |op| unary(e, op, x, &e.ty(x)))
}

fn unary(e: &Emitter, op: Unary, x: ValueId, ty: &Type) -> Result<ValueId> {
    Ok(match op {
        Unary::Relu6 => e.node("Clip", &[x, e.scalar(ty.dtype, 0.0)?, e.scalar(ty.dtype, 6.0)?], &[], ty),
        Unary::LeakyRelu(alpha) => e.node("LeakyRelu", &[x], &[("alpha", alpha.0.into())], ty),
        Unary::GeluTanh => e.node("Gelu", &[x], &[("approximate", "tanh".into())], ty),
        // The other ops carry ONNX's names.
        _ => e.node(&format!("{op:?}"), &[x], &[], ty),
    })
}

fn binary(e: &Emitter, op: Binary, a: ValueId, b: ValueId, ty: &Type) -> Result<ValueId> {
    let node = |name: &str, a, b| e.node(name, &[a, b], &[], ty);
    Ok(match op {
        Binary::FloorDiv if ty.dtype.is_float() => e.node("Floor", &[node("Div", a, b)], &[], ty),
        Binary::FloorMod if ty.dtype.is_float() => {
            // `fmod` has the dividend's sign. Where the divisor's differs, it is added.
            let rest = e.node("Mod", &[a, b], &[("fmod", true.into())], ty);
            let opposes = e.node(
                "Less",
                &[node("Mul", rest, e.node("Sign", &[b], &[], &e.ty(b))), e.scalar(ty.dtype, 0.0)?],
                &[],
                &Type::new(DType::Bool, ty.dims.clone()),
            );
            e.node("Where", &[opposes, node("Add", rest, b), rest], &[], ty)
        }
        // ONNX Runtime rewrites `1 / b * c` as `c / b`, even for integers.
        Binary::Div if ty.dtype.name().starts_with("int") && e.as_ints(a) == Some(vec![1]) => {
            let minus_one = e.constant(Tensor::from_ints(ty.dtype, &vec![1; e.ty(a).rank()], vec![-1])?);
            e.node("Neg", &[node("Div", minus_one, b)], &[], ty)
        }
        Binary::FloorDiv => node("Div", node("Sub", a, node("Mod", a, b)), b),
        Binary::FloorMod => node("Mod", a, b),
        Binary::LessEqual => node("LessOrEqual", a, b),
        _ => node(&format!("{op:?}").replace("Bit", "Bitwise"), a, b),
    })
}

fn reshape(e: &Emitter, x: ValueId, ty: &Type, opset: i64) -> Result<ValueId> {
    let reduced = e.producer(x).and_then(|node| match (node.attr("axes").or(node.attr("axis")), node.inputs.get(1)) {
        (Some(Attr::List(axes)), _) => axes.iter().map(Attr::as_int).collect(),
        (Some(axis), _) => Some(vec![axis.as_int()?]),
        (None, axes) => e.as_ints((*axes?)?),
    });
    let squeezed = reduced
        .filter(|axes| e.squeezes(x, axes, &ty.dims))
        .and_then(|_| e.absorb(x, "keepdims", &Attr::Int(1), Attr::Int(0), ty));
    if let Some(squeezed) = squeezed {
        return Ok(squeezed);
    }
    let own = e.ty(x).dims;
    if let Some(axes) = unit_axes_added(&own, &ty.dims).filter(|_| ty.shape().is_none()) {
        return Ok(e.node("Unsqueeze", &[x, e.axes(&axes)?], &[], ty));
    }
    if let Some(axes) = unit_axes_added(&ty.dims, &own).filter(|_| ty.shape().is_none()) {
        return Ok(e.node("Squeeze", &[x, e.axes(&axes)?], &[], ty));
    }
    // 0 means "as in the input", which saves computing a size. Only from opset 14 on can it mean 0.
    let is_kept = |axis: usize| ty.dims[axis].known().is_none() && own.get(axis) == Some(&ty.dims[axis]);
    let mut inferred = inferable_axis(&ty.dims, |axis| !is_kept(axis));
    let may_be_misread =
        |axis: usize| inferred != Some(axis) && !ty.dims[axis].at_least(1) && own.get(axis) != Some(&ty.dims[axis]);
    if (0..ty.rank()).any(may_be_misread) {
        let flattens_at = |axis: &usize| ty.dims == [Dim::product(&own[..*axis]), Dim::product(&own[*axis..])];
        if let Some(axis) = (0..=own.len()).find(flattens_at) {
            return Ok(e.node("Flatten", &[x], &[("axis", axis.into())], ty));
        }
        if opset >= 14 {
            return Ok(e.node("Reshape", &[x, e.reshape_sizes(&ty.dims)?], &[("allowzero", true.into())], ty));
        }
        e.warn("opset 13 cannot reshape to a size of 0, so the result needs inputs that are not empty");
        let computed = (0..ty.rank()).filter(|&axis| ty.dims[axis].known().is_none() && !is_kept(axis));
        inferred = computed.max_by_key(|&axis| ty.dims[axis].weight());
    }
    let size = |axis: usize| match () {
        () if inferred == Some(axis) => Dim::from(-1),
        () if is_kept(axis) => Dim::ZERO,
        () => ty.dims[axis].clone(),
    };
    if (0..ty.rank()).any(|axis| ty.dims[axis].is(0) && own.get(axis) != Some(&Dim::ZERO)) {
        unsupported!("reshaping an empty tensor needs opset 14 or later");
    }
    Ok(e.node("Reshape", &[x, e.reshape_sizes(&(0..ty.rank()).map(size).collect::<Vec<_>>())?], &[], ty))
}

/// The axes of `long` that `short` lacks, if there are some and all have length 1.
fn unit_axes_added(short: &[Dim], long: &[Dim]) -> Option<Vec<usize>> {
    let mut rest = short.iter().peekable();
    let added: Vec<usize> = (0..long.len()).filter(|&axis| rest.next_if_eq(&&long[axis]).is_none()).collect();
    (rest.next().is_none() && !added.is_empty() && added.iter().all(|&axis| long[axis].is(1))).then_some(added)
}

fn slice(e: &Emitter, op: &Slice, x: ValueId, ty: &Type) -> Result<ValueId> {
    let dims = e.ty(x).dims;
    let axes: Vec<usize> = (0..dims.len()).filter(|&axis| op.axes[axis] != SliceAxis::whole(&dims[axis])).collect();
    let (starts, ends): (Vec<Dim>, Vec<Dim>) =
        axes.iter().map(|&axis| op.axes[axis].python_bounds(&dims[axis])).unzip();
    let steps = e.ints(axes.iter().map(|&axis| op.axes[axis].step))?;
    Ok(e.node("Slice", &[x, e.sizes(&starts)?, e.sizes(&ends)?, e.axes(&axes)?, steps], &[], ty))
}

fn window_attrs(e: &Emitter, window: &Window, x: ValueId) -> Vec<(&'static str, Attr)> {
    let mut attrs = vec![("kernel_shape", window.kernel.clone().into()), ("strides", window.strides.clone().into())];
    if window.dilations.iter().any(|&n| n > 1) {
        attrs.push(("dilations", window.dilations.clone().into()));
    }
    attrs.push(match fixed_pads(window, &e.ty(x).dims[2..]) {
        Some(pads) => {
            ("pads", pads.iter().map(|pair| pair.0).chain(pads.iter().map(|pair| pair.1)).collect::<Vec<_>>().into())
        }
        None => ("auto_pad", if window.padding == Padding::Same { "SAME_UPPER" } else { "SAME_LOWER" }.into()),
    });
    attrs
}

fn conv_transpose(e: &Emitter, op: &ConvTranspose, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let margins = transposed_margins(op, &e.ty(x[0]).dims[2..]).ok_or_else(|| invalid!("its cropping is not fixed"))?;
    let filter_dims = e.ty(x[1]).dims;
    let [kernel @ .., inputs, outputs] = &filter_dims[..] else { bail!("it has no filter") };
    let grouped = e.reshape(x[1], vec![Dim::product(kernel), inputs.clone(), op.groups.into(), outputs / op.groups])?;
    let filter = e.reshape(
        e.transpose(grouped, vec![2, 1, 3, 0])?,
        [&[inputs * op.groups, outputs / op.groups], kernel].concat(),
    )?;
    let window = Window {
        padding: Padding::Explicit(margins.iter().map(|&[start, end, _]| (start, end)).collect()),
        ..op.window.clone()
    };
    let extra = ("output_padding", margins.iter().map(|margin| margin[2]).collect::<Vec<_>>().into());
    let attrs = [window_attrs(e, &window, x[0]), vec![("group", op.groups.into()), extra]].concat();
    Ok(e.node("ConvTranspose", &[&[x[0], filter], &x[2..]].concat(), &attrs, ty))
}

fn resize(e: &Emitter, op: &Resize, x: ValueId, ty: &Type) -> Result<ValueId> {
    let coordinates = match op.coordinates {
        Coordinates::Asymmetric => "asymmetric",
        Coordinates::HalfPixel | Coordinates::Centers => "half_pixel",
        Coordinates::PytorchHalfPixel => "pytorch_half_pixel",
        Coordinates::AlignCorners => "align_corners",
    };
    let mut attrs: Vec<(&str, Attr)> = match op.interpolation {
        Interpolation::Nearest(Rounding::Floor) => vec![("nearest_mode", "floor".into())],
        Interpolation::Nearest(Rounding::Ceil) => vec![("nearest_mode", "ceil".into())],
        Interpolation::Nearest(Rounding::HalfDown) => vec![("nearest_mode", "round_prefer_floor".into())],
        Interpolation::Nearest(Rounding::HalfUp) => vec![("nearest_mode", "round_prefer_ceil".into())],
        Interpolation::Linear => vec![("mode", "linear".into())],
        Interpolation::Cubic { a, exclude_outside } => {
            vec![("mode", "cubic".into()), ("cubic_coeff_a", a.0.into()), ("exclude_outside", exclude_outside.into())]
        }
    };
    attrs.push(("coordinate_transformation_mode", coordinates.into()));
    let inputs = match resize_scales(op, &e.ty(x).dims) {
        Some(scales) => vec![Some(x), None, Some(e.constant(ir::Tensor::new(&[scales.len()], scales)?))],
        None => vec![Some(x), None, None, Some(e.sizes(&ty.dims)?)],
    };
    Ok(e.node_with_gaps("Resize", inputs, &attrs, ty))
}
