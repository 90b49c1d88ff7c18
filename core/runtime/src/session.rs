//! Runs a plan. Sizes are worked out on the host, step by step, so an accelerator is only waited for when the host
//! needs a value from it.

use std::collections::HashMap;

use tensorlathe_cpu::{Packed, Task};
use tensorlathe_ir::{Dim, Error, Graph, Result, Tensor, ValueId, interrupt};

use crate::plan::{Step, plan};
use crate::stacks::Stacks;
use crate::step::{StepCache, StepTime};
use crate::store::{Slot, Store};
use crate::{Accelerator, Clock, CpuNodes, Placement};

/// A channels-last graph, ready to run at any input size. All its runs must use the same accelerator.
pub struct Session {
    steps: Vec<Step>,
    prepared: Vec<Prepared>,
    state: StepCache,
    /// How often the accelerator had been opened again at the last run.
    reopenings: Option<usize>,
}

/// What a step keeps from run to run.
struct Prepared {
    packed: Option<Packed>,
    regions: Vec<Session>,
}

impl Session {
    /// `prepare` makes the graph, and each region in it, channels-last.
    pub fn new(graph: &Graph, for_cpu: &CpuNodes, prepare: &dyn Fn(&Graph) -> Result<Graph>) -> Result<Self> {
        let graph = prepare(graph)?;
        let steps = plan(&graph, for_cpu);
        let prepared = |step: &Step| {
            let regions = if let Task::Op(op) = &step.task { op.regions() } else { vec![] };
            let regions = regions.into_iter().map(|region| Self::new(region, for_cpu, prepare));
            Ok(Prepared { packed: None, regions: regions.collect::<Result<_>>()? })
        };
        let prepared = steps.iter().map(prepared).collect::<Result<_>>()?;
        Ok(Self { steps, prepared, state: StepCache::new(Store::new(graph)), reopenings: None })
    }

    pub fn graph(&self) -> &Graph {
        &self.state.store.graph
    }

    /// Times the steps of the next runs, or stops. Gives the steps that have run since the last call.
    #[doc(hidden)]
    pub fn set_clock(&mut self, clock: Option<Clock>) -> Vec<StepTime> {
        let regions = self.prepared.iter_mut().flat_map(|prepared| &mut prepared.regions);
        regions.for_each(|region| _ = region.set_clock(clock.clone()));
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
        check_inputs(self.graph(), inputs)?;
        let was_reopened = self.reopen_if_failed(accelerator).await?;
        let dispatches = || accelerator.map_or(0, Accelerator::dispatches);
        let slots = inputs.iter().cloned().map(Slot::from).collect();
        let before = dispatches();
        let values = self.run_steps(slots, accelerator, progress).await?;
        let store = &mut self.state.store;
        let outputs = store.on_host(&values, accelerator).await?;
        store.release(&values);
        if was_reopened {
            store.placement.warn("the GPU was lost, and has been opened again");
        }
        Ok((outputs, Placement { dispatches: dispatches() - before, ..store.placement.clone() }))
    }

    /// Says whether the device is another than at the last run. The weights are then copied to it afresh.
    async fn reopen_if_failed(&mut self, accelerator: Option<&dyn Accelerator>) -> Result<bool> {
        let Some(accelerator) = accelerator else { return Ok(false) };
        let reopenings = accelerator.reopen_if_failed().await.map_err(Error::of_the_device)?;
        let was_reopened = self.reopenings.replace(reopenings).is_some_and(|before| before != reopenings);
        if was_reopened {
            self.forget_device_tensors();
        }
        Ok(was_reopened)
    }

    fn forget_device_tensors(&mut self) {
        self.state.store.slots.iter_mut().for_each(|slot| slot.device = None);
        self.prepared.iter_mut().flat_map(|prepared| &mut prepared.regions).for_each(Self::forget_device_tensors);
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
        state.fill(&state.store.graph.inputs.iter().map(|port| port.value).collect::<Vec<_>>(), inputs);
        for (done, (step, prepared)) in steps.iter().zip(&mut self.prepared).enumerate() {
            interrupt::poll();
            progress(done as f32 / steps.len() as f32);
            if step.is_for_cpu && done > 0 && !steps[done - 1].is_for_cpu {
                // All that the cluster takes from the device comes in one wait.
                let cluster = steps[done..].iter().take_while(|own| own.is_for_cpu || !own.is_float_work);
                let operands = cluster.filter(|own| own.is_for_cpu).flat_map(|own| own.operands.iter().copied());
                let wanted: Vec<ValueId> = operands.filter(|&value| state.store.is_only_on_device(value)).collect();
                state.store.on_host(&wanted, accelerator).await?;
            }
            let outcome = match prepared.regions.as_mut_slice() {
                [] => state.step(step, &mut prepared.packed, accelerator).await,
                regions => Box::pin(control(state, step, regions, accelerator)).await,
            };
            // A device's failure shows at whichever node comes next, so none is named for it.
            outcome.map_err(|error| match error.is_of_the_device() {
                true => error,
                false => error.at_node(&step.origin),
            })?;
            state.store.release(&step.frees);
        }
        Ok(state.store.graph.outputs.iter().map(|port| port.value).collect())
    }
}

fn check_inputs(graph: &Graph, inputs: &[Tensor]) -> Result<()> {
    ensure_option!(inputs.len() == graph.inputs.len(), "the model takes {} inputs", graph.inputs.len());
    let mut sizes = HashMap::new();
    for (port, tensor) in graph.inputs.iter().zip(inputs) {
        let ty = graph.ty(port.value);
        let fits = |(dim, &size): (&Dim, &usize)| match dim.symbol() {
            Some(symbol) => *sizes.entry(symbol.clone()).or_insert(size) == size,
            None => dim.is(size as i64),
        };
        let has_type = ty.dtype == tensor.dtype() && ty.rank() == tensor.shape().len();
        ensure_option!(
            has_type && ty.dims.iter().zip(tensor.shape()).all(fits),
            "input \"{}\" must be {ty}, not {}",
            port.name,
            tensor.ty()
        );
    }
    Ok(())
}

async fn holds(store: &mut Store, condition: ValueId, accelerator: Option<&dyn Accelerator>) -> Result<bool> {
    Ok(store.on_host(&[condition], accelerator).await?[0].bytes() != [0])
}

/// Runs a branch, which has two regions, or a loop, which has one.
async fn control(
    state: &mut StepCache,
    step: &Step,
    regions: &mut [Session],
    accelerator: Option<&dyn Accelerator>,
) -> Result<()> {
    let is_loop = regions.len() == 1;
    let starts = holds(&mut state.store, step.operands[0], accelerator).await?;
    let region = &mut regions[usize::from(!is_loop && !starts)];
    let mut values = state.store.share(&step.operands[1..])?;
    let mut stacks = Stacks::of(step);
    let mut goes_on = starts || !is_loop;
    while goes_on {
        // A body may have no steps.
        interrupt::poll();
        let outputs = region.run_steps(values.clone(), accelerator, &|_| {}).await?;
        let inner = &mut region.state.store;
        goes_on = is_loop && holds(inner, outputs[0], accelerator).await?;
        let mut results = inner.share(&outputs[usize::from(is_loop)..])?;
        stacks.take_items(&mut results);
        values.splice(..results.len().min(values.len()), results);
        inner.release(&outputs);
        state.store.placement += &inner.placement;
        state.times.append(&mut region.state.times);
    }
    values.truncate(step.results.len() - stacks.count());
    values.extend(stacks.finish(state, accelerator).await?);
    state.fill(&step.results, values);
    Ok(())
}
