//! Runs a graph of primitives: on an accelerator where one is given and can take an op, and on the CPU elsewhere.
//!
//! - `plan` turns a graph into steps, and `fusion` joins elementwise ops into one step.
//! - `session` runs a plan, with its branches and loops. `stacks` gathers what a loop gives at each iteration.
//! - `step` runs one step on either side, and `forms` works out the shapes of its results. `packing` keeps its weights.
//! - `store` holds the values on both sides, and `placement` reports where the work was done.
//! - `carried` is a value between runs. `lineage` finds the steps that edit one, and `in_place` runs them on a `cache`.
//! - `accelerator` is what a GPU backend implements.

#[macro_use]
extern crate tensorlathe_ir;

mod accelerator;
mod cache;
mod carried;
mod forms;
mod fusion;
mod in_place;
mod lineage;
mod packing;
mod placement;
mod plan;
mod session;
mod stacks;
mod step;
mod store;

pub use accelerator::{Accelerator, DeviceTensor, Exchange, Launch, PackedUpload, Pending, WeightRows, Write};
#[doc(hidden)]
pub use carried::Carried;
pub use placement::{Clock, Placement, Timing};
pub use plan::CpuNodes;
#[doc(hidden)]
pub use plan::{Step, is_float_work, stage_from};
pub use session::Session;
// How a step's work is described, to an accelerator as to the CPU.
pub use tensorlathe_cpu::{
    Argument, ConcreteType, Geometry, Instruction, Multiplier, Program, Task, View, WindowAxis, around, collapse,
    dense_strides, eval, gather_rows, pad_sources, reduction_stages,
};
