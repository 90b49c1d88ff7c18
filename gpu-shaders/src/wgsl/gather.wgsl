// Picks rows of [outer, indexed axes, inner] by coordinates, which the host has checked. An item is an element of
// `out`.
//
// Prelude: AXES, the number of indexed axes, and `axis_length(axis)`; the buffers `x`, `indices` and `out`;
// params.inner and picks.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

// The row of `x`, as far as the coordinates have been followed.
var<private> row: i32;

fn run_item(index: i32) {
    let pick = index / params.inner % params.picks;
    row = index / params.inner / params.picks;
    unrolled_follow_coordinate(pick);
    out[index] = x[row * params.inner + index % params.inner];
}

// A negative coordinate counts from the end.
fn follow_coordinate(axis: i32, pick: i32) {
    let coordinate = indices[pick * AXES + axis];
    let length = axis_length(axis);
    row = row * length + select(coordinate, coordinate + length, coordinate < 0);
}
