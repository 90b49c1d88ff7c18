//! Raises primitives to a target's own ops. What is the same for every target is here: the walk, the names, and
//! the ops that compute size expressions at run time.

pub mod edge_cases;
mod hoist;
mod names;
mod sizes;
mod stored_forms;
mod tied;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorlathe_builder::{Builder, is_never_negative};
use tensorlathe_ir::prim::{Layout, Prim};
use tensorlathe_ir::{self as ir, Constant, DType, Dim, Error, Result, Symbol, Tensor, Type};
use tensorlathe_passes::lists::{self, Collecting};
use tensorlathe_passes::{self as passes, Pipeline, Rewriter, fft, quantized};

use crate::source::{Attr, Graph, Node, Port, Stored, ValueId};

pub use hoist::Hoisting;
pub use names::without_count;
pub use sizes::inferable_axis;

/// Gives a replacement for an op that the target cannot take as it is. `Type` is the op's result's.
pub type Legalize<'a> = &'a dyn Fn(&Rewriter, &Prim, &[ir::ValueId], &Type) -> Result<Option<ir::ValueId>>;

/// Emits the target's ops for a legal primitive.
pub type Raise<'a> = &'a dyn Fn(&Emitter, &Prim, &[ValueId], &Type) -> Result<ValueId>;

/// The same for an op that has regions, several results, or a result whose length depends on data.
pub type RaiseMany = fn(&Emitter, &Prim, &[ValueId], &[Type]) -> Result<Vec<ValueId>>;

pub struct RaisingRules<'a> {
    pub layout: Layout,
    pub pipeline: &'a Pipeline,
    /// Which fused ops the target has.
    pub takes: passes::native::Takes<'a>,
    pub takes_fourier: passes::fft::TakesFourier<'a>,
    pub collecting: Collecting,
    pub legalize: Legalize<'a>,
    pub raise: Raise<'a>,
    pub raise_many: RaiseMany,
    /// Whether the target has a `Quantize` or a `Dequantize` for these operands.
    pub quantizes: &'a dyn Fn(&Rewriter, &[ir::ValueId]) -> bool,
    pub convolves_integers: bool,
    /// Gives quantized ops and coded constants the target's form.
    pub finish: &'a dyn Fn(&mut Raised) -> Result<()>,
    /// The element type of shapes.
    pub size_dtype: DType,
    /// The op that gives a tensor's shape.
    pub shape_op: fn(&Emitter, ValueId, &Type) -> ValueId,
    /// Gives a tensor a second name.
    pub copy: fn(&Emitter, ValueId) -> Result<ValueId>,
}

/// A graph in a target's ops, with each value's exact type. Every value has a name of its own.
pub struct Raised {
    pub graph: Graph,
    pub types: Vec<Type>,
    /// The regions, which attributes of the nodes refer to by position.
    pub regions: Vec<Raised>,
}

pub struct Emitter<'a> {
    target: &'a RaisingRules<'a>,
    state: RefCell<Emitted>,
}

#[derive(Default)]
struct Emitted {
    graph: Graph,
    types: Vec<Type>,
    regions: Vec<Raised>,
    origin: Arc<str>,
    producers: HashMap<ValueId, usize>,
    /// Values whose only user is still to come.
    single_use: HashSet<ValueId>,
    constants: HashMap<Constant, ValueId>,
    /// Where each symbol's value can be had: an element of a vector, or the size of a tensor's axis.
    symbols: HashMap<Symbol, sizes::Origin>,
    sizes: HashMap<Vec<Dim>, ValueId>,
    shapes: HashMap<ValueId, ValueId>,
    /// For a size that would take several ops to compute, a tensor that has an axis of that size.
    holders: HashMap<Dim, ValueId>,
    /// The symbols of data that has passed a `max` with 0.
    floored: HashSet<Symbol>,
    /// The `int32` values that `int64` ones were cast from.
    widened: HashMap<ValueId, ValueId>,
}

/// A decomposition may itself need decomposing, but never this often.
const LEGALIZE_ROUNDS: usize = 8;

/// An op's name, its origin, and why the target cannot take it.
type Refusals = Vec<(&'static str, Arc<str>, Error)>;

pub fn raise(graph: &ir::Graph, target: &RaisingRules) -> Result<Raised> {
    let (graph, refusals) = in_target_ops(graph, target, true)?;
    Emitter { target, state: RefCell::default() }.emit_graph(&graph, refusals)
}

/// The graph in primitives that the target takes as they are, but for those that it refuses and those in regions.
/// Lists and Fourier transforms are left whole, since quantization does not look into them.
pub fn legalized(graph: &ir::Graph, target: &RaisingRules) -> Result<(ir::Graph, Refusals)> {
    in_target_ops(graph, target, false)
}

/// `is_final` says that the graph is raised next.
fn in_target_ops(graph: &ir::Graph, target: &RaisingRules, is_final: bool) -> Result<(ir::Graph, Refusals)> {
    let pipeline = target.pipeline;
    let is_quantized = quantized::is_quantized(graph);
    let mut owned = is_quantized.then(|| quantized::normalize(graph)).transpose()?;
    if pipeline.optimizes {
        owned = Some(pipeline.run("recognize", owned.as_ref().unwrap_or(graph), passes::layers::everywhere)?);
        let native = |graph: &ir::Graph| passes::native::run(graph, target.takes);
        owned = Some(pipeline.run("native", owned.as_ref().unwrap_or(graph), native)?);
    }
    if is_final && pipeline.optimizes && lists::has_loop(owned.as_ref().unwrap_or(graph)) {
        let collect = |graph: &ir::Graph| lists::run(graph, target.collecting);
        owned = Some(pipeline.run("lists", owned.as_ref().unwrap_or(graph), collect)?);
    }
    let fails_on_empty = target.collecting == Collecting::InBlocks { carries_empty_tensors: false };
    if is_final && fails_on_empty && lists::has_loop(owned.as_ref().unwrap_or(graph)) {
        owned = Some(pipeline.run("lists", owned.as_ref().unwrap_or(graph), lists::carry_no_empty_tensors)?);
    }
    if is_final && fft::has_transform(owned.as_ref().unwrap_or(graph)) {
        let spell_out = |graph: &ir::Graph| fft::run(graph, target.takes_fourier);
        owned = Some(pipeline.run("fft", owned.as_ref().unwrap_or(graph), spell_out)?);
    }
    let mut graph = pipeline.simplify(owned.as_ref().unwrap_or(graph), target.layout)?;
    for _ in 0..LEGALIZE_ROUNDS {
        let changed = std::cell::Cell::new(false);
        let refusals = RefCell::new(Refusals::new());
        let rule = |r: &Rewriter, node: &ir::Node, operands: &[ir::ValueId]| {
            let Some(&result) = node.results.first().filter(|_| !operands.is_empty() && !is_many(&node.op)) else {
                return Ok(None);
            };
            let replaced = match &node.op {
                op @ (Prim::Quantize(_) | Prim::Dequantize(_)) => {
                    quantized::legalize(r, op, operands, pipeline.keeps_quantization && (target.quantizes)(r, operands))
                }
                Prim::Conv(_) if !graph.ty(result).dtype.is_float() && !target.convolves_integers => {
                    Err(Error::unsupported("a convolution whose result stays an integer cannot be converted"))
                }
                op => (target.legalize)(r, op, operands, graph.ty(result)),
            };
            let replaced =
                replaced.map_err(|error| refusals.borrow_mut().push((node.op.name(), node.origin.clone(), error)));
            changed.set(changed.get() || matches!(replaced, Ok(Some(_))));
            Ok(replaced.ok().flatten())
        };
        graph = pipeline.run("decompose", &graph, |graph| passes::rewrite(graph, rule))?;
        if !changed.get() {
            graph = passes::clean(&graph)?;
            return Ok((if is_quantized { quantized::spread(&graph)? } else { graph }, refusals.into_inner()));
        }
    }
    bail!("the target's rules do not settle on this graph")
}

fn is_many(op: &Prim) -> bool {
    matches!(
        op,
        Prim::If(_)
            | Prim::While(_)
            | Prim::NonZero(_)
            | Prim::TopK(_)
            | Prim::Unique(_)
            | Prim::Suppress(_)
            | Prim::Fourier(_)
            | Prim::Fused(_)
    )
}

impl Emitter<'_> {
    fn emit_graph(self, graph: &ir::Graph, mut refusals: Refusals) -> Result<Raised> {
        let uses = graph.use_counts();
        let mut raised = HashMap::new();
        let mut inputs = Vec::new();
        for port in &graph.inputs {
            let value = self.value(graph.ty(port.value));
            self.define_sizes_of(value);
            raised.insert(port.value, value);
            inputs.push(Port { name: port.name.clone(), value });
        }
        let abbreviations = sizes::Abbreviations::of(graph);
        for node in graph.live_nodes() {
            self.state.borrow_mut().origin = node.origin.clone();
            let operands: Vec<ValueId> = node.operands.iter().map(|value| raised[value]).collect();
            let first_new = self.state.borrow().types.len();
            let types = graph.types(&node.results);
            let emitted = match abbreviations.are_all_that_changes(graph, node) {
                true => Ok(vec![self.retyped(operands[0], types[0])]),
                false => self.emit_node(&node.op, &operands, &types),
            };
            let values = emitted.unwrap_or_else(|error| {
                if !refusals.iter().any(|(_, origin, _)| *origin == node.origin) {
                    refusals.push((node.op.name(), node.origin.clone(), error));
                }
                types.iter().map(|ty| self.value(ty)).collect()
            });
            for (&result, value) in node.results.iter().zip(values) {
                self.define_sizes_of(value);
                let mut state = self.state.borrow_mut();
                let is_own = value.0 >= first_new || state.single_use.remove(&value);
                if uses[result.index()] == 1 && is_own && !node.operands.is_empty() {
                    state.single_use.insert(value);
                }
                raised.insert(result, value);
            }
            // A size may be read from the operand later on, so no other op may change it.
            if let Prim::Bind(bind) = &node.op {
                let state = &mut *self.state.borrow_mut();
                state.single_use.remove(&operands[0]);
                let is_data = graph.producer(node.operands[0]).is_some_and(|giver| !giver.operands.is_empty());
                let is_narrowed = graph.ty(node.operands[0]).dtype.size() > self.target.size_dtype.size();
                if is_data && !is_narrowed && is_never_negative(graph, node.operands[0]) {
                    state.floored.extend(bind.symbols.iter().cloned());
                }
            }
        }
        if let Some(error) =
            tensorlathe_ir::refusal::summarize(refusals.iter().map(|(op, origin, error)| (*op, &**origin, error)))
        {
            return Err(error);
        }
        let mut outputs: Vec<Port> = Vec::new();
        for port in &graph.outputs {
            let value = raised[&port.value];
            let is_its_input = inputs.iter().any(|input| input.value == value && input.name == port.name);
            let is_taken =
                !self.state.borrow().producers.contains_key(&value) || outputs.iter().any(|other| other.value == value);
            let value = if is_taken && !is_its_input { (self.target.copy)(&self, value)? } else { value };
            outputs.push(Port { name: port.name.clone(), value });
        }
        self.share_tied_weights(&outputs)?;
        let is_quantized = quantized::is_quantized(graph);
        let Emitted { graph, types, regions, .. } = self.state.into_inner();
        let mut raised = Raised { graph: Graph { inputs, outputs, ..graph }, types, regions };
        if self.target.pipeline.keeps_quantization && is_quantized {
            (self.target.finish)(&mut raised)?;
        }
        Ok(Raised { graph: names::named(raised.graph), ..raised })
    }

    fn emit_node(&self, op: &Prim, operands: &[ValueId], types: &[&Type]) -> Result<Vec<ValueId>> {
        match op {
            Prim::Bind(bind) => {
                self.define_elements(&bind.symbols, operands[0]);
                Ok(vec![])
            }
            _ if is_many(op) => {
                (self.target.raise_many)(self, op, operands, &types.iter().copied().cloned().collect::<Vec<_>>())
            }
            _ => Ok(vec![self.emit_typed(op, operands, types[0])?]),
        }
    }

    /// Raises a region, and gives its position among this graph's.
    pub fn region(&self, graph: &ir::Graph) -> Result<usize> {
        let mut raised = raise(graph, self.target)?;
        for value in &mut raised.graph.values {
            value.name = names::without_region_path(&value.name).to_string();
        }
        raised.graph = names::named(raised.graph);
        let regions = &mut self.state.borrow_mut().regions;
        regions.push(raised);
        Ok(regions.len() - 1)
    }

    /// The result types of a loop that gives back all its `operands`: the condition, the `carried` values, and the rest.
    /// Its body's types will not do, since a region has symbols of its own.
    pub fn passed_through_loop(&self, operands: &[ValueId], carried: &[Type]) -> Vec<Type> {
        let mut types: Vec<Type> = operands.iter().map(|&operand| self.ty(operand)).collect();
        types[1..=carried.len()].clone_from_slice(carried);
        types
    }

    fn emit_typed(&self, op: &Prim, operands: &[ValueId], ty: &Type) -> Result<ValueId> {
        match op {
            Prim::Const(constant) => Ok(self.constant(constant.clone())),
            Prim::Sizes(sizes) => {
                let vector = self.sizes(&sizes.values)?;
                self.reshape(self.cast(vector, ty.dtype)?, ty.dims.clone())
            }
            _ => (self.target.raise)(self, op, operands, ty),
        }
    }

    /// Emits a primitive on values that are already raised. On constants, it is folded.
    pub fn emit(&self, op: impl Into<Prim>, operands: &[ValueId]) -> Result<ValueId> {
        let op = op.into();
        let builder = Builder::default();
        let stand_in = |&value: &ValueId| {
            self.as_constant(value).map_or_else(|| builder.opaque(self.ty(value)), |known| builder.constant(known))
        };
        let stand_ins: Vec<ir::ValueId> = operands.iter().map(stand_in).collect();
        let result = builder.emit(op.clone(), &stand_ins)?;
        match (stand_ins.iter().position(|&same| same == result), builder.as_constant(result)) {
            (Some(unchanged), _) => Ok(operands[unchanged]),
            (_, Some(constant)) => Ok(self.constant(constant)),
            _ => self.emit_typed(&op, operands, &builder.ty(result)),
        }
    }

    pub fn reshape(&self, x: ValueId, dims: Vec<Dim>) -> Result<ValueId> {
        self.emit(tensorlathe_ir::prim::Reshape { dims }, &[x])
    }

    pub fn transpose(&self, x: ValueId, perm: Vec<usize>) -> Result<ValueId> {
        self.emit(tensorlathe_ir::prim::Transpose { perm }, &[x])
    }

    pub fn cast(&self, x: ValueId, to: DType) -> Result<ValueId> {
        // ONNX Runtime drops a cast and its undoing, and then misses the result if only a subgraph uses it.
        let narrow = self.state.borrow().widened.get(&x).copied();
        if let Some(narrow) = narrow.filter(|&narrow| self.ty(narrow).dtype == to) {
            return Ok(narrow);
        }
        let cast = self.emit(tensorlathe_ir::prim::Cast { to }, &[x])?;
        if (self.ty(x).dtype, to) == (DType::I32, DType::I64) {
            self.state.borrow_mut().widened.insert(cast, x);
        }
        Ok(cast)
    }

    /// Runs `raise` with `x`, and the first of its results, in `dtype`.
    pub fn in_dtype(
        &self,
        dtype: DType,
        x: ValueId,
        types: &[Type],
        raise: impl Fn(ValueId, &[Type]) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let mut results =
            raise(self.cast(x, dtype)?, &[&[Type::new(dtype, types[0].dims.clone())], &types[1..]].concat())?;
        results[0] = self.cast(results[0], types[0].dtype)?;
        Ok(results)
    }

    fn value(&self, ty: &Type) -> ValueId {
        let state = &mut *self.state.borrow_mut();
        state.types.push(ty.clone());
        state.graph.add_value(&*state.origin, Stored::from(ty))
    }

    /// A value that nothing gives, in which an op keeps its state.
    pub fn variable(&self, ty: &Type) -> ValueId {
        self.value(ty)
    }

    /// Appends one of the target's ops.
    pub fn node(&self, op: &str, inputs: &[ValueId], attrs: &[(&str, Attr)], ty: &Type) -> ValueId {
        self.node_with_gaps(op, inputs.iter().copied().map(Some).collect(), attrs, ty)
    }

    /// The same with optional inputs left out.
    pub fn node_with_gaps(&self, op: &str, inputs: Vec<Option<ValueId>>, attrs: &[(&str, Attr)], ty: &Type) -> ValueId {
        self.node_with_results(op, inputs, attrs, std::slice::from_ref(ty))[0]
    }

    pub fn node_with_results(
        &self,
        op: &str,
        inputs: Vec<Option<ValueId>>,
        attrs: &[(&str, Attr)],
        types: &[Type],
    ) -> Vec<ValueId> {
        let outputs: Vec<ValueId> = types.iter().map(|ty| self.value(ty)).collect();
        let state = &mut *self.state.borrow_mut();
        let attrs = attrs.iter().map(|(name, attr)| (name.to_string(), attr.clone())).collect();
        state.producers.extend(outputs.iter().map(|&output| (output, state.graph.nodes.len())));
        state.graph.nodes.push(Node { op: op.to_string(), attrs, inputs, outputs: outputs.clone(), ..Node::default() });
        outputs
    }

    /// Changes an attribute of the node that gives `x` from `from` to `to`, which gives `x` the type `ty`.
    /// Declines unless the op being raised is the only user of `x`.
    pub fn absorb(&self, x: ValueId, name: &str, from: &Attr, to: Attr, ty: &Type) -> Option<ValueId> {
        let state = &mut *self.state.borrow_mut();
        let node = &mut state.graph.nodes[*state.producers.get(&x).filter(|_| state.single_use.contains(&x))?];
        node.attrs.iter_mut().find(|(own, value)| own == name && value == from)?.1 = to;
        state.types[x.0] = ty.clone();
        state.graph[x].stored = ty.into();
        Some(x)
    }

    /// Gives `x` another spelling of its type.
    fn retyped(&self, x: ValueId, ty: &Type) -> ValueId {
        self.state.borrow_mut().types[x.0] = ty.clone();
        x
    }

    pub fn warn(&self, text: &str) {
        self.target.pipeline.warn(text);
    }

    /// The node that gives `x`.
    pub fn producer(&self, x: ValueId) -> Option<Node> {
        let state = self.state.borrow();
        Some(state.graph.nodes[*state.producers.get(&x)?].clone())
    }

    /// Whether `x` is a reduction that keeps its axes, and `dims` is its shape without them.
    pub fn squeezes(&self, x: ValueId, axes: &[i64], dims: &[Dim]) -> bool {
        (0..).zip(&self.ty(x).dims).filter(|(axis, _)| !axes.contains(axis)).map(|(_, size)| size).eq(dims)
    }

    pub fn constant(&self, constant: impl Into<Constant>) -> ValueId {
        let constant: Constant = constant.into();
        if let Some(&known) = self.state.borrow().constants.get(&constant) {
            return known;
        }
        let value = self.value(&constant.ty());
        let state = &mut *self.state.borrow_mut();
        state.graph[value].constant = Some(constant.clone());
        names::mark_as_constant(&mut state.graph[value].name);
        state.constants.insert(constant, value);
        value
    }

    pub fn scalar(&self, dtype: DType, value: f64) -> Result<ValueId> {
        Ok(self.constant(Tensor::from_floats(dtype, &[], std::iter::once(value))?))
    }

    /// A constant vector of the target's type for sizes.
    pub fn ints(&self, values: impl IntoIterator<Item = i64>) -> Result<ValueId> {
        let values: Vec<i64> = values.into_iter().collect();
        let is_narrow = self.target.size_dtype == DType::I32;
        ensure!(!is_narrow || values.iter().all(|&n| i32::try_from(n).is_ok()), "a size does not fit 32 bits");
        Ok(self.constant(Tensor::from_ints(self.target.size_dtype, &[values.len()], values)?))
    }

    pub fn axes(&self, axes: &[usize]) -> Result<ValueId> {
        self.ints(axes.iter().map(|&axis| axis as i64))
    }

    pub fn ty(&self, value: ValueId) -> Type {
        self.state.borrow().types[value.0].clone()
    }

    pub fn as_constant(&self, value: ValueId) -> Option<Constant> {
        self.state.borrow().graph[value].constant.clone()
    }

    /// The integers of a constant.
    pub fn as_ints(&self, value: ValueId) -> Option<Vec<i64>> {
        Some(self.as_constant(value)?.small()?.to_ints())
    }
}
