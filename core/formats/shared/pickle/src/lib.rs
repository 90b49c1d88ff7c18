//! Python's pickles as data, and the tensors in a file that `torch.save` wrote.
//!
//! A pickle is a program that imports functions and calls them. Here a call is only written down, and nothing that a
//! pickle names is ever run. The opcodes are described in
//! <https://github.com/python/cpython/blob/main/Lib/pickletools.py>, and PyTorch's files in
//! <https://github.com/pytorch/pytorch/blob/main/torch/serialization.py>.
//!
//! - `machine` follows the opcodes, and gives the table of objects that `object` defines.
//! - `saved` finds the pickles and the storages of a file, and `walk` lists what they hold by dotted paths.
//! - `torch` and `numpy` recognise the calls that would rebuild a tensor, which `stored` describes and reads.
//! - `globals` says what Python would do with each name.

#[macro_use]
extern crate tensorlathe_ir;

mod element;
mod globals;
mod machine;
mod numpy;
mod object;
mod saved;
mod stored;
mod torch;
mod walk;

pub use element::ElementType;
pub use globals::Risk;
pub use saved::{Form, Saved};
pub use stored::StoredTensor;
pub use walk::Contents;
