fn each_row(row: i32, base: i32, first: i32) {
    var best = 0;
    for (var i = 1; i < p.length; i++) {
        if x[base + i * p.inner] {{beats}} x[base + best * p.inner] { best = i; }
    }
    out[row] = best;
}
