//! The values of a run, on whichever side holds them, and the copying between the two.

use std::collections::HashMap;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Dim, Error, Graph, Result, Tensor, Type, ValueId};

use crate::cache::Cache;
use crate::{Accelerator, DeviceTensor, Placement, WeightRows};

/// A value's copies. Those of a constant stay from run to run.
#[derive(Clone, Default)]
pub struct Slot {
    pub host: Option<Tensor>,
    pub device: Option<DeviceTensor>,
    /// Where the value lies, if it can be changed there. `device` is then a view of it, and `host` is made on demand.
    pub cache: Option<Cache>,
}

impl Slot {
    pub fn of_cache(cache: Cache, accelerator: Option<&dyn Accelerator>) -> Self {
        Self {
            host: None,
            device: accelerator.and_then(|accelerator| cache.on_device(accelerator)),
            cache: Some(cache),
        }
    }

    /// Makes a plain tensor of a cache that is on the host.
    pub fn settle(&mut self) -> Result<()> {
        if let (None, Some(cache)) = (&self.host, &self.cache) {
            self.host = cache.on_host()?;
        }
        Ok(())
    }
}

impl From<Tensor> for Slot {
    fn from(tensor: Tensor) -> Self {
        Self { host: Some(tensor), ..Self::default() }
    }
}

/// A device holds every element in four bytes, whatever its type.
pub fn bytes_on_device(tensor: &Tensor) -> u64 {
    4 * tensor.count() as u64
}

/// A graph, and a slot for each of its values.
pub struct Store {
    pub graph: Graph,
    pub slots: Vec<Slot>,
    /// The weights that the device has been offered as they are stored, and what it made of them.
    pub packed_on_device: HashMap<(ValueId, WeightRows), Option<DeviceTensor>>,
    /// The counts of the present run.
    pub placement: Placement,
}

impl Store {
    pub fn new(graph: Graph) -> Self {
        let slots = vec![Slot::default(); graph.value_count()];
        Self { graph, slots, packed_on_device: HashMap::new(), placement: Placement::default() }
    }

    /// The value's type in this run, or the graph's type for it while its slot is empty.
    pub fn ty(&self, value: ValueId) -> Type {
        match &self.slots[value.index()] {
            Slot { host: Some(tensor), .. } => tensor.ty(),
            Slot { device: Some(tensor), .. } => Type::new(tensor.dtype, Dim::of_shape(&tensor.shape)),
            Slot { cache: Some(cache), .. } => Type::new(cache.dtype, Dim::of_shape(&cache.shape)),
            _ => self.graph.ty(value).clone(),
        }
    }

    /// The value's shape in this run, unless its slot is empty.
    pub fn shape(&self, value: ValueId) -> Option<&[usize]> {
        match &self.slots[value.index()] {
            Slot { host: Some(tensor), .. } => Some(tensor.shape()),
            Slot { device: Some(tensor), .. } => Some(&tensor.shape),
            Slot { cache, .. } => cache.as_ref().map(|cache| &cache.shape[..]),
        }
    }

    /// Whether reading the value on the host would mean waiting for the device.
    pub fn is_only_on_device(&self, value: ValueId) -> bool {
        matches!(self.slots[value.index()], Slot { host: None, device: Some(_), .. })
            && self.graph.constant(value).is_none()
    }

    /// Frees the values on both sides.
    pub fn release(&mut self, values: &[ValueId]) {
        for value in values {
            self.slots[value.index()] = Slot::default();
        }
    }

    /// Frees all that an unfinished run has left behind.
    pub fn release_all_but_constants(&mut self) {
        let results =
            self.graph.nodes().iter().filter(|node| !matches!(node.op, Prim::Const(_))).flat_map(|node| &node.results);
        for value in results.chain(self.graph.inputs.iter().map(|port| &port.value)) {
            self.slots[value.index()] = Slot::default();
        }
    }

    /// The values' slots, for another graph. That one lacks this graph's constants, so those are read first.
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

    /// The device's copy of a value, which is uploaded if need be. Gives `None` if the device cannot hold it.
    pub fn on_device(&mut self, value: ValueId, accelerator: &dyn Accelerator) -> Result<Option<DeviceTensor>> {
        let slot = &mut self.slots[value.index()];
        if slot.device.is_none() {
            slot.settle()?;
            let host = match (&slot.host, self.graph.constant(value)) {
                (Some(tensor), _) => tensor.clone(),
                (None, Some(constant)) => constant.tensor()?,
                (None, None) => return Ok(None),
            };
            slot.device = accelerator.upload(&host);
            if slot.device.is_some() {
                self.placement.bytes_copied += bytes_on_device(&host);
            }
        }
        Ok(slot.device.clone())
    }

    /// Like `on_device`, for an operand that its kernel can also read packed.
    pub async fn weights_on_device(
        &mut self,
        value: ValueId,
        rows: WeightRows,
        accelerator: &dyn Accelerator,
    ) -> Result<Option<DeviceTensor>> {
        let Some(weights) = self.graph.constant(value) else { return self.on_device(value, accelerator) };
        if !self.packed_on_device.contains_key(&(value, rows)) {
            let upload = accelerator.upload_weights(weights, rows).await?;
            self.placement.bytes_copied += upload.as_ref().map_or(0, |upload| upload.bytes);
            self.packed_on_device.insert((value, rows), upload.map(|upload| upload.tensor));
        }
        match &self.packed_on_device[&(value, rows)] {
            Some(packed) => Ok(Some(packed.clone())),
            None => self.on_device(value, accelerator),
        }
    }

    /// A constant's bits as `int32`, which is how a device takes the `float64` multipliers of an integer product.
    pub fn words_on_device(&mut self, value: ValueId, accelerator: &dyn Accelerator) -> Result<Option<DeviceTensor>> {
        let key = (value, WeightRows::FirstAxis);
        if let Some(constant) = self.graph.constant(value).filter(|_| !self.packed_on_device.contains_key(&key)) {
            let bytes = constant.tensor()?.shared_bytes();
            let words = Tensor::from_bytes(DType::I32, &[bytes.len() / 4], bytes)?;
            self.placement.bytes_copied += bytes_on_device(&words);
            self.packed_on_device.insert(key, accelerator.upload(&words));
        }
        Ok(self.packed_on_device.get(&key).cloned().flatten())
    }

    /// The host's copies of the values. The device is waited for once, and only if it has the only copy of one.
    pub async fn on_host(&mut self, values: &[ValueId], accelerator: Option<&dyn Accelerator>) -> Result<Vec<Tensor>> {
        let mut waiting = Vec::new();
        let mut on_device = Vec::new();
        for &value in values {
            let slot = &mut self.slots[value.index()];
            slot.settle()?;
            if slot.host.is_some() {
                continue;
            }
            match (self.graph.constant(value), &slot.device) {
                (Some(constant), _) => slot.host = Some(constant.tensor()?),
                (None, Some(device)) if !waiting.contains(&value) => {
                    waiting.push(value);
                    on_device.push(device.clone());
                }
                _ => {}
            }
        }
        if let Some(accelerator) = accelerator
            && !waiting.is_empty()
        {
            self.placement.readbacks += 1;
            let tensors = accelerator.download(&on_device).await.map_err(Error::blaming_the_device)?;
            for (value, tensor) in waiting.into_iter().zip(tensors) {
                self.placement.bytes_copied += bytes_on_device(&tensor);
                self.slots[value.index()].host = Some(tensor);
            }
        }
        let hosted = values.iter().map(|value| self.slots[value.index()].host.clone());
        hosted.collect::<Option<_>>().ok_or_else(|| invalid!("an operand has no value"))
    }
}
