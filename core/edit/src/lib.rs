//! Edits a model in place: applies a list of edits to the file's own tree, and keeps all else as it is.
//!
//! [`Edited`] is the way in. Each [`Edit`] changes the graph that the format's tree gives (`tensorlathe-tree`), and so
//! is written once for all formats.
//!
//! - `edit` has the edits and their JSON, and `flags` their spelling on a command line. `arrays` and `attributes` turn
//!   their values into tensors and attributes, and `options` finds the edits among the options of opening.
//! - `names`, `ports`, `nodes`, `insert` and `join` carry them out on a `draft`.
//! - `inference` opens the draft as a model. `follow` then brings the stored types along, with the help of
//!   `size_operands`, `size_rewrites` and `regroup` for the sizes that are built into constants.
//! - `save` refuses a model that an edit has broken, and `batch_check` runs one whose batch has changed.

#[macro_use]
extern crate tensorlathe_ir;

mod arrays;
mod attributes;
mod batch_check;
mod draft;
mod edit;
mod edited;
mod flags;
mod follow;
mod inference;
mod insert;
mod join;
mod names;
mod nodes;
mod options;
mod ports;
mod regroup;
mod save;
mod size_operands;
mod size_rewrites;

pub use edit::{Array, Edit, Operand, Place, read_list, write_list};
pub use edited::{Edited, Given, among, is_editable, kinds};
pub use flags::{FLAGS, Flag, command_words, edits_of_flags};
pub use options::take_edits;
pub use tensorlathe_tree::{Op, Piece, Pieces, Saved, SavedFile};
