// Combines the shares of a workgroup's invocations, first within each subgroup.
//
// WGSL does not say which invocations share a subgroup, and `subgroup_id` is not in every browser. So each invocation
// notes its subgroup's result and members, and one result is taken from each set of members, in a fixed order.
//
// Prelude: Scalar and WORKGROUP_SIZE; in a browser, `enable subgroups`.
// Other files: combine.wgsl.

// A set of lanes has a bit for each.
alias LaneSet = vec2u;
const_assert WORKGROUP_SIZE == 64;

var<workgroup> subgroup_results: array<Scalar, WORKGROUP_SIZE>;
var<workgroup> subgroup_members: array<LaneSet, WORKGROUP_SIZE>;

fn combine_subgroup(share: Scalar, kind: i32) -> Scalar {
    var result: Scalar;
    switch kind {
        case PRODUCT: { result = subgroupMul(share); }
        case LARGEST: { result = subgroupMax(share); }
        case SMALLEST: { result = subgroupMin(share); }
        default: { result = subgroupAdd(share); }
    }
    return result;
}

fn first_lane(lanes: LaneSet) -> u32 {
    return select(32u + countTrailingZeros(lanes.y), countTrailingZeros(lanes.x), lanes.x != 0u);
}

fn combine_lanes(share: Scalar, lane: i32, kind: i32) -> Scalar {
    let result = combine_subgroup(share, kind);
    let bit = 1u << u32(lane % 32);
    let members = subgroupOr(select(LaneSet(0u, bit), LaneSet(bit, 0u), lane < 32));
    subgroup_results[lane] = result;
    subgroup_members[lane] = members;
    workgroupBarrier();

    var total = subgroup_results[0];
    var uncounted = ~subgroup_members[0];
    while any(uncounted != LaneSet()) {
        let next = first_lane(uncounted);
        total = combine(total, subgroup_results[next], kind);
        uncounted &= ~subgroup_members[next];
    }
    // A later call must not overwrite what is still being read.
    workgroupBarrier();
    return total;
}
