//! The outcome of a check.

use tensorlathe_core::{Check, CheckedRun, Difference, ValueInfo};
use yew::prelude::*;

use crate::widgets::{brief, warnings};

const METHOD: &str = "Both models ran on the same seeded inputs, and their layers and weights were compared on the \
                      CPU. The tolerance is 1e-4 of an output's scale (1e-2 for 16-bit floats, 5e-2 if quantized, 0 \
                      for other integers). Both rest on our reading of the source, so the Run panel can also compare \
                      with outputs from your own runtime.";

/// One line, with the details folded below it. What went wrong is never folded.
pub fn verdict(check: &Check) -> Html {
    let (tone, heading) = if check.passed {
        ("passed", "Check passed")
    } else if check.is_inconclusive() {
        ("warning", "Check inconclusive")
    } else {
        ("error", "Check failed")
    };
    let is_on_gpu = check.gpu.is_some() && check.placement.gpu_failure.is_none();
    let mut remarks = check.remarks(["the source", "the result"]).into_iter();
    let cause = if check.passed { None } else { remarks.next() };
    html! {
        <div class="verdict">
            <p class={classes!("note", tone)} role="status">
                <b>{heading}</b>{if is_on_gpu { " on WebGPU" } else { " on the CPU" }}
            </p>
            if let Some(cause) = cause { <p class="differs">{cause}</p> }
            {warnings(&check.placement.warnings)}
            <details>
                <summary>{"Details of the check"}</summary>
                <p>{"It ran "}{where_it_ran(check)}</p>
                for remark in remarks { <p>{remark}</p> }
                {for check.runs.iter().map(run_table)}
                <p class="quiet">{METHOD}</p>
            </details>
        </div>
    }
}

/// The class of a link to the files that were checked, and what it says of them.
pub fn status_of(check: &Check) -> (&'static str, &'static str) {
    if check.passed {
        ("primary", "checked")
    } else if check.is_inconclusive() {
        ("", "the check was inconclusive")
    } else {
        ("danger", "failed the check")
    }
}

fn where_it_ran(check: &Check) -> String {
    if let Some(failure) = &check.placement.gpu_failure {
        return format!("on the CPU, since {failure}.");
    }
    let gpu_ops = check.placement.gpu_ops;
    let cpu_ops = check.placement.cpu_ops;
    match &check.gpu {
        Some(name) if cpu_ops == 0 => format!("on WebGPU ({name}): all {gpu_ops} float ops ran on the GPU."),
        Some(name) => format!("on WebGPU ({name}): {gpu_ops} float ops ran on the GPU, and {cpu_ops} on the CPU."),
        None => "on the CPU (WebAssembly SIMD), since this browser has no WebGPU.".to_string(),
    }
}

fn run_table(run: &CheckedRun) -> Html {
    let input_types: Vec<String> = run.inputs.iter().map(ValueInfo::type_text).collect();
    difference_table(format!("With {}", input_types.join(", ")), &run.outputs)
}

/// Each output's largest difference, beside its tolerance.
pub fn difference_table(caption: String, outputs: &[Difference]) -> Html {
    let scientific = |number: f64| if number == 0.0 { "0".to_string() } else { format!("{number:.1e}") };
    html! {
        <table>
            <caption>{caption}</caption>
            <tr><th>{"Output"}</th><th>{"Difference"}</th><th>{"Tolerance"}</th></tr>
            for output in outputs {
                <tr class={(!output.passed).then_some("differs")}>
                    <td>{brief(&output.name)}</td>
                    <td>{scientific(output.largest)}</td>
                    <td>{scientific(output.tolerance)}</td>
                </tr>
            }
        </table>
    }
}
