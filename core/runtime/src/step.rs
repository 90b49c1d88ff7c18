//! Runs one step: works out its results' shapes, and gives it to the accelerator or to the CPU.

use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_cpu::{self as cpu, Form, Packed, Program, Task, gather_rows};
use tensorlathe_ir::prim::{Binary, GatherNd, Prim};
use tensorlathe_ir::{DType, Dim, Error, Result, Symbol, Tensor, Type, ValueId, element_count, list};

use crate::plan::Step;
use crate::store::{Slot, Store};
use crate::{Accelerator, Clock, DeviceTensor, Launch};

/// A shader applies the updates of one row in turn, so more than this go to the CPU.
const MOST_UPDATES_OF_A_ROW: usize = 4096;

pub struct StepTime {
    pub node: Arc<str>,
    pub kernel: &'static str,
    /// The accelerator has the times of its own steps.
    pub ms: Option<f64>,
    pub bytes: u64,
}

pub struct StepCache {
    pub store: Store,
    symbols: HashMap<Symbol, i64>,
    pub clock: Option<Clock>,
    /// With a clock, each step that has run.
    pub times: Vec<StepTime>,
    /// Seeded alike in every session, so that a model and its conversion draw the same numbers.
    noise: fastrand::Rng,
}

impl StepCache {
    pub fn new(store: Store) -> Self {
        Self { store, symbols: HashMap::new(), clock: None, times: vec![], noise: fastrand::Rng::with_seed(1) }
    }

    /// Stores values whose sizes were not worked out here, and learns the sizes that their types name.
    pub fn fill(&mut self, values: &[ValueId], slots: Vec<Slot>) {
        for (&value, slot) in values.iter().zip(slots) {
            self.store.slots[value.index()] = slot;
            let sizes = self.store.graph.ty(value).dims.iter().zip(self.store.ty(value).dims);
            self.symbols.extend(sizes.filter_map(|(dim, size)| Some((dim.symbol()?.clone(), size.known()?))));
        }
    }

    /// The shape that sizes have in this run.
    pub fn shape(&self, dims: &[Dim]) -> Result<Vec<usize>> {
        let size = |dim: &Dim| dim.substitute(&|symbol| self.symbols.get(symbol).map(|&size| size.into()));
        let ty = Type::new(DType::F32, dims.iter().map(size).collect());
        ty.shape().ok_or_else(|| invalid!("the shape {} is not known", list(&ty.dims)))
    }

    /// `packed` keeps constant weights in the CPU's order from run to run.
    pub async fn step(
        &mut self,
        step: &Step,
        packed: &mut Option<Packed>,
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<()> {
        if let Task::Op(Prim::Bind(bind)) = &step.task {
            let values = self.store.on_host(&step.operands, accelerator).await?[0].to_ints();
            for (symbol, value) in bind.symbols.iter().zip(values) {
                ensure!(symbol.admits(value), "{value} is not a valid size");
                self.symbols.insert(symbol.clone(), value);
            }
        }
        if step.results.is_empty() {
            return Ok(());
        }
        let types: Vec<Type> = step.operands.iter().map(|&value| self.store.ty(value)).collect();
        let task = match &step.task {
            Task::Op(op) => &Task::Op(op.substitute(&|symbol| self.symbols.get(symbol).map(|&n| n.into()))),
            fused => fused,
        };
        let forms = result_forms(task, &types)?;
        let is_resident = step.operands.iter().any(|&value| self.store.is_only_on_device(value));
        let wants_device = !step.is_for_cpu && (step.is_float_work || is_resident);
        if let (Some(accelerator), Some(forms)) = (accelerator.filter(|_| wants_device), &forms)
            && let Some(results) = self.launch(task, &step.operands, forms, accelerator).await?
        {
            // A reshape is free on both sides, so the host keeps its copy.
            let host = self.store.slots[step.operands[0].index()].host.as_ref();
            let host = host.filter(|_| matches!(task, Task::Op(Prim::Reshape(_))));
            let host = host.map(|tensor| tensor.reshaped(&forms[0].1)).transpose()?;
            for (value, device) in step.results.iter().zip(results) {
                self.store.slots[value.index()] = Slot { host: host.clone(), device: Some(device) };
            }
            self.store.placement.gpu_ops += usize::from(step.is_float_work);
            self.note_time(step, None);
            return Ok(());
        }
        self.on_cpu(step, task, forms, packed, accelerator).await
    }

    async fn on_cpu(
        &mut self,
        step: &Step,
        task: &Task,
        forms: Option<Vec<Form>>,
        packed: &mut Option<Packed>,
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<()> {
        let weights = step.operands.get(1).and_then(|&weights| self.store.graph.constant(weights));
        if let (None, Some(op), Some(weights)) = (&packed, task.op(), weights) {
            *packed = cpu::pack(op, weights)?;
        }
        let mut values = step.operands.clone();
        if packed.is_some() {
            values.remove(1);
        }
        let operands = self.store.on_host(&values, accelerator).await?;
        let start = self.clock.as_ref().map(|clock| clock());
        let results = match (task, forms.as_deref()) {
            (Task::Op(Prim::Random(op)), Some([(_, shape)])) => vec![cpu::random(op, shape, &mut self.noise)?],
            (_, forms) => cpu::run_task(task, &operands, packed.as_ref(), forms.unwrap_or_default())?,
        };
        if step.is_float_work && results.iter().any(|result| result.count() > 0) {
            self.store.placement.cpu_ops += 1;
            // Only the model knows the node's kind.
            self.store.placement.left_to_cpu.extend(accelerator.map(|_| step.origin.to_string()));
        }
        if forms.is_none() {
            self.fill(&step.results, results.into_iter().map(Slot::from).collect());
        } else {
            step.results.iter().zip(results).for_each(|(value, own)| self.store.slots[value.index()] = own.into());
        }
        self.note_time(step, start);
        Ok(())
    }

    fn note_time(&mut self, step: &Step, start: Option<f64>) {
        let Some(clock) = &self.clock else { return };
        let ms = start.map(|start| clock() - start);
        let types = step.operands.iter().chain(&step.results).map(|&value| self.store.ty(value));
        let bytes = types.map(|ty| ty.count().unwrap_or(0) * ty.dtype.size() as u64).sum();
        self.times.push(StepTime { node: step.origin.clone(), kernel: step.task.kernel(), ms, bytes });
    }

    async fn launch(
        &mut self,
        task: &Task,
        values: &[ValueId],
        forms: &[Form],
        accelerator: &dyn Accelerator,
    ) -> Result<Option<Vec<DeviceTensor>>> {
        // A shader cannot report a bad index, so the host checks them.
        let mut table = None;
        if let Task::Op(op @ (Prim::Gather(_) | Prim::GatherNd(_) | Prim::Scatter(_))) = task {
            let indices = self.store.on_host(&values[1..2], Some(accelerator)).await?.remove(0);
            let shape = self.store.ty(values[0]).shape().unwrap_or_default();
            if let Prim::Scatter(_) = op {
                let rows = gather_rows(&GatherNd {}.into(), &shape, &indices)?.1;
                table = updates_by_row(rows).and_then(|table| accelerator.upload(&table));
                if table.is_none() {
                    return Ok(None);
                }
            } else {
                gather_rows(op, &shape, &indices)?;
            }
        }
        let mut operands = Vec::new();
        for (at, &value) in values.iter().enumerate() {
            // A device holds no empty tensor, and a concatenation can do without one.
            if matches!(task, Task::Op(Prim::Concat(_))) && self.store.ty(value).count() == Some(0) {
                continue;
            }
            let table = table.take_if(|_| at == 1).map(|table| Ok(Some(table)));
            let Some(device) = table.unwrap_or_else(|| self.store.on_device(value, accelerator))? else {
                return Ok(None);
            };
            operands.push(device);
        }
        match accelerator.launch(task, &operands, forms).await.map_err(Error::of_the_device)? {
            Launch::Queued(results) => Ok(Some(results)),
            Launch::Declined => Ok(None),
            Launch::Refused(message) => {
                let kernel = task.kernel();
                let warning = format!("the CPU ran {kernel}, since the GPU's compiler refused its shader: {message}");
                self.store.placement.warn(&warning);
                Ok(None)
            }
        }
    }
}

/// What a device takes in place of a scatter's indices: pairs of a row and an update, in the rows' order.
fn updates_by_row(rows: Vec<usize>) -> Option<Tensor> {
    let mut pairs: Vec<[i32; 2]> = rows.into_iter().zip(0..).map(|(row, update)| [row as i32, update]).collect();
    pairs.sort_unstable();
    let is_even = pairs.chunk_by(|a, b| a[0] == b[0]).all(|updates| updates.len() <= MOST_UPDATES_OF_A_ROW);
    Tensor::new(&[pairs.len(), 2], pairs.into_flattened()).ok().filter(|_| is_even)
}

/// Checks the operands. Gives `None` if only running the task tells its results' sizes.
fn result_forms(task: &Task, types: &[Type]) -> Result<Option<Vec<Form>>> {
    Ok(Some(match task {
        Task::Op(op @ (Prim::NonZero(_) | Prim::Unique(_) | Prim::Suppress(_))) => {
            return op.infer(&types.iter().collect::<Vec<_>>()).map(|_| None);
        }
        Task::Op(op) => cpu::concrete_results(op, types)?,
        Task::Fused(program) => vec![(DType::F32, broadcast_shape(program, types.to_vec())?)],
        Task::Finished { op, arity, epilogue } => {
            let product = op.infer(&types[..*arity].iter().collect::<Vec<_>>())?;
            let shape = broadcast_shape(epilogue, [&product, &types[*arity..]].concat())?;
            ensure!(
                product[0].shape().as_ref() == Some(&shape),
                "{} cannot be widened to {}",
                product[0],
                list(&shape)
            );
            vec![(DType::F32, shape)]
        }
    }))
}

fn broadcast_shape(program: &Program, mut types: Vec<Type>) -> Result<Vec<usize>> {
    for &(operand, length) in &program.padded {
        types[operand].dims.last_mut().into_iter().for_each(|last| *last = length.into());
    }
    let add = |all: Type, next: &Type| Ok(Prim::from(Binary::Add).infer(&[&all, next])?.remove(0));
    let all = types[1..].iter().try_fold(types[0].clone(), add)?;
    let shape = all.shape().ok_or_else(|| invalid!("the shape {} is not known", list(&all.dims)))?;
    let is_whole = |&(operand, _): &(usize, usize)| types[operand].dims == all.dims;
    ensure!(program.padded.iter().all(is_whole), "a padded operand cannot be widened to {}", list(&shape));
    element_count(all.dtype, &shape)?;
    Ok(shape)
}
