//! The page's files, if the build has put them in.

use tensorlathe_core::{Error, Result};

/// `build.rs` writes this list. It is empty in a build without the page.
const EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/site.rs"));
const NO_SITE: &str = "this build has no page in it. Use a release build, with Rust's wasm32-unknown-unknown target \
                       installed; or run `cargo xtask build` in a checkout, or `npm install tensorlathe`, and give \
                       dist/ or that package's folder as --site";

/// Each file's path in the site, and its bytes.
pub fn files() -> Result<&'static [(&'static str, &'static [u8])]> {
    if EMBEDDED.is_empty() { Err(Error::unsupported(NO_SITE)) } else { Ok(EMBEDDED) }
}
