//! PyTorch's exported programs: the `.pt2` files that `torch.export.save` writes.
//!
//! The archive is described at <https://docs.pytorch.org/docs/stable/export/pt2_archive.html>, and the JSON of its
//! graph by <https://github.com/pytorch/pytorch/blob/main/torch/_export/serde/schema.py>.
//!
//! `archive` finds the graph and the weights, and `read` makes a source of them. The `lower_*` modules hold the rules
//! of ATen's ops, which get their arguments through `arguments`.

#[macro_use]
extern crate tensorlathe_ir;

mod aliasing;
mod archive;
pub mod arguments;
mod detect;
mod dialect;
mod expression;
mod json;
mod layout;
mod lower_arithmetic;
mod lower_attention;
mod lower_control;
mod lower_conv;
mod lower_copies;
mod lower_creation;
mod lower_functions;
mod lower_indexing;
mod lower_norm;
mod lower_pool;
mod lower_products;
mod lower_rare_counting;
mod lower_rare_distances;
mod lower_rare_factors;
mod lower_rare_fourier;
mod lower_rare_images;
mod lower_rare_linalg;
mod lower_rare_losses;
mod lower_rare_order;
mod lower_rare_polynomials;
mod lower_rare_quantized;
mod lower_rare_random;
mod lower_rare_recurrent;
mod lower_rare_special;
mod lower_rare_stft;
mod lower_rare_tensor;
mod lower_reduce;
mod lower_resize;
mod lower_scatter;
mod lower_symbolic;
mod lower_views;
mod lower_writes;
mod mutation;
mod origin;
mod promotion;
mod read;
mod read_arguments;
mod read_graph;
mod read_types;
mod scalars;
mod size_demands;
mod state;
mod stored_types;
mod tree;

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("pytorch");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::ProgramReader), target: None };
