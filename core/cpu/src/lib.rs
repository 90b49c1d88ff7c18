//! CPU kernels. They fold constants, stand in where there is no GPU, and take the ops that a GPU cannot run.
//!
//! `float32` has SIMD kernels. Other types are computed in `f64` or `i64`, except by the windowed and normalising
//! ops, which go through `float32`.
//!
//! - `run` is the way in: it checks an op and picks its kernel. `task` describes the work of one step.
//! - `view` and `geometry` put an op's attributes into plain numbers. The GPU's kernels use them too.
//! - `linear` chooses among `gemm`, `conv`, `winograd`, `depthwise` and `spread`. `tile` and `target` are the
//!   innermost loops of most.
//! - `weights` chooses the form in which constants are kept, and `packed` lays them out. `blocks`, `per_block`,
//!   `other_codes`, `halves` and `table` keep few bits, which `encoded` decodes as it goes. The `hybrid` modules
//!   multiply codes by the rows that `rounding` gives.
//! - `program` runs chains of elementwise ops, whose formulas are in `elementwise` and `math`.
//! - `layers`, `movement`, `quantize`, `reduce`, `search` and `strings` each hold a family of kernels.
//! - The `attention` modules have the kernels of that op, and `transformer` those of the ops around it.
//! - `integer` is the way into the kernels for quantized ops, and `litert` has that runtime's rounding.
//! - `simd` and `threads` hide the differences between processors.

#[macro_use]
extern crate tensorlathe_ir;

mod aligned;
mod attention;
mod attention_by_key;
mod attention_by_query;
mod attention_tile;
mod blocks;
mod conv;
mod depthwise;
mod elementwise;
mod encoded;
mod gemm;
mod geometry;
mod halves;
mod hybrid;
mod hybrid_row;
mod hybrid_tiles;
mod integer;
mod integer_conversion;
mod integer_depthwise;
mod integer_finish;
mod integer_gemm;
mod integer_lanes;
mod integer_pool;
mod integer_product;
mod integer_resize;
mod integer_rows;
mod integer_spread;
mod integer_weights;
mod layers;
mod linear;
mod litert;
mod math;
mod movement;
mod other_codes;
mod packed;
mod per_block;
mod program;
mod quantize;
mod reduce;
mod rounding;
mod run;
mod search;
mod simd;
mod spread;
mod strings;
mod table;
mod target;
mod task;
mod threads;
mod tile;
mod transformer;
mod view;
mod weights;
mod winograd;
mod winograd_formulas;
mod winograd_transforms;

pub use attention::attention;
pub use geometry::{Geometry, WindowAxis, around, gather_rows, pad_sources, reduction_stages};
pub use litert::{Affine, Function, Multiplier};
pub use quantize::{dequantize_tensor, quantize_tensor};
pub use run::{concrete_results, eval, run_task};
pub use search::{random, search};
pub use task::{Argument, ConcreteType, Instruction, Program, Task};
pub use threads::each_part;
#[cfg(target_arch = "wasm32")]
pub use threads::{Host, lend_threads};
#[cfg(not(target_arch = "wasm32"))]
pub use threads::{limit_threads, set_threads};
pub use view::{View, collapse, dense_strides};
pub use weights::{PackedWeights, pack};
