//! The benchmarks, each of which is a module of `tests/bench`.

use anyhow::Result;

use crate::{build_native, python, run, setup, side_by_side, site};

const NAMES: [&str; 9] =
    ["accuracy", "converters", "huge", "native", "opening", "python", "scaling", "shapes", "viewers"];

/// Arguments that name no other benchmark are for that of inference.
pub fn run_named(args: &[String]) -> Result<()> {
    let name = args.first().map(String::as_str).filter(|name| NAMES.contains(name));
    let fetch = || {
        setup::browser_and_adapter()?;
        if name.is_none() {
            setup::node_packages("tests/bench")?;
        }
        setup::python()
    };
    let compile = || site::build().and_then(|_| build_native("release"));
    let (interpreter, ()) = side_by_side(fetch, compile)?;
    let mut benchmark = python(&interpreter, &format!("bench.{}", name.unwrap_or("inference")));
    benchmark.args(&args[usize::from(name.is_some())..]);
    benchmark.env("TENSORLATHE_BINARY", std::path::absolute("target/release/tensorlathe")?);
    // A peer's converter needs it.
    if matches!(name, None | Some("converters")) {
        benchmark.env("TENSORLATHE_PYTHON_3_12", setup::base_python("3.12")?);
    }
    run(&mut benchmark)
}
