//! Every file in `src/wgsl` is plain WGSL: naga accepts it as it is on disk, after a small example of its prelude.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use wgpu::naga::front::wgsl;
use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};

/// A part of a shader: some files, and what they expect from the prelude.
struct Part {
    /// The files' names, without `.wgsl` and with spaces between them.
    files: &'static str,
    /// The fields of `params`, likewise.
    integer_params: &'static str,
    float_params: &'static str,
    /// Each storage buffer's name and the type of its elements.
    buffers: &'static [(&'static str, &'static str)],
    declarations: &'static str,
}

/// A part that expects nothing from the prelude.
const fn files(files: &'static str) -> Part {
    Part { files, integer_params: "", float_params: "", buffers: &[], declarations: "" }
}

const ENTRY: Part = Part {
    integer_params: "first_workgroup end_workgroup",
    declarations: "const WORKGROUP_SIZE = 64;",
    ..files("entry")
};
const FOR_EACH: Part = Part { integer_params: "count", ..files("for_each") };
const FLOAT_X_AND_OUT: Part = Part { buffers: &[("x", "f32"), ("out", "f32")], ..files("") };

const COPY: Part = Part {
    declarations: "
        fn source(index: i32) -> i32 { return 2 * index; }
        fn destination(index: i32) -> i32 { return index; }",
    ..files("copy")
};
const PAD: Part = Part {
    buffers: &[("x", "u32"), ("out", "u32")],
    declarations: "
        alias Element = u32;
        const MODE = CONSTANT;
        const HAS_FILL = true;
        fn load_fill(position: i32) -> u32 { return 0; }
        fn axis_length(axis: i32) -> i32 { return 3; }
        fn padded_length(axis: i32) -> i32 { return 5; }
        fn padding_before(axis: i32) -> i32 { return 1; }
        fn axis_stride(axis: i32) -> i32 { return 1; }
        fn unrolled_follow_axis() { follow_axis(0); }",
    ..files("pad")
};
const GATHER: Part = Part {
    integer_params: "inner picks",
    buffers: &[("indices", "i32")],
    declarations: "
        const AXES = 1;
        fn axis_length(axis: i32) -> i32 { return 3; }
        fn unrolled_follow_coordinate(pick: i32) { follow_coordinate(0, pick); }",
    ..files("gather")
};
const RESAMPLE: Part = Part {
    integer_params: "length resized_length inner",
    buffers: &[("taps", "vec2i")],
    declarations: "
        const TAPS = 1;
        fn unrolled_add_tap(coordinate: i32, start: i32) { add_tap(0, coordinate, start); }",
    ..files("resample")
};
const ELEMENTWISE: Part = Part {
    integer_params: "columns",
    declarations: "
        fn chain(sum: vec4f, row: i32, column: i32) -> vec4f { return sigmoid(vec4f(x[column])); }
        fn store_out(position: i32, value: vec4f, room: i32) { out[position] = value.x; }",
    ..files("elementwise functions division")
};
const ROUND: Part = Part { buffers: &[("out", "u32")], declarations: "const IS_FLOAT16 = true;", ..files("round") };

const TOP_K: Part = Part {
    integer_params: "length k run_length",
    buffers: &[("x", "i32"), ("out", "i32"), ("sorted", "i32")],
    declarations: "
        const IS_FLOAT = true;
        const HAS_SORTED = true;
        const HAS_VALUES = false;
        fn load_sorted(position: i32) -> i32 { return sorted[position]; }
        fn store_values(position: i32, value: i32) {}",
    ..files("top_k")
};
const SCATTER: Part = Part {
    integer_params: "pair_count inner",
    buffers: &[("pairs", "vec2i"), ("updates", "f32"), ("out", "f32")],
    declarations: "alias Scalar = f32; const KIND = LATEST;",
    ..files("scatter combine")
};
const HISTOGRAM_CLEAR: Part = Part { buffers: &[("out", "atomic<i32>")], ..files("histogram_clear") };
const HISTOGRAM: Part = Part {
    integer_params: "bins",
    buffers: &[("x", "f32"), ("binning", "f32"), ("out", "atomic<i32>")],
    ..files("histogram")
};

const ROWS: Part =
    Part { integer_params: "length inner", declarations: "alias Scalar = f32;", ..files("rows combine") };
const REDUCE: Part = Part { declarations: "const KIND = SUM; const IS_MEAN = true;", ..files("reduce division") };
const SOFTMAX: Part = Part { declarations: "const IS_LOG = true;", ..files("softmax exp_below") };
const CUMSUM: Part = Part { declarations: "const IS_REVERSE = true; const IS_EXCLUSIVE = false;", ..files("cumsum") };
const LAYER_NORM: Part =
    Part { float_params: "epsilon", buffers: &[("scale", "f32"), ("bias", "f32")], ..files("layer_norm division") };
const RMS_NORM: Part = Part { float_params: "epsilon", buffers: &[("scale", "f32")], ..files("rms_norm") };
const ARG_REDUCE: Part = Part {
    float_params: "worst",
    buffers: &[("x", "f32"), ("out", "i32")],
    declarations: "const IS_FLOAT = true; const SEEKS_LARGEST = true; const NAN_ORDER = NAN_LOSES;",
    ..files("arg_reduce")
};

const RECURRENCE: Part = Part {
    integer_params: "units step",
    float_params: "clip",
    buffers: &[("inputs", "f32"), ("weights", "f32"), ("state", "f32"), ("out", "f32")],
    declarations: "const PHASE = LSTM; fn load_candidate_bias(unit: i32) -> f32 { return 0; }",
    ..files("recurrence functions division")
};
const ROTARY: Part = Part {
    integer_params: "pairs features x_step cosines_step sines_step",
    buffers: &[("cosines", "f32"), ("sines", "f32")],
    declarations: "
        const IS_INTERLEAVED = false;
        fn x_row(row: i32) -> i32 { return row; }
        fn cosines_row(row: i32) -> i32 { return 0; }
        fn sines_row(row: i32) -> i32 { return 0; }",
    ..files("rotary")
};
const EXCHANGE: Part = Part {
    integer_params: "row_length",
    buffers: &[("rows", "i32"), ("updates", "u32"), ("room", "u32"), ("out", "u32")],
    ..files("exchange")
};

const ATTENTION_SIZES: Part = Part { integer_params: "heads width spans width_vectors", ..files("exp_below") };
const ATTENTION: Part = Part {
    integer_params: "queries_step keys_step values_step mask_step mask_key_step offsets_step lengths_step key_heads
        group_heads group_rows queries keys behind ahead tiles",
    float_params: "scale soft_cap",
    declarations: "
        const ROWS = 4;
        const DEPTH_VECTORS = 1;
        const MASK = BOOLEAN_MASK;
        const HAS_SOFT_CAP = true;
        const HAS_LENGTHS = true;
        fn load_mask(position: i32) -> i32 { return 1; }
        fn load_offsets(position: i32) -> i32 { return 0; }
        fn load_lengths(position: i32) -> i32 { return 1; }
        fn load_queries(position: i32) -> vec4f { return vec4f(); }
        fn load_keys(position: i32) -> vec4f { return vec4f(); }
        fn load_values(position: i32) -> vec4f { return vec4f(); }
        fn queries_head(head: i32) -> i32 { return 0; }
        fn keys_head(head: i32) -> i32 { return 0; }
        fn values_head(head: i32) -> i32 { return 0; }
        fn mask_head(head: i32) -> i32 { return 0; }",
    ..files("attention functions division")
};
const ATTENTION_RESULT: Part = Part {
    float_params: "blind_result",
    buffers: &[("out", "vec4f")],
    declarations: "
        const HAS_SINKS = true;
        fn load_sinks(head: i32) -> f32 { return 0; }
        fn store_out(position: i32, value: vec4f, room: i32) { out[position >> 2] = value; }",
    ..files("attention_result")
};
const ATTENTION_REGISTERS: Part = Part {
    declarations: "
        const WIDTH_VECTORS = 1;
        fn unrolled_start_row(group: i32, first_index: i32) { start_row(0, group, first_index); }
        fn unrolled_load_query(row: i32) { load_query(0, row); }
        fn unrolled_load_key(start: i32) { load_key(0, start); }
        fn unrolled_load_value(start: i32) { load_value(0, start); }
        fn unrolled_attend(key: i32) { attend(0, key); }
        fn unrolled_add_later_product(row: i32) {}
        fn unrolled_add_value(row: i32, rescale: f32, weight: f32) { add_value(0, row, rescale, weight); }
        fn unrolled_store_row() { store_row(0); }
        fn unrolled_store_vector(row: i32) { store_vector(0, row); }",
    ..files("attention_registers")
};
const ATTENTION_IN_SPANS: Part = Part {
    integer_params: "depth column_tiles span_length",
    buffers: &[("out", "vec4f")],
    declarations: "
        const COLUMN_LANES = 8;
        fn unrolled_start_quad() { start_quad(0); }
        fn unrolled_add_products(vector: i32, key: vec4f) { add_products(0, vector, key); }
        fn unrolled_share_scores(key: i32, exists: bool, lane: i32) { share_scores(0, key, exists, lane); }
        fn unrolled_mask_score(quad: i32, key: i32, exists: bool) { mask_score(0, quad, key, exists); }
        fn unrolled_share_weights(lane: i32) { share_weights(0, lane); }
        fn unrolled_add_value(key: i32, value: vec4f) { add_value(0, key, value); }
        fn unrolled_store_quad(left: i32, span: i32, vector: i32, lane: i32) { store_quad(0, left, span, vector, lane); }",
    ..files("attention_shared attention_spans")
};
const ATTENTION_MERGE: Part = Part { buffers: &[("span_sums", "vec4f")], ..files("attention_merge") };

const PACKED: Part = Part {
    integer_params: "row_words block_size blocks_in_row scales_start shifts_start levels_start",
    buffers: &[("packed", "vec4u")],
    declarations: "
        const CODE = UNSIGNED;
        const BITS = 4;
        const SCALING = ZERO_POINTS;
        const HAS_HALF_SCALES = true;
        fn word_at(position: i32) -> u32 { return packed[position >> 2][position & 3]; }",
    ..files("packed")
};
const GATHER_PACKED: Part = Part {
    integer_params: "table_rows first_row slab_rows row_length quads",
    buffers: &[("indices", "i32"), ("out", "vec4f")],
    declarations: "fn store_out(position: i32, value: vec4f, room: i32) { out[position >> 2] = value; }",
    ..files("gather_packed")
};

const FINISH: Part = Part {
    integer_params: "has_low has_high",
    float_params: "low high",
    buffers: &[("out", "Vector")],
    declarations: "
        alias Scalar = f32;
        alias Sum = Vector;
        const IS_FLOAT = true;
        fn completed(sum: Sum, column: i32) -> Vector { return sum; }
        fn load_bias(column: i32) -> Vector { return Vector(); }
        fn chain(sum: Vector, row: i32, column: i32) -> Vector { return sum; }
        fn store_out(position: i32, value: Vector, room: i32) { out[position >> 2] = value; }",
    ..files("finish")
};
const WINDOW_PARAMS: Part = Part {
    integer_params: "in_d out_d kernel_d stride_d dilation_d before_d
        in_h out_h kernel_h stride_h dilation_h before_h
        in_w out_w kernel_w stride_w dilation_w before_w",
    ..files("")
};
const WINDOW: Part = Part {
    integer_params: "channels in_channels vectors strips",
    declarations: "
        const STRIP_LENGTH = 1;
        const RUN_LENGTH = 1;
        const HAS_MULTIPLIER = false;
        fn load_image(position: i32) -> Sum { return Sum(); }
        fn unrolled_start_sum(initial: Sum) { start_sum(0, initial); }
        fn unrolled_move_sum_up() {}",
    ..files("window")
};
const DEPTHWISE: Part = Part {
    declarations: "
        fn load_weights(position: i32) -> Vector { return Vector(); }
        fn add_run(line_start: i32, x: i32, channel: i32, tap: i32) {
            sums[0] += pixel_at(line_start, x, channel) * weights_at(tap, channel);
        }",
    ..files("depthwise")
};
const MAX_POOL: Part = Part { float_params: "empty_result", ..files("max_pool") };
const AVERAGE_POOL: Part = Part {
    integer_params: "low_d high_d low_h high_h low_w high_w",
    declarations: "fn averaged(sum: vec4f, count: i32) -> vec4f { return sum / f32(count); }",
    ..files("average_pool")
};

const GEMM: Part = Part {
    integer_params: "layer_rows layer_columns a_stride b_stride out_stride rows taps depth columns
        first_column tiles tiles_down tiles_across",
    declarations: "
        const ROWS = 1;
        const VECTORS = 1;
        const IS_WINDOWED = true;
        const IS_VOLUME = false;
        const IS_TRANSPOSED = false;
        fn layer_start_in_a(layer: i32) -> i32 { return 0; }
        fn layer_start_in_b(layer: i32) -> i32 { return 0; }
        fn load_a(position: i32) -> Vector { return Vector(); }
        fn load_b(position: i32) -> Vector { return Vector(); }
        fn unrolled_start_vector(first_column: i32) { start_vector(0, first_column); }
        fn unrolled_start_row(first_row: i32) { start_row(0, first_row); }
        fn unrolled_start_tap(reach: vec3i) { start_tap(0, reach); }
        fn unrolled_add_row(k: i32) { add_row(0, k); }
        fn unrolled_store_vector(row: i32, layer_row: i32, column: i32) { store_vector(0, row, layer_row, column); }",
    ..files("gemm")
};
const NO_HOOKS: Part = Part { declarations: "fn start_depth() {} fn end_depth() {}", ..files("") };
const LOADS_B: Part =
    Part { declarations: "fn unrolled_load_b_vector(start: i32) { load_b_vector(0, start); }", ..files("") };
const GEMM_REGISTERS: Part = Part { declarations: "fn unrolled_move_row_up() {}", ..files("gemm_registers") };
const GEMM_STEP_ONE: Part = Part {
    buffers: &[("a", "f32")],
    declarations: "fn unrolled_add_product(row: i32, factor: Scalar) { add_product(0, row, factor); }",
    ..files("gemm_step_one")
};
const GEMM_STEP_FOUR: Part = Part {
    declarations: "fn unrolled_add_product(row: i32, factors: Vector) { add_product(0, row, factors); }",
    ..files("gemm_step_four")
};
const GEMM_SHARED: Part = Part {
    declarations: "
        alias Held = Sum;
        fn unrolled_share_a_row(slab_start: i32) { share_a_row(0, slab_start); }
        fn unrolled_add_product(row: i32, factors: Held) { add_product(0, row, factors); }
        fn unrolled_store_row(first_row: i32, first_column: i32) { store_row(0, first_row, first_column); }",
    ..files("gemm_shared")
};

const GEMM_SLAB_PLAIN: Part = Part {
    declarations: "
        const USES_FLOAT16 = false;
        fn unrolled_widen_row() { widen_row(0); }
        fn unrolled_widen_vector(row: i32) { widen_vector(0, row); }",
    ..files("gemm_slab_plain")
};
const GEMM_SHARE_PLAIN: Part = Part {
    declarations: "
        fn unrolled_share_b_row(tap: i32, slab_start: i32) { share_b_row(0, tap, slab_start); }
        fn unrolled_share_b_vector(row: i32, start: i32, exists: bool) { share_b_vector(0, row, start, exists); }",
    ..files("gemm_share_plain")
};
const GEMM_SHARE_PACKED: Part = Part {
    declarations: "fn unrolled_share_b_block(position: i32, left: i32) { share_b_block(0, position, left); }",
    ..files("gemm_share_packed gemm_packed")
};
const GEMM_STEP_PACKED: Part = Part { files: "gemm_step_packed gemm_packed", ..GEMM_STEP_FOUR };
const GEMM_FEW_ROWS: Part = Part {
    declarations: "const SHARERS = 16; fn unrolled_share_sum(lane: i32) { share_sum(0, lane); }",
    ..files("gemm_few_rows")
};
const GEMM_CHUNK: Part = Part {
    declarations: "
        const HAS_SMALL_BLOCKS = false;
        fn unrolled_load_chunk(k: i32) { load_chunk(0, k); }
        fn unrolled_add_quad(k: i32) { add_quad(0, k); }
        fn unrolled_load_scaling(k: i32) { load_scaling(0, k); }
        fn unrolled_decode_quad(bit: i32) { decode_quad(0, bit); }",
    ..files("gemm_chunk gemm_packed")
};

const RESCALE: Part = Part { integer_params: "zero_point lowest highest", ..files("integer_rescale") };
const INTEGER_FINISH: Part = Part {
    declarations: "
        alias Sum = vec4i;
        fn load_bias(column: i32) -> Sum { return Sum(); }
        fn load_multipliers(column: i32) -> Vector { return Vector(); }
        fn chain(sum: Vector, row: i32, column: i32) -> Vector { return sum; }
        fn store_out(position: i32, value: Vector, room: i32) { out[position >> 2] = value; }",
    ..FINISH
};
const TO_BYTES: Part = Part {
    integer_params: "multiplier_count",
    declarations: "alias Scalar = i32; const IS_FLOAT = false; const RESCALING = DOUBLE;",
    ..files("integer_to_bytes integer_dot_builtin")
};
const TO_FLOATS: Part = Part {
    declarations: "alias Scalar = f32; const IS_FLOAT = true; fn load_float_bias(column: i32) -> vec4f { return vec4f(); }",
    ..files("integer_to_floats integer_dot_unpacked")
};
const INTEGER_DOT: Part = Part {
    integer_params: "padding_position row_words",
    buffers: &[("a", "i32"), ("weights", "i32")],
    declarations: "
        const HAS_WEIGHT_ZERO_POINTS = true;
        const FLIPPED_WEIGHT_BITS = 0;
        fn weight_zero_points(column: i32) -> vec4i { return vec4(1); }
        fn unrolled_load_zero_points() { load_zero_points(0); }
        fn unrolled_subtract_from_row() { subtract_from_row(0); }
        fn unrolled_subtract_from_vector(row: i32) { subtract_from_vector(0, row); }",
    ..files("integer_dot")
};
const INTEGER_STEP: Part = Part {
    declarations: "fn unrolled_add_product(row: i32, a_word: i32) { add_product(0, row, a_word); }",
    ..files("integer_step")
};
const INTEGER_SLAB: Part = Part {
    declarations: "
        fn unrolled_share_b_row(tap: i32, slab_start: i32) { share_b_row(0, tap, slab_start); }
        fn unrolled_share_b_vector(row: i32, position: i32) { share_b_vector(0, row, position); }
        fn unrolled_add_padding() { add_padding(0); }",
    ..files("integer_slab")
};
const INTEGER_WORDS: Part = Part {
    integer_params: "run_length run_words step",
    buffers: &[("x", "i32"), ("out", "i32")],
    declarations: "
        const FLIPPED_BITS = 0;
        fn run_start(run: i32) -> i32 { return run; }
        fn load_zero_point(position: i32) -> i32 { return 0; }",
    ..files("integer_words")
};
const INTEGER_MEAN: Part = Part {
    integer_params: "significand exponent input_zero_point terms divisor",
    float_params: "input_scale output_scale",
    buffers: &[("sums", "i32"), ("out", "i32")],
    declarations: "const AVERAGING = AS_FLOATS;",
    ..files("integer_mean integer_average division")
};
const INTEGER_TABLE: Part = Part {
    buffers: &[("table", "i32"), ("out", "i32")],
    declarations: "
        fn load_high(position: i32) -> i32 { return 0; }
        fn load_low(position: i32) -> i32 { return position; }
        fn high_position(index: i32) -> i32 { return 0; }
        fn low_position(index: i32) -> i32 { return index; }",
    ..files("integer_table")
};

/// Whole shaders, which between them must hold every file.
const EXAMPLES: &[&[Part]] = &[
    &[ENTRY, FOR_EACH, FLOAT_X_AND_OUT, COPY],
    &[ENTRY, FOR_EACH, FLOAT_X_AND_OUT, GATHER],
    &[ENTRY, FOR_EACH, FLOAT_X_AND_OUT, RESAMPLE],
    &[ENTRY, FOR_EACH, FLOAT_X_AND_OUT, ELEMENTWISE],
    &[ENTRY, FOR_EACH, PAD],
    &[ENTRY, FOR_EACH, ROUND],
    &[ENTRY, FOR_EACH, TOP_K],
    &[ENTRY, FOR_EACH, SCATTER],
    &[ENTRY, FOR_EACH, HISTOGRAM_CLEAR],
    &[ENTRY, FOR_EACH, HISTOGRAM],
    &[ENTRY, FOR_EACH, ROWS, files("rows_serial"), ARG_REDUCE],
    &[ENTRY, FOR_EACH, ROWS, files("rows_serial"), FLOAT_X_AND_OUT, CUMSUM],
    &[ENTRY, FOR_EACH, ROWS, files("rows_serial"), FLOAT_X_AND_OUT, LAYER_NORM],
    &[ENTRY, ROWS, files("rows_workgroup lanes_tree"), FLOAT_X_AND_OUT, REDUCE],
    &[ENTRY, ROWS, files("rows_workgroup lanes_subgroups"), FLOAT_X_AND_OUT, SOFTMAX],
    &[ENTRY, FOR_EACH, RECURRENCE],
    &[ENTRY, FOR_EACH, ROWS, files("rows_serial"), FLOAT_X_AND_OUT, RMS_NORM],
    &[ENTRY, FOR_EACH, FLOAT_X_AND_OUT, ROTARY],
    &[ENTRY, FOR_EACH, EXCHANGE],
    &[ENTRY, FOR_EACH, ATTENTION_SIZES, ATTENTION, ATTENTION_RESULT, ATTENTION_REGISTERS],
    &[ENTRY, ATTENTION_SIZES, ATTENTION, ATTENTION_IN_SPANS],
    &[ENTRY, FOR_EACH, ATTENTION_SIZES, ATTENTION_RESULT, ATTENTION_MERGE],
    &[ENTRY, FOR_EACH, PACKED, GATHER_PACKED],
    &[ENTRY, FOR_EACH, FINISH, WINDOW_PARAMS, WINDOW, DEPTHWISE],
    &[ENTRY, FOR_EACH, FINISH, WINDOW_PARAMS, WINDOW, MAX_POOL],
    &[ENTRY, FOR_EACH, FINISH, WINDOW_PARAMS, WINDOW, AVERAGE_POOL],
    &[ENTRY, FOR_EACH, FINISH, WINDOW_PARAMS, GEMM, NO_HOOKS, LOADS_B, GEMM_REGISTERS, GEMM_STEP_ONE],
    &[ENTRY, FOR_EACH, FINISH, WINDOW_PARAMS, GEMM, NO_HOOKS, LOADS_B, GEMM_REGISTERS, GEMM_STEP_FOUR],
    &[ENTRY, FINISH, WINDOW_PARAMS, GEMM, NO_HOOKS, LOADS_B, GEMM_SHARED, GEMM_SLAB_PLAIN, GEMM_SHARE_PLAIN],
    &[ENTRY, FOR_EACH, FINISH, WINDOW_PARAMS, GEMM, NO_HOOKS, LOADS_B, GEMM_REGISTERS, PACKED, GEMM_STEP_PACKED],
    &[ENTRY, FINISH, WINDOW_PARAMS, GEMM, NO_HOOKS, LOADS_B, GEMM_SHARED, GEMM_SLAB_PLAIN, PACKED, GEMM_SHARE_PACKED],
    &[ENTRY, FINISH, WINDOW_PARAMS, GEMM, NO_HOOKS, PACKED, GEMM_FEW_ROWS, GEMM_CHUNK],
    &[ENTRY, INTEGER_FINISH, TO_BYTES, RESCALE, WINDOW_PARAMS, GEMM, LOADS_B, INTEGER_DOT, GEMM_SHARED, INTEGER_SLAB],
    &[ENTRY, INTEGER_FINISH, TO_FLOATS, WINDOW_PARAMS, GEMM, LOADS_B, INTEGER_DOT, GEMM_FEW_ROWS, INTEGER_STEP],
    &[ENTRY, FOR_EACH, INTEGER_WORDS],
    &[ENTRY, FOR_EACH, INTEGER_MEAN, RESCALE],
    &[ENTRY, FOR_EACH, INTEGER_TABLE],
];

fn wgsl_folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src/wgsl")
}

fn read_file(name: &str) -> String {
    fs::read_to_string(wgsl_folder().join(name)).expect(name)
}

fn files_on_disk() -> BTreeSet<String> {
    let entries = fs::read_dir(wgsl_folder()).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn files_of(example: &[Part]) -> Vec<String> {
    example.iter().flat_map(|part| part.files.split_whitespace()).map(|name| format!("{name}.wgsl")).collect()
}

fn prelude_of(example: &[Part]) -> String {
    let mut prelude = String::from("@group(0) @binding(0) var<uniform> params: Params;\n");
    let mut fields = String::new();
    for part in example {
        fields.extend(part.integer_params.split_whitespace().map(|name| format!("{name}: i32, ")));
        fields.extend(part.float_params.split_whitespace().map(|name| format!("{name}: f32, ")));
        _ = writeln!(prelude, "{}", part.declarations);
    }
    _ = writeln!(prelude, "struct Params {{ {fields}}}");
    for (binding, (name, element)) in (1..).zip(example.iter().flat_map(|part| part.buffers)) {
        _ = writeln!(prelude, "@group(0) @binding({binding}) var<storage, read_write> {name}: array<{element}>;");
    }
    prelude
}

#[test]
fn each_example_is_valid_wgsl() {
    for example in EXAMPLES {
        let files = files_of(example);
        let mut source = prelude_of(example);
        source.extend(files.iter().map(|name| read_file(name)));

        let module = match wgsl::parse_str(&source) {
            Ok(module) => module,
            Err(error) => panic!("{files:?}: {}", error.emit_to_string(&source)),
        };
        if let Err(error) = Validator::new(ValidationFlags::all(), Capabilities::SUBGROUP).validate(&module) {
            panic!("{files:?}: {}", error.emit_to_string(&source));
        }
    }
}

#[test]
fn each_file_is_in_an_example() {
    let covered: BTreeSet<String> = EXAMPLES.iter().flat_map(|example| files_of(example)).collect();
    let uncovered: Vec<String> = files_on_disk().difference(&covered).cloned().collect();
    assert!(uncovered.is_empty(), "add these files to `EXAMPLES`: {uncovered:?}");
}

#[test]
fn each_file_opens_by_saying_what_it_expects() {
    const HEADINGS: [&str; 3] = ["// Prelude:", "// Other files:", "// This file stands alone."];
    for name in files_on_disk() {
        let text = read_file(&name);
        let mut opening_comment = text.lines().take_while(|line| line.starts_with("//"));
        assert!(opening_comment.any(|line| HEADINGS.iter().any(|heading| line.starts_with(heading))), "{name}");
    }
}
