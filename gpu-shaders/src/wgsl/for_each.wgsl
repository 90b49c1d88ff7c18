// Gives each invocation one item, for kernels whose invocations do not work together.
//
// Prelude: WORKGROUP_SIZE; params.count.
// Other files: `run_item(index)`, from the kernel.

fn run(workgroup_index: i32, lane: i32) {
    let index = workgroup_index * WORKGROUP_SIZE + lane;
    if index < params.count {
        run_item(index);
    }
}
