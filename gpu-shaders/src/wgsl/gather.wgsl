// Picks rows of [outer, length, inner] by coordinates, which the host has checked.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let pick = index / p.inner % p.picks;
    var row = index / p.inner / p.picks;
    let at$d = indices[pick * {{depth}} + $d];
    row = row * p.length$d + select(at$d, at$d + p.length$d, at$d < 0);
    out[index] = x[row * p.inner + index % p.inner];
}
