//! Lowers branches, loops, and the custom calls that have a meaning here.

use tensorlathe_format::lower::{Cx, MultiRule, only};
use tensorlathe_ir::{Dim, Result, ValueId, limits};

/// The op in which JAX checks what it has assumed about free sizes.
pub const ASSERTION: &str = "stablehlo.custom_call@shape_assertion";

pub const RULES: &[(&str, MultiRule)] = &[
    ("stablehlo.if", |c| c.two_way_branch()),
    ("stablehlo.case", |c| case(c, 0)),
    ("stablehlo.while", while_loop),
    ("stablehlo.after_all stablehlo.create_token", |_| Ok(vec![])),
    // These only guide the compiler, or say where a tensor is kept.
    (
        "stablehlo.optimization_barrier sdy.sharding_constraint sdy.reshard builtin.unrealized_conversion_cast \
        stablehlo.custom_call@Sharding stablehlo.custom_call@LayoutConstraint \
        stablehlo.custom_call@annotate_device_placement stablehlo.custom_call@xla.sdy.FuncResultSharding",
        |c| Ok(c.raw_args()),
    ),
    (ASSERTION, assertion),
    ("stablehlo.custom_call@tf.call_tf_function", |c| match c.node.regions.len() {
        0 => unsupported!("it calls a TensorFlow function, which only the SavedModel around this module has"),
        _ => c.region(0, &c.args()),
    }),
];

fn while_loop(c: &Cx) -> Result<Vec<ValueId>> {
    let args = c.raw_args();
    let Some((initial, captured)) = args.split_at_checked(c.node.outputs.len()) else {
        bail!("it has fewer operands than results")
    };
    let condition = |carried: &[ValueId]| only(c.region(0, &[carried, captured].concat())?);
    let body = |carried: &[ValueId]| c.region(1, &[carried, captured].concat());
    c.repeat_while(initial, &condition, &body)
}

/// Runs the region that the first input numbers, as a chain of two-way branches from region `first` on. A number out of
/// range picks the last.
fn case(c: &Cx, first: usize) -> Result<Vec<ValueId>> {
    let run = || c.region(first, c.raw_args().get(1..).unwrap_or_default());
    if first + 1 >= c.node.regions.len() {
        return run();
    }
    ensure_limit!(first < limits::NESTING, "it has more than {} branches", limits::NESTING);
    c.branch(c.equal(c.x()?, first as f64)?, &run, &|| case(c, first + 1))
}

/// Fails if the sizes are known not to meet the condition. The other operands go into the message.
fn assertion(c: &Cx) -> Result<Vec<ValueId>> {
    if c.known_sizes(c.x()?) != Some(vec![Dim::ZERO]) || c.flag("disabled")? {
        return Ok(vec![]);
    }
    let mut message = c.text("error_message", "its condition is false")?.to_string();
    for (index, &operand) in c.args()[1..].iter().enumerate() {
        let size = c.known_sizes(operand).and_then(|mut sizes| sizes.pop());
        let text = size.map_or("?".into(), |size| size.to_string());
        message = message.replace(&format!("{{{index}}}"), &text);
    }
    bail!("{}", message.split(". Please see").next().unwrap_or_default().trim_end_matches([',', ' ']))
}
