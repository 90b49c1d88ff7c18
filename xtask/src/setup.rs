//! Installs what a task needs, unless it is there.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use which::which;

use crate::run;

const WASM: &str = "wasm32-unknown-unknown";
/// The Rust that micromamba installs. conda-forge has a wasm standard library for this version.
const CONDA_RUST: &str = "1.96.0";

/// Where toolchains, the Python environment and downloaded models are kept.
fn cache() -> Result<PathBuf> {
    let default = || Some(std::env::home_dir()?.join(".cache/tensorlathe"));
    std::env::var_os("TENSORLATHE_CACHE")
        .map(PathBuf::from)
        .or_else(default)
        .context("set TENSORLATHE_CACHE to a folder")
}

fn has_wasm_target() -> bool {
    let output = Command::new("rustc").args(["--print", "target-libdir", "--target", WASM]).output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

/// A cargo command that builds for the browser.
pub fn wasm_cargo(subcommand: &str) -> Result<Command> {
    let prefix = cache()?.join(format!("rust-{CONDA_RUST}"));
    let has_conda_rust = prefix.join("lib/rustlib").join(WASM).is_dir();
    let mut command = Command::new("cargo");
    if !has_wasm_target() && (has_conda_rust || run(Command::new("rustup").args(["target", "add", WASM])).is_err()) {
        if !has_conda_rust {
            let Ok(micromamba) = which("micromamba") else {
                bail!("Rust's wasm target is missing: run `rustup target add {WASM}`")
            };
            let packages = [format!("rust={CONDA_RUST}"), format!("rust-std-{WASM}={CONDA_RUST}")];
            run(Command::new(micromamba)
                .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
                .arg(&prefix)
                .args(packages))?;
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        // Cargo would prefer the clippy in its home, which belongs to the other toolchain.
        command = Command::new(prefix.join(if subcommand == "clippy" { "bin/cargo-clippy" } else { "bin/cargo" }));
        command
            .env("PATH", std::env::join_paths([prefix.join("bin")].into_iter().chain(std::env::split_paths(&path)))?);
        command.env_remove("CARGO").env_remove("RUSTUP_TOOLCHAIN").env_remove("LD_LIBRARY_PATH");
    }
    command.args([subcommand, "--locked", "--target", WASM, "--target-dir", "target/web"]);
    Ok(command)
}

/// The Python of an environment that has the reference runtimes and the test tools.
pub fn python() -> Result<PathBuf> {
    let (folder, requirements) = (cache()?.join("venv"), "tests/requirements.txt");
    let interpreter = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    let (stamp, wanted) = (folder.join("requirements.txt"), std::fs::read(requirements)?);
    if !interpreter.exists() || std::fs::read(&stamp).ok().as_ref() != Some(&wanted) {
        let system = which("python3.11").or(which("python3")).context("the tests need Python 3.11")?;
        run(Command::new(system).args(["-m", "venv"]).arg(&folder))?;
        run(Command::new(&interpreter).args(["-m", "pip", "install", "--quiet", "uv"]))?;
        run(Command::new(&interpreter).args([
            "-m",
            "uv",
            "pip",
            "install",
            "--quiet",
            "--compile-bytecode",
            "--requirement",
            requirements,
        ]))?;
        std::fs::write(stamp, wanted)?;
    }
    Ok(interpreter)
}

pub fn node_packages(folder: &str) -> Result<()> {
    run(Command::new(which("npm").context("this task needs Node.js and npm")?)
        .args(["ci", "--silent"])
        .current_dir(folder))
}

/// Chromium, Firefox, and a Vulkan driver that needs no GPU. Where there is no `apt-get`, the user provides them.
pub fn browser_and_adapter() -> Result<()> {
    let has_browser = std::env::var_os("CHROMIUM").is_some()
        || ["chromium", "chromium-browser", "google-chrome"].iter().any(|name| which(name).is_ok());
    if which("apt-get").is_err() {
        anyhow::ensure!(has_browser, "the tests need Chromium: put it on PATH, or name it in CHROMIUM");
        return Ok(());
    }
    let is_installed = |package: &str| {
        let status = Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", package]).output();
        status.is_ok_and(|output| output.stdout == b"installed")
    };
    let mut missing: Vec<&str> =
        ["mesa-vulkan-drivers", "libvulkan1"].into_iter().filter(|package| !is_installed(package)).collect();
    missing.extend(which("firefox").or(which("firefox-esr")).is_err().then_some("firefox-esr"));
    missing.extend((!has_browser).then_some("chromium"));
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing {}", missing.join(", "));
    let is_root = Command::new("id").arg("-u").output()?.stdout.trim_ascii() == b"0";
    let apt = || {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command
    };
    run(apt().arg("update"))?;
    run(apt().args(["install", "--yes", "--no-install-recommends"]).args(missing))
}
