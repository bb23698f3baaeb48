name: pt2bench
description: Gate a pull request, or run a nightly, on checked and paired PyTorch benchmarks.
inputs:
  mode:
    description: gate; nightly; or its two halves, measure and publish, for several jobs.
    default: gate
  measure:
    description: What to measure, as the arguments of `bench ab` or `bench nightly`.
  build:
    description: A shell command that builds your project. It runs in a copy of each side.
  python:
    description: The interpreter that has your project's libraries.
    default: python
  base:
    description: For gate, the ref to compare with. The default is the pull request's base.
  strict:
    description: For gate, whether a row that is new, or whose version was raised, fails it.
    default: "true"
  job:
    description: The name of this night's job, which has a baseline of its own.
    default: nightly
  accept:
    description: Make this night the baseline, for this reason.
  expect:
    description: For publish, the jobs that must have reported, separated by spaces.
  site:
    description: A folder in which to build the site of all stored nights.
  token:
    description: For the issue.
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - if: ${{ !contains(fromJSON('["gate", "nightly", "measure", "publish"]'), inputs.mode) }}
      shell: bash
      run: echo "::error::mode is gate, nightly, measure or publish" && exit 2
    - shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        MODE: ${{ inputs.mode }}
      run: |
        "$PYTHON" "$GITHUB_ACTION_PATH/tools/action_install.py" "$MODE"
    - if: ${{ inputs.mode != 'publish' }}
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        STEP: ${{ inputs.mode == 'gate' && 'gate' || 'measure' }}
        MEASURE: ${{ inputs.measure }}
        BUILD: ${{ inputs.build }}
        BASE: ${{ inputs.base }}
        STRICT: ${{ inputs.strict }}
        JOB: ${{ inputs.job }}
        ACCEPT: ${{ inputs.accept }}
      run: >-
        "$PYTHON" -P -m pt2bench ci "$STEP" --measure="$MEASURE" --build="$BUILD" --base="$BASE"
        --strict="$STRICT" --job="$JOB" --accept="$ACCEPT" --night="$RUNNER_TEMP/pt2bench-night"
    - if: ${{ !cancelled() && inputs.mode == 'measure' }}
      uses: actions/upload-artifact@v7
      with:
        name: pt2bench-night-${{ inputs.job }}
        path: ${{ runner.temp }}/pt2bench-night
        overwrite: true
    - if: ${{ inputs.mode == 'publish' }}
      uses: actions/download-artifact@v8
      with:
        pattern: pt2bench-night-*
        merge-multiple: true
        path: ${{ runner.temp }}/pt2bench-night
    - if: ${{ !cancelled() && (inputs.mode == 'nightly' || inputs.mode == 'publish') }}
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        JOB: ${{ inputs.job }}
        EXPECT: ${{ inputs.expect }}
        SITE: ${{ inputs.site }}
        GH_TOKEN: ${{ inputs.token }}
      run: >-
        "$PYTHON" -P -m pt2bench ci publish --job="$JOB" --expect="$EXPECT" --site="$SITE"
        --night="$RUNNER_TEMP/pt2bench-night"
