//! A model as the page shows it: plain data, laid out, in the viewer's own words.
//!
//! `outline` turns a model into a tree of items (nodes, ports and groups) and the flows (tensors) between them, and
//! `scopes` makes groups of its name scopes. A [`View`] is an outline together with which groups are open. `scene`
//! draws a view as a [`Picture`], with its texts from `captions`, and has `layout` place each open group's members.
//!
//! `layers` adds the groups of the Layers view. It asks `operations` what each node does, and has `formulas`, `products`
//! and `repeats` gather the nodes, by way of `grouping`, into groups of each `layer_kind`.
//!
//! The other modules answer questions about a view: `queries`, `selection` and `detail` the everyday ones, and `costs`,
//! `weights`, `decision_tree`, `devices` and `diff` (with `matching`) the rarer ones.

// The page downloads the code of the rarer jobs by module path, when it first needs it. Their entry points are
// `#[inline(never)]`, since a function that is inlined into its caller is downloaded with that caller.

#[macro_use]
extern crate tensorlathe_ir;

mod cache_ports;
mod captions;
mod costs;
mod decision_tree;
mod describe;
mod detail;
mod devices;
mod diff;
mod diff_changes;
mod diff_defaults;
mod encodings;
mod family;
mod formulas;
mod grouping;
mod layer_kind;
mod layers;
mod layout;
mod matching;
mod matching_effects;
mod matching_fusion;
mod operations;
mod outline;
mod picture;
mod products;
mod queries;
mod regions;
mod repeats;
mod scene;
mod scopes;
mod selection;
mod text;
mod view;
mod weights;

pub use cache_ports::is_cache_port;
pub use costs::{Cost, CostRow, Costs, Inspection, Measure, TotalCosts};
pub use decision_tree::{Decision, DecisionTree};
pub use describe::describe;
pub use detail::{Detail, Operand, Outcome, Subject, typable_attributes};
pub use devices::MOST_DEVICE_NAMES;
pub use diff::{Diff, Difference, MatchedPair, Status};
pub use encodings::{EncodingTotals, WeightInfo};
pub use family::Family;
pub use layout::Curve;
pub use picture::{
    FOOTER_HEIGHT, HEADER_HEIGHT, Label, Layer, NodeBox, Picture, ROW_HEIGHT, Rect, Seen, Shape, TEXT_ADVANCE,
    TITLE_ADVANCE, Text, meet,
};
pub use queries::{Finding, Link, Listing, PAGE};
pub use regions::{Region, regions};
pub use selection::{Marks, Part, Trace};
pub use view::{Rearrangement, Style, View};
pub use weights::{VALUES_SHOWN, Weight, npy, npy_name};
