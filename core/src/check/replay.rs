//! Runs a model one op at a time on the CPU, into its branches and loops, and lets a watcher see and replace
//! each result.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use tensorlathe_cpu::{self as cpu, Task};
use tensorlathe_format::source::Size;
use tensorlathe_ir::prim::{Activation, Binary, Prim};
use tensorlathe_ir::{Constant, Dim, Graph, Node, Result, Symbol, Tensor, ValueId};
use tensorlathe_passes as passes;
use tensorlathe_runtime::CpuNodes;

use super::Named;
use crate::model::{Model, Shapes};

/// Later turns of a loop run unwatched.
pub const WATCHED_TURNS: usize = 8;
/// Work is counted in elements computed, and starting an op costs about as much as this many.
pub const WORK_OF_AN_OP: u64 = 2000;
/// A run that may do some work gives up at once on a tensor that would take this part of it.
const PARTS_OF_A_LIMIT: u64 = 16;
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

    /// Sizes are left free where that can be done, so that a branch on a size is still there to be seen.
    pub fn graph(&mut self, inputs: &Named) -> Result<Rc<Graph>> {
        let sizes = |tensor: &Tensor| tensor.shape().iter().map(|&size| Size::Fixed(size as u64)).collect();
        let shapes: Shapes = inputs.iter().map(|(name, tensor)| (name.clone(), sizes(tensor))).collect();
        if let Some((graph, _)) = self.prepared.as_ref().filter(|(_, tied)| tied.is_empty() || *tied == shapes) {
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
        activation.unary().map(|unary| rewriter.emit(unary, &[rewriter.emit(op, operands)?])).transpose()
    })?;
    graph.keep_live();
    Ok(graph)
}

pub fn is_linear(op: &Prim) -> bool {
    matches!(op, Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_))
}

/// One result of one op.
pub struct Step {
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
pub type Way = (Arc<str>, Fork, bool);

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
    pub limit: Option<Effort>,
    /// A weight, and what to use in its place.
    pub replaced: Option<(Constant, Tensor)>,
}

impl Start {
    /// Adds the work that it does to `work`, even if it fails.
    pub fn run(&self, watcher: Watcher, work: &mut u64) -> Result<Replay> {
        let graph = &*self.graph;
        let find = |among: &Named, name: &str| among.iter().find(|(key, _)| key == name).map(|found| found.1.clone());
        let mut tensors = Vec::new();
        for port in graph.given_inputs() {
            let missing = || bad_option!("the input \"{}\" is missing", port.name);
            let tensor = find(&self.inputs, &port.name).ok_or_else(missing)?;
            let ty = graph.ty(port.value);
            let sizes_fit = ty.dims.iter().zip(tensor.shape()).all(|(dim, &size)| !dim.differs(&size.into()));
            let fits = ty.dtype == tensor.dtype() && ty.rank() == tensor.shape().len() && sizes_fit;
            ensure_option!(fits, "the input \"{}\" must be {ty}, not {}", port.name, tensor.ty());
            tensors.push(tensor);
        }
        for state in &graph.states {
            tensors.push(find(&self.state, &state.name).map_or_else(|| state.initial.tensor(), Ok)?);
        }
        let mut machine = Machine {
            start: self,
            watcher,
            work,
            replay: Replay::default(),
            loop_depth: 0,
            is_watched: true,
            loop_constants: HashMap::new(),
            noise: fastrand::Rng::with_seed(1),
        };
        let mut inputs = Vec::new();
        for (port, tensor) in graph.inputs.iter().zip(tensors) {
            let origin = port.name.as_str().into();
            let step = Step { origin, operands: vec![], is_varying: true, is_layer: false, kind: Kind::Other };
            inputs.push(machine.watched(step, tensor)?);
        }
        let mut outputs = machine.graph(graph, inputs)?;
        let mut replay = machine.replay;
        let written = outputs.split_off(graph.given_outputs().len());
        replay.state =
            graph.states.iter().zip(written).map(|(state, held)| (state.name.clone(), held.tensor)).collect();
        replay.output_steps = outputs.iter().map(|held| held.step).collect();
        replay.outputs =
            graph.outputs.iter().zip(outputs).map(|(port, held)| (port.name.clone(), held.tensor)).collect();
        Ok(replay)
    }
}

#[derive(Clone)]
struct Held {
    tensor: Tensor,
    /// Constants have none, nor has what an unwatched turn gives.
    step: Option<usize>,
}

struct Machine<'a> {
    start: &'a Start,
    watcher: Watcher<'a>,
    work: &'a mut u64,
    replay: Replay,
    loop_depth: usize,
    is_watched: bool,
    /// A constant is computed anew each time it is asked for, which is too dear for each turn.
    loop_constants: HashMap<Constant, Tensor>,
    noise: fastrand::Rng,
}

/// Learns the sizes that a value's type names.
fn learn_sizes(graph: &Graph, value: ValueId, tensor: &Tensor, sizes: &mut HashMap<Symbol, i64>) {
    let dims = graph.ty(value).dims.iter().zip(tensor.shape());
    sizes.extend(dims.filter_map(|(dim, &size)| Some((dim.symbol()?.clone(), size as i64))));
}

impl Machine<'_> {
    fn graph(&mut self, graph: &Graph, inputs: Vec<Held>) -> Result<Vec<Held>> {
        tensorlathe_ir::interrupt::poll();
        let mut uses = vec![0usize; graph.value_count()];
        let operands = graph.nodes().iter().flat_map(|node| &node.operands);
        operands.chain(graph.outputs.iter().map(|port| &port.value)).for_each(|value| uses[value.index()] += 1);
        let mut values: Vec<Option<Held>> = vec![None; graph.value_count()];
        let mut sizes = HashMap::new();
        for (port, held) in graph.inputs.iter().zip(inputs) {
            learn_sizes(graph, port.value, &held.tensor, &mut sizes);
            values[port.value.index()] = Some(held);
        }
        for node in graph.nodes().iter().filter(|node| !matches!(node.op, Prim::Const(_))) {
            tensorlathe_ir::interrupt::poll();
            let operands = node.operands.iter().map(|&value| self.take(graph, value, &mut values, &mut uses));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let results = self.node(graph, node, operands, &mut sizes);
            let results = results.map_err(|error| error.at_node(&node.origin))?;
            for (&value, held) in node.results.iter().zip(results) {
                learn_sizes(graph, value, &held.tensor, &mut sizes);
                values[value.index()] = Some(held);
            }
        }
        graph.outputs.iter().map(|port| self.take(graph, port.value, &mut values, &mut uses)).collect()
    }

    /// A value for one of its uses. The last use frees it.
    fn take(&mut self, graph: &Graph, value: ValueId, values: &mut [Option<Held>], uses: &mut [usize]) -> Result<Held> {
        if let Some(constant) = graph.constant(value) {
            return Ok(Held { tensor: self.constant(constant)?, step: None });
        }
        uses[value.index()] -= 1;
        let slot = &mut values[value.index()];
        let held = if uses[value.index()] == 0 { slot.take() } else { slot.clone() };
        held.ok_or_else(|| invalid!("an operand has no value"))
    }

    fn constant(&mut self, constant: &Constant) -> Result<Tensor> {
        if let Some((_, tensor)) = self.start.replaced.as_ref().filter(|(weight, _)| weight == constant) {
            return Ok(tensor.clone());
        }
        if self.loop_depth == 0 || constant.steps() == 0 {
            return constant.tensor();
        }
        if !self.loop_constants.contains_key(constant) {
            self.loop_constants.insert(constant.clone(), constant.tensor()?);
        }
        Ok(self.loop_constants[constant].clone())
    }

    fn node(
        &mut self,
        graph: &Graph,
        node: &Node,
        mut operands: Vec<Held>,
        sizes: &mut HashMap<Symbol, i64>,
    ) -> Result<Vec<Held>> {
        match &node.op {
            Prim::Bind(bind) => {
                for (symbol, size) in bind.symbols.iter().zip(operands[0].tensor.to_ints()) {
                    ensure!(symbol.admits(size), "{size} is not a valid size");
                    sizes.insert(symbol.clone(), size);
                }
                return Ok(vec![]);
            }
            Prim::If(op) => {
                let holds = operands.remove(0).tensor.bytes() != [0];
                self.replay.ways.insert((node.origin.clone(), Fork::Branch, holds), None);
                return self.graph(&op.branches[usize::from(!holds)].0, operands);
            }
            Prim::While(op) => return self.repeat(node, &op.body.0, operands),
            _ => {}
        }
        if let (Prim::Select(_), [condition, ..]) = (&node.op, &operands[..])
            && condition.step.is_some_and(|step| self.replay.steps[step].is_varying)
        {
            self.note_comparison(node, &condition.tensor, None);
        }
        let results = self.compute(graph, node, &operands, sizes)?;
        if let (Prim::Reshape(_), [tensor]) = (&node.op, &results[..]) {
            return Ok(vec![Held { tensor: tensor.clone(), step: operands[0].step }]);
        }
        let mut watched = Vec::new();
        for tensor in results {
            let step = self.step(node, &operands);
            self.note_way(graph, node, &step, &tensor);
            watched.push(self.watched(step, tensor)?);
        }
        Ok(watched)
    }

    fn compute(
        &mut self,
        graph: &Graph,
        node: &Node,
        operands: &[Held],
        sizes: &HashMap<Symbol, i64>,
    ) -> Result<Vec<Tensor>> {
        let op = node.op.substitute(&|symbol| sizes.get(symbol).map(|&size| size.into()));
        let tensors: Vec<Tensor> = operands.iter().map(|held| held.tensor.clone()).collect();
        let types: Vec<_> = tensors.iter().map(Tensor::ty).collect();
        // A search defines the size of its results, so that is not known before it runs.
        let is_search = !op.defined_symbols().is_empty();
        let forms = if is_search { vec![] } else { cpu::concrete_results(&op, &types)? };
        op.infer(&types.iter().collect::<Vec<_>>())?;

        let elements: u64 = forms.iter().map(|(_, shape)| shape.iter().product::<usize>() as u64).sum();
        let dims = node.results.iter().flat_map(|&value| &graph.ty(value).dims);
        let is_sized_by_data = dims.flat_map(Dim::symbols).any(|symbol| !symbol.is_input());
        let is_open = is_sized_by_data || self.loop_depth > 0;
        self.replay.effort.work += if is_open { elements + WORK_OF_AN_OP } else { 0 };
        let is_within = |limit: Effort| {
            self.replay.effort.work <= limit.work && (!is_sized_by_data || elements <= limit.work / PARTS_OF_A_LIMIT)
        };
        ensure!(self.start.limit.is_none_or(is_within), "it takes too long on these inputs");
        *self.work += elements + WORK_OF_AN_OP;

        match (&op, &forms[..]) {
            (Prim::Random(random), [(_, shape)]) => Ok(vec![cpu::random(random, shape, &mut self.noise)?]),
            _ => cpu::run_task(&Task::Op(op), &tensors, None, &forms),
        }
    }

    fn repeat(&mut self, node: &Node, body: &Graph, mut values: Vec<Held>) -> Result<Vec<Held>> {
        let mut goes_on = values.remove(0).tensor.bytes() != [0];
        self.replay.ways.insert((node.origin.clone(), Fork::Work, goes_on), None);
        let was_watched = self.is_watched;
        let mut last_steps: Vec<usize> = vec![];
        let mut turn = 0;
        self.loop_depth += 1;
        while goes_on {
            if turn == WATCHED_TURNS {
                last_steps = values.iter().filter_map(|held| held.step).collect();
                self.is_watched = false;
            }
            let mut results = self.graph(body, values.clone())?;
            goes_on = results.remove(0).tensor.bytes() != [0];
            values.splice(..results.len(), results);
            turn += 1;
            ensure!(self.start.limit.is_none_or(|limit| turn <= limit.turns), "it does not end on these inputs");
        }
        self.replay.effort.turns = self.replay.effort.turns.max(turn);
        self.loop_depth -= 1;
        self.is_watched = was_watched;
        values.truncate(node.results.len());
        if turn <= WATCHED_TURNS {
            return Ok(values);
        }
        let result = |held: Held| {
            let operands = last_steps.clone();
            let step =
                Step { origin: node.origin.clone(), operands, is_varying: true, is_layer: false, kind: Kind::Sum };
            self.watched(step, held.tensor)
        };
        values.into_iter().map(result).collect()
    }

    fn step(&self, node: &Node, operands: &[Held]) -> Step {
        let scales = operands.get(1).filter(|_| matches!(node.op, Prim::Dequantize(_)));
        let largest_scale = scales.iter().flat_map(|held| held.tensor.to_floats()).fold(0.0, f64::max);
        let operands: Vec<usize> = operands.iter().filter_map(|held| held.step).collect();
        let varying: Vec<&Step> =
            operands.iter().map(|&at| &self.replay.steps[at]).filter(|step| step.is_varying).collect();
        let keeps_a_layer = matches!(
            node.op,
            Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) | Prim::Transpose(_) | Prim::Cast(_)
        );
        let carries_a_layer = keeps_a_layer && matches!(varying[..], [step] if step.is_layer);
        let kind = match &node.op {
            op if is_linear(op) => Kind::Sum,
            Prim::Reduce(_) | Prim::Pool(_) | Prim::Softmax(_) | Prim::LayerNorm(_) | Prim::Resize(_) => Kind::Sum,
            _ if carries_a_layer => Kind::Affine,
            Prim::Binary(Binary::Add | Binary::Sub) => Kind::Affine,
            Prim::Dequantize(_) => Kind::Dequantized(largest_scale),
            Prim::Unary(_) => Kind::Unary,
            _ => Kind::Other,
        };
        Step {
            origin: node.origin.clone(),
            is_varying: !varying.is_empty() || matches!(node.op, Prim::Random(_)),
            is_layer: carries_a_layer || (is_linear(&node.op) && varying.len() == 1),
            kind,
            operands,
        }
    }

    fn note_way(&mut self, graph: &Graph, node: &Node, step: &Step, result: &Tensor) {
        if is_linear(&node.op) {
            self.replay.ways.insert((node.origin.clone(), Fork::Work, result.count() > 0), None);
        }
        if matches!(node.op, Prim::Binary(op) if op.compares()) && step.is_varying {
            self.note_comparison(node, result, node.operands.iter().find_map(|&value| graph.splat(value)));
        }
    }

    fn note_comparison(&mut self, node: &Node, outcomes: &Tensor, constant: Option<f64>) {
        if outcomes.count() > FEW {
            return;
        }
        for &holds in outcomes.bytes() {
            let noted = self.replay.ways.entry((node.origin.clone(), Fork::Comparison, holds != 0)).or_default();
            *noted = noted.or(constant);
        }
    }

    fn watched(&mut self, step: Step, tensor: Tensor) -> Result<Held> {
        if !self.is_watched {
            return Ok(Held { tensor, step: None });
        }
        let number = self.replay.steps.len();
        let tensor = (self.watcher)(number, &step, tensor)?;
        self.replay.steps.push(step);
        Ok(Held { tensor, step: Some(number) })
    }
}
