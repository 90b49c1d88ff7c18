// Overwrites rows of `room`, and keeps what they held in `out`. An item is an element of `updates`. No row is named
// twice, and an update whose row is negative is left out.
//
// Prelude: the buffers `rows`, `updates`, `room` and `out`; params.row_length.

fn run_item(index: i32) {
    let row = rows[index / params.row_length];
    if row >= 0 {
        let position = row * params.row_length + index % params.row_length;
        out[index] = room[position];
        room[position] = updates[index];
    }
}
