// One pass of a merge sort of each row's indices, largest element first. An item is a slot in a row, and finds where
// the index in that slot belongs. The first pass sorts runs, and each later one merges them in pairs. The last pass
// keeps only the first k indices, and stores their elements too.
//
// Prelude: IS_FLOAT; the buffers `x`, as bits, and `out`; HAS_SORTED and `load_sorted`, for the result of the pass
// before; HAS_VALUES and `store_values`, for the last pass; params.length, k and run_length, a power of two.

fn run_item(index: i32) {
    let slot = index % params.length;
    let row_start = index - slot;
    var element = slot;
    var new_slot: i32;
    if HAS_SORTED {
        element = load_sorted(index);
        new_slot = slot_after_merging(row_start, slot, sort_key(row_start + element));
    } else {
        new_slot = slot_after_sorting(row_start, slot, sort_key(row_start + element));
    }

    if !HAS_VALUES {
        out[row_start + new_slot] = element;
    } else if new_slot < params.k {
        let position = index / params.length * params.k + new_slot;
        out[position] = element;
        store_values(position, x[row_start + element]);
    }
}

// Floats order as their bits do, by sign and magnitude. NaN counts as the largest.
fn sort_key(position: i32) -> i32 {
    let bits = x[position];
    if !IS_FLOAT {
        return bits;
    }
    let magnitude = bits & 0x7fffffff;
    return select(magnitude, -magnitude, bits < 0 && magnitude <= 0x7f800000);
}

// Counts the elements of the same run that come before this one.
fn slot_after_sorting(row_start: i32, slot: i32, key: i32) -> i32 {
    let run_start = slot / params.run_length * params.run_length;
    var new_slot = run_start;
    for (var i = run_start; i < min(run_start + params.run_length, params.length); i++) {
        let other_key = sort_key(row_start + i);
        new_slot += i32(other_key > key || (other_key == key && i < slot));
    }
    return new_slot;
}

// Finds by binary search how many elements of the pair's other run come before this one.
fn slot_after_merging(row_start: i32, slot: i32, key: i32) -> i32 {
    let run_start = slot / params.run_length * params.run_length;
    let other_start = min(run_start ^ params.run_length, params.length);
    var low = other_start;
    var high = min(other_start + params.run_length, params.length);
    while low < high {
        let middle = (low + high) / 2;
        let other_key = sort_key(row_start + load_sorted(row_start + middle));
        if other_key > key || (other_key == key && other_start < run_start) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    let pair_start = run_start & ~params.run_length;
    return pair_start + (slot - run_start) + (low - other_start);
}
