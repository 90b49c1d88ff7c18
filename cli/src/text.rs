//! Results as text for a terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tensorlathe_core::{Check, Diagnostic, Placement, Report, Severity, ValueInfo};
use tensorlathe_view::{Diff, Difference, Status};

/// Escapes control characters, so that a name in a model cannot drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn table(title: &str, rows: Vec<(String, String)>) -> String {
    let width = rows.iter().map(|(name, _)| name.chars().count().min(60)).max().unwrap_or(0);
    let lines: String = rows.iter().map(|(name, value)| format!("  {name:width$}  {value}\n")).collect();
    if lines.is_empty() { lines } else { format!("\n{title}\n{lines}") }
}

pub fn report(name: &str, report: &Report) -> String {
    let ports = |ports: &[ValueInfo]| ports.iter().map(|port| (port.name.clone(), port.type_text())).collect();
    let mut ops: Vec<_> = report.ops.iter().collect();
    ops.sort_by_key(|(_, count)| Reverse(**count));
    let mut text = format!("{name}: {}, {} nodes\n", report.format, report.ops.values().sum::<usize>());
    if !report.signatures.is_empty() {
        text += &format!("Signatures: {}\n", report.signatures.join(", "));
    }
    text += &table("Inputs", ports(&report.inputs));
    text += &table("Inputs that have a default", ports(&report.optional_inputs));
    text += &table("Outputs", ports(&report.outputs));
    text += &table("Variables that are written", ports(&report.state));
    if !report.demands.is_empty() {
        text += &format!("\nDemands\n  {}\n", report.demands.join("\n  "));
    }
    text += &table("Unknown sizes", causes(&report.values));
    text += &table("Ops", ops.into_iter().map(|(op, count)| (op.clone(), count.to_string())).collect());
    printable(format!("{text}\n{}", diagnostics(&report.diagnostics)).trim_end())
}

/// The nodes that cause unknown sizes, those that affect the most values first.
fn causes(values: &[ValueInfo]) -> Vec<(String, String)> {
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

pub fn diagnostics(diagnostics: &[Diagnostic]) -> String {
    let line = |diagnostic: &Diagnostic| {
        let severity = if diagnostic.severity == Severity::Error { "error" } else { "warning" };
        format!("{severity}: \"{}\": {}\n", diagnostic.node, diagnostic.message)
    };
    printable(&diagnostics.iter().map(line).collect::<String>())
}

pub fn placement(gpu: Option<&str>, placement: &Placement) -> String {
    let place = match gpu {
        _ if let Some(failure) = &placement.gpu_failure => format!("ran on the CPU, since {}", printable(failure)),
        Some(name) => {
            let kinds: String = placement.left_to_cpu.iter().map(|kind| format!(", {kind}")).collect();
            let kinds = kinds.strip_prefix(", ").map_or(String::new(), |kinds| format!(" (of {})", printable(kinds)));
            format!(
                "ran on the GPU ({name}): {} float ops there, {} on the CPU{kinds}",
                placement.gpu_ops, placement.cpu_ops
            )
        }
        None => "ran on the CPU".into(),
    };
    placement.warnings.iter().fold(place, |text, warning| format!("{text}\nwarning: {}", printable(warning)))
}

pub fn differences(title: &str, outputs: &[tensorlathe_core::Difference]) -> String {
    let rows = outputs.iter().map(|own| {
        let verdict = match own.passed {
            true if own.largest > own.tolerance => "rounding",
            true => "ok",
            false => "DIFFERS",
        };
        (
            own.name.clone(),
            format!("largest difference {:.2e}, tolerance {:.2e}: {verdict}", own.largest, own.tolerance),
        )
    });
    table(title, rows.collect())
}

pub fn check(check: &Check, names: [&str; 2]) -> String {
    let mut text = String::new();
    for run in &check.runs {
        let inputs: Vec<String> =
            run.inputs.iter().map(|input| format!("{} {}", input.name, input.type_text())).collect();
        text += &differences(&format!("With {}", inputs.join(", ")), &run.outputs);
    }
    text.extend(check.remarks(names).iter().map(|own| format!("\n{own}")));
    let verdict = match check.passed {
        true => "The models agree",
        false if check.is_inconclusive() => "The check is inconclusive",
        false => "The models differ",
    };
    let place = match &check.runtimes {
        Some([first, second]) => format!("{} ran in {first}, and {} in {second}", names[0], names[1]),
        None => placement(check.gpu.as_deref(), &check.placement),
    };
    printable(format!("{text}\n{verdict}; {place}.").trim_start())
}

pub fn diff(diff: &Diff) -> String {
    let line = |Difference { status, op, name, other_name, changes, .. }: &Difference| {
        let mut names: Vec<String> = name.iter().chain(other_name).map(|name| format!("{name:?}")).collect();
        names.dedup();
        let sign = match status {
            Status::Removed => '-',
            Status::Added => '+',
            _ => '~',
        };
        format!(
            "{sign} {op} {}\n{}",
            names.join(" → "),
            changes.iter().map(|change| format!("    {change}\n")).collect::<String>()
        )
    };
    let lines: String = diff.differences.iter().map(line).collect();
    let caveat = "\nThe formats differ, so nodes are only linked. `tensorlathe verify` compares what they compute.";
    printable(&format!("{lines}{}{}", diff.summary(), if diff.is_same_format { "" } else { caveat }))
}
