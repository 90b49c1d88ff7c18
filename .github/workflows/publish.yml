# Publishes the site to GitHub Pages, and keeps the npm package and the command that has the site in it.
name: publish
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
  pages: write
  id-token: write
concurrency: publish
jobs:
  publish:
    runs-on: ubuntu-latest
    environment: github-pages
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - run: cargo xtask package
      - run: cargo build --locked --release --package tensorlathe
      - uses: actions/upload-artifact@v7
        with:
          name: packages
          path: |
            target/tensorlathe-*.tgz
            target/release/tensorlathe
      - uses: actions/upload-pages-artifact@v5
        with:
          path: dist
      - uses: actions/deploy-pages@v5
