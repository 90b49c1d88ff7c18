//! Builds the site: a folder for any static host.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use wasm_bindgen_cli_support::Bindgen;

use crate::{relaxed, run, setup};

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
    }
    relaxed::write(&site.join("wasm/engine_bg.wasm"), &site.join("wasm/engine_relaxed.wasm"))?;
    copy(Path::new("static"), &site)?;
    copy(Path::new("web/js"), &site)?;
    fs::copy("index.html", site.join("index.html"))?;
    Ok(site)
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
