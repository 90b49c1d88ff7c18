//! Results as text for a terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tensorlathe_core::{Check, Diagnostic, Difference, Placement, Report, Severity, ValueInfo};
use tensorlathe_view::{EncodingTotals, Inspection, TotalCosts, is_cache_port};

/// A longer name does not widen a table's first column, but sticks out of it.
const WIDEST_NAME_COLUMN: usize = 60;

/// A line of a table: a name, and what is said of it.
pub type Row = (String, String);

/// Escapes control characters, so that a name in a model cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Two aligned columns under a blank line and a title. A table without rows is left out, title and all.
pub fn table(title: &str, rows: Vec<Row>) -> String {
    let Some(longest_name) = rows.iter().map(|(name, _)| name.chars().count()).max() else { return String::new() };
    let width = longest_name.min(WIDEST_NAME_COLUMN);
    let mut text = format!("\n{title}\n");
    for (name, value) in rows {
        text += &format!("  {name:width$}  {value}\n");
    }
    text
}

/// What `inspect` prints.
pub fn report(name: &str, Inspection { report, costs, encodings, .. }: &Inspection) -> String {
    let mut text = format!("{name}: {}, {} nodes\n", report.format, report.ops.values().sum::<usize>());
    if !report.members.is_empty() {
        text += &format!("Members of its bundle, which --member chooses from: {}\n", report.members.join(", "));
    }
    if !report.signatures.is_empty() {
        text += &format!("Signatures: {}\n", report.signatures.join(", "));
    }
    text += &table("Language model", network_rows(report));
    text += &table("For an app", app_rows(report));
    text += &table("Inputs", port_rows(&report.inputs));
    text += &table("Inputs that have a default", port_rows(&report.optional_inputs));
    text += &table("Outputs", port_rows(&report.outputs));
    text += &table("Variables that are written", port_rows(&report.state));
    if !report.demands.is_empty() {
        text += &format!("\nDemands\n  {}\n", report.demands.join("\n  "));
    }
    text += &table("Unknown sizes", unknown_size_rows(&report.values));
    text += &table("Ops", op_rows(report));
    text += &table("Costs", cost_rows(costs));
    text += &table("Weights", encodings.iter().map(encoding_row).collect());
    printable(format!("{text}\n{}", diagnostics(&report.diagnostics)).trim_end())
}

fn port_rows(ports: &[ValueInfo]) -> Vec<Row> {
    let cache: Vec<&ValueInfo> = ports.iter().filter(|port| is_cache_port(&port.name)).collect();
    let is_folded = cache.len() > 2 && cache.iter().all(|port| port.type_text() == cache[0].type_text());
    let listed = ports.iter().filter(|port| !is_folded || !is_cache_port(&port.name));
    let mut rows: Vec<Row> = listed.map(|port| (port.name.clone(), port.type_text())).collect();
    if is_folded {
        rows.push((format!("{} and {} like it", cache[0].name, cache.len() - 1), cache[0].type_text()));
    }
    rows
}

/// What the metadata tells an app, if it has labels, a scaling or TFLite's description.
fn app_rows(report: &Report) -> Vec<Row> {
    const LABELS_SHOWN: usize = 5;
    const KEYS: [&str; 8] = ["name", "about", "doc_string", "version", "author", "license", "input mean", "input std"];
    if !["TFLITE_METADATA", "labels", "input mean"].iter().any(|key| report.metadata.contains_key(*key)) {
        return vec![];
    }
    let row = |key: &str| Some((key.to_string(), report.metadata.get(key)?.replace('\n', " ")));
    let mut rows: Vec<Row> = KEYS.into_iter().filter_map(row).collect();
    if let Some(text) = report.metadata.get("labels") {
        let labels: Vec<&str> = text.lines().collect();
        let more = if labels.len() > LABELS_SHOWN { ", …" } else { "" };
        let shown = labels[..labels.len().min(LABELS_SHOWN)].join(", ");
        rows.push((format!("{} labels", labels.len()), format!("{shown}{more}")));
    }
    rows
}

/// The summary that the readers of language models put among the metadata.
fn network_rows(report: &Report) -> Vec<Row> {
    let row = |key: &str| Some((key.to_string(), report.metadata.get(key)?.clone()));
    ["architecture", "heads", "context"].into_iter().map(row).collect::<Option<_>>().unwrap_or_default()
}

fn encoding_row(EncodingTotals { encoding, parameters, bytes }: &EncodingTotals) -> Row {
    (encoding.clone(), format!("{parameters} parameters, {bytes} bytes"))
}

pub(crate) fn cost_rows(costs: &TotalCosts) -> Vec<Row> {
    let mut rows = vec![
        ("parameters".into(), costs.parameters.to_string()),
        ("bytes of weights".into(), costs.weight_bytes.to_string()),
        ("multiply-adds".into(), costs.multiply_adds.to_string()),
        ("peak bytes of tensors".into(), costs.peak_bytes.to_string()),
    ];
    if costs.cache_bytes > 0 {
        rows.push(("bytes of the cache".into(), costs.cache_bytes.to_string()));
        rows.push((
            "bytes of weights and cache".into(),
            costs.weight_bytes.saturating_add(costs.cache_bytes).to_string(),
        ));
    }
    if !costs.free_sizes.is_empty() {
        rows.push(("sizes counted as 1".into(), costs.free_sizes.join(", ")));
    }
    if costs.left_out > 0 {
        rows.push(("nodes left out".into(), format!("{}, whose work cannot be counted", costs.left_out)));
    }
    rows
}

/// How many nodes each op has, the commonest first.
fn op_rows(report: &Report) -> Vec<Row> {
    let mut ops: Vec<_> = report.ops.iter().collect();
    ops.sort_by_key(|(_, count)| Reverse(**count));
    ops.into_iter().map(|(op, count)| (op.clone(), count.to_string())).collect()
}

/// The nodes that cause unknown sizes, those that affect the most values first.
fn unknown_size_rows(values: &[ValueInfo]) -> Vec<Row> {
    let mut counts = BTreeMap::<(&str, &str), usize>::new();
    for unknown in values.iter().filter_map(|value| value.unknown.as_ref()) {
        *counts.entry((&unknown.node, &unknown.reason)).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
        .into_iter()
        .map(|((node, reason), count)| (node.to_string(), format!("{reason} (values affected: {count})")))
        .collect()
}

/// A line for each error and warning.
pub fn diagnostics(diagnostics: &[Diagnostic]) -> String {
    let mut text = String::new();
    for diagnostic in diagnostics {
        let severity = if diagnostic.severity == Severity::Error { "error" } else { "warning" };
        text += &format!("{severity}: \"{}\": {}\n", diagnostic.node, diagnostic.message);
    }
    printable(&text)
}

/// Says where a run took place, with a line for each of its warnings. `gpu` is the name of the GPU, if it had one.
pub fn placement(gpu: Option<&str>, placement: &Placement) -> String {
    let mut text = if let Some(failure) = &placement.gpu_failure {
        format!("ran on the CPU, since {}", printable(failure))
    } else if let Some(name) = gpu {
        gpu_placement(name, placement)
    } else {
        "ran on the CPU".into()
    };
    for warning in &placement.warnings {
        text += &format!("\nwarning: {}", printable(warning));
    }
    text
}

fn gpu_placement(gpu_name: &str, placement: &Placement) -> String {
    let Placement { gpu_ops, cpu_ops, left_to_cpu, .. } = placement;
    let mut text = format!("ran on the GPU ({gpu_name}): {gpu_ops} float ops there, {cpu_ops} on the CPU");
    if !left_to_cpu.is_empty() {
        let op_kinds: Vec<String> = left_to_cpu.iter().map(ToString::to_string).collect();
        text += &format!(" (of {})", printable(&op_kinds.join(", ")));
    }
    text
}

/// A table of how far each output is from its counterpart.
pub fn differences(title: &str, outputs: &[Difference]) -> String {
    table(title, outputs.iter().map(difference_row).collect())
}

fn difference_row(difference: &Difference) -> Row {
    let Difference { name, largest, tolerance, passed, .. } = difference;
    let verdict = if !passed {
        "DIFFERS"
    } else if largest > tolerance {
        "rounding"
    } else {
        "ok"
    };
    (name.clone(), format!("largest difference {largest:.2e}, tolerance {tolerance:.2e}: {verdict}"))
}

/// What `verify` prints for two models, which are called `names`.
pub fn check(check: &Check, names: [&str; 2]) -> String {
    let mut text = String::new();
    for run in &check.runs {
        let inputs: Vec<String> =
            run.inputs.iter().map(|input| format!("{} {}", input.name, input.type_text())).collect();
        text += &differences(&format!("With {}", inputs.join(", ")), &run.outputs);
    }
    for remark in check.remarks(names) {
        text += &format!("\n{remark}");
    }
    let verdict = if check.passed {
        "The models agree"
    } else if check.is_inconclusive() {
        "The check is inconclusive"
    } else {
        "The models differ"
    };
    let [first_name, second_name] = names;
    let where_they_ran = match &check.runtimes {
        Some([first_runtime, second_runtime]) => {
            format!("{first_name} ran in {first_runtime}, and {second_name} in {second_runtime}")
        }
        None => placement(check.gpu.as_deref(), &check.placement),
    };
    printable(format!("{text}\n{verdict}; {where_they_ran}.").trim_start())
}
