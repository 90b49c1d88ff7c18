//! The values of a run, on whichever side holds them, and the copying between the two.

use tensorlathe_ir::{Dim, Error, Graph, Result, Tensor, Type, ValueId};

use crate::{Accelerator, DeviceTensor, Placement};

/// A value's copies. Those of a constant stay from run to run.
#[derive(Clone, Default)]
pub struct Slot {
    pub host: Option<Tensor>,
    pub device: Option<DeviceTensor>,
}

impl From<Tensor> for Slot {
    fn from(tensor: Tensor) -> Self {
        Self { host: Some(tensor), device: None }
    }
}

pub struct Store {
    pub graph: Graph,
    pub slots: Vec<Slot>,
    pub placement: Placement,
}

impl Store {
    pub fn new(graph: Graph) -> Self {
        Self { slots: vec![Slot::default(); graph.value_count()], graph, placement: Placement::default() }
    }

    pub fn ty(&self, value: ValueId) -> Type {
        match &self.slots[value.index()] {
            Slot { host: Some(tensor), .. } => tensor.ty(),
            Slot { device: Some(tensor), .. } => Type::new(tensor.dtype, Dim::of_shape(&tensor.shape)),
            _ => self.graph.ty(value).clone(),
        }
    }

    pub fn is_only_on_device(&self, value: ValueId) -> bool {
        matches!(self.slots[value.index()], Slot { host: None, device: Some(_) })
            && self.graph.constant(value).is_none()
    }

    pub fn release(&mut self, values: &[ValueId]) {
        values.iter().for_each(|value| self.slots[value.index()] = Slot::default());
    }

    /// The values, for another graph.
    pub fn share(&mut self, values: &[ValueId]) -> Result<Vec<Slot>> {
        let share = |&value: &ValueId| {
            let slot = &mut self.slots[value.index()];
            if let (None, Some(constant)) = (&slot.host, self.graph.constant(value)) {
                slot.host = Some(constant.tensor()?);
            }
            Ok(slot.clone())
        };
        values.iter().map(share).collect()
    }

    /// Gives `None` if the device cannot hold the value.
    pub fn on_device(&mut self, value: ValueId, accelerator: &dyn Accelerator) -> Result<Option<DeviceTensor>> {
        let slot = &mut self.slots[value.index()];
        if slot.device.is_none() {
            let host = slot.host.clone().map(Ok).or_else(|| self.graph.constant(value).map(|own| own.tensor()));
            let Some(host) = host.transpose()? else { return Ok(None) };
            slot.device = accelerator.upload(&host);
            self.placement.bytes_copied += if slot.device.is_some() { 4 * host.count() as u64 } else { 0 };
        }
        Ok(slot.device.clone())
    }

    /// The device is waited for once, and only if it has the only copy of one of the values.
    pub async fn on_host(&mut self, values: &[ValueId], accelerator: Option<&dyn Accelerator>) -> Result<Vec<Tensor>> {
        let mut waiting = Vec::new();
        let mut on_device = Vec::new();
        for &value in values {
            let slot = &mut self.slots[value.index()];
            match (&slot.host, self.graph.constant(value), &slot.device) {
                (None, Some(constant), _) => slot.host = Some(constant.tensor()?),
                (None, None, Some(device)) if !waiting.contains(&value) => {
                    waiting.push(value);
                    on_device.push(device.clone());
                }
                _ => {}
            }
        }
        if let Some(accelerator) = accelerator.filter(|_| !waiting.is_empty()) {
            self.placement.readbacks += 1;
            let tensors = accelerator.download(&on_device).await.map_err(Error::of_the_device)?;
            for (value, tensor) in waiting.into_iter().zip(tensors) {
                self.placement.bytes_copied += 4 * tensor.count() as u64;
                self.slots[value.index()].host = Some(tensor);
            }
        }
        let hosted = values.iter().map(|value| self.slots[value.index()].host.clone());
        hosted.collect::<Option<_>>().ok_or_else(|| invalid!("an operand has no value"))
    }
}
