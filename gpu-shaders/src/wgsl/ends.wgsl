// What follows a sum of products: a clamp that keeps NaN, and maybe a chain of elementwise ops.
alias V = vec4<{{scalar}}>;

fn finished(sum: V, row: i32, column: i32) -> V {
    var value = sum;
    @if(float) value = select(value, V(p.low), (sum < V(p.low)) & vec4(p.has_low != 0));
    @if(float) value = select(value, V(p.high), (sum > V(p.high)) & vec4(p.has_high != 0));
    @if(epilogue) value = chain(value, row, column);
    return value;
}
