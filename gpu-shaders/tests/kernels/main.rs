//! Every kernel variant, at WebGPU's default limits and random sizes, against the CPU kernels.
//!
//! The reference runtimes judge the CPU kernels. Each case here runs with both tunings, since a software adapter would
//! never choose the variants for hardware by itself. `runs` and `state` test whole models,
//! and `wgsl_files` needs no GPU.

mod elements;
mod harness;
mod integer;
mod layers;
mod packed;
mod products;
mod runs;
mod state;
mod transformer;
mod wgsl_files;
