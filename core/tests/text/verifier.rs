//! Each rule that operands can break, and its message.

use tensorlathe_core::Severity;

use crate::{function, open};

/// The constants that the cases take as operands.
const VALUES: &str = r#"%s = dense<1.0> : tensor<f32>
    %v = dense<1.0> : tensor<3xf32>
    %narrow = dense<1.0> : tensor<4x2xf32>
    %empty = dense<> : tensor<0x2xf32>
    %row = dense<1.0> : tensor<1x5x2xf32>
    %image = dense<1.0> : tensor<1x3x3x2xf32>
    %filter = dense<1.0> : tensor<2x2x3xf32>
    %i = dense<0> : tensor<1x1xi32>
    %b = dense<true> : tensor<4x8xi1>"#;

const WINDOW: &str = r#"layout = "channels_last", strides = [1], dilations = [1]"#;

/// Each case is a faulty op and its message. The op takes `%x`, which is `float32[4,8]`, and the values above.
/// `WINDOW` stands for the attributes above.
#[rustfmt::skip]
const CASES: &[(&str, &str)] = &[
    (r#"unary(%x, %x) {kind = "exp"}"#, "takes 1 operands, not 2"),
    (r#"unary(%x) {kind = "not"}"#, "needs a bool operand, not float32[4,8]"),
    (r#"unary(%i) {kind = "exp"}"#, "needs a float operand, not int32[1,1]"),
    (r#"binary(%x, %i) {kind = "add"}"#, "mixes element types: [float32[4,8],int32[1,1]]"),
    (r#"binary(%x, %narrow) {kind = "add"}"#, "[4,8] and [4,2] do not broadcast"),
    (r#"binary(%x, %x) {kind = "and"}"#, "And is not defined for float32[4,8]"),
    (r#"binary(%x, %x) {kind = "bit_xor"}"#, "BitXor is not defined for float32[4,8]"),
    ("select(%x, %x, %x)", "needs a bool condition, not float32[4,8]"),
    ("matmul(%x, %v)", "needs matrices, not float32[4,8] and float32[3]"),
    ("matmul(%x, %narrow)", "cannot multiply float32[4,8] by float32[4,2]: the inner sizes are 8 and 4"),
    ("matmul(%x, %narrow, %v)", "the bias float32[3] does not fit 2 channels"),
    ("reshape(%x) {dims = [5, 6]}", "cannot reshape float32[4,8] to [5,6]"),
    ("reshape(%x) {dims = [-4, -8]}", "the shape [-4,-8] has a negative size"),
    ("reshape(%x) {dims = [4000000000]}", "the shape [4000000000] has a size past the limit of 2147483647"),
    ("reshape(%s) {dims = [1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]}", "a rank of 17 is past the limit of 16"),
    (r#"reshape(%x) {dims = ["_s9"]}"#, "the size _s9 is used before it is defined"),
    ("transpose(%x) {perm = [1, 1]}", "[1,1] is not a permutation of the axes of float32[4,8]"),
    ("broadcast(%x) {dims = [4]}", "float32[4,8] needs 2 sizes, not 1"),
    ("broadcast(%x) {dims = [4, 16]}", "cannot broadcast float32[4,8] to [4,16]"),
    ("slice(%v) {axes = [{start = 0, size = 1, step = 0}]}", "cannot step by 0"),
    ("slice(%v) {axes = [{start = 2, size = 2, step = 1}]}", "elements 2 to 3 lie outside axis 0 of float32[3]"),
    ("concat() {axis = 0}", "has nothing to join"),
    ("concat(%x, %x) {axis = 2}", "float32[4,8] has no axis 2"),
    ("concat(%x, %narrow) {axis = 0}", "cannot join float32[4,8] and float32[4,2] along axis 0"),
    (r#"pad(%v, %v) {mode = "constant", pads = [[1, 1]]}"#, "pads with a scalar, not float32[3]"),
    (r#"pad(%v) {mode = "edge", pads = [[-1, 1]]}"#, "cannot pad by -1 and 1"),
    (r#"pad(%empty) {mode = "edge", pads = [[1, 0], [0, 0]]}"#, "an empty axis of float32[0,2] has nothing to pad with"),
    ("tile(%v) {repeats = [-1]}", "cannot repeat [-1] times"),
    ("gather(%x, %v) {axis = 0, wraps = false}", "needs integer indices, not float32[3]"),
    ("gather_nd(%s, %i)", "int32[1,1] does not hold coordinates into float32[]"),
    (r#"depth_to_space(%x) {block = 2, inverse = false, layout = "channels_last"}"#, "needs a batch of images, not float32[4,8]"),
    (r#"depth_to_space(%image) {block = 0, inverse = false, layout = "channels_last"}"#, "cannot use blocks of 0"),
    (r#"depth_to_space(%image) {block = 2, inverse = true, layout = "channels_last"}"#, "float32[1,3,3,2] does not divide into blocks of 2"),
    (r#"reduce(%x) {kind = "sum", axes = [1, 0]}"#, "the axes [1, 0] do not ascend"),
    (r#"arg_reduce(%x) {largest = true, axis = 0, dtype = "int8"}"#, "cannot give positions as int8"),
    (r#"arg_reduce(%empty) {largest = true, axis = 0, dtype = "int32"}"#, "axis 0 of float32[0,2] is empty"),
    ("layer_norm(%x, %v, %v) {epsilon = 0.1}", "the scale float32[3] and bias float32[3] do not fit the last axis of float32[4,8]"),
    (r#"resize(%x) {axes = [{axis = 1, size = 2}, {axis = 0, size = 2}], interpolation = "linear", coordinates = "centers", multiplies = true}"#, "the axes to resize do not ascend"),
    (r#"resize(%empty) {axes = [{axis = 0, size = 2}], interpolation = "linear", coordinates = "centers", multiplies = true}"#, "cannot resize an empty axis of float32[0,2]"),
    (r#"sizes() {dtype = "int32", shape = [2], values = [1]}"#, "1 values do not fill int32[2]"),
    (r#"bind(%v) {symbols = ["_s1"]}"#, "needs 1 integers, not float32[3]"),
    (r#"pool(%x) {WINDOW, kind = "max", kernel = [2], padding = "same", ceil = false}"#, "needs a batch, channels and one to three spatial axes, not float32[4,8]"),
    (r#"pool(%row) {WINDOW, kind = "max", kernel = [0], padding = "same", ceil = false}"#, "kernel must be 1 positive numbers, not [0]"),
    (r#"pool(%row) {layout = "channels_last", strides = [1], dilations = [2000000000], kind = "max", kernel = [3], padding = "same", ceil = false}"#, "the window is too large"),
    (r#"pool(%row) {WINDOW, kind = "max", kernel = [2], padding = {explicit = [[-1, 0]]}, ceil = false}"#, "cannot pad 1 axes by [(-1, 0)]"),
    (r#"pool(%row) {WINDOW, kind = "max", kernel = [6], padding = {explicit = [[0, 0]]}, ceil = false}"#, "a window of [6] does not fit into [5]"),
    (r#"conv(%row, %v) {WINDOW, kernel = [2], padding = "same", groups = 1}"#, "float32[3] is not a filter"),
    (r#"conv(%row, %filter) {WINDOW, kernel = [3], padding = "same", groups = 1}"#, "the filter float32[2,2,3] does not have a kernel of [3]"),
    (r#"conv(%row, %filter) {WINDOW, kernel = [2], padding = "same", groups = 2}"#, "3 channels do not divide into 2 groups"),
    (r#"conv(%row, %filter) {WINDOW, kernel = [2], padding = "same", groups = 3}"#, "the filter takes 6 channels, but float32[1,5,2] has 2"),
    (r#"conv_transpose(%row, %filter) {WINDOW, kernel = [2], padding = "same", groups = 1, crop = [], sizes = []}"#, "needs a size for each spatial axis"),
    (r#"conv_transpose(%row, %filter) {WINDOW, kernel = [2], padding = "same", groups = 1, crop = [4000000000], sizes = [1]}"#, "crops too much"),
    (r#"non_zero(%x) {count = "_s1"}"#, "needs a bool operand, not float32[4,8]"),
    ("top_k(%x) {k = 9}", "cannot take 9 elements from the last axis of float32[4,8]"),
    (r#"unique(%x) {count = "_s1"}"#, "needs a vector, not float32[4,8]"),
    (r#"suppress(%x, %v, %s, %s) {most = 2, count = "_s1"}"#, "float32[4,8] and float32[3] are not float32 boxes and their scores"),
    (r#"suppress(%boxes, %v, %v, %s) {most = 2, count = "_s1"}"#, "its thresholds must be scalars, not float32[3] and float32[]"),
    (r#"scatter(%x, %i, %x) {combine = "mean"}"#, "cannot combine by the mean"),
    ("scatter(%x, %i, %v)", "the updates must be float32[1,8], not float32[3]"),
    ("if(%b)", "cannot reshape bool[4,8] to []"),
];

#[test]
fn all_errors_are_reported_with_node_rule_and_operands() {
    let mut lines = format!("{VALUES}\n%boxes = dense<1.0> : tensor<3x4xf32>\n");
    for (index, (op, _)) in CASES.iter().enumerate() {
        lines += &format!("%y{index} = {}\n", op.replace("WINDOW", WINDOW));
    }
    // An op that is right still gets its type, after all those errors.
    lines += r#"%fine = unary(%x) {kind = "exp"}"#;
    let report = open(&function("4x8xf32", &lines)).unwrap().inspect();
    assert_eq!(report.diagnostics.len(), CASES.len());
    for (index, ((op, message), diagnostic)) in CASES.iter().zip(&report.diagnostics).enumerate() {
        let (rule, operands) = diagnostic.message.split_once(" (given ").unwrap_or((&diagnostic.message, ""));
        assert_eq!(rule, format!("prim.{}: {message}", op.split('(').next().unwrap()));
        assert_eq!((&diagnostic.node, diagnostic.severity), (&format!("y{index}"), Severity::Error));
        assert_eq!(operands.matches('[').count(), op.matches('%').count(), "{}", diagnostic.message);
    }
    assert_eq!(report.outputs[0].type_text(), "float32[4,8]");
}
