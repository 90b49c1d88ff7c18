//! Asks the system for an adapter, and the adapter for a device.

use std::sync::{Arc, OnceLock};

use tensorlathe_ir::{Error, Result};
use wgpu::{Adapter, AdapterInfo, Device, Features, Instance, Limits, Queue};

pub fn new_instance() -> Instance {
    Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env())
}

pub async fn request_best(instance: &Instance) -> Result<Adapter> {
    let options =
        wgpu::RequestAdapterOptions { power_preference: wgpu::PowerPreference::HighPerformance, ..Default::default() };
    instance.request_adapter(&options).await.map_err(|_| Error::unsupported("there is no GPU adapter"))
}

/// The device gets whichever of the useful features the adapter has.
pub async fn request_device(adapter: &Adapter, required_limits: Limits) -> Result<(Device, Queue)> {
    let useful_features = Features::TIMESTAMP_QUERY | Features::SHADER_F16 | Features::SUBGROUP;
    let required_features = adapter.features() & useful_features;
    let descriptor = wgpu::DeviceDescriptor { required_limits, required_features, ..Default::default() };
    let opened = adapter.request_device(&descriptor).await;
    opened.map_err(|error| Error::unsupported(format!("the GPU could not be opened: {error}")))
}

/// Gives a cell that gets a message when the device is lost.
pub fn watch_for_loss(device: &Device) -> Arc<OnceLock<String>> {
    let failure = Arc::new(OnceLock::new());
    let failure_in_callback = failure.clone();
    device.set_device_lost_callback(move |_, message| {
        let cause = if message.is_empty() { message } else { format!(": {}", message.trim_end_matches('.')) };
        _ = failure_in_callback.set(format!("the GPU was lost{cause}"));
    });
    failure
}

pub fn is_software(info: &AdapterInfo) -> bool {
    info.device_type == wgpu::DeviceType::Cpu
}

/// An adapter that gives no name is called by its kind.
pub fn display_name(info: &AdapterInfo) -> String {
    match info.name.as_str() {
        "" if is_software(info) => "software adapter".to_string(),
        "" => "hardware adapter".to_string(),
        name => name.to_string(),
    }
}
