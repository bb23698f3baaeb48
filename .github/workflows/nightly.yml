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
      DEVICE: ${{ matrix.stack == 'cuda' && 'cuda' || 'cpu' }}
      ACCEPT: ${{ inputs.accept }}
      PIP_EXTRA_INDEX_URL: ${{ matrix.stack != 'cuda' && 'https://download.pytorch.org/whl/cpu' || '' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The baseline's commit is needed to confirm a suspect.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make install STACK="$STACK"
      - run: tools/results_branch.sh fetch stored
      - run: >-
          .venv/bin/bench nightly compile-granularity jagged-embedding gauc jagged-layout
          triton-build kjt-compile compile-path pipeline --device "$DEVICE" --rebuild-stack
          --results "stored/$STACK" --summary "$GITHUB_STEP_SUMMARY"
          --verdict "night/verdicts/$STACK.json"
      - if: ${{ !cancelled() && inputs.accept }}
        run: .venv/bin/bench accept --results "stored/$STACK" --reason="$ACCEPT"
      - if: ${{ !cancelled() }}
        run: mkdir -p night/stored && cp -r "stored/$STACK" night/stored/
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: night-${{ matrix.stack }}
          path: night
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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make install && tools/results_branch.sh fetch stored
      - uses: actions/download-artifact@v4
        with:
          pattern: night-*
          merge-multiple: true
      - run: tools/results_branch.sh push stored
      - run: .venv/bin/bench notify verdicts/*.json
        env:
          GH_TOKEN: ${{ github.token }}
      - run: make site RESULTS=stored
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site
      - uses: actions/deploy-pages@v4
