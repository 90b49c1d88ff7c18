//! Copies of a graph that give further values, and their runs over the samples.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use tensorlathe_builder::Builder;
use tensorlathe_data::samples::{Sample, Samples};
use tensorlathe_ir::{Graph, Node, Port, Result, Tensor, ValueId};
use tensorlathe_passes::kernels;
use tensorlathe_runtime::{Accelerator, CpuNodes, Session};

use crate::layers::Layers;

/// Each of a graph's values in a copy of it.
pub struct Replay(HashMap<ValueId, ValueId>);

impl std::ops::Index<ValueId> for Replay {
    type Output = ValueId;

    fn index(&self, value: ValueId) -> &ValueId {
        &self.0[&value]
    }
}

impl Replay {
    /// Copies `nodes` into `b`, but for those that `rule` gives results for.
    pub fn on<'a>(
        b: &Builder,
        graph: &Graph,
        nodes: &[&'a Node],
        inputs: Vec<ValueId>,
        mut rule: impl FnMut(&'a Node, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
    ) -> Result<Self> {
        let mut copy = Self(graph.inputs.iter().map(|port| port.value).zip(inputs).collect());
        for node in nodes {
            b.set_origin(node.origin.clone());
            let operands = copy.all(&node.operands);
            let results = rule(node, &operands).transpose().unwrap_or_else(|| b.emit_all(node.op.clone(), &operands));
            let results = results.map_err(|error| error.at_node(&node.origin))?;
            copy.0.extend(node.results.iter().copied().zip(results));
        }
        Ok(copy)
    }

    /// A copy with inputs of its own.
    pub fn new<'a>(
        b: &Builder,
        layers: &Layers<'a>,
        rule: impl FnMut(&'a Node, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
    ) -> Result<Self> {
        let inputs = layers.graph.inputs.iter().map(|port| b.input(&port.name, layers.graph.ty(port.value).clone()));
        Self::on(b, layers.graph, &layers.nodes, inputs.collect(), rule)
    }

    pub fn all(&self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().map(|&value| self[value]).collect()
    }
}

/// The samples, and where they run.
pub struct Bench<'a> {
    pub samples: &'a Samples,
    pub accelerator: Option<&'a dyn Accelerator>,
    pub progress: &'a dyn Fn(f32),
    /// How many runs there have been, and about how many there will be.
    pub runs: Cell<[usize; 2]>,
    /// What the runs have said of the accelerator.
    pub warnings: RefCell<BTreeSet<String>>,
}

impl Bench<'_> {
    pub fn expect(&self, runs: usize) {
        self.runs.update(|[done, all]| [done, all + runs]);
    }
}

pub struct Probe<'a> {
    session: Session,
    /// What the variables hold, which each run hands to the next.
    pub state: Vec<Tensor>,
    bench: &'a Bench<'a>,
}

impl<'a> Probe<'a> {
    /// A run gives `values`, which are of `b`.
    pub fn new(b: &Builder, graph: &Graph, copy: &Replay, values: Vec<ValueId>, bench: &'a Bench) -> Result<Self> {
        let next = graph.outputs[graph.given_outputs().len()..].iter().map(|port| copy[port.value]);
        let ports = values.into_iter().chain(next).enumerate().map(|(at, value)| Port { name: at.to_string(), value });
        let for_cpu = CpuNodes::new();
        let built = b.finish(ports.collect());
        let built = if b.has_markers() { tensorlathe_autodiff::unmarked(&built)? } else { built };
        let session = Session::new(&built, &for_cpu, &|own| kernels::prepare(own, false, &for_cpu))?;
        let state = graph.states.iter().map(|own| own.initial.tensor()).collect::<Result<_>>()?;
        Ok(Self { session, state, bench })
    }

    /// `more` is for the inputs that the probe has added.
    pub async fn run(&mut self, sample: &Sample, more: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut state = std::mem::take(&mut self.state);
        let outputs = self.run_from(&mut state, sample, more).await;
        self.state = state;
        outputs
    }

    /// A run that reads and writes `state`, and leaves the probe's as it is.
    pub async fn run_from(&mut self, state: &mut Vec<Tensor>, sample: &Sample, more: &[Tensor]) -> Result<Vec<Tensor>> {
        // A model of 16-bit floats has been widened, and its samples have not.
        let graph = self.session.graph();
        let widened = sample.inputs.iter().zip(&graph.inputs).map(|(x, port)| x.cast(graph.ty(port.value).dtype));
        let inputs = [&widened.collect::<Result<Vec<_>>>()?[..], state, more].concat();
        let run = self.session.run(&inputs, self.bench.accelerator, &|_| {}).await;
        let (mut outputs, placement) = run.map_err(|error| error.within(&sample.name))?;
        self.bench.warnings.borrow_mut().extend(placement.warnings);
        *state = outputs.split_off(outputs.len() - state.len());
        let [done, all] = self.bench.runs.get();
        self.bench.runs.set([done + 1, all]);
        (self.bench.progress)((done as f32 / all.max(1) as f32).min(1.0));
        Ok(outputs)
    }
}
