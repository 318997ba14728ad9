name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  wheels:
    strategy:
      matrix:
        platform:
          - { os: ubuntu-latest, target: x86_64, libc: "2014" }
          - { os: ubuntu-24.04-arm, target: aarch64, libc: "2014" }
          - { os: ubuntu-latest, target: x86_64, libc: musllinux_1_2 }
          - { os: ubuntu-24.04-arm, target: aarch64, libc: musllinux_1_2 }
          - { os: macos-latest, target: aarch64, libc: auto }
          - { os: macos-latest, target: x86_64, libc: auto }
          - { os: windows-latest, target: x64, libc: auto }
        # The first gives the abi3 wheel, which free-threaded 3.14 cannot load.
        python: ["3.12", "3.14t"]
    runs-on: ${{ matrix.platform.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.platform.target }}
          manylinux: ${{ matrix.platform.libc }}
          args: --release --out dist --interpreter ${{ runner.os == 'Windows' && 'python' || format('python{0}', matrix.python) }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ strategy.job-index }}
          path: dist

  pure:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build
        env:
          RANKPUMP_BUILD: python
      - name: The tag is the version
        if: github.ref_type == 'tag'
        run: test -e "dist/rankpump-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: pure-wheel-and-sdist
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: [test, wheels, pure]
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
