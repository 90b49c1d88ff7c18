//! Small pieces that several panels use.

mod controls;
mod figures;
mod lists;
mod work;

pub use controls::{
    Choice, EditField, TextField, drop_down, named, numbers, radio_row, select, setter, switch, text, text_area, typed,
};
pub use figures::{bytes, figure, histogram, measure_name, short};
pub use lists::{MOST_ROWS, brief, entry, error_lines, findings, pager, pair, section, severity_class, warnings};
pub use work::{Command, download_links, progress, scroll_to};
