# Builds the Python wheel and the command for each system, with the page in both, and tries each on a sample.
name: packages
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  site:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - run: cargo xtask package
      - uses: actions/upload-artifact@v7
        with:
          name: site
          path: dist
      - uses: actions/upload-artifact@v7
        with:
          name: npm
          path: target/tensorlathe-*.tgz

  native:
    needs: site
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux-x86_64, runner: ubuntu-22.04 }
          - { name: linux-aarch64, runner: ubuntu-22.04-arm }
          - { name: macos-arm64, runner: macos-latest }
          - { name: macos-x86_64, runner: macos-15-intel }
          - { name: windows-x86_64, runner: windows-latest }
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v7
        with:
          name: site
          path: dist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - run: rustup update stable
      - name: Build the command
        run: cargo build --locked --release --package tensorlathe --features requires-page
      - run: python -m pip install "maturin[zig]>=1.17,<2"
      # Zig links against an older glibc than the runner's, so that the wheel installs on older systems too.
      - name: Build the wheel
        run: python -m maturin build --release ${{ runner.os == 'Linux' && '--zig --compatibility manylinux_2_28' || '' }}
      - name: Try both
        run: |
          python -m pip install target/wheels/*.whl
          for command in target/release/tensorlathe tensorlathe; do
            "$command" convert static/samples/attention.onnx -o "$RUNNER_TEMP/result.tflite"
            "$command" verify static/samples/attention.onnx "$RUNNER_TEMP/result.tflite"
          done
          python tests/apps/use.py static/samples/denoiser.tflite "$RUNNER_TEMP"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.name }}
          if-no-files-found: error
          path: |
            target/wheels/*.whl
            target/release/tensorlathe
            target/release/tensorlathe.exe
