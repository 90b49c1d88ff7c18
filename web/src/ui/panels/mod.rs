//! The panels beside and over the graph.

mod colours;
mod compare;
mod convert;
mod costs;
mod decision_tree;
pub mod language;
mod links;
mod list;
mod media;
mod model;
mod node;
mod run;
pub mod shell;
mod snippets;
mod threads;
mod verdict;
mod weight;

pub use compare::ComparePanel;
pub use convert::{Allowed, ConvertPanel, LanguageHooks};
pub use costs::CostPanel;
pub use list::NodeList;
pub use media::{Media, use_media};
pub use model::{About, Ports, input_row, type_of};
pub use node::NodePanel;
pub use run::{OtherModel, RunPanel};
pub use weight::tensor_contents;
