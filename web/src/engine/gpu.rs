//! Opens the browser's GPU when a request first needs it.

use std::pin::Pin;
use std::rc::Rc;

use tensorlathe_core::{Accelerator, Result};
use tensorlathe_gpu::Gpu;

/// The GPU, or why there is none. It is sought only once.
pub type OpenedGpu = Result<Rc<Gpu>>;

type PendingAccelerator<'a> = Pin<Box<dyn Future<Output = Result<Rc<dyn Accelerator>>> + 'a>>;

/// Like a handler, this is boxed and never inlined, so that a request for the CPU loads none of the GPU's code.
#[inline(never)]
pub fn accelerator(opened: &mut Option<OpenedGpu>, allows_float16: bool) -> PendingAccelerator<'_> {
    Box::pin(async move {
        let gpu = match opened {
            Some(gpu) => gpu.clone()?,
            None => opened.insert(Gpu::open().await.map(Rc::new)).clone()?,
        };
        _ = gpu.allow_float16(allows_float16);
        Ok(gpu as Rc<dyn Accelerator>)
    })
}
