//! Matmuls, convolutions and gathers with packed weights, on random shapes, against their plain formulas.

mod convolutions;
mod encoded;
mod steps;

/// The other tests use the processor's widest vectors. This runs them again with each narrower form.
#[cfg(target_arch = "x86_64")]
#[test]
fn narrower_vectors() {
    for form in ["avx2", "portable"] {
        let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
        let done = tests.args(["--skip", "narrower_vectors"]).env("TENSORLATHE_SIMD", form).output().unwrap();
        assert!(done.status.success(), "with {form}: {}", String::from_utf8_lossy(&done.stdout));
    }
}
