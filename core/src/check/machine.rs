//! The interpreter behind a replay. It describes each result as a step, notes which ways the run goes, and gives up
//! when the run is past its limit.

use std::collections::HashMap;

use tensorlathe_cpu::{self as cpu, Task};
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{Constant, Dim, Graph, Node, Result, Symbol, Tensor, ValueId, interrupt};

use super::replay::{
    FEW, Fork, Kind, Replacement, Replay, Start, Step, WATCHED_TURNS, WORK_OF_AN_OP, Watcher, Way, is_linear,
};

/// A run that may do some work gives up at once on a tensor that would take this part of it.
const PARTS_OF_A_LIMIT: u64 = 16;

/// The size that each symbol has turned out to have.
type Sizes = HashMap<Symbol, i64>;

/// A tensor, and the step that gave it.
#[derive(Clone)]
struct Held {
    tensor: Tensor,
    /// Constants have none, nor has what an unwatched turn gives.
    step: Option<usize>,
}

impl Held {
    /// Its value as the condition of a branch or a loop.
    fn is_true(&self) -> bool {
        self.tensor.bytes() != [0]
    }
}

/// The values of one run of a graph or a region.
struct Frame {
    values: Vec<Option<Held>>,
    /// How many more times each value will be read.
    uses_left: Vec<usize>,
    sizes: Sizes,
}

impl Frame {
    fn new(graph: &Graph) -> Self {
        let mut uses_left = vec![0; graph.value_count()];
        let operands = graph.nodes().iter().flat_map(|node| &node.operands);
        for value in operands.chain(graph.outputs.iter().map(|port| &port.value)) {
            uses_left[value.index()] += 1;
        }
        Self { values: vec![None; graph.value_count()], uses_left, sizes: Sizes::new() }
    }

    /// Stores a value, and learns the sizes that its type names.
    fn define(&mut self, graph: &Graph, value: ValueId, held: Held) {
        for (dim, &size) in graph.ty(value).dims.iter().zip(held.tensor.shape()) {
            if let Some(symbol) = dim.symbol() {
                self.sizes.insert(symbol.clone(), size as i64);
            }
        }
        self.values[value.index()] = Some(held);
    }

    /// A value for one of its uses. The last use frees it.
    fn take(&mut self, value: ValueId) -> Result<Held> {
        self.uses_left[value.index()] -= 1;
        let slot = &mut self.values[value.index()];
        let held = if self.uses_left[value.index()] == 0 { slot.take() } else { slot.clone() };
        held.ok_or_else(|| invalid!("an operand has no value"))
    }
}

struct Machine<'a> {
    start: &'a Start,
    watcher: Watcher<'a>,
    work: &'a mut u64,
    replay: Replay,
    loop_depth: usize,
    is_watched: bool,
    /// A constant is computed anew each time it is asked for, which costs too much for each turn.
    loop_constants: HashMap<Constant, Tensor>,
    /// What random ops draw from.
    noise: fastrand::Rng,
}

/// Replays `start`'s graph on `tensors`, which has one tensor for each of its inputs.
pub fn run(start: &Start, tensors: Vec<Tensor>, watcher: Watcher, work: &mut u64) -> Result<Replay> {
    let graph = &*start.graph;
    let mut machine = Machine {
        start,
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
        inputs.push(machine.show_watcher(step, tensor)?);
    }
    let mut outputs = machine.run_graph(graph, inputs)?;
    let written = outputs.split_off(graph.given_outputs().len());
    Ok(Replay {
        state: graph.states.iter().zip(written).map(|(state, held)| (state.name.clone(), held.tensor)).collect(),
        output_steps: outputs.iter().map(|held| held.step).collect(),
        outputs: graph.outputs.iter().zip(outputs).map(|(port, held)| (port.name.clone(), held.tensor)).collect(),
        ..machine.replay
    })
}

impl Machine<'_> {
    fn run_graph(&mut self, graph: &Graph, inputs: Vec<Held>) -> Result<Vec<Held>> {
        interrupt::poll();
        let mut frame = Frame::new(graph);
        for (port, held) in graph.inputs.iter().zip(inputs) {
            frame.define(graph, port.value, held);
        }
        for node in graph.nodes().iter().filter(|node| !matches!(node.op, Prim::Const(_))) {
            interrupt::poll();
            let operands = node.operands.iter().map(|&value| self.read(graph, value, &mut frame));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let results = self.run_node(graph, node, operands, &mut frame.sizes);
            let results = results.map_err(|error| error.at_node(&node.origin))?;
            for (&value, held) in node.results.iter().zip(results) {
                frame.define(graph, value, held);
            }
        }
        graph.outputs.iter().map(|port| self.read(graph, port.value, &mut frame)).collect()
    }

    fn read(&mut self, graph: &Graph, value: ValueId, frame: &mut Frame) -> Result<Held> {
        match graph.constant(value) {
            Some(constant) => Ok(Held { tensor: self.constant(constant)?, step: None }),
            None => frame.take(value),
        }
    }

    fn constant(&mut self, constant: &Constant) -> Result<Tensor> {
        if let Some(Replacement { weight, tensor }) = &self.start.replaced
            && weight == constant
        {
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

    fn run_node(
        &mut self,
        graph: &Graph,
        node: &Node,
        mut operands: Vec<Held>,
        sizes: &mut Sizes,
    ) -> Result<Vec<Held>> {
        match &node.op {
            Prim::Bind(bind) => {
                for (symbol, size) in bind.symbols.iter().zip(operands[0].tensor.to_ints()) {
                    ensure!(symbol.admits(size), "{size} is not a valid size");
                    sizes.insert(symbol.clone(), size);
                }
                Ok(vec![])
            }
            Prim::If(op) => {
                let holds = operands.remove(0).is_true();
                self.note_way(node, Fork::Branch, holds);
                let [then_branch, else_branch] = &op.branches;
                let taken = if holds { then_branch } else { else_branch };
                self.run_graph(&taken.0, operands)
            }
            Prim::While(op) => self.run_loop(node, &op.body.0, operands),
            _ => self.run_op(graph, node, &operands, sizes),
        }
    }

    /// Runs an op that has a kernel, and makes a step of each result.
    fn run_op(&mut self, graph: &Graph, node: &Node, operands: &[Held], sizes: &Sizes) -> Result<Vec<Held>> {
        if matches!(node.op, Prim::Select(_))
            && let Some(condition) = operands.first()
            && condition.step.is_some_and(|step| self.replay.steps[step].is_varying)
        {
            self.note_comparison(node, &condition.tensor, None);
        }
        let results = self.compute(graph, node, operands, sizes)?;
        // A reshape changes no element, so it is no step of its own.
        if matches!(node.op, Prim::Reshape(_))
            && let [tensor] = &results[..]
        {
            return Ok(vec![Held { tensor: tensor.clone(), step: operands[0].step }]);
        }
        let mut watched = Vec::new();
        for tensor in results {
            let step = self.describe(node, operands);
            if is_linear(&node.op) {
                self.note_way(node, Fork::Work, tensor.count() > 0);
            }
            if matches!(node.op, Prim::Binary(op) if op.compares()) && step.is_varying {
                let constant = node.operands.iter().find_map(|&value| graph.splat(value));
                self.note_comparison(node, &tensor, constant);
            }
            watched.push(self.show_watcher(step, tensor)?);
        }
        Ok(watched)
    }

    fn compute(&mut self, graph: &Graph, node: &Node, operands: &[Held], sizes: &Sizes) -> Result<Vec<Tensor>> {
        let op = node.op.substitute(&|symbol| sizes.get(symbol).map(|&size| size.into()));
        let tensors: Vec<Tensor> = operands.iter().map(|held| held.tensor.clone()).collect();
        let types: Vec<_> = tensors.iter().map(Tensor::ty).collect();
        // A search defines the size of its results, so that is not known before it runs.
        let is_search = !op.defined_symbols().is_empty();
        let result_types = if is_search { vec![] } else { cpu::concrete_results(&op, &types)? };
        op.infer(&types.iter().collect::<Vec<_>>())?;

        let elements = result_types.iter().map(|(_, shape)| shape.iter().product::<usize>() as u64).sum();
        self.spend(graph, node, elements)?;
        match (&op, &result_types[..]) {
            (Prim::Random(random), [(_, shape)]) => Ok(vec![cpu::random(random, shape, &mut self.noise)?]),
            _ => cpu::run_task(&Task::Op(op), &tensors, None, &result_types),
        }
    }

    /// Counts the work of an op that gives so many `elements`, and fails if that is past the run's limit.
    fn spend(&mut self, graph: &Graph, node: &Node, elements: u64) -> Result<()> {
        let work = elements + WORK_OF_AN_OP;
        let dims = node.results.iter().flat_map(|&value| &graph.ty(value).dims);
        let is_sized_by_data = dims.flat_map(Dim::symbols).any(|symbol| !symbol.is_input());
        if is_sized_by_data || self.loop_depth > 0 {
            self.replay.effort.work += work;
        }
        if let Some(limit) = self.start.limit {
            let is_huge = is_sized_by_data && elements > limit.work / PARTS_OF_A_LIMIT;
            ensure!(self.replay.effort.work <= limit.work && !is_huge, "it takes too long on these inputs");
        }
        *self.work += work;
        Ok(())
    }

    /// `values` are the condition of the first turn, and then the body's inputs.
    fn run_loop(&mut self, node: &Node, body: &Graph, mut values: Vec<Held>) -> Result<Vec<Held>> {
        let mut goes_on = values.remove(0).is_true();
        self.note_way(node, Fork::Work, goes_on);
        let was_watched = self.is_watched;
        let mut last_watched_steps: Vec<usize> = vec![];
        let mut turn = 0;
        self.loop_depth += 1;
        while goes_on {
            if turn == WATCHED_TURNS {
                last_watched_steps = values.iter().filter_map(|held| held.step).collect();
                self.is_watched = false;
            }
            let mut results = self.run_graph(body, values.clone())?;
            goes_on = results.remove(0).is_true();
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
        // All the unwatched turns together count as one step for each result.
        let mut results = Vec::new();
        for held in values {
            let origin = node.origin.clone();
            let operands = last_watched_steps.clone();
            let step = Step { origin, operands, is_varying: true, is_layer: false, kind: Kind::Sum };
            results.push(self.show_watcher(step, held.tensor)?);
        }
        Ok(results)
    }

    /// The step that a result of `node` is.
    fn describe(&self, node: &Node, operands: &[Held]) -> Step {
        let operand_steps: Vec<usize> = operands.iter().filter_map(|held| held.step).collect();
        let producers = operand_steps.iter().map(|&number| &self.replay.steps[number]);
        let varying: Vec<&Step> = producers.filter(|step| step.is_varying).collect();
        let keeps_a_layer = matches!(
            node.op,
            Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) | Prim::Transpose(_) | Prim::Cast(_)
        );
        let carries_a_layer = keeps_a_layer && matches!(varying[..], [step] if step.is_layer);
        let kind = match &node.op {
            op if is_linear(op) => Kind::Sum,
            Prim::Reduce(_) | Prim::Pool(_) | Prim::Softmax(_) | Prim::LayerNorm(_) | Prim::Resize(_) => Kind::Sum,
            Prim::Attention(_) | Prim::RmsNorm(_) | Prim::Rotary(_) => Kind::Sum,
            _ if carries_a_layer => Kind::Affine,
            Prim::Binary(Binary::Add | Binary::Sub) => Kind::Affine,
            Prim::Dequantize(_) => {
                let scales = operands[1].tensor.to_floats();
                Kind::Dequantized(scales.into_iter().fold(0.0, f64::max))
            }
            Prim::Unary(_) => Kind::Unary,
            _ => Kind::Other,
        };
        Step {
            origin: node.origin.clone(),
            operands: operand_steps,
            is_varying: !varying.is_empty() || matches!(node.op, Prim::Random(_)),
            is_layer: carries_a_layer || (is_linear(&node.op) && varying.len() == 1),
            kind,
        }
    }

    fn note_way(&mut self, node: &Node, fork: Fork, holds: bool) {
        self.replay.ways.insert(Way { node: node.origin.clone(), fork, holds }, None);
    }

    /// Notes each outcome of a small comparison as a way, with the `constant` that was compared with.
    fn note_comparison(&mut self, node: &Node, outcomes: &Tensor, constant: Option<f64>) {
        if outcomes.count() > FEW {
            return;
        }
        for &outcome in outcomes.bytes() {
            let way = Way { node: node.origin.clone(), fork: Fork::Comparison, holds: outcome != 0 };
            let noted = self.replay.ways.entry(way).or_default();
            *noted = noted.or(constant);
        }
    }

    /// Adds a step to the replay, and gives what the watcher makes of its result.
    fn show_watcher(&mut self, step: Step, tensor: Tensor) -> Result<Held> {
        if !self.is_watched {
            return Ok(Held { tensor, step: None });
        }
        let number = self.replay.steps.len();
        let tensor = (self.watcher)(number, &step, tensor)?;
        self.replay.steps.push(step);
        Ok(Held { tensor, step: Some(number) })
    }
}
