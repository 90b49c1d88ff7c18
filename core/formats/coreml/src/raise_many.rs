//! Raises the primitives that have regions, several results, or a result whose length depends on data.

use tensorlathe_format::plain_prims;
use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::prim::{Concat, Fused, Prim, Slice, SliceAxis};
use tensorlathe_ir::{DType, Dim, Result, Type};
use tensorlathe_passes::{FusedOp, Rewriter};

use crate::raise::check_types;

/// The attribute that lists a node's regions. It is in no file.
pub const REGIONS: &str = "regions";
/// An LSTM's first operands are its input, its first output and its first cell. Then come three for each gate.
const LSTM_WEIGHTS: usize = 3;

pub fn regions_of(node: &Node) -> Vec<usize> {
    let listed = node.attr(REGIONS).and_then(Attr::as_list).unwrap_or_default();
    listed.iter().filter_map(Attr::as_int).map(|position| position as usize).collect()
}

/// Core ML's GRU is not PyTorch's, so nothing confirms it, and a GRU stays a loop.
pub fn takes(r: &Rewriter, (op, operands): &FusedOp) -> bool {
    matches!(op, Fused::Lstm { cell_clip } if cell_clip.0 == 0.0)
        && r.dtype(operands[0]) == DType::F32
        && operands[LSTM_WEIGHTS..].iter().all(|&weights| r.as_constant(weights).is_some())
}

/// A branch and a loop take all that their regions use as inputs here. In the file, the regions see those by name.
pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    check_types(e, x, types)?;
    let inputs = || x.iter().copied().map(Some).collect();
    match op {
        Prim::NonZero(_) => Ok(e.node_with_results("non_zero", inputs(), &[], types)),
        Prim::TopK(op) => top_k(e, &op.k, x[0], types),
        Prim::If(op) => {
            let regions = vec![e.region(&op.branches[0].0)?, e.region(&op.branches[1].0)?];
            Ok(e.node_with_results("cond", inputs(), &[(REGIONS, regions.into())], types))
        }
        Prim::While(op) => {
            // Whether to go on is carried like any other value.
            let carried = [&[e.ty(x[0])], types].concat();
            let attrs = [(REGIONS, vec![e.region(&op.body.0)?].into())];
            Ok(e.node_with_results("while_loop", inputs(), &attrs, &carried).split_off(1))
        }
        Prim::Fused(Fused::Lstm { .. }) => lstm(e, x, types),
        Prim::Suppress(_) | Prim::Unique(_) | Prim::Fourier(_) | Prim::Fused(_) => {
            unsupported!("Core ML has no such op")
        }
        plain_prims!() => bail!("{} is not raised as an op with several results", op.name()),
    }
}

/// Core ML's `topk` takes a constant count. Otherwise all elements are sorted.
fn top_k(e: &Emitter, k: &Dim, x: ValueId, types: &[Type]) -> Result<Vec<ValueId>> {
    if types[0].dtype == DType::Bool {
        unsupported!("Core ML cannot sort bool");
    }
    let attrs = [("axis", Attr::Int(-1)), ("ascending", false.into())];
    if let Some(k) = k.known() {
        return Ok(e.node_with_results("topk", vec![Some(x), Some(e.scalar(DType::I32, k as f64)?)], &attrs, types));
    }
    let order = e.node("argsort", &[x], &attrs, &Type::new(DType::I32, e.ty(x).dims));
    let positions = e.emit(Slice { axes: types[1].dims.iter().map(SliceAxis::whole).collect() }, &[order])?;
    Ok(vec![e.node("gather_along_axis", &[x, positions], &attrs[..1], &types[0]), positions])
}

fn lstm(e: &Emitter, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    // Core ML has the output gate before the candidate.
    const GATES: [usize; 4] = [0, 1, 3, 2];
    let (states, weights) = x.split_at(LSTM_WEIGHTS);
    let mut inputs: Vec<Option<ValueId>> = states.iter().copied().map(Some).collect();
    for kind in 0..3 {
        inputs.push(Some(e.emit(Concat { axis: 0 }, &GATES.map(|gate| weights[3 * gate + kind]))?));
    }
    let attrs = [
        ("direction", "forward".into()),
        ("output_sequence", true.into()),
        ("recurrent_activation", "sigmoid".into()),
        ("cell_activation", "tanh".into()),
        ("activation", "tanh".into()),
    ];
    Ok(e.node_with_results("lstm", inputs, &attrs, types))
}
