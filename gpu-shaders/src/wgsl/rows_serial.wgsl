// Gives each row to one invocation.
//
// Prelude: Scalar.
// Other files: rows.wgsl.

const LANES = 1;

fn run_item(row: i32) {
    run_row(row, 0);
}

fn combine_lanes(share: Scalar, lane: i32, kind: i32) -> Scalar {
    return share;
}
