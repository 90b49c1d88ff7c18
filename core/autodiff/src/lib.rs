//! Reverse-mode differentiation of primitives. Where a function has a kink or a tie, the gradient is TensorFlow's.
//!
//! It works inside a [`Builder`], on nodes that are already there. Two kinds of marker guide it, and [`unmarked`] takes
//! them out afterwards: see `build/markers.rs`.

#[macro_use]
extern crate tensorlathe_ir;

mod control;
mod elementwise;
mod movement;
mod reductions;
mod windows;

use std::collections::{HashMap, HashSet};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Fused, Prim, Reduction};
use tensorlathe_ir::{Dim, Graph, Mark, Node, Result, ValueId};
use tensorlathe_passes as passes;

/// For each operand, its gradient. `None` is zero.
type Gradients = Vec<Option<ValueId>>;

/// The gradients of `wrt`, given those of some results. Only the nodes since `mark` are looked at.
pub fn backward(b: &Builder, mark: Mark, seeds: &[(ValueId, ValueId)], wrt: &[ValueId]) -> Result<Vec<ValueId>> {
    let origin = b.origin();
    let nodes = b.needed_since(mark, &seeds.iter().map(|own| own.0).collect::<Vec<_>>());
    let varying = varying(b, &nodes, wrt);
    let mut sums = HashMap::new();
    let add = |sums: &mut HashMap<ValueId, ValueId>, value: ValueId, part: ValueId| {
        let part = b.reshape(part, b.dims(value))?;
        let sum = sums.get(&value).map_or(Ok(part), |&sum| b.add(sum, part))?;
        Ok::<_, tensorlathe_ir::Error>(_ = sums.insert(value, sum))
    };
    for &(value, seed) in seeds.iter().filter(|own| varying.contains(&own.0)) {
        add(&mut sums, value, seed)?;
    }
    for node in nodes.iter().rev() {
        let given: Gradients = node.results.iter().map(|value| sums.get(value).copied()).collect();
        let wanted: Vec<bool> = node.operands.iter().map(|value| varying.contains(value)).collect();
        if given.iter().all(Option::is_none) || !wanted.contains(&true) {
            continue;
        }
        b.set_origin(node.origin.clone());
        let step = Step { b, x: &node.operands, results: &node.results, given: &given, wanted: &wanted };
        let done = step.rule(&node.op).and_then(|parts| {
            let parts = node.operands.iter().zip(parts).filter(|own| varying.contains(own.0));
            parts.filter_map(|(&value, part)| Some((value, part?))).try_for_each(|own| add(&mut sums, own.0, own.1))
        });
        done.map_err(|error| error.at_node(&node.origin))?;
    }
    b.set_origin(origin);
    wrt.iter().map(|&value| sums.get(&value).map_or_else(|| zeros(b, value), |&sum| Ok(sum))).collect()
}

/// The values that depend on `wrt`. Integers count from where floats are quantized, so that gradients pass through.
fn varying(b: &Builder, nodes: &[Node], wrt: &[ValueId]) -> HashSet<ValueId> {
    let mut found: HashSet<ValueId> = wrt.iter().copied().collect();
    for node in nodes {
        let is_stop = matches!(node.op, Prim::Fused(Fused::Slopes));
        let sources = node.operands.iter().skip(usize::from(is_stop)).filter(|own| found.contains(own));
        let dtypes: Vec<_> = sources.map(|&own| b.dtype(own)).collect();
        let carries = |&&own: &&ValueId| {
            b.dtype(own).is_float() || matches!(node.op, Prim::Quantize(_)) || dtypes.iter().any(|own| !own.is_float())
        };
        found.extend(node.results.iter().filter(|own| !dtypes.is_empty() && carries(own)));
    }
    found
}

/// The graph without markers.
pub fn unmarked(graph: &Graph) -> Result<Graph> {
    let is_marker = |node: &Node| matches!(node.op, Prim::Fused(Fused::Watch(_) | Fused::Slopes));
    passes::everywhere(graph, &|own| passes::rewrite(own, |_, node, x| Ok(is_marker(node).then(|| x[0]))))
}

/// The gradients of the `wanted` among `args`, for a function that is built anew on them.
pub fn through(
    b: &Builder,
    args: &[ValueId],
    wanted: &[bool],
    given: &[Option<ValueId>],
    function: &dyn Fn(&[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Gradients> {
    let mark = b.mark();
    let watch = |(&own, &is_wanted): (&ValueId, &bool)| if is_wanted { b.watch(own) } else { Ok(own) };
    let args = args.iter().zip(wanted).map(watch).collect::<Result<Vec<_>>>()?;
    let seeds: Vec<_> = function(&args)?.into_iter().zip(given).filter_map(|(own, &seed)| Some((own, seed?))).collect();
    let wrt: Vec<ValueId> = args.iter().zip(wanted).filter(|own| *own.1).map(|own| *own.0).collect();
    let mut found = backward(b, mark, &seeds, &wrt)?.into_iter();
    Ok(wanted.iter().map(|&is_wanted| is_wanted.then(|| found.next())?).collect())
}

fn zeros(b: &Builder, like: ValueId) -> Result<ValueId> {
    b.filled(b.dtype(like), 0.0, b.dims(like))
}

/// Splits an axis into `[parts, length]`, and adds the parts up.
fn folded(b: &Builder, g: ValueId, axis: usize, parts: Dim, length: &Dim) -> Result<ValueId> {
    let dims = b.dims(g);
    let split = vec![Dim::product(&dims[..axis]), parts, length * Dim::product(&dims[axis + 1..])];
    let sum = b.reduce(Reduction::Sum, b.reshape(g, split)?, &[1], true)?;
    b.reshape(sum, [&dims[..axis], std::slice::from_ref(length), &dims[axis + 1..]].concat())
}

/// Sums over the axes along which a tensor of `dims` was broadcast. A free size may turn out to be 1.
fn unbroadcast(b: &Builder, g: ValueId, dims: &[Dim]) -> Result<ValueId> {
    let ones: Vec<i64> = (0..dims.len()).filter(|&axis| dims[axis].is(1)).map(|axis| axis as i64).collect();
    let mut g = b.reduce(Reduction::Sum, g, &ones, true)?;
    for (axis, (own, wide)) in dims.iter().zip(b.dims(g)).enumerate() {
        if own.known().is_none() && *own != wide {
            g = folded(b, g, axis, wide / own.greatest(1), own)?;
        }
    }
    Ok(g)
}

/// One node on the way back.
struct Step<'a> {
    b: &'a Builder,
    x: &'a [ValueId],
    results: &'a [ValueId],
    /// The results' gradients.
    given: &'a [Option<ValueId>],
    /// Which operands need a gradient.
    wanted: &'a [bool],
}

impl std::ops::Deref for Step<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.b
    }
}

impl Step<'_> {
    fn rule(&self, op: &Prim) -> Result<Gradients> {
        let x = self.x;
        let y = self.results[0];
        let g = match op {
            Prim::If(op) => return control::branch(self, op),
            Prim::While(op) => return control::repeat(self, op),
            Prim::Fourier(_) => return self.fourier(),
            _ => self.given[0].ok_or_else(|| invalid!("its first result has no gradient"))?,
        };
        let first = |gradient: Result<ValueId>| Ok(vec![Some(gradient?)]);
        match op {
            Prim::Fused(Fused::Watch(_)) | Prim::Dequantize(_) if !self.wanted[1..].contains(&true) => first(Ok(g)),
            Prim::Quantize(op) if !self.wanted[1..].contains(&true) => first(elementwise::quantize(self, op, g)),
            Prim::Reshape(_) => first(Ok(g)),
            Prim::Transpose(op) => first(self.transpose(g, &tensorlathe_ir::prim::inverse(&op.perm))),
            Prim::Broadcast(_) => first(unbroadcast(self, g, &self.dims(x[0]))),
            Prim::Slice(op) => first(movement::slice(self, op, g)),
            Prim::Concat(op) => movement::concat(self, op.axis, g),
            Prim::Pad(op) => movement::pad(self, op, g),
            Prim::Tile(op) => first(movement::tile(self, op, g)),
            Prim::Gather(op) => first(movement::gather(self, op, g)),
            Prim::GatherNd(_) => first(movement::gather_nd(self, g)),
            Prim::DepthToSpace(op) => {
                first(self.emit(tensorlathe_ir::prim::DepthToSpace { inverse: !op.inverse, ..*op }, &[g]))
            }
            _ if x.iter().zip(self.wanted).any(|(&own, &is_wanted)| is_wanted && !self.dtype(own).is_float()) => {
                unsupported!("arithmetic on quantized integers has no gradient")
            }
            Prim::Fused(Fused::Slopes) => self.broadcasting(|at| (at % 2 == 1).then(|| self.mul(g, x[at + 1]))),
            Prim::Cast(_) => first(self.cast(g, self.dtype(x[0]))),
            Prim::Unary(op) => Ok(vec![elementwise::unary(self, *op, x[0], y, g)?]),
            Prim::Binary(op) => self.broadcasting(|at| elementwise::binary(self, *op, at, g).transpose()),
            Prim::Select(_) => self
                .broadcasting(|at| Some(if at == 1 { self.select(x[0], g, 0.0) } else { self.select(x[0], 0.0, g) })),
            Prim::Reduce(op) => first(reductions::reduce(self, op, g)),
            Prim::CumSum(op) => first(self.emit(tensorlathe_ir::prim::CumSum { reverse: !op.reverse, ..*op }, &[g])),
            Prim::Softmax(op) => first(reductions::softmax(self, op.log, g)),
            Prim::LayerNorm(op) => self.through(&|x| passes::decompose::layer_norm(self, x, op.epsilon.0)),
            Prim::TopK(_) => first(movement::top_k(self, g)),
            Prim::Scatter(op) => reductions::scatter(self, op, g),
            Prim::MatMul(op) => reductions::matmul(self, elementwise::activated(self, op.activation, g)?),
            Prim::Conv(op) => windows::conv(self, op, elementwise::activated(self, op.activation, g)?),
            Prim::ConvTranspose(op) => windows::conv_transpose(self, op, g),
            Prim::Pool(op) => windows::pool(self, op, g),
            Prim::Resize(op) => self.through(&|x| passes::decompose::resize_by_gathering(self, op, x[0])),
            _ => unsupported!("{} has no gradient", op.name()),
        }
    }

    /// The transform's matrix is symmetric, so its adjoint is the transform with the opposite sign.
    fn fourier(&self) -> Result<Gradients> {
        let last = self.rank(self.x[0]) - 1;
        let length = self.dims(self.x[0]).remove(last);
        let seed = |part: usize| {
            let seed = self.given[part].map_or_else(|| zeros(self, self.results[part]), Ok)?;
            self.fit(seed, last, &length)
        };
        let parts = self.backward((seed(0)?, Some(seed(1)?)), &|spectrum| self.forward(spectrum, false))?;
        self.each(|part| Some(Ok(parts[part])))
    }

    /// Asks for the gradient of each operand that needs one.
    fn each(&self, gradient: impl Fn(usize) -> Option<Result<ValueId>>) -> Result<Gradients> {
        (0..self.x.len()).map(|at| self.wanted[at].then(|| gradient(at)).flatten().transpose()).collect()
    }

    /// The same, where each has the result's shape.
    fn broadcasting(&self, gradient: impl Fn(usize) -> Option<Result<ValueId>>) -> Result<Gradients> {
        self.each(|at| Some(gradient(at)?.and_then(|own| unbroadcast(self, own, &self.dims(self.x[at])))))
    }

    /// Differentiates another spelling of the op.
    fn through(&self, spelling: &dyn Fn(&[ValueId]) -> Result<ValueId>) -> Result<Gradients> {
        through(self, self.x, self.wanted, self.given, &|x| Ok(vec![spelling(x)?]))
    }
}
