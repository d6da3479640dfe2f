# Builds and tests every file of a release. Started by hand, it only keeps them with the run. For a
# tag such as v0.1.0, it also puts them in a draft release, which a person then publishes.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # pyproject.toml has cibuildwheel's settings.
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install cibuildwheel==4.3.5
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error

  # The static command and the sdist, tested in a bare Debian.
  archives:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, files: "dist/*.tar.gz" }
          - { os: ubuntu-24.04-arm, files: "dist/*-linux-*.tar.gz" }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /home/runner/.local/bin/micromamba
      - name: Allow the user namespace in which the tests enter Debian
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-wheel
      - uses: actions/upload-artifact@v6
        with:
          name: archives-${{ matrix.os }}
          path: ${{ matrix.files }}
          if-no-files-found: error

  draft:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: [wheels, archives]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist
          merge-multiple: true
      - name: Check that the tag names this version
        run: test -f "dist/hbmfit-${GITHUB_REF_NAME#v}.tar.gz"
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
