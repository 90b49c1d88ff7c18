//! Small pieces that several panels use.

mod controls;
mod figures;
mod lists;

pub use controls::{TextField, named, numbers, select, setter, switch, typed};
pub use figures::{bytes, figure, histogram, measure_name, short};
pub use lists::{MOST_ROWS, entry, error_lines, findings, pager, pair, section, severity_class, warnings};
