//! The tests and the lints.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{NATIVE_CRATES, build_native, cargo, python, run, setup, side_by_side, site};

/// Tells the tests that `set_up` has been done. Otherwise one that needs the page asks for it.
const IS_SET_UP: &str = "TENSORLATHE_IS_SET_UP";

/// Builds the example of a format in, for its test.
const TOY_FORMAT: &str = "--features=tensorlathe-core/toy";

/// Installs the tests' tools, and gives their Python.
fn fetch() -> Result<PathBuf> {
    setup::browser_and_adapter()?;
    setup::node_packages(".")?;
    // The tests run the code for JavaScript in the runtimes that the benchmark has.
    setup::node_packages("tests/bench")?;
    setup::mediapipe()?;
    setup::pytorch()?;
    setup::python()
}

/// Installs and builds all that the tests need, and gives their Python. Packages are fetched while crates compile.
pub fn set_up() -> Result<PathBuf> {
    let fetch_all = || {
        let interpreter = fetch()?;
        run(&mut python(&interpreter, "harness.fetch"))?;
        run(&mut python(&interpreter, "pytorch.exported")).map(|()| interpreter)
    };
    let native = || build_native("dev").and_then(|()| run(rust_tests().arg("--no-run")));
    let (interpreter, (site, ())) = side_by_side(fetch_all, || side_by_side(site::build, native))?;
    // The command and the Python module embed the site, which is only now there.
    side_by_side(|| site::pack(&site), || build_native("dev"))?;
    Ok(interpreter)
}

fn rust_tests() -> Command {
    let mut command = cargo("test --locked");
    command.args(NATIVE_CRATES).arg(TOY_FORMAT);
    command
}

fn in_two_processes(interpreter: &Path) -> Command {
    let mut command = python(interpreter, "pytest --numprocesses=2 --dist=worksteal");
    command.env(IS_SET_UP, "1");
    // glibc would give the frameworks' memory back after each model, and then fault it in again.
    command.env("MALLOC_TRIM_THRESHOLD_", "1073741824").env("MALLOC_MMAP_THRESHOLD_", "33554432");
    command
}

pub fn test(args: &[String]) -> Result<()> {
    match args {
        [] => {
            let interpreter = set_up()?;
            // The Rust tests' output is held back, so that it does not mix with the others'.
            let rust = || {
                let output = rust_tests().output()?;
                eprint!("{}", String::from_utf8_lossy(&output.stderr));
                print!("{}", String::from_utf8_lossy(&output.stdout));
                ensure!(output.status.success(), "the Rust tests failed");
                Ok(())
            };
            side_by_side(rust, || run(&mut in_two_processes(&interpreter))).map(drop)
        }
        // The table's GPU column for ONNX comes from a slow suite.
        [flag] if flag == "--op-table" => {
            let files = std::fs::read_dir("tests")?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
            let is_suite =
                |file: &&PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("test_"));
            let mut suites: Vec<_> = files.iter().filter(is_suite).collect();
            suites.sort();
            run(in_two_processes(&set_up()?).arg(flag).args(suites).arg("tests/slow/test_onnx_operators_on_gpu.py"))
        }
        _ => {
            let (interpreter, ()) = side_by_side(fetch, || build_native("dev"))?;
            run(python(&interpreter, "pytest").args(args))
        }
    }
}

pub fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    let deny_warnings = ["--", "-D", "warnings"];
    let native = || {
        let all_targets = "clippy --locked --workspace --exclude tensorlathe-web --all-targets";
        run(cargo(all_targets).arg(TOY_FORMAT).args(deny_warnings))?;
        // A program may want only some of the formats.
        run(cargo("clippy --locked --package tensorlathe-core --no-default-features --features onnx")
            .args(deny_warnings))
    };
    let the_rest = || {
        // This also lints each crate of ours that the page uses, as it is built for the browser.
        run(setup::wasm_cargo("clippy", Path::new("target"))?.arg("--package=tensorlathe-web").args(deny_warnings))?;
        let interpreter = setup::python()?;
        for tool in ["ruff check", "ruff format --check", "mypy"] {
            run(&mut python(&interpreter, tool))?;
        }
        site::build()?;
        setup::node_packages(".")?;
        run(Command::new(which::which("npm")?).args(["run", "--silent", "lint"]))
    };
    side_by_side(native, the_rest).map(drop)
}
