// Work along the middle axis of [outer, length, inner]. A row is the elements that differ only along that axis.
//
// A kernel defines `process_row(row, start, lane)`. Each of a row's LANES invocations takes every LANES-th element from
// `lane` on, and `combine_lanes` gives each of them what all their shares combine to. Those two names come from
// rows_serial.wgsl, or from rows_workgroup.wgsl with either lanes_tree.wgsl or lanes_subgroups.wgsl.
//
// Prelude: params.length and inner.

fn run_row(row: i32, lane: i32) {
    let start = row / params.inner * params.length * params.inner + row % params.inner;
    process_row(row, start, lane);
}
