// The running sums along each row. A row is one invocation's.
//
// Prelude: Scalar, IS_REVERSE and IS_EXCLUSIVE; the buffers `x` and `out`.
// Other files: rows.wgsl.

fn process_row(row: i32, start: i32, lane: i32) {
    var sum = Scalar(0);
    for (var i = 0; i < params.length; i++) {
        let position = start + select(i, params.length - 1 - i, IS_REVERSE) * params.inner;
        let sum_before = sum;
        sum += x[position];
        out[position] = select(sum, sum_before, IS_EXCLUSIVE);
    }
}
