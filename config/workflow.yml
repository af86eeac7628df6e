# Written by `ranksweep init`. The ranksweep service dispatches this workflow for one approved commit, and reads
# the report that it uploads. It runs a pull request's code: give it no secrets and no more permissions.
name: ranksweep
run-name: "ranksweep ${{ inputs.lane }} #${{ inputs.pull }} ${{ inputs.job }}"

on:
  workflow_dispatch:
    inputs:
      job:
        description: The id by which the service finds this run
        type: string
        required: true
      lane:
        description: gpu or cpu
        type: string
        required: true
      head:
        description: The commit to check
        type: string
        required: true
      base:
        description: The commit to compare it with, where it left its base branch
        type: string
        required: true
      pull:
        description: The number of the pull request
        type: string
        required: true
      runs_on:
        description: The runner's labels as a JSON list, or its group and labels as an object
        type: string
        required: true
      timeout:
        description: Minutes
        type: string
        required: true
      config:
        description: The base branch's config, as JSON
        type: string
        default: "{}"
      version:
        description: The pip requirement that installs the service's own ranksweep
        type: string
        required: true
      also:
        description: More test ids to run, as a JSON list
        type: string
        default: "[]"

permissions: {}

jobs:
  check:
    name: ranksweep
    runs-on: ${{ fromJSON(inputs.runs_on) }}
    # The base branch's config names the image, and may pin it by digest.
    container: ${{ fromJSON(inputs.config).runner.container }} # zizmor: ignore[unpinned-images]
    timeout-minutes: ${{ fromJSON(inputs.timeout) }}
    permissions:
      contents: read
    # This run belongs to the default branch, whose caches every later build may restore.
    cache-mode: none
    defaults:
      run:
        shell: bash
    steps:
      - name: Install ranksweep
        id: install
        working-directory: ${{ runner.temp }}
        env:
          VERSION: ${{ inputs.version }}
        run: |
          for python in python3 python3.14 python3.13 python3.12 python3.11; do
            "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
          done
          "$python" -I -m venv --clear --without-pip ranksweep
          "$python" -I -m pip --python ranksweep/bin/python install --quiet --no-cache-dir -- "$VERSION"

      # A review reads two commits and no history. The second checkout keeps what the first has fetched.
      - name: Fetch the base
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ inputs.base }}
          persist-credentials: false
          submodules: ${{ fromJSON(inputs.config).runner.submodules && 'recursive' || 'false' }}
          lfs: ${{ fromJSON(inputs.config).runner.lfs || 'false' }}

      - name: Check out the commit
        id: checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ inputs.head }}
          persist-credentials: false
          submodules: ${{ fromJSON(inputs.config).runner.submodules && 'recursive' || 'false' }}
          lfs: ${{ fromJSON(inputs.config).runner.lfs || 'false' }}

      # Verifies the commit, builds the project's environment, and runs `ranksweep check`. A finding fails the
      # pull request's check and not this run, which GitHub shows on the default branch.
      - name: Check
        env:
          RANKSWEEP_INPUT_LANE: ${{ inputs.lane }}
          RANKSWEEP_INPUT_HEAD: ${{ inputs.head }}
          RANKSWEEP_INPUT_BASE: ${{ inputs.base }}
          RANKSWEEP_INPUT_TIMEOUT: ${{ inputs.timeout }}
          RANKSWEEP_INPUT_CONFIG: ${{ inputs.config }}
          RANKSWEEP_INPUT_ALSO: ${{ inputs.also }}
          RANKSWEEP_INPUT_REVISION: "2"
        run: exec "$RUNNER_TEMP/ranksweep/bin/python" -I -m bot.actions.job "$RUNNER_TEMP/report.json"

      - name: Say why there is no report
        if: always()
        working-directory: ${{ runner.temp }}
        env:
          HEAD: ${{ inputs.head }}
          INSTALL: ${{ steps.install.outcome }}
          CHECKOUT: ${{ steps.checkout.outcome }}
        run: |
          [ -s report.json ] && exit
          why="the job ended before the check did"
          [ "$CHECKOUT" = success ] || why="the commit could not be checked out"
          [ "$INSTALL" = success ] || why="ranksweep could not be installed, which needs Python 3.11 and pip 22.3, or newer"
          printf '{"schema": 1, "verdict": "could-not-check", "head": "%s", "unchecked": [{"what": "the job", "why": "%s", "gap": true}]}\n' \
            "${HEAD//[^0-9a-f]/}" "$why; see the log of the workflow run" > report.json

      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ranksweep-report
          path: ${{ runner.temp }}/report.json
          if-no-files-found: error
          overwrite: true
          retention-days: 7
