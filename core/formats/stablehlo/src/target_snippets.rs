//! The code that compiles a module of StableHLO with XLA, through JAX, and runs it.

use tensorlathe_format::snippet::{Language, Snippet, Usage};

#[inline(never)]
pub fn snippets(usage: &Usage) -> Vec<Snippet> {
    Snippet::all([(Language::Python, python(usage))])
}

/// XLA compiles only a module whose sizes are all fixed.
fn python(usage: &Usage) -> Option<String> {
    if usage.inputs.iter().any(|port| port.is_free) {
        return None;
    }
    Some(format!(
        "import jax\nimport numpy as np\n\ndevice = jax.devices()[0]\nwith open({}, encoding=\"utf-8\") as file:\n    \
         program = device.client.compile_and_load(file.read(), [device])\n{}with jax.enable_x64():\n    \
         results = program.execute([jax.device_put(array, device) for array in inputs.values()])\n    \
         outputs = dict(zip([{}], map(np.asarray, results)))\n{}",
        Language::Python.literal(&usage.file),
        usage.python_inputs()?,
        Language::Python.names(&usage.outputs),
        usage.python_outputs(),
    ))
}
