// Gives each row to a whole workgroup.
//
// Prelude: WORKGROUP_SIZE.
// Other files: rows.wgsl.

const LANES = WORKGROUP_SIZE;

fn run(workgroup_index: i32, lane: i32) {
    run_row(workgroup_index, lane);
}
