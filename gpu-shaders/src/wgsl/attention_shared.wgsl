// The attention kernel in which a workgroup takes a tile of ROWS rows, over one span of the keys. Four rows are a quad.
//
// It goes through the span in steps of WORKGROUP_SIZE keys. First each invocation scores one key for all rows. Then
// each takes a vector of the values' columns, and adds up every KEY_LANES-th of those keys for all rows. So a key and a
// value are loaded once for the tile, and no invocation holds a whole head.
//
// Prelude: ROWS, DEPTH_VECTORS and COLUMN_LANES; `load_queries`, `load_keys` and `load_values`; `keys_head` and
// `values_head`; `store_sums(out_row, span, vector, sum, largest, total)`; params.keys_step, values_step, scale, depth,
// width, tiles, column_tiles, spans and span_length.
// Other files: attention.wgsl and exp_below.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const QUADS = ROWS / 4;
const KEY_LANES = WORKGROUP_SIZE / COLUMN_LANES;
// The largest score of a step is found in two rounds, of this many each.
const PARTS = 8;
const_assert QUADS <= 4 && PARTS * PARTS == WORKGROUP_SIZE;

var<workgroup> rows: array<Row, ROWS>;
var<workgroup> scaled_queries: array<array<vec4f, ROWS>, DEPTH_VECTORS>;
// By quad and key: a step's scores, and then their weights. At the end, by row of a quad and by lane: the sums.
var<workgroup> shares: array<array<vec4f, WORKGROUP_SIZE>, 4>;
var<workgroup> part_maxima: array<array<vec4f, PARTS>, QUADS>;
var<workgroup> shared_totals: array<vec4f, WORKGROUP_SIZE>;

// For each quad:
var<private> scores: array<vec4f, QUADS>;
var<private> are_seen: array<vec4<bool>, QUADS>;
var<private> largest_scores: array<vec4f, QUADS>;
var<private> total_weights: array<vec4f, QUADS>;
var<private> sums: array<mat4x4f, QUADS>;

fn run(workgroup_index: i32, lane: i32) {
    let span = workgroup_index % params.spans;
    let column_tile = workgroup_index / params.spans;
    let tile = column_tile / params.column_tiles;
    let group = tile / params.tiles;
    let first_index = tile % params.tiles * ROWS;
    let vector = column_tile % params.column_tiles * COLUMN_LANES + lane % COLUMN_LANES;
    share_queries(group, first_index, lane);
    unrolled_start_quad();

    // These bounds do not come from `rows`, since a loop with barriers must be uniform for all that a compiler knows.
    let first_key = max(row_of(group, first_index).first_key, span * params.span_length);
    let end_key = min(row_of(group, first_index + ROWS - 1).end_key, (span + 1) * params.span_length);
    let keys_start = keys_head(group);
    let values_start = values_head(group) + min(4 * vector, (params.width - 1) & ~3);
    for (var step_start = first_key; step_start < end_key; step_start += WORKGROUP_SIZE) {
        let key = min(step_start + lane, end_key - 1);
        multiply_by_key(keys_start + key * params.keys_step);
        unrolled_share_scores(key, step_start + lane < end_key, lane);
        workgroupBarrier();
        find_part_maxima(lane);
        workgroupBarrier();
        unrolled_share_weights(lane);
        workgroupBarrier();
        for (var i = lane / COLUMN_LANES; i < min(WORKGROUP_SIZE, end_key - step_start); i += KEY_LANES) {
            unrolled_add_value(i, load_values(values_start + (step_start + i) * params.values_step));
        }
        workgroupBarrier();
    }
    unrolled_store_quad(params.group_rows - first_index, span, vector, lane);
}

fn share_queries(group: i32, first_index: i32, lane: i32) {
    if lane < ROWS {
        rows[lane] = row_of(group, first_index + lane);
    }
    workgroupBarrier();
    for (var i = lane; i < ROWS * DEPTH_VECTORS; i += WORKGROUP_SIZE) {
        let vector = i % DEPTH_VECTORS;
        let loaded = load_queries(rows[i / DEPTH_VECTORS].query_start + 4 * vector);
        scaled_queries[vector][i / DEPTH_VECTORS] = within_depth(loaded, vector) * params.scale;
    }
    workgroupBarrier();
}

fn within_depth(loaded: vec4f, vector: i32) -> vec4f {
    return select(vec4f(), loaded, vec4(0, 1, 2, 3) + 4 * vector < vec4(params.depth));
}

fn start_quad(quad: i32) {
    largest_scores[quad] = vec4(LOWEST_SCORE);
}

fn multiply_by_key(start: i32) {
    scores = array<vec4f, QUADS>();
    for (var vector = 0; vector < DEPTH_VECTORS; vector++) {
        unrolled_add_products(vector, within_depth(load_keys(start + 4 * vector), vector));
    }
}

fn add_products(quad: i32, vector: i32, key_vector: vec4f) {
    scores[quad] += key_vector * mat4x4f(
        scaled_queries[vector][4 * quad],
        scaled_queries[vector][4 * quad + 1],
        scaled_queries[vector][4 * quad + 2],
        scaled_queries[vector][4 * quad + 3],
    );
}

fn share_scores(quad: i32, key: i32, exists: bool, lane: i32) {
    scores[quad] = capped(scores[quad]);
    unrolled_mask_score(quad, key, exists);
    shares[quad][lane] = select(vec4(LOWEST_SCORE), scores[quad], are_seen[quad]);
}

fn mask_score(row_in_quad: i32, quad: i32, key: i32, exists: bool) {
    let row = rows[4 * quad + row_in_quad];
    scores[quad][row_in_quad] += added_score(row, key);
    are_seen[quad][row_in_quad] = exists && sees(row, key);
}

fn find_part_maxima(lane: i32) {
    let quad = lane / PARTS;
    if quad < QUADS {
        var largest = vec4(LOWEST_SCORE);
        for (var i = lane % PARTS; i < WORKGROUP_SIZE; i += PARTS) {
            largest = max(largest, shares[quad][i]);
        }
        part_maxima[quad][lane % PARTS] = largest;
    }
}

fn share_weights(quad: i32, lane: i32) {
    var largest = largest_scores[quad];
    for (var part = 0; part < PARTS; part++) {
        largest = max(largest, part_maxima[quad][part]);
    }
    let rescales = each_exp_below(largest_scores[quad], largest);
    largest_scores[quad] = largest;
    total_weights[quad] *= rescales;
    let sum = sums[quad];
    sums[quad] = mat4x4f(sum[0] * rescales.x, sum[1] * rescales.y, sum[2] * rescales.z, sum[3] * rescales.w);
    let weights = each_exp_below(select(largest, scores[quad], are_seen[quad]), largest);
    shares[quad][lane] = select(vec4f(), weights, are_seen[quad]);
}

fn each_exp_below(x: vec4f, top: vec4f) -> vec4f {
    return vec4(exp_below(x.x, top.x), exp_below(x.y, top.y), exp_below(x.z, top.z), exp_below(x.w, top.w));
}

fn add_value(quad: i32, key_in_step: i32, value: vec4f) {
    let weights = shares[quad][key_in_step];
    total_weights[quad] += weights;
    sums[quad] += mat4x4f(value * weights.x, value * weights.y, value * weights.z, value * weights.w);
}

// Adds up the sums of the invocations that have the same columns.
fn store_quad(quad: i32, rows_left: i32, span: i32, vector: i32, lane: i32) {
    shares[0][lane] = sums[quad][0];
    shares[1][lane] = sums[quad][1];
    shares[2][lane] = sums[quad][2];
    shares[3][lane] = sums[quad][3];
    shared_totals[lane] = total_weights[quad];
    workgroupBarrier();
    let largest = largest_scores[quad];
    for (var row = lane / COLUMN_LANES; row < min(4, rows_left - 4 * quad); row += KEY_LANES) {
        var sum = vec4f();
        var total = 0.0;
        for (var other = lane % COLUMN_LANES; other < WORKGROUP_SIZE; other += COLUMN_LANES) {
            sum += shares[row][other];
            total += shared_totals[other][row];
        }
        if 4 * vector < params.width {
            store_sums(rows[4 * quad + row].out_row, span, vector, sum, largest[row], total);
        }
    }
    workgroupBarrier();
}
