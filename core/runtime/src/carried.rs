//! Values that go from one run to the next, and stay where the run has left them.

use tensorlathe_ir::{Error, Result, Tensor, Type};

use crate::Accelerator;
use crate::store::Slot;

/// An input or an output of a run, on whichever side holds it.
///
/// A run that succeeds may have overwritten its carried inputs, so its outputs must take their place. One that fails or
/// is cancelled leaves them fit for the next.
#[derive(Clone)]
pub struct Carried {
    slot: Slot,
    ty: Type,
    /// How often the accelerator had been opened again when it made the value.
    reopenings: Option<usize>,
}

impl From<Tensor> for Carried {
    fn from(tensor: Tensor) -> Self {
        Self { ty: tensor.ty(), slot: tensor.into(), reopenings: None }
    }
}

impl Carried {
    /// Keeps an output of a run that has succeeded. A cache keeps its plain copy only if that was asked for, since a
    /// tensor that shares its room would keep the next run from changing it.
    pub(crate) fn keep(mut slot: Slot, ty: Type, keeps_host_copy: bool, reopenings: Option<usize>) -> Self {
        if let Some(cache) = slot.cache.take() {
            let host = slot.host.filter(|_| keeps_host_copy);
            slot = Slot { host, device: None, cache: Some(cache.committed()) };
        }
        Self { slot, ty, reopenings }
    }

    /// The value, as the input of a run.
    pub(crate) async fn lend(&self, accelerator: Option<&dyn Accelerator>, reopenings: Option<usize>) -> Result<Slot> {
        if self.is_on_device() && (accelerator.is_none() || self.reopenings != reopenings) {
            let lost = || Error::new("the GPU was lost, with the model's state").blaming_the_device();
            return self.on_host().cloned().map(Slot::from).ok_or_else(lost);
        }
        let Some(cache) = &self.slot.cache else { return Ok(self.slot.clone()) };
        cache.roll_back(accelerator).await?;
        Ok(Slot { host: self.slot.host.clone(), ..Slot::of_cache(cache.leased(), accelerator) })
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// The elements, if the run has read them back or made a plain tensor of them.
    pub fn on_host(&self) -> Option<&Tensor> {
        self.slot.host.as_ref()
    }

    fn is_on_device(&self) -> bool {
        self.slot.device.is_some() || self.slot.cache.as_ref().is_some_and(|cache| cache.is_on_device())
    }

    /// Whether the value would be lost with the device.
    pub fn is_only_on_device(&self) -> bool {
        self.is_on_device() && self.slot.host.is_none()
    }
}
