//! A reader for each kind of file. None reads a tensor's elements.

pub mod gguf;
pub mod npz;
pub mod pickle;
pub mod safetensors;
