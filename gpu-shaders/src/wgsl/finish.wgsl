// What follows a sum of products: a clamp that keeps NaN, and the epilogue's elementwise ops.
//
// Prelude: Scalar and IS_FLOAT; Sum, and `completed`, which makes a Vector of one; `chain`, the epilogue;
// params.low, high, has_low and has_high.

alias Vector = vec4<Scalar>;

fn finished(raw_sum: Sum, row: i32, column: i32) -> Vector {
    let sum = completed(raw_sum, column);
    var value = sum;
    if IS_FLOAT {
        let low = Vector(Scalar(params.low));
        let high = Vector(Scalar(params.high));
        value = select(value, low, (sum < low) & vec4(params.has_low != 0));
        value = select(value, high, (sum > high) & vec4(params.has_high != 0));
    }
    return chain(value, row, column);
}
