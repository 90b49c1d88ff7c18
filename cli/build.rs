//! Embeds the site in a release build, if it has been built.

use std::path::Path;

fn main() -> std::io::Result<()> {
    let site = Path::new(env!("CARGO_MANIFEST_DIR")).join("../dist");
    let mut entries = String::new();
    let is_release = std::env::var("PROFILE").is_ok_and(|own| own == "release");
    if is_release {
        println!("cargo::rerun-if-changed=../dist");
    }
    if is_release && site.join("tensorlathe.js").is_file() {
        for entry in walkdir::WalkDir::new(&site).sort_by_file_name() {
            let path = entry?.into_path();
            if let (true, Ok(name)) = (path.is_file(), path.strip_prefix(&site)) {
                entries += &format!("({:?}, include_bytes!({path:?})),", name.to_string_lossy().replace('\\', "/"));
            }
        }
    }
    std::fs::write(Path::new(&std::env::var("OUT_DIR").unwrap_or_default()).join("site.rs"), format!("&[{entries}]"))
}
