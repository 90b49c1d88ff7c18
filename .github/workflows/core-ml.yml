# Has Core ML itself predict with the packages that the tests write. The tests need Linux, and Core ML needs macOS.
name: core-ml
on:
  push:
    branches: [main]
    paths: ["core/formats/coreml/**", "tests/macos/**", ".github/workflows/core-ml.yml"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  write:
    runs-on: ubuntu-latest
    env:
      TENSORLATHE_KEEP_PACKAGES: ${{ github.workspace }}/target/packages
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup update stable
      - run: cargo xtask test tests/test_coreml_writing.py tests/pytorch/test_coreml_reading.py tests/slow/test_coreml_sweeps.py
      - uses: actions/upload-artifact@v7
        with:
          name: packages
          path: target/packages

  predict:
    needs: write
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v7
        with:
          name: packages
          path: packages
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install coremltools==9.0 pillow
      - run: python tests/macos/predict.py packages
