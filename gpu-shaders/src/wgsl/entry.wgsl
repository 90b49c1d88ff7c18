// The entry point of every shader. A shader is a generated prelude (see ../shader) and some of these files.
//
// Prelude: WORKGROUP_SIZE; params.first_workgroup and end_workgroup.
// Other files: `run(workgroup_index, lane)`, from the kernel or from for_each.wgsl.

// Workgroups are laid out in two dimensions only because one is limited to 65,535.
@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {
    let workgroup_index = params.first_workgroup + i32(id.y * grid.x + id.x);
    if workgroup_index < params.end_workgroup {
        run(workgroup_index, i32(lane));
    }
}
