//! Builds the site: a folder for any static host.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use wasm_bindgen_cli_support::Bindgen;

use crate::split::Threads;
use crate::{run, scripts, setup, split};

/// Builds the site into `dist/`.
pub fn build() -> Result<PathBuf> {
    let site = PathBuf::from("dist");
    build_into(&site, Path::new("target"))?;
    Ok(site)
}

/// A site that would be the same is left untouched, so that what embeds it need not be built again.
pub fn build_into(site: &Path, target_dir: &Path) -> Result<()> {
    run(setup::wasm_cargo("build", target_dir)?.args(["--package", "tensorlathe-web"]))?;
    let staged = target_dir.join("web/site");
    emptied(&staged)?;
    copy(&bound_modules(&target_dir.join("web"))?, &staged.join("wasm"))?;
    copy(Path::new("static"), &staged)?;
    copy(Path::new("web/js"), &staged)?;
    fs::copy("index.html", staged.join("index.html"))?;
    scripts::join(&staged)?;
    list_for_offline(&staged)?;
    if !site.exists() || contents(site)? != contents(&staged)? {
        emptied(site)?;
        // The command's build takes a site that has its page for whole.
        let page = fs::read(staged.join("index.html"))?;
        fs::remove_file(staged.join("index.html"))?;
        copy(&staged, site)?;
        fs::write(site.join("index.html"), page)?;
    }
    Ok(())
}

/// The folder of the wasm modules and their JavaScript. They are made again only if they or this program have changed.
fn bound_modules(build_dir: &Path) -> Result<PathBuf> {
    let folder = build_dir.join("bound");
    let stamp = build_dir.join("bound.stamp");
    let compiled = |module: &str| build_dir.join(format!("{}/web/{module}.wasm", setup::WASM));
    let sources = [compiled("ui"), compiled("engine"), std::env::current_exe()?];
    let times = sources.iter().map(|source| source.metadata()?.modified()).collect::<std::io::Result<Vec<_>>>()?;
    let keeps_names = std::env::var_os(split::KEEPS_NAMES);
    setup::unless_stamped(&stamp, format!("{times:?} {keeps_names:?}").as_bytes(), || {
        emptied(&folder)?;
        let programs = [("ui", split::UI_PARTS, Threads::One), ("engine", split::ENGINE_PARTS, Threads::Several)];
        for (module, parts, threading) in programs {
            Bindgen::new()
                .input_path(compiled(module))
                .web(true)?
                .typescript(true)
                .omit_default_module_path(true)
                .demangle(false)
                .generate(&folder)?;
            split::split(module, parts, threading, &compiled(module), &folder)?;
        }
        Ok(())
    })?;
    Ok(folder)
}

/// Each file's path within the folder, and its bytes.
fn contents(folder: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = vec![];
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let path = entry?.into_path();
        if path.is_file() {
            files.push((path.strip_prefix(folder)?.to_string_lossy().replace('\\', "/"), fs::read(&path)?));
        }
    }
    Ok(files)
}

fn emptied(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir_all(folder)?)
}

/// Tells the service worker which files the page needs, and which version of them this is.
fn list_for_offline(site: &Path) -> Result<()> {
    let mut names = vec![];
    let mut hasher = DefaultHasher::new();
    for (name, bytes) in contents(site)? {
        if !name.ends_with(".ts") && !name.starts_with("node") && name != "offline.js" {
            hasher.write(&bytes);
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
    let package = Path::new("target/npm");
    let npm = which::which("npm")?;
    emptied(package)?;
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
