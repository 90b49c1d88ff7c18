//! The steps from a graph of primitives to a graph of TFLite's builtin ops.

use std::borrow::Cow;

use tensorlathe_format::Profile;
use tensorlathe_format::raise::{self as raising, Raised, RaisingRules, Storage, edge_cases};
use tensorlathe_ir::prim::{Layout, NanOrder, Prim, Unary};
use tensorlathe_ir::{DType, Graph, Node, Result};
use tensorlathe_passes::lists::Collecting;
use tensorlathe_passes::{FusedOp, Pipeline, Rewriter, any_node, fft, layers, quantized, widen};

use crate::legalize::legalize;
use crate::legalize_cache::CacheWrites;
use crate::raise_lstm::LstmState;
use crate::target_kernels::can_dequantize;
use crate::{
    legalize_doubles, legalize_hybrid, legalize_profile, legalize_suppression, legalize_tables, raise_hash_tables,
    raise_in_place, raise_integer, raise_integer_lstm, raise_lean, raise_lstm, raise_many, raise_ops, raise_state,
    raise_weights,
};

/// Lends TFLite's rules to `work`. They cannot be returned, since they borrow closures.
///
/// Unless the graph `is_final`, the quantizer gets it next.
fn with_rules<T>(pipeline: &Pipeline, is_final: bool, work: impl FnOnce(&RaisingRules) -> Result<T>) -> Result<T> {
    work(&RaisingRules {
        layout: Layout::ChannelsLast,
        pipeline,
        takes: &|r, fused, uses_cell| takes(r, fused, uses_cell, pipeline, is_final),
        transformer_ops: &CacheWrites,
        takes_fourier: &|op, parts| {
            let [real] = parts else { return false };
            op.onesided && real.dtype == DType::F32 && fft::is_power_of_two(real)
        },
        collecting: Collecting::InBlocks { carries_empty_tensors: false },
        legalize: &|r, op, operands, result| {
            // The quantizer would round each step of its polynomial.
            if pipeline.profile.is_some() && !is_final && *op == Prim::Unary(Unary::Erf) {
                return Ok(None);
            }
            if let Some(profile) = pipeline.profile
                && let Some(suited) = legalize_profile::legalize(r, op, operands, result, profile, is_final)?
            {
                return Ok(Some(suited));
            }
            legalize(r, op, operands, result)
        },
        raise: &raise_ops::raise,
        raise_many: if pipeline.keeps_lstm_state {
            |e, op, x, types| raise_many::raise(e, op, x, types, LstmState::Kept)
        } else {
            |e, op, x, types| raise_many::raise(e, op, x, types, LstmState::Reset)
        },
        quantizes: &|r, operands| {
            let Some(quantization) = r.quantization_of(operands) else { return false };
            quantization.is_single() && can_dequantize(&quantization)
        },
        convolves_integers: false,
        storage: Storage {
            decode: &raise_weights::decode,
            casts_from: &|packing| pipeline.keeps_quantization && raise_weights::casts_from(packing),
            folds_on_loading: false,
        },
        finish: &|raised| {
            raise_integer::fuse(raised, pipeline)?;
            if pipeline.profile.is_some_and(Profile::is_microcontroller) {
                raise_lean::trim(raised)?;
            }
            Ok(())
        },
        size_dtype: DType::I32,
        shape_op: |e, x, ty| e.node("SHAPE", &[x], &[("out_type", DType::I32.into())], ty),
        copy: |e, x| Ok(e.node("RESHAPE", &[x, e.reshape_target(e.ty(x).dims)?], &[], &e.ty(x))),
    })
}

/// Whether a loop is to become a fused op: for the quantizer to make integer ops of, or to be written as it is.
fn takes(r: &Rewriter, fused: &FusedOp, uses_cell: bool, pipeline: &Pipeline, is_final: bool) -> Result<bool> {
    if !is_final && pipeline.profile.is_some_and(Profile::is_microcontroller) {
        return Ok(raise_lstm::suits_quantizer(r, fused));
    }
    // TFLite Micro would keep a record of each op of an unrolled layer in its arena.
    let wants_lstm = pipeline.keeps_lstm_state || pipeline.profile == Some(Profile::Micro);
    Ok(wants_lstm && raise_lstm::takes(r, fused, uses_cell)?)
}

/// The graph in the primitives that TFLite has ops for.
pub fn legalized(graph: &Graph, pipeline: &Pipeline) -> Result<Graph> {
    let (legalized, _) =
        with_rules(pipeline, false, |rules| raising::legalized(&*for_profile(graph, rules, false)?, rules))?;
    Ok(legalized)
}

/// The graph in TFLite's builtin ops, ready to be written.
pub fn raise(graph: &Graph, pipeline: &Pipeline) -> Result<Raised> {
    let graph = &*edge_cases::for_nan_order(graph, NanOrder::Unspecified)?;
    let prepared = prepared(graph, pipeline)?;
    let mut raised = with_rules(pipeline, true, |rules| raising::raise(&*for_profile(&prepared, rules, true)?, rules))?;
    raise_in_place::guard(&mut raised)?;
    raise_integer_lstm::add_intermediates(&mut raised)?;
    raise_hash_tables::fill(&mut raised);
    raise_state::keep_inside(&mut raised, &graph.states)?;
    Ok(raised)
}

/// Runs the rewrites that take more than a look at one op, and so are no part of `legalize`.
fn prepared<'a>(graph: &'a Graph, pipeline: &Pipeline) -> Result<Cow<'a, Graph>> {
    let mut graph = Cow::Borrowed(graph);
    if widen::has_halves(&graph) {
        // Once they are widened, rounded constants no longer mark a layer.
        if pipeline.optimizes {
            graph = Cow::Owned(pipeline.run("recognize", &graph, layers::everywhere)?);
        }
        graph = Cow::Owned(pipeline.run("decompose", &graph, widen::run)?);
    }
    if pipeline.optimizes && pipeline.keeps_quantization && any_node(&graph, &legalize_hybrid::rounds_dynamically) {
        graph = Cow::Owned(pipeline.run("native", &graph, legalize_hybrid::pin_ranges)?);
    }
    if any_node(&graph, &gives_doubles) {
        graph = Cow::Owned(pipeline.run("decompose", &graph, legalize_doubles::emulate)?);
    }
    if any_node(&graph, &|_, node| matches!(node.op, Prim::Suppress(_))) {
        graph = Cow::Owned(pipeline.run("decompose", &graph, legalize_suppression::prepare)?);
    }
    if pipeline.profile == Some(Profile::Micro) && quantized::is_quantized(&graph) {
        graph = Cow::Owned(pipeline.run("tables", &graph, legalize_tables::tabulate)?);
    }
    Ok(graph)
}

/// Runs a profile's rewrites of the whole graph. Types change only once it `is_final`, since samples have the source's.
fn for_profile<'a>(graph: &'a Graph, rules: &RaisingRules, is_final: bool) -> Result<Cow<'a, Graph>> {
    match rules.pipeline.profile {
        Some(profile) => legalize_profile::prepare(graph, rules, profile, is_final),
        None => Ok(Cow::Borrowed(graph)),
    }
}

fn gives_doubles(graph: &Graph, node: &Node) -> bool {
    node.results.iter().any(|&value| graph.ty(value).dtype == DType::F64)
}
