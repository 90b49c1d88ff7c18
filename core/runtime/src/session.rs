//! Runs a plan. Sizes are worked out on the host, step by step, so an accelerator is only waited for when the host
//! needs a value from it.

use std::collections::HashMap;

use tensorlathe_cpu::Task;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Error, Graph, Result, Tensor, ValueId, interrupt};

use crate::packing::packings;
use crate::plan::{Step, plan};
use crate::stacks::Stacks;
use crate::step::{Kept, RunState, StepTime};
use crate::store::{Slot, Store};
use crate::{Accelerator, Carried, Clock, CpuNodes, DeviceTensor, Placement};

/// A channels-last graph, ready to run at any input size. All its runs must use the same accelerator.
pub struct Session {
    steps: Vec<Step>,
    /// One for each step.
    prepared: Vec<Prepared>,
    pub(crate) state: RunState,
    /// For each output, whether it is an input of the next run. It is empty if none is.
    is_carried_output: Vec<bool>,
    /// Whether the last run failed or was cancelled.
    is_unfinished: bool,
    /// How often the accelerator had been opened again at the last run.
    reopenings: Option<usize>,
}

/// What a session holds for a step.
struct Prepared {
    kept: Kept,
    /// A session for each branch of an `If`, or for the body of a `While`.
    regions: Vec<Session>,
}

impl Session {
    /// `prepare` makes the graph, and each region in it, channels-last.
    pub fn new(graph: &Graph, for_cpu: &CpuNodes, prepare: &dyn Fn(&Graph) -> Result<Graph>) -> Result<Self> {
        let graph = prepare(graph)?;
        let steps = plan(&graph, for_cpu);
        let mut prepared = Vec::with_capacity(steps.len());
        for (step, packing) in steps.iter().zip(packings(&graph, &steps)) {
            let regions = if let Task::Op(op) = &step.task { op.regions() } else { vec![] };
            let regions = regions.into_iter().map(|region| Self::new(region, for_cpu, prepare));
            prepared.push(Prepared { kept: Kept::new(packing), regions: regions.collect::<Result<_>>()? });
        }
        let state = RunState::new(Store::new(graph));
        Ok(Self { steps, prepared, state, is_carried_output: vec![], is_unfinished: false, reopenings: None })
    }

    /// The graph as `prepare` left it.
    pub fn graph(&self) -> &Graph {
        &self.state.store.graph
    }

    /// The steps of the graph's plan, in running order.
    #[doc(hidden)]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The sessions of its branches and loops.
    #[doc(hidden)]
    pub fn regions(&self) -> impl Iterator<Item = &Session> {
        self.prepared.iter().flat_map(|prepared| &prepared.regions)
    }

    /// Times the steps of the next runs, or stops. Gives the steps that have run since the last call.
    #[doc(hidden)]
    pub fn set_clock(&mut self, clock: Option<Clock>) -> Vec<StepTime> {
        for region in self.regions_mut() {
            region.set_clock(clock.clone());
        }
        self.state.clock = clock;
        std::mem::take(&mut self.state.times)
    }

    /// Runs the graph on inputs in its own order. `progress` hears of the share of steps done.
    pub async fn run(
        &mut self,
        inputs: &[Tensor],
        accelerator: Option<&dyn Accelerator>,
        progress: &dyn Fn(f32),
    ) -> Result<(Vec<Tensor>, Placement)> {
        let inputs: Vec<Carried> = inputs.iter().cloned().map(Carried::from).collect();
        let (outputs, placement) = self.run_carrying(&inputs, true, accelerator, progress).await?;
        Ok((outputs.iter().filter_map(Carried::on_host).cloned().collect(), placement))
    }

    /// Says which outputs of each run are inputs of the next, as pairs of their positions. A cache among them then grows,
    /// and is written to, where it lies.
    #[doc(hidden)]
    pub fn carry(&mut self, outputs_and_inputs: &[(usize, usize)]) {
        let mut is_carried_input = vec![false; self.graph().inputs.len()];
        let mut is_carried_output = vec![false; self.graph().outputs.len()];
        for &(output, input) in outputs_and_inputs {
            is_carried_output[output] = true;
            is_carried_input[input] = true;
        }
        self.note_descendants(&is_carried_input);
        self.keep_ancestors(&is_carried_output);
        self.is_carried_output = is_carried_output;
    }

    /// Like `run`, but the carried outputs stay where they are, unless the run `reads_all_back`.
    #[doc(hidden)]
    pub async fn run_carrying(
        &mut self,
        inputs: &[Carried],
        reads_all_back: bool,
        accelerator: Option<&dyn Accelerator>,
        progress: &dyn Fn(f32),
    ) -> Result<(Vec<Carried>, Placement)> {
        check_inputs(self.graph(), inputs)?;
        if std::mem::replace(&mut self.is_unfinished, true) {
            self.release_leftovers();
        }
        let was_reopened = self.reopen_if_failed(accelerator).await?;
        let dispatches = || accelerator.map_or(0, Accelerator::dispatches);
        let mut slots = Vec::new();
        for input in inputs {
            slots.push(input.lend(accelerator, self.reopenings).await?);
        }
        let dispatches_before = dispatches();
        let values = self.run_steps(slots, accelerator, progress).await?;

        let is_read = |position: usize| reads_all_back || self.is_carried_output.get(position) != Some(&true);
        let read: Vec<ValueId> =
            (0..values.len()).filter(|&position| is_read(position)).map(|position| values[position]).collect();
        let store = &mut self.state.store;
        store.on_host(&read, accelerator).await?;
        let mut outputs = Vec::new();
        for (position, slot) in store.share(&values)?.into_iter().enumerate() {
            outputs.push(Carried::keep(slot, store.ty(values[position]), is_read(position), self.reopenings));
        }
        store.release(&values);
        self.is_unfinished = false;
        if was_reopened {
            store.placement.warn("the GPU was lost, and has been opened again");
        }
        Ok((outputs, Placement { dispatches: dispatches() - dispatches_before, ..store.placement.clone() }))
    }

    /// The weights that the device holds packed. While they are kept, another session finds them there.
    #[doc(hidden)]
    pub fn packed_on_device(&self) -> Vec<DeviceTensor> {
        let weights = self.state.store.packed_on_device.values().flatten().cloned();
        weights.chain(self.regions().flat_map(Self::packed_on_device)).collect()
    }

    /// Whether two runs on the same inputs may differ.
    #[doc(hidden)]
    pub fn draws_noise(&self) -> bool {
        let is_random = |step: &Step| matches!(step.task, Task::Op(Prim::Random(_)));
        self.steps.iter().any(is_random) || self.regions().any(Self::draws_noise)
    }

    /// What a run that failed has left in its slots would count as another reader of a cache.
    fn release_leftovers(&mut self) {
        self.state.store.release_all_but_constants();
        self.regions_mut().for_each(Self::release_leftovers);
    }

    pub(crate) fn steps_with_regions(&mut self) -> impl DoubleEndedIterator<Item = (&Step, &mut Vec<Session>)> {
        self.steps.iter().zip(self.prepared.iter_mut().map(|prepared| &mut prepared.regions))
    }

    /// Says whether the device is another than at the last run. The weights are then copied to it afresh.
    async fn reopen_if_failed(&mut self, accelerator: Option<&dyn Accelerator>) -> Result<bool> {
        let Some(accelerator) = accelerator else { return Ok(false) };
        let reopenings = accelerator.reopen_if_failed().await.map_err(Error::blaming_the_device)?;
        let was_reopened = self.reopenings.replace(reopenings).is_some_and(|before| before != reopenings);
        if was_reopened {
            self.forget_device_tensors();
        }
        Ok(was_reopened)
    }

    fn forget_device_tensors(&mut self) {
        for slot in &mut self.state.store.slots {
            slot.device = None;
        }
        self.state.store.packed_on_device.clear();
        for region in self.regions_mut() {
            region.forget_device_tensors();
        }
    }

    fn regions_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.prepared.iter_mut().flat_map(|prepared| &mut prepared.regions)
    }

    /// Leaves the outputs in their slots, and says which those are.
    async fn run_steps(
        &mut self,
        inputs: Vec<Slot>,
        accelerator: Option<&dyn Accelerator>,
        progress: &dyn Fn(f32),
    ) -> Result<Vec<ValueId>> {
        let state = &mut self.state;
        let steps = &self.steps;
        state.store.placement = Placement::default();
        let input_values: Vec<ValueId> = state.store.graph.inputs.iter().map(|port| port.value).collect();
        state.fill(&input_values, inputs);
        for (done, (step, prepared)) in steps.iter().zip(&mut self.prepared).enumerate() {
            interrupt::poll();
            progress(done as f32 / steps.len() as f32);
            if step.is_for_cpu && done > 0 && !steps[done - 1].is_for_cpu {
                let needed = cluster_operands_on_device(&state.store, &steps[done..]);
                state.store.on_host(&needed, accelerator).await?;
            }
            // A region calls this function again, and a future that holds itself must be boxed.
            let outcome = match prepared.regions.as_mut_slice() {
                [] => state.run_step(step, &mut prepared.kept, accelerator).await,
                [body] => Box::pin(run_loop(state, step, body, accelerator)).await,
                branches => Box::pin(run_branch(state, step, branches, accelerator)).await,
            };
            // A device's failure shows at whichever node comes next, so none is named for it.
            outcome.map_err(|error| if error.is_device_failure() { error } else { error.at_node(&step.origin) })?;
            state.store.release(&step.frees);
        }
        Ok(state.store.graph.outputs.iter().map(|port| port.value).collect())
    }
}

/// What the cluster of CPU steps at the start of `steps` takes from the device, so that it can all come in one wait.
fn cluster_operands_on_device(store: &Store, steps: &[Step]) -> Vec<ValueId> {
    let cluster = steps.iter().take_while(|step| step.is_for_cpu || !step.is_float_work);
    let operands = cluster.filter(|step| step.is_for_cpu).flat_map(|step| step.operands.iter().copied());
    operands.filter(|&value| store.is_only_on_device(value)).collect()
}

/// Checks the inputs' types, and that a free dimension has one size in all of them.
fn check_inputs(graph: &Graph, inputs: &[Carried]) -> Result<()> {
    ensure_option!(inputs.len() == graph.inputs.len(), "the model takes {} inputs", graph.inputs.len());
    let mut sizes = HashMap::new();
    for (port, input) in graph.inputs.iter().zip(inputs) {
        let ty = graph.ty(port.value);
        let given = input.ty();
        let fits = |(dim, size): (&Dim, &Dim)| match dim.symbol() {
            Some(symbol) => *sizes.entry(symbol.clone()).or_insert(size.known()) == size.known(),
            None => dim == size,
        };
        let has_type = ty.dtype == given.dtype && ty.rank() == given.rank();
        ensure_option!(
            has_type && ty.dims.iter().zip(&given.dims).all(fits),
            "input \"{}\" must be {ty}, not {given}",
            port.name
        );
    }
    Ok(())
}

/// Reads a `bool` scalar, for which the device may have to be waited for.
async fn is_true(store: &mut Store, condition: ValueId, accelerator: Option<&dyn Accelerator>) -> Result<bool> {
    Ok(store.on_host(&[condition], accelerator).await?[0].bytes() != [0])
}

/// Runs an `If`: the first branch if its first operand is true, and the second if not.
async fn run_branch(
    state: &mut RunState,
    step: &Step,
    branches: &mut [Session],
    accelerator: Option<&dyn Accelerator>,
) -> Result<()> {
    let condition = is_true(&mut state.store, step.operands[0], accelerator).await?;
    let branch = &mut branches[if condition { 0 } else { 1 }];
    let inputs = state.store.share(&step.operands[1..])?;
    // The branch may then overwrite what nothing after it reads.
    state.store.release(&step.frees);
    interrupt::poll();
    let outputs = branch.run_steps(inputs, accelerator, &|_| {}).await?;
    let results = branch.state.store.share(&outputs)?;
    finish_region(state, branch, &outputs);
    state.fill(&step.results, results);
    Ok(())
}

/// Runs a `While`. Its first operand says whether to start, and the body's first output whether to go on.
async fn run_loop(
    state: &mut RunState,
    step: &Step,
    body: &mut Session,
    accelerator: Option<&dyn Accelerator>,
) -> Result<()> {
    let mut goes_on = is_true(&mut state.store, step.operands[0], accelerator).await?;
    // The carried values come first, and then what the body only reads.
    let mut values = state.store.share(&step.operands[1..])?;
    let mut stacks = Stacks::of(step);
    while goes_on {
        // Each step polls too, but a body may have no steps.
        interrupt::poll();
        let outputs = body.run_steps(values.clone(), accelerator, &|_| {}).await?;
        goes_on = is_true(&mut body.state.store, outputs[0], accelerator).await?;
        let mut carried = body.state.store.share(&outputs[1..])?;
        stacks.take_items(&mut carried);
        values.splice(..carried.len().min(values.len()), carried);
        finish_region(state, body, &outputs);
    }
    values.truncate(step.results.len() - stacks.count());
    values.extend(stacks.finish(state, accelerator).await?);
    state.fill(&step.results, values);
    Ok(())
}

/// Frees the outputs of a region that has run, and adds its counts and times to those of the graph around it.
fn finish_region(state: &mut RunState, region: &mut Session, outputs: &[ValueId]) {
    region.state.store.release(outputs);
    state.store.placement += &region.state.store.placement;
    state.times.append(&mut region.state.times);
}
