//! The choice between the GPU and the CPU.

use std::rc::Rc;

use clap::ValueEnum;
use serde::Deserialize;
use tensorlathe_core::{Accelerator, Result};
use tensorlathe_gpu::Gpu;

use crate::job::Job;

#[derive(Clone, Copy, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Gpu,
    Cpu,
}

impl Job<'_> {
    /// The GPU to run on, or `None` for the CPU. Unless a backend is asked for, a GPU is used if it is a hardware one.
    ///
    /// With `float16`, the GPU may multiply large matrices in 16 bits.
    pub fn accelerator(&self, backend: Option<Backend>, float16: bool) -> Result<Option<Rc<dyn Accelerator>>> {
        let gpu = match backend {
            Some(Backend::Cpu) => None,
            Some(Backend::Gpu) => Some(self.open_gpu()?),
            None => self.open_gpu().ok().filter(|gpu| !gpu.is_software()),
        };
        let uses_float16 = gpu.as_ref().is_some_and(|gpu| gpu.allow_float16(float16));
        if float16 && !uses_float16 {
            self.warn("there is no GPU that multiplies in float16, so this is float32");
        }
        Ok(gpu.map(|gpu| gpu as Rc<dyn Accelerator>))
    }

    /// Only the first call tries to open it. Later ones give the same GPU, or the same error.
    fn open_gpu(&self) -> Result<Rc<Gpu>> {
        self.gpu.get_or_init(|| pollster::block_on(Gpu::open()).map(Rc::new)).clone()
    }
}
