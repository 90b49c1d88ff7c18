//! TFLite.

mod custom;
mod in_place;
pub mod integer;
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
mod write;

pub use raise::{legalized, raise};
pub use read::read;
pub use schema::complete_options;
pub use write::write;

use crate::lower::Dialect;

pub const DIALECT: Dialect = Dialect {
    rules: &[lower::RULES],
    multi_rules: &[lower::MULTI_RULES, lower_extra::RULES, lower_recurrent::RULES, custom::RULES],
    includes: &[],
    shape_rules: &[],
    idle_attrs: None,
    is_dropped: |_| false,
    coder: Some(lower_quantized::CODER),
};
