// A chain of elementwise ops. An item is four elements of a row.
//
// Prelude: `chain`, which loads the operands and applies the ops; `store_out`; params.columns.

fn run_item(index: i32) {
    let vectors_in_row = (params.columns + 3) >> 2;
    let row = index / vectors_in_row;
    let column = (index - row * vectors_in_row) * 4;
    // Only an epilogue reads the chain's first argument.
    let value = chain(vec4f(), row, column);
    store_out(row * params.columns + column, value, params.columns - column);
}
