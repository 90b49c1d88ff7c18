// `pairs` lists rows and their updates, by row. The invocations of a row's first pair apply all its updates in order.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let first = index / p.inner;
    let row = pairs[first].x;
    if first > 0 && pairs[first - 1].x == row { return; }
    let column = index % p.inner;
    var value = out[row * p.inner + column];
    for (var at = first; at < p.updates && pairs[at].x == row; at++) {
        let update = updates[pairs[at].y * p.inner + column];
        value = {{combined}};
    }
    out[row * p.inner + column] = value;
}
