//! Types, tensors and the graph of primitives. Nothing here knows any file format.

mod constant;
mod dim;
mod dtype;
mod graph;
mod grid;
mod tensor;
mod verify;

pub use constant::Constant;
pub use dim::{Atom, Dim, Symbol};
pub use dtype::DType;
pub use graph::{Graph, Mark, Node, NodeId, Port, State, Type, ValueId};
pub use grid::{Coded, Grid};
pub use tensor::{Element, Tensor, element_count};
pub use verify::verify;

/// Formats items as `[a,b,c]`.
pub fn list<T: std::fmt::Display>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}
