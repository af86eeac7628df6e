name: ranksweep
description: Finds bugs that show only at another device count, with annotations and a job summary

inputs:
  base:
    description: The commit to compare with. Default, the base of the pull request or the merge group
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  paths:
    description: Files, folders or test ids to check instead of the change, one on each line
    default: ""
  counts:
    description: Device counts such as 1,2,4,8, instead of the config's
    default: ""
  python:
    description: The project's interpreter or environment. Default, the active one if it has the project's packages, or else a new one
    default: ""
  gpu:
    description: true runs on the runner's GPUs
    default: "false"
  shard:
    description: I/N runs one of N parts of the review, as a job of a matrix
    default: ""
  merge:
    description: A folder with the reports of all shards. They are joined, and nothing is run
    default: ""
  requirement:
    description: The pip requirement that installs ranksweep. Default, this action's own source
    default: ""

outputs:
  verdict:
    description: passed, partly-checked, failed or could-not-check
    value: ${{ steps.check.outputs.verdict }}
  report:
    description: The path of the JSON report
    value: ${{ steps.check.outputs.report }}

runs:
  using: composite
  steps:
    - name: Install ranksweep
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        REQUIREMENT: ${{ inputs.requirement }}
      run: |
        for python in python3 python3.14 python3.13 python3.12 python3.11; do
          "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
        done
        "$python" -I -m venv --clear --without-pip ranksweep
        "$python" -I -m pip --python ranksweep/bin/python install --quiet -- "${REQUIREMENT:-$GITHUB_ACTION_PATH}"

    - name: Check
      id: check
      shell: bash
      env:
        INPUT_BASE: ${{ inputs.base }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_COUNTS: ${{ inputs.counts }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_GPU: ${{ inputs.gpu }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_MERGE: ${{ inputs.merge }}
        PULL_BASE: ${{ github.event.pull_request.base.sha }}
        PULL_HEAD: ${{ github.event.pull_request.head.sha }}
      run: exec "$RUNNER_TEMP/ranksweep/bin/python" -I -m bot.actions.action
