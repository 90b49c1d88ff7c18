fn each_row(row: i32, base: i32, first: i32) {
    var sum = T(0);
    for (var i = 0; i < p.length; i++) {
        @if(reverse) let at = base + (p.length - 1 - i) * p.inner;
        @else(reverse) let at = base + i * p.inner;
        @if(exclusive) out[at] = sum;
        sum += x[at];
        @else(exclusive) out[at] = sum;
    }
}
