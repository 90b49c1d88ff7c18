// Workgroups are laid out in two dimensions only because one is limited to 65,535.
@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = p.first_workgroup + i32(id.y * grid.x + id.x);
    if group < p.end_workgroup {
        run(group, i32(lane));
    }
}
