// Work along the middle axis of [outer, length, inner]. A row is one invocation's, or with `together` one workgroup's.
alias T = {{scalar}};
@if(together) var<workgroup> partial: array<T, WORKGROUP>;
@if(together) const STEP = WORKGROUP;
@else(together) const STEP = 1;

fn combine(a: T, b: T, kind: i32) -> T {
    switch kind {
        case PRODUCT: { return a * b; }
        case LARGEST: { return max(a, b); }
        case SMALLEST: { return min(a, b); }
        default: { return a + b; }
    }
}
const SUM = 0;
const PRODUCT = 1;
const LARGEST = 2;
const SMALLEST = 3;

// Combines the shares of a row's invocations.
@else(together) fn gathered(share: T, first: i32, kind: i32) -> T { return share; }

@if(together) @else(subgroups) fn gathered(share: T, first: i32, kind: i32) -> T {
@if(together) @else(subgroups)     partial[first] = share;
@if(together) @else(subgroups)     for (var half = WORKGROUP / 2; half > 0; half /= 2) {
@if(together) @else(subgroups)         workgroupBarrier();
@if(together) @else(subgroups)         if first < half { partial[first] = combine(partial[first], partial[first + half], kind); }
@if(together) @else(subgroups)     }
@if(together) @else(subgroups)     return workgroupUniformLoad(&partial[0]);
@if(together) @else(subgroups) }

// WGSL does not say which invocations share a subgroup, and `subgroup_id` is not in every browser. So each invocation
// notes its subgroup's result and members, and one result is taken from each set of members, in a fixed order.
@if(subgroups) const_assert WORKGROUP == 64;
@if(subgroups) var<workgroup> members: array<vec2u, WORKGROUP>;
@if(subgroups) fn gathered(share: T, first: i32, kind: i32) -> T {
@if(subgroups)     var of_subgroup: T;
@if(subgroups)     switch kind {
@if(subgroups)         case PRODUCT: { of_subgroup = subgroupMul(share); }
@if(subgroups)         case LARGEST: { of_subgroup = subgroupMax(share); }
@if(subgroups)         case SMALLEST: { of_subgroup = subgroupMin(share); }
@if(subgroups)         default: { of_subgroup = subgroupAdd(share); }
@if(subgroups)     }
@if(subgroups)     let bit = 1u << u32(first % 32);
@if(subgroups)     let subgroup_members = subgroupOr(select(vec2(0u, bit), vec2(bit, 0u), first < 32));
@if(subgroups)     partial[first] = of_subgroup;
@if(subgroups)     members[first] = subgroup_members;
@if(subgroups)     workgroupBarrier();
@if(subgroups)     var total = partial[0];
@if(subgroups)     var uncounted = ~members[0];
@if(subgroups)     while any(uncounted != vec2u()) {
@if(subgroups)         let next = select(32u + countTrailingZeros(uncounted.y), countTrailingZeros(uncounted.x), uncounted.x != 0u);
@if(subgroups)         total = combine(total, partial[next], kind);
@if(subgroups)         uncounted &= ~members[next];
@if(subgroups)     }
@if(subgroups)     // A later call must not overwrite what is still being read.
@if(subgroups)     workgroupBarrier();
@if(subgroups)     return total;
@if(subgroups) }

fn run(group: i32, lane: i32) {
    @if(together) let row = group;
    @if(together) let first = lane;
    @else(together) let row = group * WORKGROUP + lane;
    @else(together) let first = 0;
    @else(together) if row >= p.count { return; }
    each_row(row, row / p.inner * p.length * p.inner + row % p.inner, first);
}

