//! Runs the steps that append to a cache, write rows into it or attend to it, without copying it.

use std::collections::HashSet;

use tensorlathe_cpu::{self as cpu, ConcreteType, Task, around, gather_rows};
use tensorlathe_ir::prim::{CacheWrite, GatherNd, Prim, Scatter};
use tensorlathe_ir::{Constant, DType, Result, Tensor, ValueId};

use crate::cache::{Cache, Change};
use crate::plan::Step;
use crate::step::RunState;
use crate::store::{Slot, bytes_on_device};
use crate::{Accelerator, DeviceTensor, Launch};

/// The axis of attention's keys and values along which they grow.
const POSITION_AXIS: usize = 2;

/// Whether a step's result is its first operand, changed in a way that can be done where that lies.
pub fn edits_first_operand(step: &Step) -> bool {
    matches!(
        step.task,
        Task::Op(Prim::Concat(_) | Prim::Scatter(Scatter { combine: None }) | Prim::CacheWrite(_) | Prim::Reshape(_))
    )
}

/// What a step adds to its first operand.
struct Edit {
    /// The axis along which it may grow.
    axis: usize,
    appended: Vec<ValueId>,
    /// How many slices of zeros follow those.
    zeros: usize,
    /// Which rows are then overwritten, and with what. A row is counted as in the result, which has no spare slices.
    rows: Vec<usize>,
    updates: Option<ValueId>,
}

impl Edit {
    fn appending(axis: usize, appended: &[ValueId]) -> Self {
        Self { axis, appended: appended.to_vec(), zeros: 0, rows: vec![], updates: None }
    }

    /// The rows as a room counts them, with all but the last update of each left out.
    fn rows_in_room(&self, shape: &[usize], room_shape: &[usize]) -> Vec<Option<usize>> {
        // A scatter's axis is the first, before which no spare slices lie.
        let spare = if self.axis == 0 { 0 } else { room_shape[self.axis] - shape[self.axis] };
        let mut seen = HashSet::new();
        let moved = |&row: &usize| seen.insert(row).then(|| row + row / shape[self.axis] * spare);
        let mut rows: Vec<_> = self.rows.iter().rev().map(moved).collect();
        rows.reverse();
        rows
    }
}

impl RunState {
    pub fn may_run_in_place(&self, step: &Step) -> bool {
        match step.task {
            Task::Op(Prim::CacheWrite(_)) => true,
            Task::Op(Prim::Attention(_)) => {
                step.operands[1..3].iter().any(|value| self.store.slots[value.index()].cache.is_some())
            }
            _ => edits_first_operand(step) && self.carried_results.contains(&step.results[0]),
        }
    }

    /// Runs a step on caches where they lie, and says whether it has. `accelerator` has the operands that the host lacks,
    /// and does the work if `wants_device`.
    #[inline(never)]
    pub async fn run_in_place(
        &mut self,
        step: &Step,
        op: &Prim,
        (dtype, shape): &ConcreteType,
        accelerator: Option<&dyn Accelerator>,
        wants_device: bool,
    ) -> Result<bool> {
        let device = accelerator.filter(|_| wants_device);
        let is_carried = self.carried_results.contains(&step.results[0]);
        let edit = match op {
            _ if shape.is_empty() || shape.contains(&0) => return Ok(false),
            Prim::Attention(_) if device.is_none() => return self.attend_on_host(step, op, shape, accelerator).await,
            // A device has no other kernel for this op.
            Prim::CacheWrite(op) if is_carried || device.is_some() => {
                self.cache_write(step, op, shape, accelerator).await?
            }
            _ if !is_carried => return Ok(false),
            Prim::Concat(op) => Edit::appending(op.axis, &step.operands[1..]),
            Prim::Scatter(_) => {
                let indices = self.store.on_host(&step.operands[1..2], accelerator).await?;
                let (_, rows) = gather_rows(&GatherNd {}.into(), shape, &indices[0])?;
                Edit { rows, updates: Some(step.operands[2]), ..Edit::appending(0, &[]) }
            }
            _ => return Ok(self.reshape_cache(step, shape, accelerator)),
        };
        self.edit(step, edit, *dtype, shape, accelerator, device).await
    }

    fn shape_of(&self, value: ValueId) -> Vec<usize> {
        self.store.shape(value).map_or_else(|| self.store.ty(value).shape().unwrap_or_default(), <[usize]>::to_vec)
    }

    fn reshape_cache(&mut self, step: &Step, shape: &[usize], accelerator: Option<&dyn Accelerator>) -> bool {
        let cache = self.store.slots[step.operands[0].index()].cache.as_ref();
        let Some(reshaped) = cache.and_then(|cache| cache.reshaped(shape)) else { return false };
        self.store.slots[step.results[0].index()] = Slot::of_cache(reshaped, accelerator);
        true
    }

    async fn cache_write(
        &mut self,
        step: &Step,
        op: &CacheWrite,
        shape: &[usize],
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<Edit> {
        let axis = op.axis;
        let [outer, length, _] = around(shape, axis..axis + 1);
        let old_length = self.shape_of(step.operands[0])[axis];
        let update_length = self.shape_of(step.operands[1])[axis];
        let starts = self.store.on_host(&step.operands[2..], accelerator).await?[0].to_ints();
        let last_start = (length - update_length) as i64;
        let starts: Vec<usize> = starts.into_iter().map(|start| start.clamp(0, last_start) as usize).collect();
        if length == old_length + update_length && starts.iter().all(|&start| start == old_length) {
            return Ok(Edit::appending(axis, &step.operands[1..2]));
        }
        let rows_of_block = |block: usize| {
            let first = block * length + starts[block / (outer / starts.len())];
            first..first + update_length
        };
        let rows = (0..outer).flat_map(rows_of_block).collect();
        Ok(Edit { axis, appended: vec![], zeros: length - old_length, rows, updates: Some(step.operands[1]) })
    }

    /// The cache of a step's first operand, if the edit can be done to it where it lies.
    fn editable_cache(&mut self, step: &Step, edit: &Edit, shape: &[usize], is_on_device: bool) -> Option<Cache> {
        let operand = step.operands[0];
        let overwrites = !edit.rows.is_empty();
        if overwrites && (!step.frees.contains(&operand) || step.operands[1..].contains(&operand)) {
            return None;
        }
        let slot = &mut self.store.slots[operand.index()];
        let cache = slot.cache.as_ref().filter(|cache| cache.is_on_device() == is_on_device)?;
        // These copies share the room, and can be made again.
        slot.host = None;
        slot.device = None;
        (cache.can_grow_to(shape, edit.axis) && (!overwrites || cache.is_unseen())).then(|| cache.clone())
    }

    /// Does an edit on `device`, or else on the host.
    async fn edit(
        &mut self,
        step: &Step,
        mut edit: Edit,
        dtype: DType,
        shape: &[usize],
        accelerator: Option<&dyn Accelerator>,
        device: Option<&dyn Accelerator>,
    ) -> Result<bool> {
        let operand = step.operands[0];
        let axis = edit.axis;
        let mut start = self.shape_of(operand)[axis];
        let editable = self.editable_cache(step, &edit, shape, device.is_some());
        let slot = &mut self.store.slots[operand.index()];
        if let (Some(cache), Some(device)) = (&slot.cache, device) {
            slot.device = slot.device.take().or_else(|| cache.on_device(device));
        }
        let mut cache = match editable {
            Some(cache) => cache,
            None => {
                // With twice the room each time, all moves of a growing cache together copy it less than twice.
                let mut roomy = shape.to_vec();
                if start < shape[axis] && self.carried_results.contains(&step.results[0]) {
                    roomy[axis] *= 2;
                }
                let cache = Cache::new(dtype, &roomy, device).or_else(|| Cache::new(dtype, shape, device));
                let Some(cache) = cache else { return Ok(false) };
                edit.appended.insert(0, operand);
                start = 0;
                cache
            }
        };
        edit.appended.retain(|&part| !self.shape_of(part).contains(&0));
        let rows = edit.rows_in_room(shape, &cache.room_shape);
        let updates = edit.updates.filter(|_| !rows.is_empty());
        let zeros = (edit.zeros > 0).then(|| zero_slices(dtype, shape, axis, edit.zeros)).transpose()?;

        if let Some(device) = device {
            let Some(mut parts) = self.all_on_device(&edit.appended, device)? else { return Ok(false) };
            let Some(mut updates) = self.all_on_device(updates.as_slice(), device)? else { return Ok(false) };
            if let Some(zeros) = zeros {
                let Some(uploaded) = device.upload(&zeros) else { return Ok(false) };
                self.store.placement.bytes_copied += bytes_on_device(&zeros);
                parts.push(uploaded);
            }
            let change = Change { axis, start, parts, rows, updates: updates.pop() };
            let Launch::Queued(_) = cache.change_on_device(change, shape, device).await? else { return Ok(false) };
            self.store.slots[step.results[0].index()] = Slot::of_cache(cache, accelerator);
            self.count_device_step(step);
        } else {
            let mut parts = self.store.on_host(&edit.appended, accelerator).await?;
            parts.extend(zeros);
            let updates = self.store.on_host(updates.as_slice(), accelerator).await?.pop();
            cache.change_on_host(Change { axis, start, parts, rows, updates }, shape)?;
            self.store.slots[step.results[0].index()] = Slot::of_cache(cache, accelerator);
            self.count_host_step(step, accelerator.is_some());
        }
        Ok(true)
    }

    fn all_on_device(&mut self, values: &[ValueId], device: &dyn Accelerator) -> Result<Option<Vec<DeviceTensor>>> {
        values.iter().map(|&value| self.store.on_device(value, device)).collect()
    }

    /// Gives the CPU's attention the rooms of its keys and values, with their spare positions.
    async fn attend_on_host(
        &mut self,
        step: &Step,
        op: &Prim,
        shape: &[usize],
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<bool> {
        let Prim::Attention(op) = op else { return Ok(false) };
        let room_of = |value: ValueId| {
            let cache = self.store.slots[value.index()].cache.as_ref();
            let has_other_spares =
                |cache: &Cache| (0..4).any(|axis| axis != POSITION_AXIS && cache.shape[axis] != cache.room_shape[axis]);
            cache.filter(|cache| !has_other_spares(cache)).map_or(Ok(None), Cache::room_on_host)
        };
        let mut rooms = [None, room_of(step.operands[1])?, room_of(step.operands[2])?];
        if rooms.iter().all(Option::is_none) {
            return Ok(false);
        }
        let mut operands = Vec::new();
        for (position, &value) in step.operands.iter().enumerate() {
            operands.push(match rooms.get_mut(position).and_then(Option::take) {
                Some(room) => room,
                None => self.store.on_host(&[value], accelerator).await?.remove(0),
            });
        }
        let key_count = self.shape_of(step.operands[1])[POSITION_AXIS];
        self.store.slots[step.results[0].index()] = cpu::attention(op, &operands, key_count, shape)?.into();
        self.count_host_step(step, accelerator.is_some());
        Ok(true)
    }
}

/// Zeros that are like a tensor of `shape`, but for their length along `axis`.
fn zero_slices(dtype: DType, shape: &[usize], axis: usize, length: usize) -> Result<Tensor> {
    let mut shape = shape.to_vec();
    shape[axis] = length;
    Constant::splat(Tensor::from_ints(dtype, &[], vec![0])?, &shape)?.tensor()
}
