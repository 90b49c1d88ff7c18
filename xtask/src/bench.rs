//! The benchmarks, each of which is a module of `tests/bench`.

use anyhow::Result;

use crate::{build_native, python, run, setup, side_by_side, site};

/// The benchmark that runs if none is named.
const INFERENCE: &str = "inference";
const OTHER_BENCHMARKS: &[&str] = &[
    "accuracy",
    "attention",
    "converters",
    "coreml",
    "divergence",
    "encodings",
    "exports",
    "forests",
    "generation",
    "gguf",
    "huge",
    "int8_devices",
    "memory",
    "native",
    "opening",
    "profiles",
    "python",
    "pytorch",
    "scaling",
    "shapes",
    "viewers",
];

/// Runs the benchmark that the first argument names. If it names none, all arguments are for that of inference.
pub fn run_named(args: &[String]) -> Result<()> {
    let (name, benchmark_args) = match args.split_first() {
        Some((first, rest)) if OTHER_BENCHMARKS.contains(&first.as_str()) => (first.as_str(), rest),
        _ => (INFERENCE, args),
    };
    let install = || {
        setup::browser_and_adapter()?;
        if name == INFERENCE {
            setup::node_packages("tests/bench")?;
        }
        if name == "generation" {
            setup::node_packages("tests/bench/generation_peers")?;
        }
        if matches!(name, "coreml" | "gguf" | "pytorch") {
            setup::pytorch()?;
        }
        setup::python()
    };
    let compile = || site::build().and_then(|_| build_native("release"));
    let (interpreter, ()) = side_by_side(install, compile)?;

    let mut benchmark = python(&interpreter, &format!("bench.{name}"));
    benchmark.args(benchmark_args);
    benchmark.env("TENSORLATHE_BINARY", std::path::absolute("target/release/tensorlathe")?);
    // One of the converters that these use needs Python 3.12.
    if matches!(name, INFERENCE | "converters" | "native") {
        benchmark.env("TENSORLATHE_PYTHON_3_12", setup::base_python("3.12")?);
    }
    run(&mut benchmark)
}
