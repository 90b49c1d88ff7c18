//! Runs a plan. Sizes are worked out on the host, step by step, so an accelerator is only waited for when the host
//! needs a value from it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::plan::{Step, plan};
use super::{Accelerator, DeviceTensor, Task, gather_rows};
use crate::Result;
use crate::cpu::{self, Packed};
use crate::ir::{DType, Dim, Graph, Symbol, Tensor, Type, ValueId, element_count, list};
use crate::prim::{Binary, Prim};

/// Where a run's work was done. Only float ops that depend on the inputs' values are counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// How many ran on the GPU.
    pub gpu_ops: usize,
    /// How many ran on the CPU.
    pub cpu_ops: usize,
}

/// A value's copies. Those of a constant stay from run to run.
#[derive(Clone, Default)]
struct Slot {
    host: Option<Tensor>,
    device: Option<DeviceTensor>,
}

/// A channels-last graph, ready to run at any input size. All its runs must use the same accelerator.
pub struct Session {
    steps: Vec<Step>,
    packed: Vec<Option<Packed>>,
    state: State,
}

struct State {
    graph: Graph,
    slots: Vec<Slot>,
    symbols: HashMap<Symbol, i64>,
    placement: Placement,
}

impl Session {
    pub fn new(graph: Graph) -> Self {
        let (steps, slots) = (plan(&graph), vec![Slot::default(); graph.value_count()]);
        let state = State { graph, slots, symbols: HashMap::new(), placement: Placement::default() };
        Self { packed: steps.iter().map(|_| None).collect(), steps, state }
    }

    pub fn graph(&self) -> &Graph {
        &self.state.graph
    }

    /// Runs the graph on inputs in its own order. `progress` hears of the share of steps done.
    pub async fn run(
        &mut self,
        inputs: &[Tensor],
        accelerator: Option<&dyn Accelerator>,
        progress: &dyn Fn(f32),
    ) -> Result<(Vec<Tensor>, Placement)> {
        let state = &mut self.state;
        state.bind_inputs(inputs)?;
        for (done, (step, packed)) in self.steps.iter().zip(&mut self.packed).enumerate() {
            progress(done as f32 / self.steps.len() as f32);
            state
                .step(step, packed, accelerator)
                .await
                .map_err(|error| error.within(format!("node \"{}\"", step.origin)))?;
            step.frees.iter().for_each(|value| state.slots[value.index()] = Slot::default());
        }
        let values: Vec<ValueId> = state.graph.outputs.iter().map(|port| port.value).collect();
        let outputs = state.on_host(&values, accelerator).await?;
        values.iter().for_each(|value| state.slots[value.index()] = Slot::default());
        Ok((outputs, state.placement.clone()))
    }
}

impl State {
    fn bind_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.symbols.clear();
        self.placement = Placement::default();
        ensure!(inputs.len() == self.graph.inputs.len(), "the model takes {} inputs", self.graph.inputs.len());
        for (port, tensor) in self.graph.inputs.iter().zip(inputs) {
            let ty = self.graph.ty(port.value);
            let mut fits = |(dim, &size): (&Dim, &usize)| match dim.symbol() {
                Some(symbol) => *self.symbols.entry(symbol.clone()).or_insert(size as i64) == size as i64,
                None => dim.is(size as i64),
            };
            let has_type = ty.dtype == tensor.dtype() && ty.rank() == tensor.shape().len();
            ensure!(
                has_type && ty.dims.iter().zip(tensor.shape()).all(&mut fits),
                "input \"{}\" must be {ty}, not {}",
                port.name,
                tensor.ty()
            );
            self.slots[port.value.index()] = Slot { host: Some(tensor.clone()), device: None };
        }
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
        let Some(result) = step.result else { return Ok(()) };
        let types: Vec<Type> = step.operands.iter().map(|&value| self.ty(value)).collect();
        let task = match &step.task {
            Task::Op(op) => &Task::Op(op.substitute(&|symbol| self.symbols.get(symbol).map(|&n| n.into()))),
            fused => fused,
        };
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
            self.slots[result.index()] = Slot { host: None, device: Some(device) };
            return Ok(());
        }
        let operands = self.on_host(&step.operands, accelerator).await?;
        let tensor = match task {
            Task::Op(op) => cpu::run(op, &operands, dtype, &shape, packed)?,
            Task::Fused(program) => cpu::run_program(program, &operands, &shape)?,
        };
        if step.operands.get(1).is_some_and(|&weights| self.graph.constant(weights).is_none()) {
            *packed = None;
        }
        self.placement.cpu_ops += usize::from(step.is_float_work && !shape.contains(&0));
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
            for (value, tensor) in waiting.into_iter().zip(accelerator.download(&on_device).await?) {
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
