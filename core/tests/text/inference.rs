//! Each kind of demand on the inputs, each cause of an unknown size, and variables from run to run.

use tensorlathe_core::{Report, Size, Tensor};

use crate::{function, open};

fn inspect(input: &str, lines: &str) -> Report {
    open(&function(input, lines)).unwrap().inspect()
}

#[test]
fn each_kind_of_demand_has_its_sentence() {
    let pool = |size: i64| {
        format!(
            r#"%p = pool(%x) {{kind = "max", layout = "channels_last", kernel = [{size}], strides = [{size}], dilations = [1], padding = {{explicit = [[0, 0]]}}, ceil = false}}"#
        )
    };
    let cases = [
        ("h must be a multiple of 32", r#"%y = reshape(%x) {dims = ["h/32", 32, "w"]}"#.to_string()),
        (
            "h must be a multiple of 4, or up to 1 less",
            r#"%y = iota() {length = "(h+1)/2"}
            %z = reshape(%y) {dims = ["(h+3)/4", 2]}"#
                .into(),
        ),
        ("h must be 1 more than a multiple of 3", r#"%y = reshape(%x) {dims = ["3*(h/3)+1", "w"]}"#.into()),
        ("h must be at least 5", pool(5)),
        ("h must be 6", r#"%y = reshape(%x) {dims = [6, "w"]}"#.into()),
        ("w must be 1 or 7", "%k = dense<1.0> : tensor<1x1x7xf32>\n%y = binary(%x, %k) {kind = \"add\"}".into()),
        (
            "h must be at most 9",
            "%k = dense<1.0> : tensor<9xf32>\n%y = slice(%k) {axes = [{start = 0, size = \"h\", step = 1}]}".into(),
        ),
        ("h and w must be equal", "%y = matmul(%x, %x)".into()),
        (
            "h and w must be equal, unless one is 1",
            "%t = transpose(%x) {perm = [0, 2, 1]}\n%y = binary(%x, %t) {kind = \"add\"}".into(),
        ),
        (
            "h-1 must be at least w-1",
            "%i = iota() {length = \"h\"}\n%y = slice(%i) {axes = [{start = 0, size = \"w\", step = 1}]}".into(),
        ),
    ];
    for (demand, lines) in cases {
        assert_eq!(inspect(r#"1x?x?xf32, ["h", "w"]"#, &lines).demands, [demand], "{lines}");
    }
}

/// The node, the reason and the bound of the first output's unknown size.
fn cause(report: &Report) -> (&str, &str, Option<String>) {
    let unknown = report.outputs[0].unknown.as_ref().unwrap();
    let bound = unknown.at_most.as_ref().map(|sizes| sizes.iter().map(Size::to_string).collect::<Vec<_>>().join(","));
    (&unknown.node, &unknown.reason, bound)
}

#[test]
fn a_size_from_data() {
    let report =
        inspect(r#"?x3xi1, ["n"]"#, "%at = non_zero(%x) {count = \"_s1\"}\n%y = transpose(%at) {perm = [1, 0]}");
    assert_eq!(cause(&report), ("at", "its size depends on the values in a tensor", Some("2,3*n".into())));
}

#[test]
fn a_size_that_is_set_while_running() {
    let lines = r#"func.func @main(%x: tensor<8x2xf32>, %n: tensor<i32>) -> tensor<*xf32> {
        %axis = arith.constant dense<0> : tensor<i32>
        %y = "tf.XlaSetDynamicDimensionSize"(%x, %axis, %n) : () -> tensor<*xf32>
        return %y
    }"#;
    assert_eq!(
        cause(&open(lines).unwrap().inspect()),
        ("y", "its size depends on the values in a tensor", Some("8,2".into()))
    );
}

#[test]
fn an_op_that_is_not_supported() {
    let report = inspect("2xf32", "%odd = swirl(%x)\n%y = unary(%odd) {kind = \"exp\"}");
    assert_eq!(cause(&report), ("odd", "this op is not supported", None));
}

#[test]
fn a_node_that_is_broken() {
    let report = inspect("2xf32", "%bad = reshape(%x) {dims = [3]}\n%y = unary(%bad) {kind = \"exp\"}");
    assert_eq!(cause(&report), ("bad", "cannot reshape float32[2] to [3] (given float32[2])", None));
}

#[test]
fn an_input_of_unknown_rank() {
    let report = inspect("*xf32", "%y = unary(%x) {kind = \"exp\"}");
    assert_eq!(cause(&report), ("x", "the file does not give this input's type and rank", None));
}

#[test]
fn branches_that_differ() {
    let text = r#"func.func @main(%c: tensor<i1>, %a: tensor<2xf32>, %b: tensor<5xf32>) -> tensor<*xf32> {
        %y = "prim.if"(%c) ({ "prim.yield"(%a) : () -> () }, { "prim.yield"(%b) : () -> () }) : () -> tensor<*xf32>
        return %y
    }"#;
    let reason = "its size depends on which branch runs, or changes as a loop turns";
    assert_eq!(cause(&open(text).unwrap().inspect()), ("y", reason, Some("5".into())));
}

#[test]
fn an_expression_that_grows_too_long() {
    // Each round uses the size twice, in ways that do not simplify.
    let round = |index: usize| {
        let x = if index == 0 { "x".to_string() } else { format!("v{}", index - 1) };
        format!(
            r#"%p{index} = pool(%{x}) {{kind = "max", layout = "channels_last", kernel = [1], strides = [{}], dilations = [1], padding = "same", ceil = false}}
               %v{index} = concat(%{x}, %p{index}) {{axis = 1}}
            "#,
            index + 2
        )
    };
    let report = inspect("1x?x1xf32", &(0..40).map(round).collect::<String>());
    assert_eq!(cause(&report).1, "the expression for its size is too long");
}

#[test]
fn a_runner_keeps_what_was_written() {
    let text = r#"module {
        "tf_saved_model.global_tensor"() {is_mutable, sym_name = "total", value = dense<10.0> : tensor<f32>} : () -> ()
        func.func @add(%x: tensor<f32>, %v: tensor<!tf_type.resource> {tf_saved_model.bound_input = @total}) -> tensor<f32> {
            %before = "tf.ReadVariableOp"(%v) : () -> tensor<f32>
            "tf.AssignAddVariableOp"(%v, %x) : () -> ()
            return %before
        }
    }"#;
    let model = open(text).unwrap();
    assert_eq!(model.inspect().values[0].type_text(), "resource<float32[]>");
    let mut runner = model.runner(None);
    let inputs = [("x".to_string(), Tensor::new(&[], vec![2.0f32]).unwrap())];
    let mut run = || {
        let (_, total_before) = pollster::block_on(runner.run(&inputs, &|_| {})).unwrap().outputs.remove(0);
        total_before.values::<f32>().unwrap()[0]
    };
    assert_eq!([run(), run(), run()], [10.0, 12.0, 14.0]);
}
