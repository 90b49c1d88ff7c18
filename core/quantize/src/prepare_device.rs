//! Folds further arithmetic into weights, for a device's profile. There each op costs memory or a partition, and each
//! rounds its result.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Binary, Prim};
use tensorlathe_ir::{Dim, Graph, Node, Result, ValueId};
use tensorlathe_passes::rewrite;

/// Attention's projections are followed by a bias and then by a factor, and a round folds one of them.
const ROUNDS: usize = 2;

#[inline(never)]
pub fn with_fewer_ops(graph: &Graph) -> Result<Graph> {
    (0..ROUNDS).try_fold(graph.clone(), |graph, _| {
        let use_counts = graph.use_counts();
        rewrite(&graph, |r, node, operands| {
            let (&Prim::Binary(op @ (Binary::Add | Binary::Mul)), &[left, right]) = (&node.op, operands) else {
                return Ok(None);
            };
            let position = usize::from(r.as_constant(left).is_some());
            let [x, constant] = if position == 0 { [left, right] } else { [right, left] };
            if r.as_constant(constant).is_none() || r.dims(x) != graph.ty(node.results[0]).dims {
                return Ok(None);
            }
            match Product::before(r, x, sole_producers(&graph, &use_counts, node.operands[position]).count()) {
                Some(product) if op == Binary::Mul => product.times(r, constant),
                Some(product) => product.plus(r, constant, &r.dims(x)),
                None => Ok(None),
            }
        })
    })
}

/// The nodes that lead to a value by their first operands, for as long as nothing else reads their results.
fn sole_producers<'a>(graph: &'a Graph, use_counts: &'a [usize], value: ValueId) -> impl Iterator<Item = &'a Node> {
    let sole_producer = move |value: ValueId| graph.producer(value).filter(|_| use_counts[value.index()] == 1);
    let earlier = move |node: &&'a Node| if is_move(&node.op) { sole_producer(node.operands[0]) } else { None };
    std::iter::successors(sole_producer(value), earlier)
}

fn is_move(op: &Prim) -> bool {
    matches!(op, Prim::Reshape(_) | Prim::Transpose(_))
}

/// A convolution or a dense layer with plain weights, and the moves that follow it.
struct Product {
    op: Prim,
    operands: Vec<ValueId>,
    /// From the last to the first.
    moves: Vec<Prim>,
}

impl Product {
    /// The one that gives `x` in at most so many ops.
    fn before(b: &Builder, mut x: ValueId, most_ops: usize) -> Option<Self> {
        let mut moves = vec![];
        for _ in 0..most_ops {
            let (op, operands) = b.producer(x)?;
            if !is_move(&op) {
                let is_plain = |&parameter: &ValueId| b.as_constant(parameter).is_some_and(|it| !it.is_encoded());
                let is_layer =
                    matches!(op, Prim::Conv(_)) || (matches!(op, Prim::MatMul(_)) && b.rank(operands[1]) == 2);
                return (is_layer && operands[1..].iter().all(is_plain)).then_some(Self { op, operands, moves });
            }
            moves.push(op);
            x = operands[0];
        }
        None
    }

    fn activation(&mut self) -> Option<&mut Activation> {
        match &mut self.op {
            Prim::Conv(conv) => Some(&mut conv.activation),
            Prim::MatMul(matmul) => Some(&mut matmul.activation),
            _ => None,
        }
    }

    /// With one positive factor. A hard sigmoid, `relu6(x) / 6`, becomes `min(relu(x / 6), 1)`, and rounding to a range
    /// that ends at 1 then does that minimum.
    fn times(mut self, b: &Builder, factor: ValueId) -> Result<Option<ValueId>> {
        let Some(factor) = b.splat(factor).filter(|factor| (1e-6..1e6).contains(factor)) else { return Ok(None) };
        let mut limit = None;
        if let Some(activation @ Activation::Relu6) = self.activation() {
            *activation = Activation::Relu;
            limit = Some(6.0 * factor);
        }
        for parameter in &mut self.operands[1..] {
            *parameter = b.mul(*parameter, factor)?;
        }
        let product = b.emit(self.op, &self.operands)?;
        moved(b, limit.map_or(Ok(product), |limit| b.min(product, limit))?, self.moves).map(Some)
    }

    /// With a term that is added after a dense layer's channels have been split into the last axes of `dims`.
    fn plus(mut self, b: &Builder, term: ValueId, dims: &[Dim]) -> Result<Option<ValueId>> {
        let is_linear = matches!(&self.op, Prim::MatMul(matmul) if matmul.activation == Activation::None);
        if !is_linear || !matches!(self.moves[..], [Prim::Reshape(_)]) {
            return Ok(None);
        }
        let channels = b.dims(self.operands[1]).remove(1);
        let Some(first) = (0..dims.len()).rfind(|&axis| Dim::product(&dims[axis..]) == channels) else {
            return Ok(None);
        };
        if !b.dims(term)[..first].iter().all(|size| size.is(1)) {
            return Ok(None);
        }
        let of_one_row = [&vec![Dim::ONE; first][..], &dims[first..]].concat();
        let mut bias = b.flatten(b.broadcast_to(term, of_one_row)?)?;
        if let Some(earlier_bias) = self.operands.drain(2..).next() {
            bias = b.add(earlier_bias, bias)?;
        }
        if b.as_constant(bias).is_none() {
            return Ok(None);
        }
        self.operands.push(bias);
        moved(b, b.emit(self.op, &self.operands)?, self.moves).map(Some)
    }
}

fn moved(b: &Builder, x: ValueId, moves: Vec<Prim>) -> Result<ValueId> {
    moves.into_iter().rev().try_fold(x, |x, op| b.emit(op, &[x]))
}
