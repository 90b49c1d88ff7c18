"""The benchmarks that `cargo xtask bench` runs. Most compare Tensorlathe with other tools, which are called peers."""
