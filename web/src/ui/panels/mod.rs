//! The panels beside and over the graph.

mod compare;
mod convert;
mod costs;
mod links;
mod list;
mod model;
mod node;
mod pictures;
mod placement;
mod profile;
mod quantize;
mod run;
mod target;
mod verdict;
mod weight;

pub use compare::ComparePanel;
pub use convert::ConvertPanel;
pub use costs::CostPanel;
pub use list::NodeList;
pub use model::{About, Ports};
pub use node::NodePanel;
pub use placement::PlacementPanel;
pub use profile::ProfilePanel;
pub use quantize::QuantizePanel;
pub use run::{OtherModel, RunPanel};
