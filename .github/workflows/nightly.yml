# Set the repository variable GPU_RUNNER to a runner's label to add a GPU night.
# To accept a known change, run this by hand with a reason.
name: nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept this night as the baseline, for this reason
        required: false
concurrency: nightly
permissions:
  contents: read
jobs:
  measure:
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(vars.GPU_RUNNER && '["cpu", "newest", "cuda"]' || '["cpu", "newest"]') }}
    runs-on: ${{ matrix.stack == 'cuda' && vars.GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 300
    env:
      STACK: ${{ matrix.stack }}
      PIP_EXTRA_INDEX_URL: ${{ matrix.stack != 'cuda' && 'https://download.pytorch.org/whl/cpu' || '' }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make install STACK="$STACK"
      - uses: ./
        with:
          mode: measure
          python: .venv/bin/python
          job: ${{ matrix.stack }}
          accept: ${{ inputs.accept }}
          measure: >-
            compile-granularity jagged-embedding gauc jagged-layout triton-build dlrm-step
            kjt-compile compile-path pipeline --rebuild-stack
            --device ${{ matrix.stack == 'cuda' && 'cuda' || 'cpu' }}
  publish:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      issues: write
      pages: write
      id-token: write
    environment: github-pages
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: ./
        with:
          mode: publish
          expect: cpu newest ${{ vars.GPU_RUNNER && 'cuda' || '' }}
          site: site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - uses: actions/deploy-pages@v5
