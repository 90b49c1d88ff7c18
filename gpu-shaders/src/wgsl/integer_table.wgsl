// Looks each byte up in a table, or each pair of bytes. An item is an element of `out`.
//
// Prelude: the buffers `table` and `out`; `load_high` and `load_low`, and `high_position` and `low_position`.

fn run_item(index: i32) {
    let high = load_high(high_position(index)) & 0xff;
    out[index] = table[(high << 8) | (load_low(low_position(index)) & 0xff)];
}
