//! Each pass on a small graph: what it leaves, and that the result computes the same.

use tensorlathe_view::{Rearrangement, Style, View};

use crate::{function, open};

/// Runs the passes on the function of `lines`, whose input has the type `input`, and gives the resulting text.
///
/// The result must read back, and compute the same. Apart from constants, it must have one op for each entry of
/// `expected`, whose line contains that entry.
fn assert_gives(input: &str, lines: &str, passes: &[&str], expected: &[&str]) -> String {
    let before = open(&function(input, lines)).unwrap();
    let text = before.after_passes(passes, None).unwrap();
    let after = open(&text).unwrap();
    assert_eq!(after.after_passes(&[], None).unwrap(), text, "the text reads back");
    assert!(pollster::block_on(before.compare(&after, None, None, &|_| {})).unwrap().passed, "{text}");
    let ops = text.lines().filter_map(|line| line.split_once("\"prim.")).map(|(_, op)| op);
    let ops: Vec<&str> = ops.filter(|op| !op.starts_with("const")).collect();
    assert!(ops.len() == expected.len() && ops.iter().zip(expected).all(|(op, part)| op.contains(part)), "{text}");
    text
}

/// The attributes of a 1×2 convolution, and then its filter from two channels to two.
const CONV: &str = r#"layout = "channels_last", kernel = [1, 2], strides = [1, 1], dilations = [1, 1], groups = 1, padding = {explicit = [[0, 0], [0, 0]]}"#;
const FILTER: &str = "%w = dense<[[[[1.0, -2.0], [0.5, 3.0]], [[-1.0, 0.25], [2.0, 1.0]]]]> : tensor<1x2x2x2xf32>";

#[test]
fn constants_fold_and_dead_code_goes() {
    let lines = r#"%a = dense<[1.0, 4.0]> : tensor<2xf32>
        %dead = unary(%x) {kind = "exp"}
        %b = unary(%a) {kind = "sqrt"}
        %y = binary(%x, %b) {kind = "mul"}"#;
    assert!(assert_gives("2xf32", lines, &["clean"], &["mul"]).contains("dense<[1.0, 2.0]>"));
}

#[test]
fn folding_does_not_bloat() {
    let lines = r#"%c = dense<2.0> : tensor<1x16xf32>
        %t = tile(%c) {repeats = [900, 1]}
        %y = binary(%x, %t) {kind = "add"}"#;
    assert_gives("900x16xf32", lines, &["clean"], &["tile", "add"]);
}

#[test]
fn shape_arithmetic_folds_to_expressions() {
    let lines = r#"%s = sizes() {dtype = "int32", shape = [2], values = ["n", 6]}
        %two = dense<2> : tensor<1xi32>
        %y = binary(%s, %two) {kind = "mul"}"#;
    assert_gives(r#"?x6xf32, ["n"]"#, lines, &["clean"], &[r#"values = ["2*n", 12]"#]);
}

#[test]
fn pad_batch_norm_bias_and_activation_fuse_into_a_convolution() {
    let lines = format!(
        r#"{FILTER}
        %zero = dense<0.0> : tensor<f32>
        %k = dense<[[[[2.0, -0.5]]]]> : tensor<1x1x1x2xf32>
        %p = pad(%x, %zero) {{mode = "constant", pads = [[0, 0], [1, 0], [0, 2], [0, 0]]}}
        %c = conv(%p, %w) {{{CONV}}}
        %scaled = binary(%c, %k) {{kind = "mul"}}
        %shifted = binary(%k, %scaled) {{kind = "add"}}
        %y = unary(%shifted) {{kind = "relu6"}}"#
    );
    let fused = r#"padding = {explicit = [[1, 0], [0, 2]]}, groups = 1, activation = "relu6""#;
    assert_gives("1x3x3x2xf32", &lines, &["fuse"], &[fused]);
}

#[test]
fn a_bias_and_an_activation_fuse_through_a_reshape_if_the_bias_goes_by_channel() {
    let lines = |bias: &str| {
        format!(
            r#"%w = dense<[[1.0, -2.0, 0.5, 3.0], [-1.0, 0.25, 2.0, 1.0]]> : tensor<2x4xf32>
            %b = {bias}
            %p = matmul(%x, %w) {{activation = "none"}}
            %heads = reshape(%p) {{dims = [2, 2, 2]}}
            %biased = binary(%heads, %b) {{kind = "add"}}
            %y = unary(%biased) {{kind = "relu"}}"#
        )
    };
    let by_head = lines("dense<[[[1.0], [-2.0]]]> : tensor<1x2x1xf32>");
    assert_gives("2x2xf32", &by_head, &["fuse"], &[r#"activation = "relu""#, "reshape"]);
    let by_row = lines("dense<[[[1.0]], [[-2.0]]]> : tensor<2x1x1xf32>");
    assert_gives("2x2xf32", &by_row, &["fuse"], &[r#"activation = "none""#, "reshape", "add", "relu"]);
}

#[test]
fn a_result_that_is_used_twice_does_not_fuse() {
    let lines = format!(
        r#"{FILTER}
        %c = conv(%x, %w) {{{CONV}}}
        %r = unary(%c) {{kind = "relu"}}
        %y = binary(%r, %c) {{kind = "add"}}"#
    );
    assert_gives("1x3x3x2xf32", &lines, &["fuse"], &[r#"activation = "none""#, "relu", "add"]);
}

#[test]
fn hard_swish_is_recognised_but_not_a_near_miss() {
    let lines = |divisor: f32| {
        format!(
            r#"%zero = dense<0.0> : tensor<1xf32>
            %three = dense<3.0> : tensor<1xf32>
            %six = dense<6.0> : tensor<1xf32>
            %by = dense<{divisor:?}> : tensor<1xf32>
            %a = binary(%x, %three) {{kind = "add"}}
            %b = binary(%a, %zero) {{kind = "max"}}
            %c = binary(%b, %six) {{kind = "min"}}
            %d = binary(%x, %c) {{kind = "mul"}}
            %y = binary(%d, %by) {{kind = "div"}}"#
        )
    };
    assert_gives("5xf32", &lines(6.0), &["recognize"], &["hard_swish"]);
    assert_gives("5xf32", &lines(6.001), &["recognize"], &["add", "relu6", "mul", "div"]);
}

#[test]
fn layout_leaves_no_transpose_at_a_residual_join() {
    let conv = CONV.replace("[[0, 0], [0, 0]]", "[[0, 0], [0, 1]]");
    let lines = format!(
        r#"{FILTER}
        %a = conv(%x, %w) {{{conv}}}
        %b = unary(%a) {{kind = "elu"}}
        %c = conv(%b, %w) {{{conv}}}
        %d = binary(%b, %c) {{kind = "add"}}
        %y = conv(%d, %w) {{{conv}}}"#
    );
    let expected = ["transpose", "channels_first", "elu", "channels_first", "add", "channels_first", "transpose"];
    assert_gives(r#"?x3x?x2xf32, ["n", "w"]"#, &lines, &["channels-first"], &expected);
}

#[test]
fn layout_moves_a_pooling_and_what_follows_it_to_channels_last() {
    let lines = r#"%p = pool(%x) {kind = "max", layout = "channels_first", kernel = [2], strides = [2], dilations = [1], padding = "same", ceil = false}
                   %r = unary(%p) {kind = "elu"}
                   %y = transpose(%r) {perm = [0, 2, 1]}"#;
    assert_gives("1x3x8xf32", lines, &["channels-last"], &["transpose", "channels_last", "elu"]);
}

#[test]
fn a_transpose_that_moves_nothing_becomes_a_reshape() {
    assert_gives("1x5xf32", "%y = transpose(%x) {perm = [1, 0]}", &["clean"], &["reshape"]);
}

#[test]
fn passes_reach_into_regions() {
    let text = r#"func.func @main(%c: tensor<i1>, %x: tensor<1x5xf32>) -> tensor<*xf32> {
        %y = "prim.if"(%c) ({
            %t = "prim.transpose"(%x) {perm = [1, 0]} : () -> tensor<*xf32>
            "prim.yield"(%t) : () -> ()
        }, {
            "prim.yield"(%x) : () -> ()
        }) : () -> tensor<*xf32>
        return %y
    }"#;
    let cleaned = open(text).unwrap().after_passes(&["clean"], None).unwrap();
    assert!(cleaned.contains("prim.reshape") && cleaned.contains(r#"-> tensor<?x?xf32, ["_s1", "_s2"]>"#), "{cleaned}");
}

#[test]
fn damaged_text_is_located() {
    let error = open("func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n  return %y\n}").err().unwrap();
    assert_eq!(error.to_string(), "test.mlir: line 2, column 3: %y is not defined");
}

#[test]
fn a_chain_of_100_000_nodes_needs_no_deep_stack() {
    let line = |index: usize| {
        let operand = if index == 0 { "x".to_string() } else { format!("v{index}") };
        format!("%v{} = unary(%{operand}) {{kind = \"sin\"}}\n", index + 1)
    };
    let model = open(&function("2xf32", &(0..100_000).map(line).collect::<String>())).unwrap();
    let mut view = View::new(&model, None);
    // The Layers view folds the chain into one block.
    assert_eq!(view.picture().boxes.shapes.len(), 3);
    view.rearrange(Rearrangement::Style(Style::default()));
    assert_eq!(view.picture().boxes.shapes.len(), 100_002);
    assert!(pollster::block_on(model.compare(&model, None, None, &|_| {})).unwrap().passed);
}

#[test]
fn pads_merge_and_broadcasts_go() {
    let lines = r#"%zero = dense<0.0> : tensor<f32>
        %a = pad(%x, %zero) {pads = [[0, 0], [1, 0]], mode = "constant"}
        %b = pad(%a, %zero) {pads = [[1, 0], [0, 2]], mode = "constant"}
        %row = reduce(%b) {kind = "sum", axes = [0]}
        %wide = broadcast(%row) {dims = [3, 6]}
        %y = binary(%b, %wide) {kind = "add"}"#;
    assert_gives("2x3xf32", lines, &["merge"], &["pads = [[1, 0], [1, 2]]", "reduce", "add"]);
}

#[test]
fn space_to_batch_becomes_a_dilation() {
    let lines = format!(
        r#"{FILTER}
        %split = reshape(%x) {{dims = [1, 2, 2, 3, 2, 2]}}
        %moved = transpose(%split) {{perm = [2, 4, 0, 1, 3, 5]}}
        %batch = reshape(%moved) {{dims = [4, 2, 3, 2]}}
        %c = conv(%batch, %w) {{{CONV}}}
        %spread = reshape(%c) {{dims = [2, 2, 1, 2, 2, 2]}}
        %back = transpose(%spread) {{perm = [2, 3, 0, 4, 1, 5]}}
        %y = reshape(%back) {{dims = [1, 4, 4, 2]}}"#
    );
    assert_gives("1x4x6x2xf32", &lines, &["dilate"], &["dilations = [2, 2]"]);
}
