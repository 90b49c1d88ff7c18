//! Raises primitives to ONNX ops, for opset 13 and later.

use tensorlathe_format::raise::{self as raising, Emitter, Raised, RaisingRules, Storage, edge_cases};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    ArgReduce, Binary, Broadcast, CumSum, Layout, NanOrder, Pad, PadMode, Prim, Random, Reduce, Reduction, Scatter,
    Slice, SliceAxis,
};
use tensorlathe_ir::{DType, Dim, Graph, Result, Type};
use tensorlathe_passes::lists::Collecting;
use tensorlathe_passes::{Pipeline, fft};

use crate::codes::code_of;
use crate::legalize::legalize;
use crate::legalize_transformer::Opset;
use crate::raise_blocks::WeightForms;
use crate::raise_elementwise::{activate, binary, unary};
use crate::raise_reshape::reshape;
use crate::raise_spatial::{conv, conv_transpose, pool, resize};
use crate::{raise_fused, raise_many, raise_prelu, raise_quantized, raise_tables};

/// Runs `work` with the rules for this opset.
fn with_rules<T>(forms: &WeightForms, pipeline: &Pipeline, work: impl FnOnce(&RaisingRules) -> Result<T>) -> Result<T> {
    let opset = forms.opset;
    work(&RaisingRules {
        layout: Layout::ChannelsFirst,
        pipeline,
        takes: &|_, (op, _), _| Ok(raise_fused::takes(op)),
        transformer_ops: &Opset(opset),
        // At other lengths ONNX Runtime's `DFT` is inexact: by 0.4% at 16,000.
        takes_fourier: &|_, parts| opset >= 17 && fft::is_power_of_two(parts[0]),
        collecting: Collecting::Stacked,
        legalize: &|r, op, operands, result| legalize(r, op, operands, result, opset),
        raise: &|e, op, operands, result| raise_op(e, op, operands, result, forms),
        raise_many: raise_many::raise,
        quantizes: &|r, operands| raise_quantized::is_native(r, operands, opset),
        convolves_integers: false,
        storage: Storage {
            decode: &|e, constant| forms.decode(e, constant),
            casts_from: &|packing| forms.has_type(packing),
            folds_on_loading: true,
        },
        finish: &|raised| raise_quantized::decode_constants(raised, opset),
        size_dtype: DType::I64,
        shape_op: |e, x, ty| e.node("Shape", &[x], &[], ty),
        copy: |e, x| Ok(e.node("Identity", &[x], &[], &e.ty(x))),
    })
}

/// The graph in the primitives that this opset takes.
pub fn legalized(graph: &Graph, opset: i64, pipeline: &Pipeline) -> Result<Graph> {
    let (legal, _refusals) =
        with_rules(&WeightForms::new(opset, None), pipeline, |rules| raising::legalized(graph, rules))?;
    Ok(legal)
}

/// The graph in the ops of this opset.
pub fn raise(graph: &Graph, forms: &WeightForms, pipeline: &Pipeline) -> Result<Raised> {
    let graph = edge_cases::for_nan_order(graph, NanOrder::Unordered)?;
    let mut raised = with_rules(forms, pipeline, |rules| raising::raise(&graph, rules))?;
    raise_many::HOISTING.share_weights(&mut raised);
    Ok(raised)
}

/// Raises a legal primitive with the operands `x`, whose one result has the type `ty`.
fn raise_op(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type, forms: &WeightForms) -> Result<ValueId> {
    let opset = forms.opset;
    let node = |name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)]| Ok(e.node(name, inputs, attrs, ty));
    match op {
        Prim::Iota(op) => iota(e, &op.length, ty),
        Prim::Unary(op) => unary(e, *op, x[0], ty),
        Prim::Binary(Binary::PRelu) if !forms.keeps_prelu => match raise_prelu::spelled_out(e, x[0], x[1], ty)? {
            Some(spelled_out) => Ok(spelled_out),
            None => binary(e, Binary::PRelu, x[0], x[1], ty),
        },
        Prim::Binary(op) => binary(e, *op, x[0], x[1], ty),
        Prim::Select(_) => node("Where", x, &[]),
        Prim::Cast(op) => node("Cast", x, &[("to", i64::from(code_of(op.to)).into())]),
        Prim::Quantize(_) => raise_quantized::linear(e, "QuantizeLinear", x, ty),
        Prim::Dequantize(_) => raise_quantized::linear(e, "DequantizeLinear", x, ty),
        Prim::Reshape(_) => reshape(e, x[0], ty, opset),
        Prim::Transpose(op) => node("Transpose", x, &[("perm", op.perm.clone().into())]),
        Prim::Broadcast(op) => expand(e, op, x[0], ty),
        Prim::Slice(op) => slice(e, op, x[0], ty),
        Prim::Concat(op) => node("Concat", x, &[("axis", op.axis.into())]),
        Prim::Pad(op) => pad(e, op, x, ty),
        Prim::Tile(op) => node("Tile", &[x[0], e.sizes(&op.repeats)?], &[]),
        Prim::Gather(op) => {
            let indices = if e.ty(x[1]).dtype == DType::I32 { x[1] } else { e.cast(x[1], DType::I64)? };
            if op.axis == 0
                && let Some(rows) = forms.look_up(e, x[0], indices, ty)?
            {
                return Ok(rows);
            }
            node("Gather", &[x[0], indices], &[("axis", op.axis.into())])
        }
        Prim::GatherNd(_) => node("GatherND", &[x[0], e.cast(x[1], DType::I64)?], &[]),
        Prim::Lookup(_) => raise_tables::look_up(e, x[0], x[1], ty),
        Prim::DepthToSpace(op) => {
            let name = if op.inverse { "SpaceToDepth" } else { "DepthToSpace" };
            node(name, x, &[("blocksize", op.block.into())])
        }
        Prim::Reduce(op) => reduce(e, op, x[0], ty, opset),
        Prim::ArgReduce(op) => arg_reduce(e, op, x[0], ty),
        Prim::CumSum(op) => cumsum(e, op, x[0], ty),
        Prim::Softmax(op) => node(if op.log { "LogSoftmax" } else { "Softmax" }, x, &[("axis", Attr::Int(-1))]),
        Prim::LayerNorm(op) => node("LayerNormalization", x, &[("epsilon", op.epsilon.0.into())]),
        Prim::MatMul(op) => activate(e, op.activation, matmul(e, x, ty, forms)?),
        Prim::Conv(op) => activate(e, op.activation, conv(e, op, x, ty)?),
        Prim::ConvTranspose(op) => conv_transpose(e, op, x, ty),
        Prim::Pool(op) => Ok(pool(e, op, x[0], ty)),
        Prim::Resize(op) => resize(e, op, x[0], ty),
        Prim::Scatter(op) => scatter(e, op, x, ty),
        Prim::Random(op) => random(e, op, ty),
        // An opaque value has only a type. The emitter handles the next three itself, and `raise_many` the rest.
        Prim::Opaque(_)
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
        | transformer_prims!() => unsupported!("ONNX has no such op"),
    }
}

fn iota(e: &Emitter, length: &Dim, ty: &Type) -> Result<ValueId> {
    let start = e.scalar(DType::I64, 0.0)?;
    let limit = e.scalar_size(length)?;
    let step = e.scalar(DType::I64, 1.0)?;
    let range = e.node("Range", &[start, limit, step], &[], &Type::new(DType::I64, ty.dims.clone()));
    e.cast(range, ty.dtype)
}

/// An axis that keeps its size is given as 1, so that the size need not be computed.
fn expand(e: &Emitter, op: &Broadcast, x: ValueId, ty: &Type) -> Result<ValueId> {
    let sizes = op.dims.iter().zip(e.ty(x).dims);
    let shape: Vec<Dim> = sizes.map(|(to, from)| if *to == from { Dim::ONE } else { to.clone() }).collect();
    Ok(e.node("Expand", &[x, e.sizes(&shape)?], &[], ty))
}

/// Only the axes that are cut are named.
fn slice(e: &Emitter, op: &Slice, x: ValueId, ty: &Type) -> Result<ValueId> {
    let dims = e.ty(x).dims;
    let axes: Vec<usize> = (0..dims.len()).filter(|&axis| op.axes[axis] != SliceAxis::whole(&dims[axis])).collect();
    let (starts, ends): (Vec<Dim>, Vec<Dim>) =
        axes.iter().map(|&axis| op.axes[axis].python_bounds(&dims[axis])).unzip();
    let steps = e.ints(axes.iter().map(|&axis| op.axes[axis].step))?;
    Ok(e.node("Slice", &[x, e.sizes(&starts)?, e.sizes(&ends)?, e.axes(&axes)?, steps], &[], ty))
}

fn pad(e: &Emitter, op: &Pad, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let mode = match op.mode {
        PadMode::Constant => "constant",
        PadMode::Reflect => "reflect",
        PadMode::Edge => "edge",
        PadMode::Wrap => "wrap",
        // Legalizing has replaced it by copies.
        PadMode::Symmetric => unsupported!("ONNX has no symmetric padding"),
    };
    let (befores, afters): (Vec<Dim>, Vec<Dim>) = op.pads.iter().cloned().unzip();
    let mut inputs = x.to_vec();
    inputs.insert(1, e.sizes(&[befores, afters].concat())?);
    Ok(e.node("Pad", &inputs, &[("mode", mode.into())], ty))
}

fn reduce(e: &Emitter, op: &Reduce, x: ValueId, ty: &Type, opset: i64) -> Result<ValueId> {
    let name = match op.kind {
        Reduction::Sum => "ReduceSum",
        Reduction::Mean => "ReduceMean",
        Reduction::Prod => "ReduceProd",
        Reduction::Max => "ReduceMax",
        Reduction::Min => "ReduceMin",
    };
    let keep_dims = ("keepdims", Attr::Int(1));
    // The axes became an input in opset 13 for the sum, and in opset 18 for the others.
    if opset >= 18 || op.kind == Reduction::Sum {
        Ok(e.node(name, &[x, e.axes(&op.axes)?], &[keep_dims], ty))
    } else {
        Ok(e.node(name, &[x], &[("axes", op.axes.clone().into()), keep_dims], ty))
    }
}

fn arg_reduce(e: &Emitter, op: &ArgReduce, x: ValueId, ty: &Type) -> Result<ValueId> {
    let name = if op.largest { "ArgMax" } else { "ArgMin" };
    let attrs = [("axis", op.axis.into()), ("keepdims", Attr::Int(1))];
    let indices = e.node(name, &[x], &attrs, &Type::new(DType::I64, ty.dims.clone()));
    e.cast(indices, ty.dtype)
}

fn cumsum(e: &Emitter, op: &CumSum, x: ValueId, ty: &Type) -> Result<ValueId> {
    let axis = e.scalar(DType::I64, op.axis as f64)?;
    let attrs = [("exclusive", op.exclusive.into()), ("reverse", op.reverse.into())];
    Ok(e.node("CumSum", &[x, axis], &attrs, ty))
}

/// A product and its bias. `Gemm` does both, but only for matrices.
fn matmul(e: &Emitter, x: &[ValueId], ty: &Type, forms: &WeightForms) -> Result<ValueId> {
    if let Some(product) = forms.product(e, x, ty)? {
        return Ok(product);
    }
    let bias = x.get(2);
    let product = match raise_quantized::hybrid_product(e, x[0], x[1], ty)? {
        Some(product) => product,
        None => {
            let weights = forms.weights_for_floats(e, x[0], x[1])?;
            if let Some(&bias) = bias.filter(|_| ty.rank() == 2) {
                return Ok(e.node("Gemm", &[x[0], weights, bias], &[], ty));
            }
            e.node("MatMul", &[x[0], weights], &[], ty)
        }
    };
    match bias {
        Some(&bias) => Ok(e.node("Add", &[product, bias], &[], ty)),
        None => Ok(product),
    }
}

fn scatter(e: &Emitter, op: &Scatter, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let mut attrs = Vec::new();
    if let Some(combine) = op.combine {
        let reduction = match combine {
            Reduction::Sum => "add",
            Reduction::Prod => "mul",
            Reduction::Max => "max",
            Reduction::Min => "min",
            Reduction::Mean => unsupported!("ONNX has no scatter that takes a mean"),
        };
        attrs.push(("reduction", reduction.into()));
    }
    Ok(e.node("ScatterND", &[x[0], e.cast(x[1], DType::I64)?, x[2]], &attrs, ty))
}

/// The plain random ops take their shape as an attribute, so the shape comes by way of a tensor of zeros.
fn random(e: &Emitter, op: &Random, ty: &Type) -> Result<ValueId> {
    let zeros = e.node("ConstantOfShape", &[e.sizes(&op.dims)?], &[], ty);
    let name = if op.normal { "RandomNormalLike" } else { "RandomUniformLike" };
    Ok(e.node(name, &[zeros], &[], ty))
}
