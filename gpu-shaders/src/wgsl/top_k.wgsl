// One pass of a merge sort of each row's positions, largest element first. An invocation finds the place of one
// position: in the first pass by counting within its run, and later by a search in the run beside its own.
fn key(at: i32) -> i32 {
    // Floats order as their bits do, by sign and size. NaN counts as the largest.
    @if(float) let size = x[at] & 0x7fffffff;
    @if(float) return select(size, -size, x[at] < 0 && size <= 0x7f800000);
    @else(float) return x[at];
}

fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let at = index % p.length;
    let row = index - at;
    let first = at / p.run * p.run;
    @if(first) let position = at;
    @else(first) let position = sorted[index];
    let own = key(row + position);
    @if(first) var place = first;
    @if(first) for (var i = first; i < min(first + p.run, p.length); i++) {
    @if(first)     let other = key(row + i);
    @if(first)     place += i32(other > own || (other == own && i < at));
    @if(first) }
    @else(first) let beside = min(first ^ p.run, p.length);
    @else(first) var low = beside;
    @else(first) var high = min(beside + p.run, p.length);
    @else(first) while low < high {
    @else(first)     let middle = (low + high) / 2;
    @else(first)     let other = key(row + sorted[row + middle]);
    @else(first)     if other > own || (other == own && beside < first) { low = middle + 1; } else { high = middle; }
    @else(first) }
    @else(first) let place = (first & ~p.run) + (at - first) + (low - beside);
    @else(last) out[row + place] = position;
    @if(last) if place < p.k {
    @if(last)     out[index / p.length * p.k + place] = position;
    @if(last)     best[index / p.length * p.k + place] = x[row + position];
    @if(last) }
}
