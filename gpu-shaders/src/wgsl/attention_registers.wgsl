// The attention kernel in which an invocation keeps ROWS queries and their sums in registers. An item is such a tile.
//
// Prelude: ROWS, DEPTH_VECTORS and WIDTH_VECTORS; `load_queries`, `load_keys` and `load_values`; `keys_head` and
// `values_head`; params.keys_step, values_step, scale and tiles.
// Other files: attention.wgsl, attention_result.wgsl and exp_below.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

// For each row of the tile:
var<private> rows: array<Row, ROWS>;
var<private> scaled_queries: array<array<vec4f, DEPTH_VECTORS>, ROWS>;
var<private> largest_scores: array<f32, ROWS>;
var<private> total_weights: array<f32, ROWS>;
var<private> sums: array<array<vec4f, WIDTH_VECTORS>, ROWS>;

// For the current key:
var<private> key_vectors: array<vec4f, DEPTH_VECTORS>;
var<private> value_vectors: array<vec4f, WIDTH_VECTORS>;
var<private> products: vec4f;

fn run_item(index: i32) {
    let group = index / params.tiles;
    unrolled_start_row(group, index % params.tiles * ROWS);
    let keys_start = keys_head(group);
    let values_start = values_head(group);
    for (var key = rows[0].first_key; key < rows[ROWS - 1].end_key; key++) {
        unrolled_load_key(keys_start + key * params.keys_step);
        unrolled_load_value(values_start + key * params.values_step);
        unrolled_attend(key);
    }
    unrolled_store_row();
}

fn start_row(row: i32, group: i32, first_index: i32) {
    rows[row] = row_of(group, first_index + row);
    unrolled_load_query(row);
    largest_scores[row] = LOWEST_SCORE;
}

fn load_query(vector: i32, row: i32) {
    scaled_queries[row][vector] = load_queries(rows[row].query_start + 4 * vector) * params.scale;
}

fn load_key(vector: i32, start: i32) {
    key_vectors[vector] = load_keys(start + 4 * vector);
}

fn load_value(vector: i32, start: i32) {
    value_vectors[vector] = load_values(start + 4 * vector);
}

// Adds the current key to a row's sums.
fn attend(row: i32, key: i32) {
    products = scaled_queries[row][0] * key_vectors[0];
    unrolled_add_later_product(row);
    let score = capped(vec4(dot(products, vec4f(1.0)))).x + added_score(rows[row], key);
    let is_seen = sees(rows[row], key);

    let largest = max(largest_scores[row], select(LOWEST_SCORE, score, is_seen));
    let rescale = exp_below(largest_scores[row], largest);
    let weight = select(0.0, exp_below(select(largest, score, is_seen), largest), is_seen);
    largest_scores[row] = largest;
    total_weights[row] = total_weights[row] * rescale + weight;
    unrolled_add_value(row, rescale, weight);
}

fn add_later_product(vector: i32, row: i32) {
    products += scaled_queries[row][vector] * key_vectors[vector];
}

fn add_value(vector: i32, row: i32, rescale: f32, weight: f32) {
    sums[row][vector] = sums[row][vector] * rescale + value_vectors[vector] * weight;
}

fn store_row(row: i32) {
    unrolled_store_vector(row);
}

fn store_vector(vector: i32, row: i32) {
    store_attended(rows[row].out_row, vector, sums[row][vector], largest_scores[row], total_weights[row]);
}
