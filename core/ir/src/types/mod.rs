//! Element types, symbolic sizes, and tensors in host memory.

mod dim;
mod dtype;
mod file_range;
mod strings;
mod tensor;
mod tensor_type;

pub use dim::{Atom, Dim, Symbol};
pub use dtype::DType;
pub use file_range::{Blob, FileRange};
pub use tensor::{Element, Tensor, element_count};
pub use tensor_type::Type;

/// Formats items as `[a,b,c]`.
pub fn list<T: std::fmt::Display>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}
