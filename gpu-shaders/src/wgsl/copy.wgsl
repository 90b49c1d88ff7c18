// Copies one strided view to another.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index < p.count { out[to(index)] = x[source(index)]; }
}
