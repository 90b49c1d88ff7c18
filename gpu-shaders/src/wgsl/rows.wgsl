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
fn gathered(share: T, first: i32, kind: i32) -> T {
    @else(together) return share;
    @if(subgroups) var own = subgroupAdd(share);
    @if(subgroups) if kind == PRODUCT { own = subgroupMul(share); }
    @if(subgroups) if kind == LARGEST { own = subgroupMax(share); }
    @if(subgroups) if kind == SMALLEST { own = subgroupMin(share); }
    @if(subgroups) workgroupBarrier();
    @if(subgroups) if subgroupMin(first) == first { partial[subgroup] = own; }
    @if(subgroups) workgroupBarrier();
    @if(subgroups) var all = partial[0];
    @if(subgroups) for (var i = 1u; i < subgroups; i++) { all = combine(all, partial[i], kind); }
    @if(subgroups) return all;
    @if(together) @else(subgroups) partial[first] = share;
    @if(together) @else(subgroups) for (var half = WORKGROUP / 2; half > 0; half /= 2) {
    @if(together) @else(subgroups)     workgroupBarrier();
    @if(together) @else(subgroups)     if first < half { partial[first] = combine(partial[first], partial[first + half], kind); }
    @if(together) @else(subgroups) }
    @if(together) @else(subgroups) return workgroupUniformLoad(&partial[0]);
}

fn run(group: i32, lane: i32) {
    @if(together) let row = group;
    @if(together) let first = lane;
    @else(together) let row = group * WORKGROUP + lane;
    @else(together) let first = 0;
    @else(together) if row >= p.count { return; }
    each_row(row, row / p.inner * p.length * p.inner + row % p.inner, first);
}

