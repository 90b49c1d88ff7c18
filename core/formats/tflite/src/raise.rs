//! Raises primitives to TFLite's builtin ops.

use std::borrow::Cow;

use tensorlathe_format::raise::{Emitter, Raised, RaisingRules, edge_cases};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    Activation, Binary, Broadcast, Conv, Coordinates, Interpolation, Layout, NanOrder, Pad, PadMode, Pooling, Prim,
    Reduction, Select, Slice, SliceAxis, Unary, Window,
};
use tensorlathe_ir::{self as ir, DType, Dim, Result, Symbol, Tensor, Type};
use tensorlathe_passes::{Pipeline, quantized, widen};
use tensorlathe_tensorflow_ops::common::legalize::{builtin_resize, cropping_name, padding_name};

use crate::legalize::legalize;
use crate::schema::ACTIVATION;
use crate::{doubles, integer, suppression};

type Attrs = Vec<(&'static str, Attr)>;

fn with_target<T>(pipeline: &Pipeline, work: impl FnOnce(&RaisingRules) -> Result<T>) -> Result<T> {
    work(&RaisingRules {
        layout: Layout::ChannelsLast,
        pipeline,
        takes: &|r, found, uses_cell| Ok(pipeline.keeps_lstm_state && crate::raise_lstm::takes(r, found, uses_cell)?),
        takes_fourier: &|op, parts| matches!(parts, [real] if op.onesided && real.dtype == DType::F32 && tensorlathe_passes::fft::is_power_of_two(real)),
        collecting: tensorlathe_passes::lists::Collecting::InBlocks { carries_empty_tensors: false },
        legalize: &legalize,
        raise: &raise_op,
        raise_many: crate::raise_many::raise,
        quantizes: &|r, operands| {
            r.quantization_of(operands)
                .is_some_and(|quantization| quantization.is_single() && integer::is_native(&quantization))
        },
        convolves_integers: false,
        finish: &integer::fuse,
        size_dtype: DType::I32,
        shape_op: |e, x, ty| e.node("SHAPE", &[x], &[("out_type", DType::I32.into())], ty),
        copy: |e, x| Ok(e.node("RESHAPE", &[x, e.reshape_target(e.ty(x).dims)?], &[], &e.ty(x))),
    })
}

pub fn legalized(graph: &ir::Graph, pipeline: &Pipeline) -> Result<ir::Graph> {
    with_target(pipeline, |target| Ok(tensorlathe_format::raise::legalized(graph, target)?.0))
}

pub fn raise(graph: &ir::Graph, pipeline: &Pipeline) -> Result<Raised> {
    let graph = &*edge_cases::for_nan_order(graph, NanOrder::Unspecified)?;
    let prepared = prepared(graph, pipeline)?;
    let mut raised = with_target(pipeline, |target| tensorlathe_format::raise::raise(&prepared, target))?;
    crate::in_place::guard(&mut raised)?;
    crate::state::keep_inside(&mut raised, &graph.states)?;
    Ok(raised)
}

/// The rewrites that take more than a look at one op, and so are no part of `legalize`.
fn prepared<'a>(graph: &'a ir::Graph, pipeline: &Pipeline) -> Result<Cow<'a, ir::Graph>> {
    let mut graph = Cow::Borrowed(graph);
    if widen::has_halves(&graph) {
        graph = Cow::Owned(pipeline.run("decompose", &graph, widen::run)?);
    }
    if quantized::has(&graph, &|graph, node| node.results.iter().any(|&value| graph.ty(value).dtype == DType::F64)) {
        graph = Cow::Owned(pipeline.run("decompose", &graph, doubles::emulate)?);
    }
    if quantized::has(&graph, &|_, node| matches!(node.op, Prim::Suppress(_))) {
        graph = Cow::Owned(pipeline.run("decompose", &graph, suppression::prepare)?);
    }
    Ok(graph)
}

fn fused(activation: Activation) -> (&'static str, Attr) {
    (ACTIVATION, format!("{activation:?}").to_uppercase().as_str().into())
}

fn raise_op(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let node = |name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)]| Ok(e.node(name, inputs, attrs, ty));
    let indices = |value| if e.ty(value).dtype == DType::I64 { Ok(value) } else { e.cast(value, DType::I32) };
    let scalar = |value: usize| e.scalar(DType::I32, value as f64);
    match op {
        Prim::Iota(op) => node("RANGE", &[scalar(0)?, e.scalar_size(&op.length)?, scalar(1)?], &[]),
        Prim::Unary(Unary::Atan) => {
            let ones = e.reshape(e.scalar(ty.dtype, 1.0)?, vec![Dim::ONE; ty.rank()])?;
            node("ATAN2", &[x[0], e.emit(Broadcast { dims: ty.dims.clone() }, &[ones])?], &[])
        }
        Prim::Random(op) => {
            node(if op.normal { "RANDOM_STANDARD_NORMAL" } else { "RANDOM_UNIFORM" }, &[e.sizes(&op.dims)?], &[])
        }
        Prim::Scatter(op) if op.combine.is_none() => {
            let row = e.reshape(e.cast(x[1], DType::I32)?, vec![Dim::ONE])?;
            let starts = e.emit(tensorlathe_ir::prim::Concat { axis: 0 }, &[row, e.ints(vec![0; ty.rank() - 1])?])?;
            node("DYNAMIC_UPDATE_SLICE", &[x[0], x[2], starts], &[])
        }
        Prim::Scatter(op) => scatter(e, op.combine, x, ty),
        Prim::Unary(op) => unary(e, *op, x[0], ty),
        Prim::Binary(op) => binary(e, *op, x, ty),
        Prim::Select(_) => node("SELECT_V2", x, &[]),
        Prim::Cast(_) => node("CAST", x, &[]),
        Prim::Quantize(_) => {
            let q = node("QUANTIZE", &x[..1], &[])?;
            e.quantization_of(x).into_iter().for_each(|quantization| _ = e.set_quantization(q, &quantization));
            Ok(q)
        }
        Prim::Dequantize(_)
            if e.quantization_of(x).is_some_and(|quantization| e.set_quantization(x[0], &quantization)) =>
        {
            node("DEQUANTIZE", &x[..1], &[])
        }
        // A tensor has one grid, and these integers are read on a second.
        Prim::Dequantize(_) => {
            let steps = e.emit(Binary::Sub, &[e.cast(x[0], ty.dtype)?, e.cast(x[2], ty.dtype)?])?;
            e.emit(Binary::Mul, &[steps, x[1]])
        }
        Prim::Reshape(_) => {
            let reduced = e.producer(x[0]).and_then(|node| e.as_ints((*node.inputs.get(1)?)?));
            let squeezed = reduced.filter(|axes| e.squeezes(x[0], axes, &ty.dims));
            match squeezed.and_then(|_| e.absorb(x[0], "keep_dims", &true.into(), false.into(), ty)) {
                Some(squeezed) => Ok(squeezed),
                None => node("RESHAPE", &[x[0], e.reshape_target(ty.dims.clone())?], &[]),
            }
        }
        Prim::Transpose(op) => node("TRANSPOSE", &[x[0], e.axes(&op.perm)?], &[]),
        Prim::Broadcast(op) => node("BROADCAST_TO", &[x[0], e.sizes(&op.dims)?], &[]),
        Prim::Slice(op) => slice(e, op, x[0], ty),
        Prim::Concat(op) => node("CONCATENATION", x, &[("axis", op.axis.into())]),
        Prim::Pad(op) => pad(e, op, x, ty),
        Prim::Tile(op) => node("TILE", &[x[0], e.sizes(&op.repeats)?], &[]),
        Prim::Gather(op) => node("GATHER", &[x[0], indices(x[1])?], &[("axis", op.axis.into())]),
        Prim::GatherNd(_) => node("GATHER_ND", &[x[0], indices(x[1])?], &[]),
        Prim::DepthToSpace(op) => {
            node(if op.inverse { "SPACE_TO_DEPTH" } else { "DEPTH_TO_SPACE" }, x, &[("block_size", op.block.into())])
        }
        Prim::Reduce(op) => {
            let name = match (op.kind, ty.dtype) {
                (Reduction::Sum, _) => "SUM",
                (Reduction::Mean, _) => "MEAN",
                (Reduction::Prod, _) => "REDUCE_PROD",
                (Reduction::Max, DType::Bool) => "REDUCE_ANY",
                (Reduction::Min, DType::Bool) => "REDUCE_ALL",
                (Reduction::Max, _) => "REDUCE_MAX",
                (Reduction::Min, _) => "REDUCE_MIN",
            };
            node(name, &[x[0], e.axes(&op.axes)?], &[("keep_dims", true.into())])
        }
        Prim::ArgReduce(op) => {
            let squeezed = ty.with_dims([&ty.dims[..op.axis], &ty.dims[op.axis + 1..]].concat());
            let name = if op.largest { "ARG_MAX" } else { "ARG_MIN" };
            e.reshape(
                e.node(name, &[x[0], scalar(op.axis)?], &[("output_type", op.dtype.into())], &squeezed),
                ty.dims.clone(),
            )
        }
        Prim::CumSum(op) => node(
            "CUMSUM",
            &[x[0], scalar(op.axis)?],
            &[("exclusive", op.exclusive.into()), ("reverse", op.reverse.into())],
        ),
        Prim::Softmax(op) if op.log => node("LOG_SOFTMAX", x, &[]),
        Prim::Softmax(_) => node("SOFTMAX", x, &[("beta", Attr::Float(1.0))]),
        Prim::MatMul(op)
            if e.ty(x[1]).rank() == 2
                && (e.as_constant(x[1]).is_some() || x.len() == 3 || op.activation != Activation::None) =>
        {
            let inputs = vec![Some(x[0]), Some(e.transpose(x[1], vec![1, 0])?), x.get(2).copied()];
            Ok(e.node_with_gaps(
                "FULLY_CONNECTED",
                inputs,
                &[fused(op.activation), ("keep_num_dims", (ty.rank() > 2).into())],
                ty,
            ))
        }
        Prim::MatMul(_) => node("BATCH_MATMUL", x, &[]),
        Prim::Conv(op) => conv(e, op, x, ty),
        Prim::ConvTranspose(op) => {
            let attrs = window_attrs(&op.window, cropping_name(op, &e.ty(x[0]).dims[1..3]))?;
            node(
                "TRANSPOSE_CONV",
                &[&[e.sizes(&ty.dims)?, e.transpose(x[1], vec![3, 0, 1, 2])?, x[0]], &x[2..]].concat(),
                &attrs,
            )
        }
        Prim::Pool(op) => {
            let mut attrs = window_attrs(&op.window, padding_name(&op.window, &e.ty(x[0]).dims[1..3]))?;
            attrs.extend([
                ("filter_height", op.window.kernel[0].into()),
                ("filter_width", op.window.kernel[1].into()),
                fused(Activation::None),
            ]);
            node(if op.kind == Pooling::Max { "MAX_POOL_2D" } else { "AVERAGE_POOL_2D" }, x, &attrs)
        }
        Prim::Resize(op) => {
            let Some(op) = builtin_resize(op, &e.ty(x[0]).dims) else { unsupported!("TFLite cannot resize this way") };
            let name =
                if op.interpolation == Interpolation::Linear { "RESIZE_BILINEAR" } else { "RESIZE_NEAREST_NEIGHBOR" };
            let centers = matches!(op.coordinates, Coordinates::HalfPixel | Coordinates::Centers);
            let attrs = [
                ("align_corners", (op.coordinates == Coordinates::AlignCorners).into()),
                ("half_pixel_centers", centers.into()),
            ];
            node(name, &[x[0], e.sizes(&ty.dims[1..3])?], &attrs)
        }
        _ => unsupported!("TFLite has no such op"),
    }
}

fn scatter(e: &Emitter, combine: Option<Reduction>, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let (lowest, highest) = ty.dtype.range();
    let (name, merge, bound) = match combine {
        Some(Reduction::Max) => ("UNSORTED_SEGMENT_MAX", Binary::Max, Some(lowest)),
        Some(Reduction::Min) => ("UNSORTED_SEGMENT_MIN", Binary::Min, Some(highest)),
        Some(Reduction::Prod) => ("UNSORTED_SEGMENT_PROD", Binary::Mul, None),
        _ => ("UNSORTED_SEGMENT_SUM", Binary::Add, None),
    };
    let ids = e.reshape(x[1], e.ty(x[1]).dims[..1].to_vec())?;
    let segments = e.node(name, &[x[2], ids, e.scalar_size(&ty.dims[0])?], &[], ty);
    let merged = e.emit(merge, &[x[0], segments])?;
    let Some(bound) = bound.filter(|_| ty.dtype.is_float()) else { return Ok(merged) };
    // An empty segment gives that finite bound, which must not replace an infinity.
    let bound = e.reshape(e.scalar(ty.dtype, bound)?, vec![Dim::ONE; ty.rank()])?;
    e.emit(Select {}, &[e.emit(Binary::Equal, &[segments, bound])?, x[0], merged])
}

fn unary(e: &Emitter, op: Unary, x: ValueId, ty: &Type) -> Result<ValueId> {
    let absorbed =
        Activation::of(op).and_then(|activation| e.absorb(x, ACTIVATION, &"NONE".into(), fused(activation).1, ty));
    Ok(absorbed.unwrap_or_else(|| match op {
        Unary::Not => e.node("LOGICAL_NOT", &[x], &[], ty),
        Unary::Sigmoid => e.node("LOGISTIC", &[x], &[], ty),
        Unary::HardSwish => e.node("HARD_SWISH", &[x], &[], ty),
        Unary::LeakyRelu(alpha) => e.node("LEAKY_RELU", &[x], &[("alpha", alpha.0.into())], ty),
        Unary::Gelu | Unary::GeluTanh => e.node("GELU", &[x], &[("approximate", (op == Unary::GeluTanh).into())], ty),
        // The other ops carry TFLite's names.
        _ => e.node(&format!("{op:?}").to_uppercase(), &[x], &[], ty),
    }))
}

fn binary(e: &Emitter, op: Binary, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let name = match op {
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Div => {
            return Ok(e.node(&format!("{op:?}").to_uppercase(), x, &[fused(Activation::None)], ty));
        }
        Binary::FloorDiv => "FLOOR_DIV",
        Binary::FloorMod => "FLOOR_MOD",
        Binary::Pow => "POW",
        Binary::Max => "MAXIMUM",
        Binary::Min => "MINIMUM",
        Binary::PRelu => "PRELU",
        Binary::And => "LOGICAL_AND",
        Binary::Or => "LOGICAL_OR",
        Binary::BitXor => "BITWISE_XOR",
        Binary::BitAnd | Binary::BitOr => unsupported!("TFLite has no such op"),
        Binary::Equal => "EQUAL",
        Binary::Less => "LESS",
        Binary::LessEqual => "LESS_EQUAL",
    };
    Ok(e.node(name, x, &[], ty))
}

fn slice(e: &Emitter, op: &Slice, x: ValueId, ty: &Type) -> Result<ValueId> {
    let dims = e.ty(x).dims;
    let each = || op.axes.iter().zip(&dims);
    let suits_slice = |(range, length): (&SliceAxis, &Dim)| {
        // SLICE refuses a start past the end, even where it takes nothing.
        let starts_inside = range.size.at_least(1) || length.at_least(&range.start);
        // A size from data would need clamping first, which STRIDED_SLICE does by itself.
        let is_plain = range.size.symbols().iter().all(Symbol::is_input) || &range.start + &range.size == *length;
        range.step == 1 && range.start.known().is_some() && starts_inside && is_plain
    };
    if each().all(suits_slice) {
        let size = |(range, length): (&SliceAxis, &Dim)| {
            if range.size.known().is_none() && &range.start + &range.size == *length {
                Dim::from(-1)
            } else {
                range.size.clone()
            }
        };
        let (starts, sizes): (Vec<Dim>, Vec<Dim>) = each().map(|pair| (pair.0.start.clone(), size(pair))).unzip();
        return Ok(e.node("SLICE", &[x, e.sizes(&starts)?, e.sizes(&sizes)?], &[], ty));
    }
    let (starts, ends): (Vec<Dim>, Vec<Dim>) = each().map(|(range, length)| range.python_bounds(length)).unzip();
    let steps = e.ints(op.axes.iter().map(|range| range.step))?;
    Ok(e.node("STRIDED_SLICE", &[x, e.sizes(&starts)?, e.sizes(&ends)?, steps], &[], ty))
}

fn pad(e: &Emitter, op: &Pad, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let amounts: Vec<Dim> = op.pads.iter().flat_map(|(before, after)| [before.clone(), after.clone()]).collect();
    let amounts = e.reshape(e.sizes(&amounts)?, vec![ty.rank().into(), 2.into()])?;
    let is_zero = |fill| {
        e.as_constant(fill)
            .is_some_and(|fill| fill.small().is_some_and(|fill| fill.bytes().iter().all(|&byte| byte == 0)))
    };
    Ok(match op.mode {
        PadMode::Constant if is_zero(x[1]) => e.node("PAD", &[x[0], amounts], &[], ty),
        PadMode::Constant => e.node("PADV2", &[x[0], amounts, x[1]], &[], ty),
        mode => {
            e.node("MIRROR_PAD", &[x[0], amounts], &[("mode", format!("{mode:?}").to_uppercase().as_str().into())], ty)
        }
    })
}

fn window_attrs(window: &Window, padding: Option<&str>) -> Result<Attrs> {
    let Some(padding) = padding else { unsupported!("TFLite cannot pad this way") };
    let names =
        [("stride_w", "dilation_w_factor"), ("stride_h", "dilation_h_factor"), ("stride_d", "dilation_d_factor")];
    let mut attrs = vec![("padding", padding.into())];
    for (axis, (stride, dilation)) in (0..window.kernel.len()).rev().zip(names) {
        attrs.extend([(stride, window.strides[axis].into()), (dilation, window.dilations[axis].into())]);
    }
    Ok(attrs)
}

fn conv(e: &Emitter, op: &Conv, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let input = e.ty(x[0]).dims;
    let filter = e.ty(x[1]);
    let mut attrs = window_attrs(&op.window, padding_name(&op.window, &input[1..input.len() - 1]))?;
    attrs.push(fused(op.activation));
    let Some(&[inputs, outputs]) = filter.shape().unwrap_or_default().last_chunk() else {
        unsupported!("TFLite needs a filter of a fixed shape")
    };
    let bias = x
        .get(2)
        .copied()
        .map_or_else(|| Tensor::new(&[outputs], vec![0.0f32; outputs]).map(|zeros| e.constant(zeros)), Ok)?;
    let (name, perm) = match filter.rank() {
        5 => ("CONV_3D", vec![0, 1, 2, 3, 4]),
        _ if inputs == 1 && op.groups > 1 => {
            attrs.push(("depth_multiplier", (outputs as i64 / op.groups).into()));
            ("DEPTHWISE_CONV_2D", vec![2, 0, 1, 3])
        }
        _ => ("CONV_2D", vec![3, 0, 1, 2]),
    };
    Ok(e.node(name, &[x[0], e.transpose(x[1], perm)?, bias], &attrs, ty))
}
