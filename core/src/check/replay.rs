//! Runs a model one op at a time on the CPU, into its branches and loops, and lets a watcher see and replace
//! each result.
//!
//! This file has what a replay starts from and what it gives. `machine` does the running.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tensorlathe_ir::prim::{Activation, Prim};
use tensorlathe_ir::{Constant, Graph, Result, Tensor};
use tensorlathe_passes as passes;
use tensorlathe_runtime::CpuNodes;

use super::{Named, machine};
use crate::model::trace::sizes;
use crate::model::{Model, Shapes};

/// Later turns of a loop run unwatched.
pub const WATCHED_TURNS: usize = 8;
/// Work is counted in elements computed, and starting an op costs about as much as this many.
pub const WORK_OF_AN_OP: u64 = 2000;
/// A comparison of no more elements than this chooses between ways, as a branch does.
pub const FEW: usize = 4;

/// Gives a model's graph in the form that is replayed.
pub struct Subject<'a> {
    model: &'a Model,
    /// The graph, and the input shapes that it is tied to, if any.
    prepared: Option<(Rc<Graph>, Shapes)>,
}

impl<'a> Subject<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, prepared: None }
    }

    /// The graph to replay on `inputs`.
    ///
    /// Sizes are left free where that can be done, so that a branch on a size is still there to be seen.
    pub fn graph(&mut self, inputs: &Named) -> Result<Rc<Graph>> {
        let shapes: Shapes = inputs.iter().map(|(name, tensor)| (name.clone(), sizes(tensor))).collect();
        if let Some((graph, tied)) = &self.prepared
            && (tied.is_empty() || *tied == shapes)
        {
            return Ok(graph.clone());
        }
        let mut tied = vec![];
        let mut lowered = self.model.lower_with(vec![])?;
        if lowered.complete_graph().is_err() {
            lowered = self.model.lower_with(shapes.clone())?;
            tied = shapes;
        }
        let graph = Rc::new(passes::everywhere(lowered.complete_graph()?, &prepare)?);
        self.prepared = Some((graph.clone(), tied));
        Ok(graph)
    }
}

/// Gives both models one layout, and takes fused activations apart so that what they clamp can be seen.
fn prepare(graph: &Graph) -> Result<Graph> {
    let graph = passes::kernels::prepare(graph, false, &CpuNodes::new())?;
    let mut graph = passes::rewrite(&graph, |rewriter, node, operands| {
        let mut op = node.op.clone();
        let activation = match &mut op {
            Prim::Conv(conv) => std::mem::take(&mut conv.activation),
            Prim::MatMul(matmul) => std::mem::take(&mut matmul.activation),
            _ => Activation::None,
        };
        let Some(unary) = activation.unary() else { return Ok(None) };
        let unclamped = rewriter.emit(op, operands)?;
        rewriter.emit(unary, &[unclamped]).map(Some)
    })?;
    graph.keep_live();
    Ok(graph)
}

/// Whether an op is a convolution or a matrix product.
pub fn is_linear(op: &Prim) -> bool {
    matches!(op, Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_))
}

/// One result of one op.
pub struct Step {
    /// The name of the source node, or of the input.
    pub origin: Arc<str>,
    /// The steps that gave its operands.
    pub operands: Vec<usize>,
    /// Whether it depends on the inputs' values.
    pub is_varying: bool,
    /// Whether it is a product with weights, which may since have been scaled, shifted or moved. However a converter
    /// fuses ops, the two models most often have these in common.
    pub is_layer: bool,
    pub kind: Kind,
}

/// How a step's op treats rounding errors.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It adds up many terms, so two right ways to compute it round differently.
    Sum,
    /// It adds two tensors, or carries a layer on. What differs in its operand shows in it, or is made up for by it.
    Affine,
    /// It dequantizes, with this scale. Right models may round a tie to different sides.
    Dequantized(f64),
    Unary,
    Other,
}

/// A place where inputs decide what runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Fork {
    Branch,
    Comparison,
    /// Whether a layer or a loop has anything to work on.
    Work,
}

/// A node's fork, and the way that it went.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Way {
    pub node: Arc<str>,
    pub fork: Fork,
    /// Whether the condition held, or there was work.
    pub holds: bool,
}

impl Way {
    /// The other way at the same fork.
    pub fn opposite(&self) -> Self {
        Self { holds: !self.holds, ..self.clone() }
    }

    /// Whether it is a layer or a loop that had something to work on.
    pub fn is_at_work(&self) -> bool {
        self.fork == Fork::Work && self.holds
    }

    /// Whether it is a layer or a loop that had nothing to work on.
    pub fn is_idle(&self) -> bool {
        self.fork == Fork::Work && !self.holds
    }
}

/// What a run gave, and how it came to that.
#[derive(Default)]
pub struct Replay {
    pub outputs: Named,
    /// The step that gave each output, unless it is a constant.
    pub output_steps: Vec<Option<usize>>,
    /// What the run left in the variables.
    pub state: Named,
    pub steps: Vec<Step>,
    /// The ways taken. A comparison with a constant has that constant.
    pub ways: BTreeMap<Way, Option<f64>>,
    pub effort: Effort,
}

/// What inputs can make endless.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    /// The work in loops, and on tensors whose sizes come from data.
    pub work: u64,
    /// The turns of the longest loop.
    pub turns: usize,
}

/// It gets each step's number, the step and its result, and gives what later ops get as that result.
pub type Watcher<'a> = &'a mut dyn FnMut(usize, &Step, Tensor) -> Result<Tensor>;

/// All that a run starts from.
#[derive(Clone)]
pub struct Start {
    pub graph: Rc<Graph>,
    pub inputs: Named,
    pub state: Named,
    /// The effort past which the run fails.
    pub limit: Option<Effort>,
    pub replaced: Option<Replacement>,
}

/// A weight, and what to use in its place.
#[derive(Clone)]
pub struct Replacement {
    pub weight: Constant,
    pub tensor: Tensor,
}

impl Start {
    /// Replays the graph. It adds the work that it does to `work`, even if it fails.
    pub fn run(&self, watcher: Watcher, work: &mut u64) -> Result<Replay> {
        machine::run(self, self.graph_inputs()?, watcher, work)
    }

    /// The inputs in the graph's order, with their types checked, and then the variables' contents.
    fn graph_inputs(&self) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        for port in self.graph.given_inputs() {
            let missing = || bad_option!("the input \"{}\" is missing", port.name);
            let tensor = named(&self.inputs, &port.name).ok_or_else(missing)?;
            let ty = self.graph.ty(port.value);
            let sizes_fit = ty.dims.iter().zip(tensor.shape()).all(|(dim, &size)| !dim.differs(&size.into()));
            let fits = ty.dtype == tensor.dtype() && ty.rank() == tensor.shape().len() && sizes_fit;
            ensure_option!(fits, "the input \"{}\" must be {ty}, not {}", port.name, tensor.ty());
            tensors.push(tensor);
        }
        for state in &self.graph.states {
            tensors.push(match named(&self.state, &state.name) {
                Some(contents) => contents,
                None => state.initial.tensor()?,
            });
        }
        Ok(tensors)
    }
}

fn named(tensors: &Named, name: &str) -> Option<Tensor> {
    tensors.iter().find(|(key, _)| key == name).map(|(_, tensor)| tensor.clone())
}
