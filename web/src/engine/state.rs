//! What the engine keeps from one request to the next.

use std::any::Any;
use std::rc::Rc;

use tensorlathe_core::{Accelerator, Error, Files, Model, Result, Runner};
use tensorlathe_debug::Trial;
use tensorlathe_web::requests::{Backend, FileEdits};

use crate::checkpoint::Answerer;
use crate::gpu::{self, OpenedGpu};
use crate::inspector::Inspector;

/// Every field starts as `None`, so that starting an engine calls no code of a part that is not loaded yet.
#[derive(Default)]
pub struct State {
    pub model: Option<Model>,
    /// Those that the model came with, among which its tokenizer may be.
    pub files: Option<Files>,
    /// Those that `model` has, unless there are none.
    pub edits: Option<FileEdits>,
    /// The signature that was asked for, which is the one that edits are about.
    pub signature: Option<String>,
    /// The file's tree with those edits, once it has been read. Its type is hidden as that of `language` is.
    pub tree: Option<Box<dyn Any>>,
    /// What is open in place of a model.
    pub checkpoint: Option<Answerer>,
    pub inspector: Option<Inspector>,
    /// The last conversion's result, until it is checked.
    pub converted: Option<Model>,
    pub gpu: Option<OpenedGpu>,
    /// What a script's last run prepared, and the backend that it asked for.
    pub runner: Option<(Option<Backend>, Runner)>,
    /// The run that the UI asks questions about.
    pub trial: Option<Trial>,
    /// What generating keeps. Its type is hidden, so that not even the code that drops it is in the main module.
    pub language: Option<Box<dyn Any>>,
}

impl State {
    pub fn model(&self) -> Result<Model> {
        self.model.clone().ok_or_else(|| Error::new("no model is open"))
    }

    pub fn files(&self) -> Result<&Files> {
        self.files.as_ref().ok_or_else(|| Error::new("no model is open"))
    }

    /// The GPU to run on, or `None` for the CPU. Unless a backend is asked for, that is the GPU if the browser has one.
    pub async fn accelerator(
        &mut self,
        backend: Option<Backend>,
        float16: Option<bool>,
    ) -> Result<Option<Rc<dyn Accelerator>>> {
        if backend == Some(Backend::Cpu) {
            return Ok(None);
        }
        match gpu::accelerator(&mut self.gpu, float16 == Some(true)).await {
            Ok(gpu) => Ok(Some(gpu)),
            Err(error) if backend == Some(Backend::Gpu) => Err(error),
            Err(_) => Ok(None),
        }
    }
}
