//! Runs one step: gives it to the accelerator if that will take it, and to the CPU otherwise.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorlathe_cpu::{self as cpu, ConcreteType, PackedWeights, Task, gather_rows};
use tensorlathe_ir::prim::{Bind, GatherNd, Integer, Prim};
use tensorlathe_ir::{DType, Dim, Error, Result, Symbol, Tensor, Type, ValueId, list};

use crate::forms::Checked;
use crate::packing::Packing;
use crate::plan::Step;
use crate::store::{Slot, Store};
use crate::{Accelerator, Clock, DeviceTensor, Launch, WeightRows};

/// A shader applies the updates of one row in turn, so more than this go to the CPU.
const MOST_UPDATES_OF_A_ROW: usize = 4096;

/// What a profile records of one step.
pub struct StepTime {
    pub node: Arc<str>,
    pub kernel: &'static str,
    /// The accelerator has the times of its own steps.
    pub ms: Option<f64>,
    /// The size of the operands and results.
    pub bytes: u64,
}

/// What a step keeps from run to run.
///
/// A language model's weights push all else out of the caches at each token. So a small step takes as long as fetching
/// what describes it, and that is kept in few places.
pub struct Kept {
    packing: Option<Packing>,
    /// What the last check found.
    checked: Option<Checked>,
}

impl Kept {
    pub fn new(packing: Option<Packing>) -> Self {
        Self { packing, checked: None }
    }
}

/// What the steps of a session read and change as they run.
pub struct RunState {
    pub store: Store,
    /// The results by which a carried input becomes a carried output. They are made where that input lies.
    pub carried_results: HashSet<ValueId>,
    /// The value of each symbol that has one so far.
    symbols: HashMap<Symbol, i64>,
    pub clock: Option<Clock>,
    /// With a clock, when the present step began. Working out its sizes counts, since a small step does little else.
    step_start: Option<f64>,
    /// With a clock, each step that has run.
    pub times: Vec<StepTime>,
    /// Seeded alike in every session, so that a model and its conversion draw the same numbers.
    noise: fastrand::Rng,
}

impl RunState {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            carried_results: HashSet::new(),
            symbols: HashMap::new(),
            clock: None,
            step_start: None,
            times: vec![],
            noise: fastrand::Rng::with_seed(1),
        }
    }

    /// Stores values whose sizes were not worked out here, and learns the sizes that their types name.
    pub fn fill(&mut self, values: &[ValueId], slots: Vec<Slot>) {
        for (&value, slot) in values.iter().zip(slots) {
            self.store.slots[value.index()] = slot;
            let declared = &self.store.graph.ty(value).dims;
            for (dim, size) in declared.iter().zip(self.store.ty(value).dims) {
                if let (Some(symbol), Some(size)) = (dim.symbol(), size.known()) {
                    self.symbols.insert(symbol.clone(), size);
                }
            }
        }
    }

    fn value_of(&self, symbol: &Symbol) -> Option<Dim> {
        self.symbols.get(symbol).map(|&size| size.into())
    }

    /// The shape that sizes have in this run.
    pub fn shape(&self, dims: &[Dim]) -> Result<Vec<usize>> {
        let size = |dim: &Dim| dim.substitute(&|symbol| self.value_of(symbol));
        let ty = Type::new(DType::F32, dims.iter().map(size).collect());
        ty.shape().ok_or_else(|| invalid!("the shape {} is not known", list(&ty.dims)))
    }

    /// Runs a step that has no regions.
    pub async fn run_step(
        &mut self,
        step: &Step,
        kept: &mut Kept,
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<()> {
        if let Task::Op(Prim::Bind(bind)) = &step.task {
            let values = self.store.on_host(&step.operands, accelerator).await?;
            self.bind(bind, &values[0])?;
        }
        if step.results.is_empty() {
            return Ok(());
        }
        self.start_timing();
        // A check takes longer than a small kernel, so it is done only when the sizes change.
        kept.checked.take_if(|checked| !checked.still_holds(&self.store, &self.symbols));
        let checked = match &mut kept.checked {
            Some(checked) => &*checked,
            none => &*none.insert(Checked::new(step, &self.store, &self.symbols)?),
        };
        let task = checked.task.as_deref().unwrap_or(&step.task);
        let forms = checked.forms.as_deref();
        // A step that does no float work goes to the device only if an operand would have to be fetched from there.
        let has_operand_on_device = || step.operands.iter().any(|&value| self.store.is_only_on_device(value));
        let wants_device = accelerator.is_some() && !step.is_for_cpu && (step.is_float_work || has_operand_on_device());
        if let (Task::Op(op), Some([form])) = (task, forms)
            && self.may_run_in_place(step)
            && Box::pin(self.run_in_place(step, op, form, accelerator, wants_device)).await?
        {
            return Ok(());
        }
        if wants_device
            && let Some(accelerator) = accelerator
            && let Some(forms) = forms
            && let Some(results) = self.launch(task, &step.operands, forms, accelerator).await?
        {
            return self.keep_device_results(step, forms, results);
        }
        if checked.only_reshapes
            && let Some([(_, shape)]) = forms
            && let Some(operand) = &self.store.slots[step.operands[0].index()].host
        {
            self.store.slots[step.results[0].index()] = operand.reshaped(shape)?.into();
            self.count_host_step(step, accelerator.is_some());
            return Ok(());
        }
        let packed = match (&kept.packing, task.op()) {
            (Some(packing), Some(op)) => packing.packed(op, &self.store.graph)?,
            _ => None,
        };
        self.run_on_cpu(step, task, forms, packed, accelerator).await
    }

    /// Gives the symbols of a `Bind` the elements of `values`.
    fn bind(&mut self, bind: &Bind, values: &Tensor) -> Result<()> {
        for (symbol, value) in bind.symbols.iter().zip(values.to_ints()) {
            ensure!(symbol.admits(value), "{value} is not a valid size");
            self.symbols.insert(symbol.clone(), value);
        }
        Ok(())
    }

    /// Stores the results of a step that the accelerator has taken, and counts the step.
    fn keep_device_results(&mut self, step: &Step, forms: &[ConcreteType], results: Vec<DeviceTensor>) -> Result<()> {
        // A reshape is free on both sides, so the host keeps its copy.
        let host = match (&step.task, &self.store.slots[step.operands[0].index()].host) {
            (Task::Op(Prim::Reshape(_)), Some(operand)) => {
                let (_, shape) = &forms[0];
                Some(operand.reshaped(shape)?)
            }
            _ => None,
        };
        for (value, device) in step.results.iter().zip(results) {
            self.store.slots[value.index()] = Slot { host: host.clone(), device: Some(device), cache: None };
        }
        self.count_device_step(step);
        Ok(())
    }

    pub fn count_device_step(&mut self, step: &Step) {
        self.store.placement.gpu_ops += usize::from(step.is_float_work);
        self.note_time(step, None);
    }

    /// Counts a step whose results the CPU has stored.
    pub fn count_host_step(&mut self, step: &Step, has_accelerator: bool) {
        let is_filled =
            |value: &ValueId| self.store.slots[value.index()].host.as_ref().is_none_or(|result| result.count() > 0);
        if step.is_float_work && step.results.iter().any(is_filled) {
            self.store.placement.cpu_ops += 1;
            if has_accelerator {
                // Only the model knows the node's kind, so its name stands in for that here.
                self.store.placement.left_to_cpu.insert(step.origin.to_string());
            }
        }
        self.note_time(step, self.step_start);
    }

    /// `task` is the step's, with its symbols replaced. `forms` is `None` if only running tells the results' sizes.
    async fn run_on_cpu(
        &mut self,
        step: &Step,
        task: &Task,
        forms: Option<&[ConcreteType]>,
        packed: Option<&PackedWeights>,
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<()> {
        // Packed weights stand in for their operand, which then need not be read at all.
        let mut values = Cow::Borrowed(&step.operands[..]);
        if let (Some(_), Some(op)) = (packed, task.op()) {
            values.to_mut().remove(PackedWeights::position(op));
        }
        let operands = self.store.on_host(&values, accelerator).await?;
        if accelerator.is_some() {
            // The wait for the device's results is not this step's work.
            self.start_timing();
        }
        let results = match (task, forms) {
            (Task::Op(Prim::Random(op)), Some([(_, shape)])) => vec![cpu::random(op, shape, &mut self.noise)?],
            (_, forms) => cpu::run_task(task, &operands, packed, forms.unwrap_or_default())?,
        };
        if forms.is_none() {
            self.fill(&step.results, results.into_iter().map(Slot::from).collect());
        } else {
            for (value, result) in step.results.iter().zip(results) {
                self.store.slots[value.index()] = result.into();
            }
        }
        self.count_host_step(step, accelerator.is_some());
        Ok(())
    }

    fn start_timing(&mut self) {
        self.step_start = self.clock.as_ref().map(|clock| clock());
    }

    /// Records the step if there is a clock. `start` is when the CPU began it, if the CPU ran it.
    fn note_time(&mut self, step: &Step, start: Option<f64>) {
        let Some(clock) = &self.clock else { return };
        let ms = start.map(|start| clock() - start);
        let types = step.operands.iter().chain(&step.results).map(|&value| self.store.ty(value));
        let bytes = types.map(|ty| ty.count().unwrap_or(0) * ty.dtype.size() as u64).sum();
        self.times.push(StepTime { node: step.origin.clone(), kernel: step.task.kernel(), ms, bytes });
    }

    /// Offers a task to the accelerator. Gives `None` if that cannot take the task or hold an operand.
    async fn launch(
        &mut self,
        task: &Task,
        values: &[ValueId],
        forms: &[ConcreteType],
        accelerator: &dyn Accelerator,
    ) -> Result<Option<Vec<DeviceTensor>>> {
        let Some(operands) = self.device_operands(task, values, accelerator).await? else { return Ok(None) };
        match accelerator.launch(task, &operands, forms).await.map_err(Error::blaming_the_device)? {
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

    /// The task's operands as the device takes them, or `None` if it cannot hold one.
    async fn device_operands(
        &mut self,
        task: &Task,
        values: &[ValueId],
        accelerator: &dyn Accelerator,
    ) -> Result<Option<Vec<DeviceTensor>>> {
        // A shader cannot report a bad index, so the host checks them.
        let mut scatter_table = None;
        if let Task::Op(op @ (Prim::Gather(_) | Prim::GatherNd(_) | Prim::Scatter(_))) = task {
            let indices = self.store.on_host(&values[1..2], Some(accelerator)).await?.remove(0);
            let shape = self.store.ty(values[0]).shape().unwrap_or_default();
            if let Prim::Scatter(_) = op {
                let (_, rows) = gather_rows(&GatherNd {}.into(), &shape, &indices)?;
                scatter_table = updates_by_row(rows).and_then(|table| accelerator.upload(&table));
                if scatter_table.is_none() {
                    return Ok(None);
                }
            } else {
                gather_rows(op, &shape, &indices)?;
            }
        }
        let mut operands = Vec::new();
        for (position, &value) in values.iter().enumerate() {
            // A device holds no empty tensor, and a concatenation can do without one.
            if matches!(task, Task::Op(Prim::Concat(_))) && self.store.ty(value).count() == Some(0) {
                continue;
            }
            let operand = if position == 1 && scatter_table.is_some() {
                scatter_table.take()
            } else if task.op().and_then(Prim::as_integer).is_some() && self.store.graph.ty(value).dtype == DType::F64 {
                self.store.words_on_device(value, accelerator)?
            } else if let Some(rows) = self.weight_rows(task, position, value) {
                self.store.weights_on_device(value, rows, accelerator).await?
            } else {
                self.store.on_device(value, accelerator)?
            };
            let Some(operand) = operand else { return Ok(None) };
            operands.push(operand);
        }
        Ok(Some(operands))
    }

    /// How a task's operand is made of rows, if it is a large weight that a device's kernel may decode as it goes.
    fn weight_rows(&self, task: &Task, position: usize, value: ValueId) -> Option<WeightRows> {
        let weights = self.store.graph.constant(value).filter(|weights| !weights.is_small())?;
        let op = task.op()?;
        let integer_op = op.as_integer().and_then(Integer::float_op);
        match (integer_op.unwrap_or(op), position, weights.shape()) {
            _ if integer_op.is_none() && !weights.dtype().is_float() => None,
            (Prim::Gather(gather), 0, [_, _]) if gather.axis == 0 => Some(WeightRows::FirstAxis),
            (Prim::MatMul(_), 1, [_, _]) => Some(WeightRows::LastAxis),
            // A depthwise filter, or one for a picture's few channels, is too shallow to gain anything.
            (Prim::Conv(_) | Prim::ConvTranspose(_), 1, [.., (4..), _]) => Some(WeightRows::LastAxis),
            _ => None,
        }
    }
}

/// What a device takes in place of a scatter's indices: pairs of a row and an update, in the rows' order.
/// Gives `None` if a row has too many updates.
fn updates_by_row(rows: Vec<usize>) -> Option<Tensor> {
    let mut pairs: Vec<[i32; 2]> = rows.into_iter().zip(0..).map(|(row, update)| [row as i32, update]).collect();
    pairs.sort_unstable();
    let mut by_row = pairs.chunk_by(|[row, _], [next_row, _]| row == next_row);
    if by_row.any(|updates| updates.len() > MOST_UPDATES_OF_A_ROW) {
        return None;
    }
    Tensor::new(&[pairs.len(), 2], pairs.into_flattened()).ok()
}
