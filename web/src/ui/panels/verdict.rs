//! The outcome of a check.

use tensorlathe_core::{Check, CheckedRun, Difference};
use yew::prelude::*;

pub fn verdict(check: &Check) -> Html {
    let gpu_ops = check.placement.gpu_ops;
    let cpu_ops = check.placement.cpu_ops;
    let backend = match &check.gpu {
        _ if let Some(failure) = &check.placement.gpu_failure => format!("on the CPU, since {failure}."),
        Some(name) if cpu_ops == 0 => format!("on WebGPU ({name}): all {gpu_ops} float ops ran on the GPU."),
        Some(name) => format!("on WebGPU ({name}): {gpu_ops} float ops ran on the GPU, and {cpu_ops} on the CPU."),
        None => "on the CPU (WebAssembly SIMD), since this browser has no WebGPU.".to_string(),
    };
    let (tone, heading) = match check.passed {
        true => ("passed", "Check passed "),
        false if check.is_inconclusive() => ("warning", "Check inconclusive "),
        false => ("error", "Check failed "),
    };
    html! {
        <div class="verdict">
            <p class={classes!("note", tone)} role="status"><b>{heading}</b>{backend}</p>
            {crate::widgets::warnings(&check.placement.warnings)}
            for remark in check.remarks(["the source", "the result"]) {
                <p class={(!check.passed).then_some("differs")}>{remark}</p>
            }
            {for check.runs.iter().map(run)}
            <p class="quiet">
                {"Both models ran on the same seeded inputs, and their layers and weights were compared on the CPU. \
                  The tolerance is 1e-4 of an output's scale (1e-2 for 16-bit floats, 5e-2 if quantized, 0 for other \
                  integers). Both rest on our reading of the source, so the Run panel can also compare with outputs \
                  from your own runtime."}
            </p>
        </div>
    }
}

fn run(run: &CheckedRun) -> Html {
    let inputs: Vec<String> = run.inputs.iter().map(|input| input.type_text()).collect();
    differences(format!("With {}", inputs.join(", ")), &run.outputs)
}

pub fn differences(caption: String, outputs: &[Difference]) -> Html {
    let number = |x: f64| if x == 0.0 { "0".to_string() } else { format!("{x:.1e}") };
    html! {
        <table>
            <caption>{caption}</caption>
            <tr><th>{"Output"}</th><th>{"Difference"}</th><th>{"Tolerance"}</th></tr>
            for output in outputs {
                <tr class={(!output.passed).then_some("differs")}>
                    <td>{&output.name}</td><td>{number(output.largest)}</td><td>{number(output.tolerance)}</td>
                </tr>
            }
        </table>
    }
}
