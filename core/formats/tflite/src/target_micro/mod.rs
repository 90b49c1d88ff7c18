//! What a file needs in order to run in TFLite Micro: a plan of its memory, the size of its arena, and C++ that holds it.
//!
//! All of it is worked out from a written file, as a `program`. `kernels` knows what each
//! op keeps in the arena, and `timeline` when each buffer is in use. `order` and `placement` search for the least
//! memory, `arena` adds up the need, and `cpp` writes the sources.
//!
//! The runtime's side is described at
//! <https://github.com/tensorflow/tflite-micro/blob/main/tensorflow/lite/micro/docs/memory_management.md>.

pub mod arena;
pub mod cpp;
mod kernels;
pub mod order;
pub mod placement;
pub mod program;
mod timeline;
