//! Installs what a task needs, unless it is there.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use which::which;

use crate::run;

pub const WASM: &str = "wasm32-unknown-unknown";
/// The Rust that micromamba installs. conda-forge has a wasm standard library for this version.
const CONDA_RUST: &str = "1.96.0";

/// Where toolchains, the Python environment and downloaded models are kept.
fn cache() -> Result<PathBuf> {
    if let Some(folder) = std::env::var_os("TENSORLATHE_CACHE") {
        return Ok(PathBuf::from(folder));
    }
    let home = std::env::home_dir().context("set TENSORLATHE_CACHE to a folder")?;
    Ok(home.join(".cache/tensorlathe"))
}

/// Does `work`, unless it was last completed for the same `key`. The file `stamp` records that key.
pub fn unless_stamped(stamp: &Path, key: &[u8], work: impl FnOnce() -> Result<()>) -> Result<()> {
    if std::fs::read(stamp).is_ok_and(|stamped| stamped == key) {
        return Ok(());
    }
    std::fs::remove_file(stamp).ok();
    work()?;
    Ok(std::fs::write(stamp, key)?)
}

fn rustc_has_wasm_target() -> bool {
    let output = Command::new("rustc").args(["--print", "target-libdir", "--target", WASM]).output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

/// The folder of the toolchain that micromamba installs where rustup cannot add the wasm target.
fn conda_rust() -> Result<PathBuf> {
    Ok(cache()?.join(format!("rust-{CONDA_RUST}")))
}

pub fn has_wasm_target() -> bool {
    rustc_has_wasm_target() || conda_rust().is_ok_and(|prefix| prefix.join("lib/rustlib").join(WASM).is_dir())
}

/// Makes a conda environment at `prefix`.
fn install_from_conda_forge(prefix: &Path, packages: &[String]) -> Result<()> {
    let mut micromamba = Command::new(which("micromamba")?);
    micromamba.args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"]).arg(prefix).args(packages);
    run(&mut micromamba)
}

/// A cargo command that builds for the browser. Checks use the site's profile too, and so share its build scripts.
pub fn wasm_cargo(subcommand: &str, target_dir: &Path) -> Result<Command> {
    let conda_prefix = conda_rust()?;
    if !has_wasm_target() {
        install_wasm_target(&conda_prefix)?;
    }
    let mut command =
        if rustc_has_wasm_target() { Command::new("cargo") } else { conda_cargo(&conda_prefix, subcommand)? };
    command.args([subcommand, "--locked", "--profile", "web", "--target", WASM]);
    command.arg("--target-dir").arg(target_dir.join("web"));
    Ok(command)
}

/// Asks rustup for the target. If that fails, it installs a whole toolchain at `conda_prefix`.
fn install_wasm_target(conda_prefix: &Path) -> Result<()> {
    if run(Command::new("rustup").args(["target", "add", WASM])).is_ok() {
        return Ok(());
    }
    let packages = [format!("rust={CONDA_RUST}"), format!("rust-std-{WASM}={CONDA_RUST}")];
    install_from_conda_forge(conda_prefix, &packages)
        .with_context(|| format!("Rust's wasm target is missing: run `rustup target add {WASM}`"))
}

/// The cargo of the toolchain at `prefix`, without the settings of the toolchain that runs this task.
fn conda_cargo(prefix: &Path, subcommand: &str) -> Result<Command> {
    // Cargo would prefer the clippy in its home, which belongs to the other toolchain.
    let program = if subcommand == "clippy" { "bin/cargo-clippy" } else { "bin/cargo" };
    let mut search_path = vec![prefix.join("bin")];
    search_path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));

    let mut command = Command::new(prefix.join(program));
    command.env("PATH", std::env::join_paths(search_path)?);
    command.env_remove("CARGO").env_remove("RUSTUP_TOOLCHAIN").env_remove("LD_LIBRARY_PATH");
    Ok(command)
}

/// Runs an interpreter to learn its version. Its name is not enough: pyenv has a stand-in on the path for each of its
/// versions, which fails unless that version is chosen.
fn is_python_version(interpreter: &Path, version: &str) -> bool {
    let output = Command::new(interpreter).arg("--version").output();
    output.is_ok_and(|output| output.stdout.starts_with(format!("Python {version}.").as_bytes()))
}

/// A Python of this version: the machine's, or else one from conda-forge.
pub fn base_python(version: &str) -> Result<PathBuf> {
    let name = format!("python{version}");
    let prefix = cache()?.join(&name);
    let cached = prefix.join(if cfg!(windows) { "python.exe" } else { "bin/python" });
    let on_the_path = [name.as_str(), "python3", "python"].into_iter().filter_map(|name| which(name).ok());
    for interpreter in on_the_path.chain([cached.clone()]) {
        if is_python_version(&interpreter, version) {
            return Ok(interpreter);
        }
    }
    install_from_conda_forge(&prefix, &[format!("python={version}")])
        .with_context(|| format!("this task needs Python {version}: put {name} or micromamba on the path"))?;
    Ok(cached)
}

/// The Python of an environment that has the reference runtimes and the test tools.
pub fn python() -> Result<PathBuf> {
    environment("venv", "tests/requirements.txt")
}

/// Installs the environment in which the tests have PyTorch export their models.
pub fn pytorch() -> Result<()> {
    environment("torch-venv", "tests/pytorch/requirements.txt").map(drop)
}

/// Installs the environment in which MediaPipe loads the tests' models, and the libraries that it links to.
pub fn mediapipe() -> Result<()> {
    let mut missing = vec!["libegl1", "libgles2", "libgl1"];
    missing.retain(|package| which("apt-get").is_ok() && !has_debian_package(package));
    if !missing.is_empty() {
        install_debian_packages(&missing)?;
    }
    environment("mediapipe-venv", "tests/mediapipe_judge/requirements.txt").map(drop)
}

/// The Python of the virtual environment `name`, which has the packages that the file `requirements` lists.
fn environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let folder = cache()?.join(name);
    let interpreter = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    unless_stamped(&folder.join("requirements.txt"), &std::fs::read(requirements)?, || {
        run(Command::new(base_python("3.11")?).args(["-m", "venv"]).arg(&folder))?;
        run(Command::new(&interpreter).args(["-m", "pip", "install", "--quiet", "uv"]))?;
        run(Command::new(&interpreter).args(["-m", "uv", "pip", "install", "--quiet", "--requirement", requirements]))
    })?;
    Ok(interpreter)
}

/// Installs the npm packages of `folder`, unless its lock file is as it was the last time.
pub fn node_packages(folder: &str) -> Result<()> {
    let folder = Path::new(folder);
    let lock_file = std::fs::read(folder.join("package-lock.json"))?;
    unless_stamped(&folder.join("node_modules/.installed"), &lock_file, || {
        let npm = which("npm").context("this task needs Node.js and npm")?;
        run(Command::new(npm).args(["ci", "--silent"]).current_dir(folder))
    })
}

/// Installs Chromium, Firefox and a Vulkan driver that needs no GPU. Without `apt-get`, the user provides them.
pub fn browser_and_adapter() -> Result<()> {
    let has_chromium = std::env::var_os("CHROMIUM").is_some()
        || ["chromium", "chromium-browser", "google-chrome"].iter().any(|name| which(name).is_ok());
    if which("apt-get").is_err() {
        anyhow::ensure!(has_chromium, "the tests need Chromium: put it on PATH, or name it in CHROMIUM");
        return Ok(());
    }
    let mut missing = vec!["mesa-vulkan-drivers", "libvulkan1"];
    missing.retain(|package| !has_debian_package(package));
    if which("firefox").is_err() && which("firefox-esr").is_err() {
        missing.push("firefox-esr");
    }
    if !has_chromium {
        missing.push("chromium");
    }
    if missing.is_empty() { Ok(()) } else { install_debian_packages(&missing) }
}

fn has_debian_package(package: &str) -> bool {
    let status = Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", package]).output();
    status.is_ok_and(|output| output.stdout == b"installed")
}

fn install_debian_packages(packages: &[&str]) -> Result<()> {
    eprintln!("installing {}", packages.join(", "));
    let is_root = Command::new("id").arg("-u").output()?.stdout.trim_ascii() == b"0";
    let apt = || {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command
    };
    run(apt().arg("update"))?;
    run(apt().args(["install", "--yes", "--no-install-recommends"]).args(packages))
}
