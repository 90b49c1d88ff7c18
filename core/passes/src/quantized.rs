//! Readies a quantized graph for a target. No pass here changes which integers the source's runtime computes.
//!
//! A quantized op is a float op between `Dequantize` and `Quantize`, with coded constants for weights. Every other
//! pass treats it as the float op that it is.

use tensorlathe_builder::quantized_form;
use tensorlathe_ir::prim::{Dequantize, Interpolation, PadMode, Pooling, Prim, Quantize, Reduction};
use tensorlathe_ir::{Constant, DType, Graph, Node, Quantization, Result, StoredForm, ValueId};

use crate::{Rewriter, decompose, rewrite, rewrite_all, trained};

/// Whether the graph, or a region in it, has a node for which `holds` does.
pub fn has(graph: &Graph, holds: &dyn Fn(&Graph, &Node) -> bool) -> bool {
    graph.nodes().iter().any(|node| holds(graph, node) || node.op.regions().iter().any(|own| has(own, holds)))
}

pub fn is_quantized(graph: &Graph) -> bool {
    has(graph, &|_, node| match &node.op {
        Prim::Const(constant) => constant.stored_form().is_some(),
        op => matches!(op, Prim::Quantize(_) | Prim::Dequantize(_)),
    })
}

/// Makes a product of integers that is then cast a product of dequantized values, and looks rows up before they are
/// dequantized.
pub fn normalize(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match &node.op {
        Prim::Cast(cast) if cast.to == DType::F32 && r.dtype(operands[0]) == DType::I32 => {
            let Some((op @ (Prim::MatMul(_) | Prim::Conv(_)), factors)) = r.producer(operands[0]) else {
                return Ok(None);
            };
            let float = |&x: &ValueId| match r.producer(x)? {
                (Prim::Const(constant), _) => constant.stored_form().and(r.cast(x, DType::F32).ok()),
                (Prim::Cast(_), from) => matches!(r.producer(from[0])?.0, Prim::Dequantize(_)).then(|| from[0]),
                _ => None,
            };
            factors.iter().map(float).collect::<Option<Vec<_>>>().map(|floats| r.emit(op, &floats)).transpose()
        }
        Prim::Gather(_) => lookup(r, &node.op, operands),
        // LiteRT joins narrow integers only if they share a grid, and these have none of their own.
        Prim::Concat(_) if matches!(r.dtype(operands[0]), DType::I8 | DType::U8 | DType::I16) => {
            let dtype = r.dtype(operands[0]);
            decompose::widened(r, &node.op, operands, dtype, DType::I32, dtype).map(Some)
        }
        _ => Ok(None),
    })
}

fn lookup(r: &Rewriter, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let stored_form = r.as_constant(operands[0]).and_then(|table| table.stored_form().cloned());
    let Some(StoredForm { values, quantization: Some(quantization), .. }) =
        stored_form.filter(|_| r.dtype(operands[0]) == DType::F32)
    else {
        return Ok(None);
    };
    let rows = |table: Constant| r.emit(op.clone(), &[r.constant(table), operands[1]]);
    match () {
        () if quantization.bits() > 8 => Ok(None),
        () if quantization.is_single() => r.dequantize(rows(values)?, &quantization).map(Some),
        () if matches!(op, Prim::Gather(own) if own.axis == 0)
            && quantization.axis == 0
            && quantization.zeros.iter().all(|&zero| zero == quantization.zeros[0]) =>
        {
            let [scales, _] = quantization.tensors(values.shape().len())?;
            let steps =
                r.dequantize(rows(values)?, &Quantization::single(quantization.dtype, 1.0, quantization.zeros[0]))?;
            r.mul(steps, rows(scales.into())?).map(Some)
        }
        () => Ok(None),
    }
}

fn weights_of<'a>(graph: &'a Graph, node: &Node) -> Option<(&'a Constant, &'a Quantization)> {
    let is_linear = matches!(node.op, Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_));
    let weights = graph.constant(*node.operands.get(1).filter(|_| is_linear)?)?;
    Some((weights, weights.stored_form()?.quantization.as_ref()?))
}

/// Stores `int8` weights as `uint8`. On x86 without VNNI, ONNX Runtime's sums with `int8` weights saturate.
pub fn unsigned_weights(graph: &Graph) -> Result<Graph> {
    rewrite_all(graph, |r, node, operands| {
        let Some((weights, quantization)) = weights_of(graph, node) else { return Ok(None) };
        let Some(quantization) = quantization.in_dtype(DType::U8) else { return Ok(None) };
        let is_hybrid = weights.stored_form().is_some_and(|own| own.is_hybrid);
        let weights = r.stored_form(StoredForm { is_hybrid, ..quantized_form(weights, quantization)? })?;
        r.emit_all(node.op.clone(), &[&[operands[0], weights], &operands[2..]].concat()).map(Some)
    })
}

/// The share by which `tilted_pools` changes a scale. It is above the error of a sum, and far below a step in 255.
const TILT: f32 = 1e-5;

/// For a `Quantize` after an average pooling: the grid of the pooling's input, and its own.
fn pooled_quantizations(r: &Rewriter, node: &Node, operands: &[ValueId]) -> Option<[Quantization; 2]> {
    let (Prim::Pool(pool), x) = r.producer(*operands.first()?)? else { return None };
    let is_rounded = node.op == Quantize { bits: 8 }.into() && pool.kind != Pooling::Max;
    let given = r.quantization_under(x[0]).filter(|_| is_rounded)?;
    let own = r.quantization_of(operands)?;
    ((given.dtype, &given.zeros) == (own.dtype, &own.zeros)).then_some([given, own])
}

/// The mean of an even number of integers often lies halfway between two. LiteRT rounds it away from the integer 0,
/// and ONNX to even. A slightly different scale tips it LiteRT's way, for the values on one side of the zero point.
pub fn tilted_pools(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        let Some([given, _]) = pooled_quantizations(r, node, operands).filter(|own| own[0] == own[1]) else {
            return Ok(None);
        };
        let factor = if given.zeros[0] <= -64 { 1.0 + TILT } else { 1.0 - TILT };
        r.quantize(operands[0], &Quantization { scales: vec![given.scales[0] * factor], ..given }).map(Some)
    })
}

/// Undoes `tilted_pools`, also where the tilted grid has been handed on.
pub fn level_pools(graph: &Graph) -> Result<Graph> {
    let tilts = std::cell::RefCell::new(Vec::new());
    rewrite(graph, |r, node, operands| {
        let is_tilted = |[given, own]: &[Quantization; 2]| (own.scales[0] / given.scales[0] - 1.0).abs() < 2.0 * TILT;
        tilts.borrow_mut().extend(pooled_quantizations(r, node, operands).filter(is_tilted));
        let is_pair =
            matches!(node.op, Prim::Quantize(Quantize { bits: 8 }) | Prim::Dequantize(Dequantize { bits: 8 }));
        let own = is_pair.then(|| r.quantization_of(operands)).flatten();
        match (&node.op, tilts.borrow().iter().find(|pair| Some(&pair[1]) == own.as_ref())) {
            (Prim::Quantize(_), Some([level, _])) => r.quantize(operands[0], level).map(Some),
            (_, Some([level, _])) => r.dequantize(operands[0], level).map(Some),
            _ => Ok(None),
        }
    })
}

/// Computes in `int8` what is quantized as `uint8`, unless some weights only suit TFLite's `uint8` kernels.
pub fn signed(graph: &Graph) -> Result<Graph> {
    let is_old = |graph: &Graph, node: &Node| {
        weights_of(graph, node).is_some_and(|(_, quantization)| {
            quantization.dtype == DType::U8 && quantization.is_single() && quantization.zeros != [128]
        })
    };
    if has(graph, &is_old) {
        return Ok(graph.clone());
    }
    rewrite(graph, |r, node, operands| {
        let (Prim::Quantize(Quantize { bits: 8 }) | Prim::Dequantize(Dequantize { bits: 8 })) = node.op else {
            return Ok(None);
        };
        let quantization = r
            .quantization_of(operands)
            .filter(|quantization| quantization.dtype == DType::U8 && quantization.is_single());
        let Some((signed, quantization)) =
            quantization.and_then(|quantization| Some((quantization.in_dtype(DType::I8)?, quantization)))
        else {
            return Ok(None);
        };
        Ok(Some(match (&node.op, r.producer(operands[0])) {
            (Prim::Quantize(_), _) => r.quantize(r.rounded(operands[0], &signed)?, &quantization)?,
            (_, Some((Prim::Quantize(_), inner))) if inner[1..] == operands[1..] => r.rounded(inner[0], &signed)?,
            _ => r.rounded(r.dequantize(operands[0], &quantization)?, &signed)?,
        }))
    })
}

/// Whether an op's result is some of its first operand's elements, and maybe zeros. `fill` is a pad's value.
pub fn only_moves(op: &Prim, fill: Option<f64>) -> bool {
    use Prim::*;
    match op {
        Pad(op) => op.mode != PadMode::Constant || fill == Some(0.0),
        Pool(op) => op.kind == Pooling::Max,
        Reduce(op) => matches!(op.kind, Reduction::Max | Reduction::Min),
        Resize(op) => matches!(op.interpolation, Interpolation::Nearest(_)),
        _ => matches!(op, Reshape(_) | Transpose(_) | Slice(_) | DepthToSpace(_) | Gather(_) | Tile(_) | Broadcast(_)),
    }
}

fn moves(r: &Rewriter, op: &Prim, operands: &[ValueId]) -> bool {
    only_moves(op, operands.get(1).and_then(|&fill| r.splat(fill))) && r.as_constant(operands[0]).is_none()
}

/// Quantizes the ops that only move elements next to a quantized one. Layouts and decompositions add such ops.
/// Once its input has a grid, a layer also gets room for its bias.
pub fn spread(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match &node.op {
        Prim::Quantize(op) => {
            let quantization = r
                .quantization_of(operands)
                .filter(|quantization| quantization.is_single() && quantization.bits() == op.bits && op.bits <= 16);
            let Some(quantization) = quantization else { return Ok(None) };
            let mut x = operands[0];
            let mut chain = vec![];
            while let Some((op, operands)) = r.sole_producer(x).filter(|(op, own)| moves(r, op, own)) {
                x = operands[0];
                chain.push((op, operands));
            }
            for (op, operands) in chain.into_iter().rev() {
                x = r.emit(op, &[&[r.rounded(x, &quantization)?], &operands[1..]].concat())?;
            }
            r.quantize(x, &quantization).map(Some)
        }
        op @ (Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_)) => trained::with_room_for_bias(r, op, operands),
        op if moves(r, op, operands) => r
            .quantization_under(operands[0])
            .map(|quantization| r.rounded(r.emit(op.clone(), operands)?, &quantization))
            .transpose(),
        _ => Ok(None),
    })
}

/// Replaces a `Quantize` or a `Dequantize` that has fewer bits than its type, or that the target lacks.
pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], is_native: bool) -> Result<Option<ValueId>> {
    let dtype = r.dtype(operands[2]);
    let parameters = [operands[1], operands[2]];
    let bits = 8 * dtype.size();
    Ok(Some(match op {
        _ if !is_native => r.spelled_out(op, operands)?,
        Prim::Dequantize(own) if own.bits < bits => r.emit(Dequantize { bits }, operands)?,
        Prim::Quantize(own) if own.bits < bits => {
            let (low, high) = own.bounds(dtype);
            let [scale, zero] = parameters;
            let rounded = r.rounded_by(operands[0], parameters, bits, false)?;
            let raised = r.rounded_by(r.max(rounded, r.real(low, scale, zero)?)?, parameters, bits, false)?;
            r.emit(Quantize { bits }, &[r.min(raised, r.real(high, scale, zero)?)?, scale, zero])?
        }
        _ => return Ok(None),
    }))
}
