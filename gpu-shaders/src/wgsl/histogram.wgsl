// Counts the elements other than zero in bins. The first of two dispatches clears the counts.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    @if(clears) atomicStore(&out[index], 0);
    @else(clears) let bin = clamp((x[index] - bins[0]) * bins[1], 0.0, f32(p.bins - 1));
    @else(clears) if x[index] != 0.0 { atomicAdd(&out[clamp(i32(bin), 0, p.bins - 1)], 1); }
}
