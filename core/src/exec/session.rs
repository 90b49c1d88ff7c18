//! Runs a plan. Sizes are worked out on the host, step by step, so an accelerator is only waited for when the host
//! needs a value from it.

use std::collections::HashMap;
use std::sync::Arc;

use super::plan::{Step, plan};
use super::{Accelerator, Clock, DeviceTensor, Placement, Task, gather_rows};
use crate::Error;
use crate::Result;
use crate::cpu::{self, Packed};
use crate::ir::{DType, Dim, Graph, Symbol, Tensor, Type, ValueId, element_count, list};
use crate::prim::{Binary, Prim};

/// A step's node, its kernel, and its milliseconds unless the accelerator has those.
type StepTime = (Arc<str>, &'static str, Option<f64>);

/// A value's copies. Those of a constant stay from run to run.
#[derive(Clone, Default)]
struct Slot {
    host: Option<Tensor>,
    device: Option<DeviceTensor>,
}

/// A channels-last graph, ready to run at any input size. All its runs must use the same accelerator.
pub struct Session {
    steps: Vec<(Step, Prepared)>,
    state: State,
}

/// What a step keeps from run to run.
struct Prepared {
    packed: Option<Packed>,
    regions: Vec<Session>,
}

struct State {
    graph: Graph,
    slots: Vec<Slot>,
    symbols: HashMap<Symbol, i64>,
    placement: Placement,
    clock: Option<Clock>,
    /// With a clock, each step that has run.
    times: Vec<StepTime>,
    /// Seeded alike in every session, so that a model and its conversion draw the same numbers.
    noise: fastrand::Rng,
}

impl Session {
    /// `prepare` makes the graph, and each region in it, channels-last.
    pub fn new(graph: &Graph, prepare: &dyn Fn(&Graph) -> Result<Graph>) -> Result<Self> {
        let graph = prepare(graph)?;
        let prepared = |step: Step| {
            let regions = if let Task::Op(op) = &step.task { op.regions() } else { vec![] };
            let regions = regions.into_iter().map(|region| Self::new(region, prepare)).collect::<Result<_>>()?;
            Ok((step, Prepared { packed: None, regions }))
        };
        let (steps, slots) = (
            plan(&graph).into_iter().map(prepared).collect::<Result<_>>()?,
            vec![Slot::default(); graph.value_count()],
        );
        let (placement, noise) = (Placement::default(), fastrand::Rng::with_seed(1));
        Ok(Self {
            steps,
            state: State { graph, slots, symbols: HashMap::new(), placement, clock: None, times: vec![], noise },
        })
    }

    pub fn graph(&self) -> &Graph {
        &self.state.graph
    }

    /// Times the steps of the next runs, or stops. Gives the steps that have run since the last call.
    pub fn set_clock(&mut self, clock: Option<Clock>) -> Vec<StepTime> {
        self.steps
            .iter_mut()
            .flat_map(|(_, prepared)| &mut prepared.regions)
            .for_each(|region| _ = region.set_clock(clock.clone()));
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
        self.state.check_inputs(inputs)?;
        let slots = inputs.iter().map(|tensor| Slot { host: Some(tensor.clone()), device: None }).collect();
        let values = self.run_steps(slots, accelerator, progress).await?;
        let outputs = self.state.on_host(&values, accelerator).await?;
        self.state.release(&values);
        Ok((outputs, self.state.placement.clone()))
    }

    /// Leaves the outputs in their slots, and says which those are.
    async fn run_steps(
        &mut self,
        inputs: Vec<Slot>,
        accelerator: Option<&dyn Accelerator>,
        progress: &dyn Fn(f32),
    ) -> Result<Vec<ValueId>> {
        let (state, count) = (&mut self.state, self.steps.len());
        state.placement = Placement::default();
        state.fill(&state.graph.inputs.iter().map(|port| port.value).collect::<Vec<_>>(), inputs);
        for (done, (step, prepared)) in self.steps.iter_mut().enumerate() {
            progress(done as f32 / count as f32);
            let outcome = match prepared.regions.as_mut_slice() {
                [] => state.step(step, &mut prepared.packed, accelerator).await,
                regions => Box::pin(state.control(step, regions, accelerator)).await,
            };
            outcome.map_err(|error| error.within(format!("node \"{}\"", step.origin)))?;
            state.release(&step.frees);
        }
        Ok(state.graph.outputs.iter().map(|port| port.value).collect())
    }
}

impl State {
    fn check_inputs(&self, inputs: &[Tensor]) -> Result<()> {
        ensure!(inputs.len() == self.graph.inputs.len(), "the model takes {} inputs", self.graph.inputs.len());
        let mut sizes = HashMap::new();
        for (port, tensor) in self.graph.inputs.iter().zip(inputs) {
            let ty = self.graph.ty(port.value);
            let fits = |(dim, &size): (&Dim, &usize)| match dim.symbol() {
                Some(symbol) => *sizes.entry(symbol.clone()).or_insert(size) == size,
                None => dim.is(size as i64),
            };
            let has_type = ty.dtype == tensor.dtype() && ty.rank() == tensor.shape().len();
            ensure!(
                has_type && ty.dims.iter().zip(tensor.shape()).all(fits),
                "input \"{}\" must be {ty}, not {}",
                port.name,
                tensor.ty()
            );
        }
        Ok(())
    }

    /// Stores values that come from another graph, and learns the sizes that their types name.
    fn fill(&mut self, values: &[ValueId], slots: Vec<Slot>) {
        for (&value, slot) in values.iter().zip(slots) {
            self.slots[value.index()] = slot;
            let sizes = self.graph.ty(value).dims.iter().zip(self.ty(value).dims);
            self.symbols.extend(sizes.filter_map(|(dim, size)| Some((dim.symbol()?.clone(), size.known()?))));
        }
    }

    /// The values, for another graph.
    fn share(&mut self, values: &[ValueId]) -> Result<Vec<Slot>> {
        let share = |&value: &ValueId| {
            let slot = &mut self.slots[value.index()];
            if let (None, Some(constant)) = (&slot.host, self.graph.constant(value)) {
                slot.host = Some(constant.tensor()?);
            }
            Ok(slot.clone())
        };
        values.iter().map(share).collect()
    }

    /// Notes the node's name. Only the model knows its kind.
    fn count_on_cpu(&mut self, step: &Step, accelerator: Option<&dyn Accelerator>) {
        self.placement.cpu_ops += usize::from(step.is_float_work);
        if step.is_float_work && accelerator.is_some() {
            self.placement.left_to_cpu.insert(step.origin.to_string());
        }
    }

    fn now(&self) -> Option<f64> {
        self.clock.as_ref().map(|clock| clock())
    }

    fn note_time(&mut self, step: &Step, start: Option<f64>) {
        self.times.extend(
            self.now().zip(start).map(|(end, start)| (step.origin.clone(), step.task.kernel(), Some(end - start))),
        );
    }

    fn release(&mut self, values: &[ValueId]) {
        values.iter().for_each(|value| self.slots[value.index()] = Slot::default());
    }

    async fn holds(&mut self, condition: ValueId, accelerator: Option<&dyn Accelerator>) -> Result<bool> {
        Ok(self.on_host(&[condition], accelerator).await?[0].bytes() != [0])
    }

    /// Runs a branch, which has two regions, or a loop, which has one.
    async fn control(
        &mut self,
        step: &Step,
        regions: &mut [Session],
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<()> {
        let (is_loop, holds) = (regions.len() == 1, self.holds(step.operands[0], accelerator).await?);
        let (region, mut values) = (&mut regions[usize::from(!is_loop && !holds)], self.share(&step.operands[1..])?);
        let mut goes_on = holds || !is_loop;
        while goes_on {
            let outputs = region.run_steps(values.clone(), accelerator, &|_| {}).await?;
            goes_on = is_loop && region.state.holds(outputs[0], accelerator).await?;
            let results = region.state.share(&outputs[usize::from(is_loop)..])?;
            values.splice(..results.len().min(values.len()), results);
            region.state.release(&outputs);
            self.placement += &region.state.placement;
            self.times.append(&mut region.state.times);
        }
        self.fill(&step.results, values);
        Ok(())
    }

    fn ty(&self, value: ValueId) -> Type {
        match &self.slots[value.index()] {
            Slot { host: Some(tensor), .. } => tensor.ty(),
            Slot { device: Some(tensor), .. } => Type::new(tensor.dtype, Dim::of_shape(&tensor.shape)),
            _ => self.graph.ty(value).clone(),
        }
    }

    async fn step(
        &mut self,
        step: &Step,
        packed: &mut Option<Packed>,
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<()> {
        if let Task::Op(Prim::Bind(bind)) = &step.task {
            let values = self.on_host(&step.operands, accelerator).await?[0].to_ints();
            for (symbol, value) in bind.symbols.iter().zip(values) {
                ensure!(symbol.admits(value), "{value} is not a valid size");
                self.symbols.insert(symbol.clone(), value);
            }
        }
        let Some(result) = step.results.first() else { return Ok(()) };
        let types: Vec<Type> = step.operands.iter().map(|&value| self.ty(value)).collect();
        let task = match &step.task {
            Task::Op(op) => &Task::Op(op.substitute(&|symbol| self.symbols.get(symbol).map(|&n| n.into()))),
            fused => fused,
        };
        if let Task::Op(op @ (Prim::NonZero(_) | Prim::TopK(_) | Prim::Unique(_) | Prim::Suppress(_))) = task {
            op.infer(&types.iter().collect::<Vec<_>>())?;
            let (operands, start) = (self.on_host(&step.operands, accelerator).await?, self.now());
            let found = cpu::search(op, &operands).transpose()?;
            self.note_time(step, start);
            self.count_on_cpu(step, accelerator);
            let slots = found.into_iter().flatten().map(|tensor| Slot { host: Some(tensor), device: None });
            self.fill(&step.results, slots.collect());
            return Ok(());
        }
        let (dtype, shape) = match task {
            Task::Op(op) => cpu::concrete_result(op, &types)?,
            Task::Fused(_) => (DType::F32, broadcast_shape(&types)?),
        };
        let first = step.operands.first().map(|value| self.slots[value.index()].clone());
        if let (Task::Op(Prim::Reshape(_)), Some(Slot { host, device: Some(device) })) = (task, first) {
            let host = host.map(|tensor| tensor.reshaped(&shape)).transpose()?;
            self.slots[result.index()] = Slot { host, device: Some(DeviceTensor { shape, ..device }) };
            return Ok(());
        }
        let is_resident = |value: &ValueId| matches!(self.slots[value.index()], Slot { host: None, device: Some(_) });
        let wants_device = step.is_float_work || step.operands.iter().any(is_resident);
        if let Some(accelerator) = accelerator.filter(|_| wants_device)
            && let Some(device) = self.launch(task, &step.operands, dtype, &shape, accelerator).await?
        {
            self.placement.gpu_ops += usize::from(step.is_float_work);
            self.times.extend(self.clock.as_ref().map(|_| (step.origin.clone(), step.task.kernel(), None)));
            self.slots[result.index()] = Slot { host: None, device: Some(device) };
            return Ok(());
        }
        let (operands, start) = (self.on_host(&step.operands, accelerator).await?, self.now());
        let tensor = match task {
            Task::Op(Prim::Random(op)) => cpu::random(op, &shape, &mut self.noise)?,
            Task::Op(op) => cpu::run(op, &operands, dtype, &shape, packed)?,
            Task::Fused(program) => cpu::run_program(program, &operands, &shape)?,
        };
        self.note_time(step, start);
        if step.operands.get(1).is_some_and(|&weights| self.graph.constant(weights).is_none()) {
            *packed = None;
        }
        if !shape.contains(&0) {
            self.count_on_cpu(step, accelerator);
        }
        self.slots[result.index()] = Slot { host: Some(tensor), device: None };
        Ok(())
    }

    async fn launch(
        &mut self,
        task: &Task,
        values: &[ValueId],
        dtype: DType,
        shape: &[usize],
        accelerator: &dyn Accelerator,
    ) -> Result<Option<DeviceTensor>> {
        // A shader cannot report a bad index, so the host checks them.
        if let Task::Op(op @ (Prim::Gather(_) | Prim::GatherNd(_))) = task {
            let indices = self.on_host(&values[1..], Some(accelerator)).await?;
            gather_rows(op, &self.ty(values[0]).shape().unwrap_or_default(), &indices[0])?;
        }
        let mut operands = Vec::new();
        for &value in values {
            // A device holds no empty tensor, and a concatenation can do without one.
            if matches!(task, Task::Op(Prim::Concat(_))) && self.ty(value).count() == Some(0) {
                continue;
            }
            let slot = &mut self.slots[value.index()];
            if slot.device.is_none() {
                let host = slot.host.clone().map(Ok).or_else(|| self.graph.constant(value).map(|c| c.tensor()));
                slot.device = host.transpose()?.and_then(|tensor| accelerator.upload(&tensor));
            }
            let Some(device) = &slot.device else { return Ok(None) };
            operands.push(device.clone());
        }
        Ok(accelerator.launch(task, &operands, dtype, shape))
    }

    async fn on_host(&mut self, values: &[ValueId], accelerator: Option<&dyn Accelerator>) -> Result<Vec<Tensor>> {
        let (mut waiting, mut on_device) = (Vec::new(), Vec::new());
        for &value in values {
            let slot = &mut self.slots[value.index()];
            match (&slot.host, self.graph.constant(value), &slot.device) {
                (None, Some(constant), _) => slot.host = Some(constant.tensor()?),
                (None, None, Some(device)) => {
                    waiting.push(value);
                    on_device.push(device.clone());
                }
                _ => {}
            }
        }
        if let Some(accelerator) = accelerator.filter(|_| !waiting.is_empty()) {
            for (value, tensor) in
                waiting.into_iter().zip(accelerator.download(&on_device).await.map_err(Error::of_the_device)?)
            {
                self.slots[value.index()].host = Some(tensor);
            }
        }
        let hosted = values.iter().map(|value| self.slots[value.index()].host.clone());
        hosted.collect::<Option<_>>().ok_or_else(|| invalid!("an operand has no value"))
    }
}

fn broadcast_shape(types: &[Type]) -> Result<Vec<usize>> {
    let add = |all: Type, next: &Type| Ok(Prim::from(Binary::Add).infer(&[&all, next])?.remove(0));
    let all = types[1..].iter().try_fold(types[0].clone(), add)?;
    let shape = all.shape().ok_or_else(|| invalid!("the shape {} is not known", list(&all.dims)))?;
    element_count(all.dtype, &shape)?;
    Ok(shape)
}
