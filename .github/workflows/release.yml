# A tag such as v0.1.0 makes a draft release, with an archive for each platform and their checksums.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      NAME: sandpost-${{ github.ref_name }}-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # A binary needs the C library that it was linked against, or a newer one. This image has glibc 2.35.
      - if: runner.os == 'Linux'
        run: >
          docker run --rm --volume "$PWD:/source" --volume "$(rustc --print sysroot):/rust:ro" --workdir /source
          --env RUSTC=/rust/bin/rustc buildpack-deps:jammy
          /rust/bin/cargo build --release --locked --package sandpost
      - if: runner.os == 'macOS'
        run: cargo build --release --locked --package sandpost
      - name: Check that the binary runs and has the tag's version
        run: test "$(target/release/sandpost --version)" = "sandpost ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          mkdir "$NAME"
          cp target/release/sandpost README.md LICENSE-* "$NAME"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: "*.tar.gz"

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
