//! The page's files, if the build has put them in.

const EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/site.rs"));
const NO_SITE: &str = "this build has no page in it. Use a release build, with Rust's wasm32-unknown-unknown target \
                       installed; or run `cargo xtask build` in a checkout, or `npm install tensorlathe`, and give \
                       dist/ or that package's folder as --site";

/// Each with its path in the site.
pub fn files() -> tensorlathe_core::Result<&'static [(&'static str, &'static [u8])]> {
    if EMBEDDED.is_empty() { Err(tensorlathe_core::Error::unsupported(NO_SITE)) } else { Ok(EMBEDDED) }
}
