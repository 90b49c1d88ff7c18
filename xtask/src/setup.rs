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
    let default = || Some(std::env::home_dir()?.join(".cache/tensorlathe"));
    std::env::var_os("TENSORLATHE_CACHE")
        .map(PathBuf::from)
        .or_else(default)
        .context("set TENSORLATHE_CACHE to a folder")
}

/// Does `work` unless `stamp` says that it was last done, to its end, for the same `key`.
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

fn conda_rust() -> Result<PathBuf> {
    Ok(cache()?.join(format!("rust-{CONDA_RUST}")))
}

pub fn has_wasm_target() -> bool {
    rustc_has_wasm_target() || conda_rust().is_ok_and(|prefix| prefix.join("lib/rustlib").join(WASM).is_dir())
}

fn from_conda_forge(prefix: &Path, packages: &[String]) -> Result<()> {
    let mut micromamba = Command::new(which("micromamba")?);
    run(micromamba
        .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages))
}

/// A cargo command that builds for the browser. Checks use the site's profile too, and so share its build scripts.
pub fn wasm_cargo(subcommand: &str, target_dir: &Path) -> Result<Command> {
    let prefix = conda_rust()?;
    if !has_wasm_target() && run(Command::new("rustup").args(["target", "add", WASM])).is_err() {
        let packages = [format!("rust={CONDA_RUST}"), format!("rust-std-{WASM}={CONDA_RUST}")];
        from_conda_forge(&prefix, &packages)
            .with_context(|| format!("Rust's wasm target is missing: run `rustup target add {WASM}`"))?;
    }
    let mut command = Command::new("cargo");
    if !rustc_has_wasm_target() {
        let path = std::env::var_os("PATH").unwrap_or_default();
        // Cargo would prefer the clippy in its home, which belongs to the other toolchain.
        command = Command::new(prefix.join(if subcommand == "clippy" { "bin/cargo-clippy" } else { "bin/cargo" }));
        command
            .env("PATH", std::env::join_paths([prefix.join("bin")].into_iter().chain(std::env::split_paths(&path)))?);
        command.env_remove("CARGO").env_remove("RUSTUP_TOOLCHAIN").env_remove("LD_LIBRARY_PATH");
    }
    command.args([subcommand, "--locked", "--profile", "web", "--target", WASM]);
    command.arg("--target-dir").arg(target_dir.join("web"));
    Ok(command)
}

/// A Python of this version: the machine's, or else one from conda-forge.
pub fn base_python(version: &str) -> Result<PathBuf> {
    let name = format!("python{version}");
    // pyenv has a stand-in on the path for each of its versions, which fails unless that version is chosen.
    let is_it = |python: &PathBuf| {
        let printed = Command::new(python).arg("--version").output().map(|output| output.stdout);
        printed.is_ok_and(|printed| printed.starts_with(format!("Python {version}.").as_bytes()))
    };
    let prefix = cache()?.join(&name);
    let cached = prefix.join(if cfg!(windows) { "python.exe" } else { "bin/python" });
    let on_the_path = [name.as_str(), "python3", "python"].into_iter().filter_map(|name| which(name).ok());
    if let Some(found) = on_the_path.chain([cached.clone()]).find(is_it) {
        return Ok(found);
    }
    from_conda_forge(&prefix, &[format!("python={version}")])
        .with_context(|| format!("this task needs Python {version}: put {name} or micromamba on the path"))?;
    Ok(cached)
}

/// The Python of an environment that has the reference runtimes and the test tools.
pub fn python() -> Result<PathBuf> {
    let folder = cache()?.join("venv");
    let requirements = "tests/requirements.txt";
    let interpreter = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    unless_stamped(&folder.join("requirements.txt"), &std::fs::read(requirements)?, || {
        run(Command::new(base_python("3.11")?).args(["-m", "venv"]).arg(&folder))?;
        run(Command::new(&interpreter).args(["-m", "pip", "install", "--quiet", "uv"]))?;
        run(Command::new(&interpreter).args(["-m", "uv", "pip", "install", "--quiet", "--requirement", requirements]))
    })?;
    Ok(interpreter)
}

pub fn node_packages(folder: &str) -> Result<()> {
    let folder = Path::new(folder);
    unless_stamped(&folder.join("node_modules/.installed"), &std::fs::read(folder.join("package-lock.json"))?, || {
        let npm = which("npm").context("this task needs Node.js and npm")?;
        run(Command::new(npm).args(["ci", "--silent"]).current_dir(folder))
    })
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
