// What both attention kernels share: which keys a query sees, and what each of them scores. Neither kernel holds a
// matrix of scores: each sum is rescaled whenever a larger score turns up.
//
// A group is one key head of one sequence. Its rows are the queries of all the heads that it serves, by position and
// then by head, so that one pass over its keys serves them all.
//
// Prelude: MASK, HAS_SOFT_CAP and HAS_LENGTHS; `load_mask`, `load_offsets` and `load_lengths`; `queries_head` and
// `mask_head`, where a head starts; params.queries_step, mask_step, mask_key_step, offsets_step, lengths_step, heads,
// key_heads, group_heads, group_rows, queries, keys, behind, ahead and soft_cap.
// Other files: functions.wgsl.

// The kinds of mask.
const NO_MASK = 0;
const ADDED_MASK = 1;
const BOOLEAN_MASK = 2;

const LOWEST_SCORE = -0x1.fffffep127f;
// No tensor is this long, and sums of such positions still fit.
const FARTHEST_OFFSET = 1 << 28;

struct Row {
    // It sees no keys outside this range.
    first_key: i32,
    end_key: i32,
    query_start: i32,
    mask_start: i32,
    // The result is laid out by position and then by head, which is how the next layer wants it.
    out_row: i32,
}

// The group's last row stands in for any after it. Both ends of the range of keys rise with the index.
fn row_of(group: i32, given_index: i32) -> Row {
    let index = min(given_index, params.group_rows - 1);
    let sequence = group / params.key_heads;
    let query = index / params.group_heads;
    let head = group * params.group_heads + index % params.group_heads;
    let position = query + clamp(load_offsets(sequence * params.offsets_step), -FARTHEST_OFFSET, FARTHEST_OFFSET);
    var key_count = params.keys;
    if HAS_LENGTHS {
        key_count = clamp(load_lengths(sequence * params.lengths_step), 0, key_count);
    }
    let end_key = clamp(position + params.ahead + 1, 0, key_count);
    return Row(
        clamp(position - params.behind, 0, end_key),
        end_key,
        queries_head(head) + query * params.queries_step,
        mask_head(head) + query * params.mask_step,
        (sequence * params.queries + query) * params.heads + head % params.heads,
    );
}

fn sees(row: Row, key: i32) -> bool {
    let is_in_range = key >= row.first_key && key < row.end_key;
    if MASK == BOOLEAN_MASK {
        return is_in_range && load_mask(row.mask_start + key * params.mask_key_step) != 0;
    }
    return is_in_range;
}

fn added_score(row: Row, key: i32) -> f32 {
    if MASK == ADDED_MASK {
        return bitcast<f32>(load_mask(row.mask_start + key * params.mask_key_step));
    }
    return 0.0;
}

fn capped(scores: vec4f) -> vec4f {
    if HAS_SOFT_CAP {
        return params.soft_cap * safe_tanh(scores / params.soft_cap);
    }
    return scores;
}
