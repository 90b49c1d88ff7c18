@if(subgroups) var<private> subgroup: u32;
@if(subgroups) var<private> subgroups: u32;

// Workgroups are laid out in two dimensions only because one is limited to 65,535.
@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) lane: u32,
    @if(subgroups) @builtin(subgroup_id) own_subgroup: u32,
    @if(subgroups) @builtin(num_subgroups) subgroup_count: u32,
) {
    @if(subgroups) subgroup = own_subgroup;
    @if(subgroups) subgroups = subgroup_count;
    let group = i32(id.y * grid.x + id.x);
    if group < p.workgroups {
        run(group, i32(lane));
    }
}
