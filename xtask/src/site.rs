//! Builds the site: a folder for any static host.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use wasm_bindgen_cli_support::Bindgen;

use crate::{order, relaxed, run, setup};

pub fn build() -> Result<PathBuf> {
    run(setup::wasm_cargo("build")?.args(["--profile", "web", "--package", "tensorlathe-web"]))?;
    let site = PathBuf::from("dist");
    if site.exists() {
        fs::remove_dir_all(&site)?;
    }
    for module in ["ui", "engine"] {
        let wasm = format!("target/web/wasm32-unknown-unknown/web/{module}.wasm");
        Bindgen::new()
            .input_path(wasm)
            .web(true)?
            .typescript(true)
            .omit_default_module_path(false)
            .remove_name_section(true)
            .generate(site.join("wasm"))?;
        order::rewrite(&site.join(format!("wasm/{module}_bg.wasm")))?;
    }
    relaxed::write(&site.join("wasm/engine_bg.wasm"), &site.join("wasm/engine_relaxed.wasm"))?;
    order::rewrite(&site.join("wasm/engine_relaxed.wasm"))?;
    copy(Path::new("static"), &site)?;
    copy(Path::new("web/js"), &site)?;
    fs::copy("index.html", site.join("index.html"))?;
    list_for_offline(&site)?;
    Ok(site)
}

/// Tells the service worker which files the page needs, and which version of them this is.
fn list_for_offline(site: &Path) -> Result<()> {
    let (mut names, mut hasher) = (vec![], DefaultHasher::new());
    for entry in walkdir::WalkDir::new(site).sort_by_file_name() {
        let path = entry?.into_path();
        let name = path.strip_prefix(site)?.to_string_lossy().replace('\\', "/");
        if path.is_file() && !name.ends_with(".ts") && !name.starts_with("node") && name != "offline.js" {
            hasher.write(&fs::read(&path)?);
            names.push(name);
        }
    }
    let script = fs::read_to_string(site.join("offline.js"))?.replace(r#"[""]"#, &format!("{names:?}"));
    Ok(fs::write(
        site.join("offline.js"),
        script.replace(r#"VERSION = """#, &format!(r#"VERSION = "{:x}""#, hasher.finish())),
    )?)
}

/// Packs the built site and its types for npm, into `target/`.
pub fn pack(site: &Path) -> Result<()> {
    let (package, npm) = (Path::new("target/npm"), which::which("npm")?);
    if package.exists() {
        fs::remove_dir_all(package)?;
    }
    copy(site, package)?;
    for (from, to) in [("web/package.json", "package.json"), ("docs/embedding.md", "README.md"), ("LICENSE", "LICENSE")]
    {
        fs::copy(from, package.join(to))?;
    }
    let types = "exec -- tsc --noEmit false --declaration --emitDeclarationOnly --outDir target/npm";
    run(Command::new(&npm).args(types.split(' ')))?;
    run(Command::new(npm).args(["pack", "--silent", "--pack-destination", ".."]).current_dir(package))
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()))?;
        } else if entry.path().extension().is_none_or(|extension| extension != "py") {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
