//! Sizes past which input is refused. Each is far above what real models need.

/// Axes of one tensor.
pub const RANK: usize = 16;
/// Length of one axis, and any stride, dilation or padding along it.
pub const AXIS: i64 = i32::MAX as i64;
/// Bytes of one tensor in memory, and of one model file.
pub const BYTES: usize = i32::MAX as usize;
/// Nodes of one graph, after calls are inlined.
pub const NODES: usize = 2_000_000;
/// Results of one node.
pub const RESULTS: usize = 65_536;
/// Calls within calls, and lists within lists in text.
pub const NESTING: usize = 64;
/// Branches and loops within branches and loops.
pub const REGION_NESTING: usize = 8;
/// Bytes that a zip may unpack to.
pub const UNZIPPED_BYTES: u64 = 3 << 30;
