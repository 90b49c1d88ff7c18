//! Embeds the site: the one in `dist/`, or in a release build from a checkout, one that is built for it.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Cargo sets these for this build. They do not suit another, for the browser and perhaps with another toolchain.
const OUTER_SETTINGS: [&str; 7] = [
    "CARGO_BUILD_TARGET",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_TARGET_DIR",
    "RUSTC",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTDOC",
    "RUSTFLAGS",
];

fn main() -> Result<(), Box<dyn Error>> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let out_dir = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let is_required = cfg!(feature = "requires-page");
    let can_build = checkout.join("xtask/Cargo.toml").is_file();
    println!("cargo::rerun-if-changed=../dist");

    let mut site = checkout.join("dist");
    if !is_whole(&site) && can_build && (is_required || std::env::var("PROFILE")? == "release") {
        site = out_dir.join("site");
        if !build_site(&checkout, &out_dir, is_required)? {
            println!("cargo::warning=the page could not be built, so `tensorlathe serve` will need --site");
        }
    }
    if is_required && !is_whole(&site) {
        return Err("the page could not be built; the cause is above".into());
    }

    let entries = if is_whole(&site) { embedded_entries(&site)? } else { String::new() };
    std::fs::write(out_dir.join("site.rs"), format!("&[{entries}]"))?;
    Ok(())
}

/// Rust source with a pair of a path and its bytes for each file of the site. `src/site.rs` includes it.
fn embedded_entries(site: &Path) -> Result<String, Box<dyn Error>> {
    let mut entries = String::new();
    for entry in walkdir::WalkDir::new(site).sort_by_file_name() {
        let path = entry?.into_path();
        if path.is_file() {
            let name = path.strip_prefix(site)?.to_string_lossy().replace('\\', "/");
            entries += &format!("({name:?}, include_bytes!({path:?})),");
        }
    }
    Ok(entries)
}

/// The page is the last thing that a build of the site puts in place.
fn is_whole(site: &Path) -> bool {
    site.join("index.html").is_file()
}

/// Builds into `out_dir/site`, and says whether that worked. Rust's wasm target is installed only if `may_install`.
fn build_site(checkout: &Path, out_dir: &Path, may_install: bool) -> std::io::Result<bool> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(checkout).args(["run", "--locked", "--package", "xtask", "--target-dir"]);
    cargo.arg(out_dir.join("target")).args(["--", "site"]).arg(out_dir);
    if !may_install {
        cargo.arg("--no-install");
    }
    for name in OUTER_SETTINGS {
        cargo.env_remove(name);
    }
    // Cargo would take what the child prints for instructions from this script.
    Ok(cargo.stdout(Stdio::null()).status()?.success())
}
