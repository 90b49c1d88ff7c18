// Merges the sums of the invocations that have shared a query's keys.
//
// Prelude: SHARERS, QUERIES and WORKGROUP_SIZE.
// Other files: attention.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const_assert QUERIES == 1;

var<workgroup> shares: array<vec4f, WORKGROUP_SIZE>;

fn merge_sharers(lane: i32) {
    let largest = largest_of_sharers(largest_scores[0], lane);
    let rescale = exp_below(largest_scores[0], largest);
    total_weights[0] = sum_of_sharers(vec4f(total_weights[0] * rescale), lane).x;
    unrolled_merge_sum(lane, rescale);
}

fn merge_sum(vector: i32, lane: i32, rescale: f32) {
    sums[0][vector] = sum_of_sharers(sums[0][vector] * rescale, lane);
}

// Shows an invocation's share to the others, once they have read the one before. Gives the first lane of its sharers.
fn publish(share: vec4f, lane: i32) -> i32 {
    workgroupBarrier();
    shares[lane] = share;
    workgroupBarrier();
    return lane / SHARERS * SHARERS;
}

fn largest_of_sharers(share: f32, lane: i32) -> f32 {
    let first = publish(vec4f(share), lane);
    var largest = shares[first].x;
    for (var i = 1; i < SHARERS; i++) {
        largest = max(largest, shares[first + i].x);
    }
    return largest;
}

fn sum_of_sharers(share: vec4f, lane: i32) -> vec4f {
    let first = publish(share, lane);
    var sum = shares[first];
    for (var i = 1; i < SHARERS; i++) {
        sum += shares[first + i];
    }
    return sum;
}
