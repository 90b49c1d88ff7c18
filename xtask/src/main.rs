//! `cargo xtask`: each task does its own set-up.

mod order;
mod relaxed;
mod server;
mod setup;
mod site;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail, ensure};

const USAGE: &str = "usage: cargo xtask TASK
  serve [PORT]       build the page and serve it on 127.0.0.1
  build              build the page into dist/
  package            build the page, and pack it for npm into target/
  test [PYTEST ARGS] run the tests; with arguments, only the Python ones that they pick
  lint               run the formatters' checks, the linters and the type checkers
  bench              time four models in a browser, beside ONNX Runtime Web and LiteRT.js
  bench page         serve that benchmark, for a browser of your own
  bench accuracy     quantize models, beside TFLiteConverter and ONNX Runtime
  bench shapes       count inferred shapes, beside ONNX, ONNX Runtime and TensorFlow
  bench opening      time reading and shape inference in a browser
  bench native       time the command's CPU kernels, beside ONNX Runtime
  bench scaling      time loops, transforms and joins at ten times the length, in each runtime
  bench huge         open a 5 GB model and convert a 3 GB one in a browser
  bench viewers      time opening and drawing models, beside Netron
  bench converters   convert models, beside TFLiteConverter, tf2onnx, onnx2tf and onnxslim";

fn main() -> ExitCode {
    run_task().map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run_task() -> Result<()> {
    std::env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))?;
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("serve", port)) => server::serve(&site::build()?, port.first().map_or(Ok(8080), |port| port.parse())?),
        Some(("build", [])) => site::build().map(drop),
        Some(("package", [])) => setup::node_packages(".").and_then(|()| site::pack(&site::build()?)),
        Some(("test", args)) => test(args),
        Some(("lint", [])) => lint(),
        Some(("bench", [name]))
            if ["shapes", "opening", "converters", "viewers", "native", "accuracy", "huge", "scaling"]
                .contains(&name.as_str()) =>
        {
            run(&mut python(&prepare()?, &format!("bench.{name}")))
        }
        Some(("bench", args)) => bench(args),
        _ => bail!(USAGE),
    }
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} {:?} failed", command.get_program(), command.get_args().collect::<Vec<_>>());
    Ok(())
}

fn cargo(args: &str) -> Command {
    let mut command = Command::new("cargo");
    command.args(args.split(' '));
    command
}

/// Sets up what the tests and benchmarks drive, and gives the Python that drives it.
fn prepare() -> Result<PathBuf> {
    setup::browser_and_adapter()?;
    site::build()?;
    run(&mut cargo("build --locked --profile checked"))?;
    setup::python()
}

fn python(interpreter: &Path, module: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.env_remove("PYTHONDONTWRITEBYTECODE").env("PYTHONPATH", "tests").arg("-m").args(module.split(' '));
    command
}

/// Optimising `core` once more for its own tests would take far longer than they do without.
fn rust_tests() -> Command {
    cargo("test --locked --profile checked --config profile.checked.package.tensorlathe-core.opt-level=0")
}

fn test(args: &[String]) -> Result<()> {
    let interpreter = prepare()?;
    setup::node_packages(".")?;
    site::pack(Path::new("dist"))?;
    let in_parallel = || python(&interpreter, "pytest --numprocesses=2 --dist=worksteal");
    match args {
        // The Rust tests keep only one core busy, so the Python ones run beside them.
        [] => std::thread::scope(|scope| {
            let rust = scope.spawn(|| rust_tests().output());
            let python = run(&mut in_parallel());
            let rust = rust.join().map_err(|_| anyhow!("the Rust tests could not be waited for"))??;
            eprint!("{}", String::from_utf8_lossy(&rust.stderr));
            print!("{}", String::from_utf8_lossy(&rust.stdout));
            ensure!(rust.status.success(), "the Rust tests failed");
            python
        }),
        // The table's GPU column for ONNX comes from a slow suite.
        [flag] if flag == "--op-table" => {
            let files = std::fs::read_dir("tests")?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
            let is_suite =
                |file: &&PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("test_"));
            let mut suites: Vec<_> = files.iter().filter(is_suite).collect();
            suites.sort();
            run(in_parallel().arg(flag).args(suites).arg("tests/slow/test_onnx_operators_on_gpu.py"))
        }
        _ => run(python(&interpreter, "pytest").args(args)),
    }
}

fn bench(args: &[String]) -> Result<()> {
    setup::node_packages("tests/bench")?;
    run(python(&prepare()?, "bench.inference").args(args))
}

fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --locked --workspace --exclude tensorlathe-web --all-targets -- -D warnings"))?;
    let packages = ["base", "core", "gpu", "web"].map(|name| format!("--package=tensorlathe-{name}"));
    run(setup::wasm_cargo("clippy")?.args(packages).args(["--", "-D", "warnings"]))?;
    let interpreter = setup::python()?;
    ["ruff check", "ruff format --check", "mypy"]
        .into_iter()
        .try_for_each(|tool| run(&mut python(&interpreter, tool)))?;
    site::build()?;
    setup::node_packages(".")?;
    run(Command::new(which::which("npm")?).args(["run", "--silent", "lint"]))
}
