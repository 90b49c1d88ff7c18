//! Copies of a graph that give further values, and their runs over the samples.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use tensorlathe_autodiff::unmarked;
use tensorlathe_builder::Builder;
use tensorlathe_data::samples::{Sample, Samples};
use tensorlathe_ir::{Error, Graph, Node, Port, Result, Tensor, ValueId};
use tensorlathe_passes::kernels;
use tensorlathe_runtime::{Accelerator, CpuNodes, Session};

use crate::layers::Layers;

/// A copy of a graph in a builder. Indexing it by one of the graph's values gives that value in the copy.
pub struct Replay {
    copies: HashMap<ValueId, ValueId>,
}

impl std::ops::Index<ValueId> for Replay {
    type Output = ValueId;

    fn index(&self, value: ValueId) -> &ValueId {
        &self.copies[&value]
    }
}

impl Replay {
    /// Copies the graph into `b`, on the given inputs. `rule` sees each node with its operands in the copy, and may
    /// give results to stand in for it.
    pub fn on_inputs<'a>(
        b: &Builder,
        layers: &Layers<'a>,
        inputs: Vec<ValueId>,
        mut rule: impl FnMut(&'a Node, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
    ) -> Result<Self> {
        let mut copy = Self { copies: layers.graph.inputs.iter().map(|port| port.value).zip(inputs).collect() };
        for node in &layers.nodes {
            b.set_origin(node.origin.clone());
            let operands = copy.each(&node.operands);
            let at_node = |error: Error| error.at_node(&node.origin);
            let results = match rule(node, &operands).map_err(at_node)? {
                Some(results) => results,
                None => b.emit_all(node.op.clone(), &operands).map_err(at_node)?,
            };
            copy.copies.extend(node.results.iter().copied().zip(results));
        }
        Ok(copy)
    }

    /// As `on_inputs`, with new inputs like the graph's.
    pub fn new<'a>(
        b: &Builder,
        layers: &Layers<'a>,
        rule: impl FnMut(&'a Node, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
    ) -> Result<Self> {
        let inputs = layers.graph.inputs.iter().map(|port| b.input(&port.name, layers.graph.ty(port.value).clone()));
        Self::on_inputs(b, layers, inputs.collect(), rule)
    }

    pub fn unchanged(b: &Builder, layers: &Layers) -> Result<Self> {
        Self::new(b, layers, |_, _| Ok(None))
    }

    /// Each of these values in the copy.
    pub fn each(&self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().map(|&value| self[value]).collect()
    }
}

/// The samples, where they run, and how far the work has come.
pub struct Bench<'a> {
    pub samples: &'a Samples,
    accelerator: Option<&'a dyn Accelerator>,
    progress: &'a dyn Fn(f32),
    runs_done: Cell<usize>,
    /// This is an estimate, which grows as the work goes on.
    runs_expected: Cell<usize>,
    /// What the runs have said of the accelerator.
    pub warnings: RefCell<BTreeSet<String>>,
}

impl<'a> Bench<'a> {
    pub fn new(samples: &'a Samples, accelerator: Option<&'a dyn Accelerator>, progress: &'a dyn Fn(f32)) -> Self {
        Self {
            samples,
            accelerator,
            progress,
            runs_done: Cell::new(0),
            runs_expected: Cell::new(0),
            warnings: RefCell::default(),
        }
    }

    /// Adds to the runs that progress is measured against.
    pub fn expect(&self, runs: usize) {
        self.runs_expected.update(|expected| expected + runs);
    }

    /// Counts a run, or other work that takes about as long.
    pub fn count_run(&self) {
        let done = self.runs_done.get();
        self.runs_done.set(done + 1);
        (self.progress)((done as f32 / self.runs_expected.get().max(1) as f32).min(1.0));
    }
}

/// A copy of a graph that is ready to run, and gives chosen values in place of the outputs.
pub struct Probe<'a> {
    session: Session,
    /// What the variables hold, which each run hands to the next.
    pub state: Vec<Tensor>,
    bench: &'a Bench<'a>,
}

impl<'a> Probe<'a> {
    /// A run gives `values`. They are of `b`, which holds `copy` of `graph`.
    pub fn new(b: &Builder, graph: &Graph, copy: &Replay, values: Vec<ValueId>, bench: &'a Bench) -> Result<Self> {
        let next_state = graph.outputs[graph.given_outputs().len()..].iter().map(|port| copy[port.value]);
        let outputs = values.into_iter().chain(next_state).enumerate();
        let mut built = b.finish(outputs.map(|(index, value)| Port { name: index.to_string(), value }).collect());
        if b.has_markers() {
            built = unmarked(&built)?;
        }
        let for_cpu = CpuNodes::new();
        let session = Session::new(&built, &for_cpu, &|graph| kernels::prepare(graph, false, &for_cpu))?;
        let state = graph.states.iter().map(|variable| variable.initial.tensor()).collect::<Result<_>>()?;
        Ok(Self { session, state, bench })
    }

    /// `added_inputs` are for the inputs that the copy has beyond the graph's.
    pub async fn run(&mut self, sample: &Sample, added_inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut state = std::mem::take(&mut self.state);
        let outputs = self.run_from(&mut state, sample, added_inputs).await;
        self.state = state;
        outputs
    }

    /// A run that reads and writes `state`, and leaves the probe's as it is.
    pub async fn run_from(
        &mut self,
        state: &mut Vec<Tensor>,
        sample: &Sample,
        added_inputs: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let graph = self.session.graph();
        let mut inputs = vec![];
        for (tensor, port) in sample.inputs.iter().zip(&graph.inputs) {
            // A model of 16-bit floats has been widened, and its samples have not.
            inputs.push(tensor.cast(graph.ty(port.value).dtype)?);
        }
        // A sample may bring what the variables hold, where other signatures write them too.
        if inputs.len() + added_inputs.len() < graph.inputs.len() {
            inputs.extend_from_slice(state);
        }
        inputs.extend_from_slice(added_inputs);

        let run = self.session.run(&inputs, self.bench.accelerator, &|_| {}).await;
        let (mut outputs, placement) = run.map_err(|error| error.within(&sample.name))?;
        *state = outputs.split_off(outputs.len() - state.len());
        self.bench.warnings.borrow_mut().extend(placement.warnings);
        self.bench.count_run();
        Ok(outputs)
    }
}
