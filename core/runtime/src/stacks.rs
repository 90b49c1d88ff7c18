//! Gathers what a loop gives at each iteration, and stacks it when the loop has ended.

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Error, Result, Tensor, Type};

use crate::Accelerator;
use crate::plan::Step;
use crate::step::RunState;
use crate::store::{Slot, bytes_on_device};

/// The results of a loop that are stacked along a new first axis, while they grow.
pub struct Stacks<'a> {
    /// The type of each finished stack.
    types: &'a [Type],
    /// Iteration by iteration, an item for each stack.
    items: Vec<Slot>,
}

impl<'a> Stacks<'a> {
    pub fn of(step: &'a Step) -> Self {
        let types = match step.task.op() {
            Some(Prim::While(op)) => &op.types[op.carried()..],
            _ => &[],
        };
        Self { types, items: vec![] }
    }

    pub fn count(&self) -> usize {
        self.types.len()
    }

    /// Takes the items off the end of an iteration's results.
    pub fn take_items(&mut self, results: &mut Vec<Slot>) {
        self.items.extend(results.drain(results.len() - self.count()..));
    }

    /// Gives the stacks, on the host. The items that are on the device come over in one wait.
    pub async fn finish(mut self, state: &mut RunState, accelerator: Option<&dyn Accelerator>) -> Result<Vec<Slot>> {
        self.items.iter_mut().try_for_each(Slot::settle)?;
        let waiting: Vec<&mut Slot> = self.items.iter_mut().filter(|item| item.host.is_none()).collect();
        if let Some(accelerator) = accelerator
            && !waiting.is_empty()
        {
            let on_device: Vec<_> = waiting.iter().filter_map(|item| item.device.clone()).collect();
            let tensors = accelerator.download(&on_device).await.map_err(Error::blaming_the_device)?;
            state.store.placement.readbacks += 1;
            for (item, tensor) in waiting.into_iter().zip(tensors) {
                state.store.placement.bytes_copied += bytes_on_device(&tensor);
                item.host = Some(tensor);
            }
        }
        let stack = |(position, ty): (usize, &Type)| {
            let items = self.items.iter().skip(position).step_by(self.count()).filter_map(|item| item.host.as_ref());
            let parts: Vec<&[u8]> = items.clone().map(Tensor::bytes).collect();
            let shape = [vec![parts.len()], state.shape(&ty.dims[1..])?].concat();
            if ty.dtype == DType::STRING {
                let strings: Vec<&[u8]> = items.filter_map(Tensor::strings).flatten().collect();
                return Tensor::from_strings(&shape, &strings).map(Slot::from);
            }
            Tensor::from_bytes(ty.dtype, &shape, parts.concat()).map(Slot::from)
        };
        self.types.iter().enumerate().map(stack).collect()
    }
}
