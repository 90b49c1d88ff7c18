// What follows a sum of products: a clamp that keeps NaN, and the epilogue's elementwise ops.
//
// Prelude: Scalar and IS_FLOAT; `chain`, the epilogue; params.low, high, has_low and has_high.

alias Vector = vec4<Scalar>;

fn finished(sum: Vector, row: i32, column: i32) -> Vector {
    var value = sum;
    if IS_FLOAT {
        let low = Vector(Scalar(params.low));
        let high = Vector(Scalar(params.high));
        value = select(value, low, (sum < low) & vec4(params.has_low != 0));
        value = select(value, high, (sum > high) & vec4(params.has_high != 0));
    }
    return chain(value, row, column);
}
