//! `cargo xtask`: each task does its own set-up.

mod bench;
mod checks;
mod scripts;
mod server;
mod setup;
mod site;
mod split;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail, ensure};

const NATIVE_CRATES: [&str; 4] =
    ["--workspace", "--exclude=tensorlathe-web", "--exclude=tensorlathe-fuzz", "--exclude=xtask"];
const USAGE: &str = "usage: cargo xtask TASK
  serve [PORT]       build the page and serve it on 127.0.0.1
  build              build the page into dist/
  package            build the page, and pack it for npm into target/
  wheel              build the Python package, with the page in it, into target/wheels/
  setup              install and build all that the tests need
  test [PYTEST ARGS] run the tests; with arguments, only the Python ones that they pick
  lint               run the formatters' checks, the linters and the type checkers
  pictures           take the docs' pictures of the page again
  bench              time seven models in a browser, beside ONNX Runtime Web and LiteRT.js
  bench page         serve that benchmark, for a browser of your own
  bench accuracy     quantize models, beside TFLiteConverter and ONNX Runtime
  bench shapes       count inferred shapes, beside ONNX, ONNX Runtime and TensorFlow
  bench opening      time reading and shape inference in a browser
  bench native       time the command's CPU kernels, beside ONNX Runtime
  bench generation   time a language model, beside llama.cpp, wllama and transformers.js
  bench gguf         time a conversion to GGUF beside llama.cpp's script, and convert a 3 GB checkpoint
  bench divergence   quantize a language model, and measure what it loses beside llama-quantize
  bench memory       run a 4-bit model of 1 GB, and measure the memory beside ONNX Runtime's
  bench python       time a run from Python, beside the same run from Rust
  bench scaling      time loops, transforms and joins at ten times the length, in each runtime
  bench huge         open a 5 GB model and convert a 3 GB one in a browser
  bench viewers      time opening and drawing models, beside Netron
  bench converters   convert models, beside TFLiteConverter, tf2onnx, onnx2tf and onnxslim";

fn main() -> ExitCode {
    let Err(error) = run_task() else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run_task() -> Result<()> {
    std::env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))?;
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("serve", port)) => server::serve(&site::build()?, port.first().map_or(Ok(8080), |port| port.parse())?),
        Some(("build", [])) => site::build().map(drop),
        Some(("package", [])) => setup::node_packages(".").and_then(|()| site::pack(&site::build()?)),
        Some(("wheel", [])) => wheel(),
        Some(("setup", [])) => checks::set_up().map(drop),
        Some(("test", args)) => checks::test(args),
        Some(("lint", [])) => checks::lint(),
        Some(("pictures", [])) => run(&mut python(&checks::set_up()?, "doc_pictures")),
        Some(("bench", args)) => bench::run_named(args),
        // The command's build script asks for this.
        Some(("site", [folder, flags @ ..])) => {
            ensure!(setup::has_wasm_target() || flags != ["--no-install"], "Rust's wasm target is missing");
            site::build_into(&Path::new(folder).join("site"), &Path::new(folder).join("target"))
        }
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

fn python(interpreter: &Path, module: &str) -> Command {
    let mut command = Command::new(interpreter);
    let path = std::env::join_paths(["tests", "python"].map(|folder| std::path::absolute(folder).unwrap_or_default()));
    command.env_remove("PYTHONDONTWRITEBYTECODE").env("PYTHONPATH", path.unwrap_or_default());
    command.arg("-m").args(module.split(' '));
    command
}

/// Does two things at once, and waits for both.
fn side_by_side<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        Ok((first.join().map_err(|_| anyhow!("a task has panicked"))??, second?))
    })
}

/// Builds the command and the Python module in a profile, and puts the module in its package.
///
/// Every build names the same crates. Cargo would otherwise choose other features, and compile `core` again.
fn build_native(profile: &str) -> Result<()> {
    run(cargo("build --locked --profile").arg(profile).args(NATIVE_CRATES))?;
    let folder = Path::new("target").join(if profile == "dev" { "debug" } else { profile });
    let module = Path::new("python/tensorlathe").join(if cfg!(windows) { "_engine.pyd" } else { "_engine.abi3.so" });
    // A process that has the old one loaded would crash if it were overwritten.
    std::fs::remove_file(&module).ok();
    std::fs::copy(folder.join(format!("{DLL_PREFIX}_engine{DLL_SUFFIX}")), module)?;
    Ok(())
}

fn wheel() -> Result<()> {
    let (interpreter, _) = side_by_side(setup::python, site::build)?;
    run(&mut python(&interpreter, "maturin build --release"))
}
