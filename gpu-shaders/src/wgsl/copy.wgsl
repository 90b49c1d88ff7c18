// Copies one strided view to another.
//
// Prelude: the buffers `x` and `out`; `source(index)` and `destination(index)`, an element's positions in them.

fn run_item(index: i32) {
    out[destination(index)] = x[source(index)];
}
