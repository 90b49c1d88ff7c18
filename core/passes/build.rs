//! Sets `cfg(checks_itself)` in the builds that tests use. Those verify the IR after each pass.

fn main() -> Result<(), std::env::VarError> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(checks_itself)");
    // The tests' profile turns debug assertions off, since the standard library's take long to compile and to run.
    if std::env::var("PROFILE")? == "debug" || std::env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        println!("cargo::rustc-cfg=checks_itself");
    }
    Ok(())
}
