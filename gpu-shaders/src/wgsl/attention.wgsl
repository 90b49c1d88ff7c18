// softmax(queries * keys * scale + bias) * values, with no matrix of scores: each sum is rescaled whenever a larger
// score turns up. SHARERS invocations take a tile of QUERIES queries together, and deal out the keys among them.
//
// Prelude: SHARERS, QUERIES, DEPTH_VECTORS and WIDTH_VECTORS; the buffers `queries`, `keys`, `values` and `out`, whose
// positions count vectors of four; HAS_BIAS and `load_bias`; for each operand, such as the keys, `keys_head(head)`
// and params.keys_step; params.bias_key_step, scale, heads, batch_heads, queries, keys and tiles.
// Other files: exp_below.wgsl; `merge_sharers`, from attention_sharers.wgsl or else from the prelude.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

// For each query of the tile:
var<private> query_indices: array<i32, QUERIES>;
var<private> scaled_queries: array<array<vec4f, DEPTH_VECTORS>, QUERIES>;
var<private> bias_starts: array<i32, QUERIES>;
var<private> largest_scores: array<f32, QUERIES>;
// The sums of the keys' weights and of their weighted values. A key weighs exp(score - largest score).
var<private> total_weights: array<f32, QUERIES>;
var<private> sums: array<array<vec4f, WIDTH_VECTORS>, QUERIES>;

// For the current key:
var<private> key_vectors: array<vec4f, DEPTH_VECTORS>;
var<private> value_vectors: array<vec4f, WIDTH_VECTORS>;
var<private> products: vec4f;

fn run(workgroup_index: i32, lane: i32) {
    let tile = (workgroup_index * WORKGROUP_SIZE + lane) / SHARERS;
    // Invocations past the last tile still reach the barriers, so they repeat the last head and store nothing.
    let head = min(tile / params.tiles, params.batch_heads - 1);
    unrolled_start_query(head, tile % params.tiles * QUERIES);

    let keys_start = keys_head(head);
    let values_start = values_head(head);
    for (var key = lane % SHARERS; key < params.keys; key += SHARERS) {
        unrolled_load_key(keys_start + key * params.keys_step);
        unrolled_load_value(values_start + key * params.values_step);
        unrolled_attend(key);
    }

    merge_sharers(lane);
    if lane % SHARERS == 0 && tile < params.batch_heads * params.tiles {
        unrolled_store_query(head);
    }
}

fn start_query(query: i32, head: i32, first_query: i32) {
    let index = min(first_query + query, params.queries - 1);
    query_indices[query] = index;
    unrolled_load_query(query, queries_head(head) + index * params.queries_step);
    bias_starts[query] = bias_head(head) + index * params.bias_step;
    // This is the lowest float.
    largest_scores[query] = -0x1.fffffep127f;
}

fn load_query(vector: i32, query: i32, start: i32) {
    scaled_queries[query][vector] = queries[start + vector] * params.scale;
}

fn load_key(vector: i32, start: i32) {
    key_vectors[vector] = keys[start + vector];
}

fn load_value(vector: i32, start: i32) {
    value_vectors[vector] = values[start + vector];
}

// Adds the current key to a query's sums.
fn attend(query: i32, key: i32) {
    products = scaled_queries[query][0] * key_vectors[0];
    unrolled_add_later_product(query);
    var score = dot(products, vec4f(1.0));
    if HAS_BIAS {
        score += load_bias(bias_starts[query] + key * params.bias_key_step);
    }

    let largest = max(largest_scores[query], score);
    let rescale = exp_below(largest_scores[query], largest);
    let weight = exp_below(score, largest);
    largest_scores[query] = largest;
    total_weights[query] = total_weights[query] * rescale + weight;
    unrolled_add_value(query, rescale, weight);
}

fn add_later_product(vector: i32, query: i32) {
    products += scaled_queries[query][vector] * key_vectors[vector];
}

fn add_value(vector: i32, query: i32, rescale: f32, weight: f32) {
    sums[query][vector] = sums[query][vector] * rescale + value_vectors[vector] * weight;
}

// The result is laid out by position and then by head, which is how the next layer wants it.
fn store_query(query: i32, head: i32) {
    let row = head / params.heads * params.queries + query_indices[query];
    unrolled_store_vector(query, (row * params.heads + head % params.heads) * WIDTH_VECTORS);
}

fn store_vector(vector: i32, query: i32, start: i32) {
    out[start + vector] = sums[query][vector] / total_weights[query];
}
