// Decodes the picked rows of a packed table that lie in one slab. The host has checked the indices. An item is a quad
// of `out`.
//
// Prelude: the buffer `indices`; `store_out`; params.table_rows, first_row, slab_rows, row_length and quads.
// Other files: packed.wgsl.

fn run_item(index: i32) {
    let pick = index / params.quads;
    let position = 4 * (index - pick * params.quads);
    let given = indices[pick];
    let row = select(given, given + params.table_rows, given < 0) - params.first_row;
    if u32(row) < u32(params.slab_rows) {
        store_out(pick * params.row_length + position, quad_at(row, position), params.row_length - position);
    }
}
