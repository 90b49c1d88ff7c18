//! Raises primitives to the ops of an ML Program. A node's inputs are in the order that `vocabulary` gives.

use std::borrow::Cow;

use tensorlathe_format::raise::{self as raising, Emitter, Raised, RaisingRules, Storage};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{Binary, Layout, Prim, Random, Reduce, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Graph, Result, Type};
use tensorlathe_passes::lists::Collecting;
use tensorlathe_passes::{Pipeline, Rewriter, any_node, everywhere, rewrite};

use crate::legalize::{legalize, suppressed_in_a_loop};
use crate::legalize_transformer::NativeOps;
use crate::target_limits::{MOST_AXES, is_short_integer};
use crate::{raise_layers, raise_many, raise_movement, raise_tidy};

/// The graph in the ops that this version of iOS has.
pub fn raise(graph: &Graph, ios: u32, pipeline: &Pipeline) -> Result<Raised> {
    let rules = RaisingRules {
        layout: Layout::ChannelsFirst,
        pipeline,
        takes: &|r, fused, _| Ok(raise_many::takes(r, fused)),
        transformer_ops: &NativeOps { ios },
        takes_fourier: &|_, _| false,
        collecting: Collecting::InPlace,
        legalize: &|r, op, operands, result| legalize(r, op, operands, result, ios),
        raise: &raise_op,
        raise_many: raise_many::raise,
        quantizes: &|_, _| false,
        convolves_integers: false,
        // The writer gives an encoded weight its op, once it knows which floats that is to give.
        storage: Storage { decode: &|e, constant| Ok(Some(e.constant(constant.clone()))), ..Storage::PLAIN },
        finish: &|_| Ok(()),
        size_dtype: DType::I32,
        shape_op: |e, x, ty| e.node("shape", &[x], &[], ty),
        copy: |e, x| Ok(e.node("identity", &[x], &[], &e.ty(x))),
    };
    let mut raised = raising::raise(&*without_suppression(graph, pipeline)?, &rules)?;
    raise_tidy::tidy(&mut raised)?;
    Ok(raised)
}

/// Legalizing does not look at an op whose result's length depends on data.
fn without_suppression<'a>(graph: &'a Graph, pipeline: &Pipeline) -> Result<Cow<'a, Graph>> {
    if !any_node(graph, &|_, node| matches!(node.op, Prim::Suppress(_))) {
        return Ok(Cow::Borrowed(graph));
    }
    let rule = |r: &Rewriter, node: &tensorlathe_ir::Node, operands: &[tensorlathe_ir::ValueId]| match &node.op {
        Prim::Suppress(op) => suppressed_in_a_loop(r, op, operands).map(Some),
        _ => Ok(None),
    };
    pipeline.run("decompose", graph, |graph| everywhere(graph, &|graph| rewrite(graph, rule))).map(Cow::Owned)
}

/// Refuses the tensors that Core ML cannot have.
pub fn check_types(e: &Emitter, operands: &[ValueId], results: &[Type]) -> Result<()> {
    for ty in operands.iter().map(|&operand| e.ty(operand)).chain(results.iter().cloned()) {
        if !ty.dtype.is_numeric() || ty.rank() > MOST_AXES || ty.dims.iter().any(|dim| dim.is(0)) {
            unsupported!("Core ML's tensors hold numbers, have up to 5 axes and are never empty, unlike {ty}");
        }
    }
    Ok(())
}

/// Raises a legal primitive with the operands `x`, whose one result has the type `ty`.
fn raise_op(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    check_types(e, x, std::slice::from_ref(ty))?;
    let node = |name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)]| Ok(e.node(name, inputs, attrs, ty));
    match op {
        Prim::Iota(op) => {
            node("range_1d", &[e.scalar(DType::I32, 0.0)?, e.scalar_size(&op.length)?, e.scalar(DType::I32, 1.0)?], &[])
        }
        Prim::Unary(op) => unary(e, *op, x[0], ty),
        Prim::Binary(Binary::PRelu) => raise_layers::prelu(e, x[0], x[1], ty),
        Prim::Binary(op) => node(binary_name(*op, ty.dtype)?, &broadcasting(e, x)?, &[]),
        Prim::Select(_) => node("select", &[&x[..1], &broadcasting(e, &x[1..])?].concat(), &[]),
        Prim::Cast(_) => cast(e, x[0], ty),
        Prim::Reshape(_) => raise_movement::reshape(e, x[0], ty),
        Prim::Transpose(op) => raise_movement::transpose(e, &op.perm, x[0], ty),
        Prim::Broadcast(op) => {
            let repeats =
                op.dims.iter().zip(e.ty(x[0]).dims).map(|(to, from)| if *to == from { Dim::ONE } else { to / from });
            node("tile", &[x[0], e.sizes(&Vec::from_iter(repeats))?], &[])
        }
        Prim::Tile(op) => node("tile", &[x[0], e.sizes(&op.repeats)?], &[]),
        Prim::Slice(op) => raise_movement::slice(e, op, x[0], ty),
        Prim::Concat(op) => node("concat", x, &[("axis", op.axis.into()), ("interleave", false.into())]),
        Prim::Pad(op) => raise_movement::pad(e, op, x, ty),
        Prim::Gather(op) => node("gather", x, &[("axis", op.axis.into())]),
        Prim::GatherNd(_) => node("gather_nd", x, &[]),
        Prim::Scatter(op) => {
            node("scatter_nd", x, &[("mode", if op.combine.is_some() { "add" } else { "update" }.into())])
        }
        Prim::Reduce(Reduce { kind, axes }) => {
            node(reduction_name(*kind), x, &[("axes", axes.clone().into()), ("keep_dims", true.into())])
        }
        Prim::ArgReduce(op) => {
            let name = if op.largest { "reduce_argmax" } else { "reduce_argmin" };
            node(name, x, &[("axis", op.axis.into()), ("keep_dims", true.into())])
        }
        Prim::CumSum(op) => node(
            "cumsum",
            x,
            &[("axis", op.axis.into()), ("exclusive", op.exclusive.into()), ("reverse", op.reverse.into())],
        ),
        Prim::Softmax(op) if op.log => raise_layers::log_softmax(e, x[0], ty),
        Prim::Softmax(_) => node("softmax", x, &[("axis", Attr::Int(-1))]),
        Prim::LayerNorm(op) => node("layer_norm", x, &[("axes", Attr::Int(-1)), ("epsilon", op.epsilon.0.into())]),
        Prim::MatMul(op) => activated(e, op.activation.unary(), raise_layers::matmul(e, x, ty)?),
        Prim::Conv(op) => activated(e, op.activation.unary(), raise_layers::conv(e, op, x, ty)?),
        Prim::ConvTranspose(op) => raise_layers::conv_transpose(e, op, x, ty),
        Prim::Pool(op) => raise_layers::pool(e, op, x[0], ty),
        Prim::Resize(op) => raise_layers::resize(e, op, x[0], ty),
        Prim::Random(op) => random(e, op, ty),
        Prim::Lookup(_) => unsupported!("an ML Program has no tables of text"),
        // An opaque value has only a type, and legalizing has replaced the next three. The emitter handles the three
        // after those itself, and `raise_many` the rest.
        Prim::Opaque(_)
        | Prim::Quantize(_)
        | Prim::Dequantize(_)
        | Prim::DepthToSpace(_)
        | Prim::Const(_)
        | Prim::Sizes(_)
        | Prim::Bind(_)
        | Prim::If(_)
        | Prim::While(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Suppress(_)
        | Prim::Fourier(_)
        | Prim::Fused(_)
        | transformer_prims!() => unsupported!("Core ML has no such op"),
    }
}

fn activated(e: &Emitter, activation: Option<Unary>, x: ValueId) -> Result<ValueId> {
    activation.map_or(Ok(x), |op| unary(e, op, x, &e.ty(x)))
}

fn unary(e: &Emitter, op: Unary, x: ValueId, ty: &Type) -> Result<ValueId> {
    let node = |name: &str| e.node(name, &[x], &[], ty);
    let with = |name: &str, parameter: &str, value: Attr| e.node(name, &[x], &[(parameter, value)], ty);
    Ok(match op {
        Unary::Abs => node("abs"),
        Unary::Neg => {
            e.node("mul", &[x, e.scalar(if ty.dtype.is_float() { ty.dtype } else { DType::I32 }, -1.0)?], &[], ty)
        }
        Unary::Sign => node("sign"),
        Unary::Not => node("logical_not"),
        Unary::Sqrt => node("sqrt"),
        Unary::Rsqrt => with("rsqrt", "epsilon", Attr::Float(0.0)),
        Unary::Exp => node("exp"),
        Unary::Log => with("log", "epsilon", Attr::Float(0.0)),
        Unary::Sin => node("sin"),
        Unary::Cos => node("cos"),
        Unary::Atan => node("atan"),
        Unary::Tanh => node("tanh"),
        Unary::Sigmoid => node("sigmoid"),
        Unary::Erf => node("erf"),
        Unary::Floor => node("floor"),
        Unary::Ceil => node("ceil"),
        Unary::Round => node("round"),
        Unary::Relu => node("relu"),
        Unary::Relu6 => node("relu6"),
        Unary::LeakyRelu(alpha) => with("leaky_relu", "alpha", alpha.0.into()),
        Unary::Elu => with("elu", "alpha", Attr::Float(1.0)),
        Unary::Gelu => with("gelu", "mode", "EXACT".into()),
        Unary::GeluTanh => with("gelu", "mode", "TANH_APPROXIMATION".into()),
        // Legalizing has replaced it by a product with a hard sigmoid.
        Unary::HardSwish => unsupported!("Core ML has no hard swish"),
    })
}

fn binary_name(op: Binary, result: DType) -> Result<&'static str> {
    Ok(match op {
        Binary::Add => "add",
        Binary::Sub => "sub",
        Binary::Mul => "mul",
        Binary::Div if result.is_float() => "real_div",
        // After legalizing, only sizes are divided toward zero, and those are not negative.
        Binary::Div | Binary::FloorDiv => "floor_div",
        Binary::Pow => "pow",
        Binary::Max => "maximum",
        Binary::Min => "minimum",
        Binary::And => "logical_and",
        Binary::Or => "logical_or",
        Binary::Equal => "equal",
        Binary::Less => "less",
        Binary::LessEqual => "less_equal",
        Binary::FloorMod | Binary::PRelu | Binary::BitAnd | Binary::BitOr | Binary::BitXor => {
            unsupported!("Core ML has no such op")
        }
    })
}

fn reduction_name(kind: Reduction) -> &'static str {
    match kind {
        Reduction::Sum => "reduce_sum",
        Reduction::Mean => "reduce_mean",
        Reduction::Prod => "reduce_prod",
        Reduction::Max => "reduce_max",
        Reduction::Min => "reduce_min",
    }
}

/// Two operands that broadcast. One of them may go without the leading axes that were only added for that.
fn broadcasting(e: &Emitter, operands: &[ValueId]) -> Result<Vec<ValueId>> {
    let mut operands = operands.to_vec();
    for position in [1, 0] {
        if let Some(bare) = without_leading_ones(e, operands[position])? {
            operands[position] = bare;
            break;
        }
    }
    Ok(operands)
}

fn without_leading_ones(e: &Emitter, x: ValueId) -> Result<Option<ValueId>> {
    if e.as_constant(x).is_some_and(|constant| constant.count() == 1) {
        return e.reshape(x, vec![]).map(Some);
    }
    let reshape = e.producer(x).filter(|node| matches!(node.op.as_str(), "reshape" | "expand_dims"));
    let dims = e.ty(x).dims;
    let only_gains_ones = |source: &ValueId| {
        dims.strip_suffix(&e.ty(*source).dims[..]).is_some_and(|leading| leading.iter().all(|size| size.is(1)))
    };
    Ok(reshape.and_then(|node| node.inputs[0]).filter(only_gains_ones))
}

/// All integers are held as `int32`, so a cast to a shorter type wraps around by arithmetic.
fn cast(e: &Emitter, mut x: ValueId, ty: &Type) -> Result<ValueId> {
    let from = e.ty(x).dtype;
    let (lowest, highest) = ty.dtype.range();
    if from.is_integer() && is_short_integer(ty.dtype) && (from.range().0 < lowest || from.range().1 > highest) {
        let wide = Type::new(DType::I32, ty.dims.clone());
        let with_number =
            |name: &str, x: ValueId, number: f64| Ok(e.node(name, &[x, e.scalar(DType::I32, number)?], &[], &wide));
        let count = highest - lowest + 1.0;
        let above_lowest: Result<ValueId> = if lowest == 0.0 { Ok(x) } else { with_number("sub", x, lowest) };
        let excess = with_number("mul", with_number("floor_div", above_lowest?, count)?, count)?;
        x = e.node("sub", &[x, excess], &[], &wide);
    }
    Ok(e.node("cast", &[x], &[], ty))
}

fn random(e: &Emitter, op: &Random, ty: &Type) -> Result<ValueId> {
    let [name, first, second] =
        if op.normal { ["random_normal", "mean", "stddev"] } else { ["random_uniform", "low", "high"] };
    let attrs = [(first, Attr::Float(0.0)), (second, Attr::Float(1.0)), ("seed", Attr::Int(-1))];
    let dims = if op.dims.is_empty() { vec![Dim::ONE] } else { op.dims.clone() };
    e.reshape(e.node(name, &[e.sizes(&dims)?], &attrs, &ty.with_dims(dims)), ty.dims.clone())
}
