// A chain of elementwise ops, on four elements of a row.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let across = (p.columns + 3) >> 2;
    let row = index / across;
    let column = (index - row * across) * 4;
    put(row * p.columns + column, chain(F(), row, column), p.columns - column);
}
