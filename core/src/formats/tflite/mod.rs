//! TFLite.

mod custom;
mod doubles;
mod flex;
mod header;
mod in_place;
pub mod integer;
mod integer_lstm;
mod legalize;
mod lower;
mod lower_extra;
mod lower_quantized;
mod lower_recurrent;
pub mod metadata;
mod raise;
mod raise_lstm;
mod raise_many;
mod read;
mod schema;
mod sparse;
mod state;
mod suppression;
mod versions;
mod write;

pub use header::{Header, losses};
pub use raise::{legalized, raise};
pub use read::read;
pub use schema::complete_options;
pub use write::draft;

use crate::lower::Dialect;

pub const DIALECT: Dialect = Dialect {
    rules: &[lower::RULES],
    multi_rules: &[lower::MULTI_RULES, lower_extra::RULES, lower_recurrent::RULES, custom::RULES],
    // For Flex ops.
    includes: &[&super::tf::DIALECT],
    shape_rules: &[],
    idle_attrs: None,
    is_dropped: super::tf::DIALECT.is_dropped,
    coder: Some(lower_quantized::CODER),
};
