//! Which results of a node share memory with its operands, and which operands it writes to.
//!
//! <https://docs.pytorch.org/docs/stable/tensor_view.html>

use tensorlathe_format::source::{Attr, Graph, Node};

use crate::arguments::{IN_PLACE, OVERLOAD};
use crate::layout::Layout;
use crate::lower_views;

/// The op of the nodes that carry a change from a view to its base. Such a node has the arguments of the view, the
/// view's new elements as `src`, and these attributes.
pub const WRITE_BACK: &str = "write_back";
/// The view's op.
pub const VIEW: &str = "view";
/// Which of the view's results was changed, and how many it has.
pub const PART: &str = "_part";
pub const PART_COUNT: &str = "_part_count";
/// Whether the change cannot be followed, so that the node is refused.
pub const IS_OBSCURE: &str = "_is_obscure";

/// Ops that give their operand itself.
const IDENTITIES: &str = "alias detach lift lift_fresh positive requires_grad pin_memory";
/// Ops that give their operand itself if it already has the type and the layout that they ask for.
const CONVERSIONS: &str = "to type_as contiguous _autocast_to_full_precision _autocast_to_reduced_precision";
/// Ops that give a real tensor itself.
const ON_COMPLEX: &str = "real conj _conj conj_physical resolve_conj resolve_neg";
/// Views that also conjugate a complex tensor.
const ADJOINTS: &str = "mH adjoint matrix_H";
/// Ops that give their operand itself outside training.
const DROPOUTS: &str = "dropout feature_dropout alpha_dropout feature_alpha_dropout";
/// Ops that give a view if the strides allow one, and otherwise a copy.
const RESHAPES: &str = "reshape reshape_as flatten ravel";
/// Views that a change is carried to, but not back from.
const ONE_WAY_VIEWS: &str = "imag view_as_real view_as_complex _neg_view";
/// Ops whose result may be a view of their only operand, or may reach memory around it.
const OBSCURE: &str = "as_strided resize resize_as einsum cartesian_prod";
/// Ops each of whose results is a view of the operand at its position.
const PARALLEL_VIEWS: &str = "atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid";

/// How a result shares memory with an operand.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// It has the same elements in the same places.
    Same,
    /// The node makes it from the operand again.
    View,
    /// It may share memory in some way that is not followed.
    Obscure,
}

fn is_among(ops: &str, op: &str) -> bool {
    ops.split_whitespace().any(|listed| listed == op)
}

/// The entry of a table of rules that names `op`.
pub fn named<T: Copy>(table: &[(&str, T)], op: &str) -> Option<T> {
    table.iter().find(|(ops, _)| is_among(ops, op)).map(|&(_, rule)| rule)
}

fn is_view(op: &str) -> bool {
    let has_rule = named(lower_views::RULES, op).is_some() || named(lower_views::MULTI_RULES, op).is_some();
    (has_rule && !op.ends_with("_copy")) || is_among(ONE_WAY_VIEWS, op)
}

fn is_set(node: &Node, flag: &str) -> bool {
    node.attr(flag) == Some(&Attr::Bool(true))
}

/// The position of the operand that the node's result `part` shares memory with, and how it does.
pub fn shared_operand(graph: &Graph, node: &Node, part: usize) -> Option<(usize, Sharing)> {
    let op = node.op.as_str();
    let position = if is_among(PARALLEL_VIEWS, op) { part } else { 0 };
    let operand = &graph[(*node.inputs.get(position)?)?].stored;
    let result = &graph[node.outputs[part]].stored;
    let layouts = || Layout::of_operand(node).zip(Layout::of_result(node));
    let sharing = if is_among(IDENTITIES, op) {
        Sharing::Same
    } else if is_among(CONVERSIONS, op) {
        if operand.dtype != result.dtype || is_set(node, "copy") {
            return None;
        }
        let keeps_layout = op != "contiguous" && node.attr("memory_format").is_none();
        match layouts() {
            _ if keeps_layout => Sharing::Same,
            Some((before, after)) => before.has_strides_of(&after).then_some(Sharing::Same)?,
            None => Sharing::Obscure,
        }
    } else if is_among(ON_COMPLEX, op) {
        if operand.dtype?.complex_part().is_none() { Sharing::Same } else { Sharing::Obscure }
    } else if is_among(DROPOUTS, op) {
        let drops_none = !is_set(node, "train") || node.attr("p") == Some(&Attr::Double(0.0));
        drops_none.then_some(Sharing::Same)?
    } else if is_among(RESHAPES, op) {
        match layouts() {
            // `ravel` makes its operand contiguous first.
            Some((before, _)) if op == "ravel" => before.dense_order()?.is_sorted().then_some(Sharing::View)?,
            Some((before, after)) => before.can_be_viewed_as(&after.sizes).then_some(Sharing::View)?,
            None => Sharing::Obscure,
        }
    } else if is_view(op) {
        let is_reinterpreted = op == "view" && operand.dtype != result.dtype;
        let is_conjugated = is_among(ADJOINTS, op) && operand.dtype?.complex_part().is_some();
        if is_reinterpreted || is_conjugated { Sharing::Obscure } else { Sharing::View }
    } else if op == "sum_to_size" {
        (operand.shape == result.shape).then_some(Sharing::Same)?
    } else if is_among(PARALLEL_VIEWS, op) {
        if operand.shape == result.shape && op != "meshgrid" { Sharing::Same } else { Sharing::Obscure }
    } else {
        let has_one_operand = !matches!(op, "einsum" | "cartesian_prod") || node.inputs.len() == 1;
        (is_among(OBSCURE, op) && has_one_operand).then_some(Sharing::Obscure)?
    };
    Some((position, sharing))
}

/// Whether the node writes elements to its first operand. `squeeze_` and its kin only change how those are viewed.
pub fn writes_to_self(node: &Node) -> bool {
    let op = node.op.as_str();
    is_set(node, IN_PLACE) && !is_view(op) && !is_among(IDENTITIES, op) && !is_among(OBSCURE, op)
}

/// Whether the node is an `out=` variant, whose last operands are the tensors that its results are written to.
pub fn writes_to_last_operands(node: &Node) -> bool {
    let overload = node.attr(OVERLOAD).and_then(Attr::as_text).unwrap_or_default();
    let names_destination = |word: &str| matches!(word, "out" | "output" | "values" | "max" | "min");
    overload.split('_').any(names_destination) && node.inputs.len() >= node.outputs.len()
}
