// Clears the counts of a histogram. An item is a bin.
//
// Prelude: the buffer `out`.

fn run_item(bin: i32) {
    atomicStore(&out[bin], 0);
}
