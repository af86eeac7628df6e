# Copy this to .github/ranksweep.yml and keep the keys that you need. All are optional, and the values below
# are the defaults. The service reads the file from the base branch, so a pull request cannot loosen it.

# The device counts to compare, from 1 to 64.
counts: [1, 2, 4, 8]

# Also tried when they lie between the counts. A loud refusal only there is no finding; a silent loss is.
probe_counts: [3]

# The numbers of hosts to try. None means 1 and 2 if the project shows that it is meant for several, else 1.
hosts:
#  - 1
#  - 2

# Launch lines to sweep like tests. {count} is the number of devices, and {out} a scratch folder.
scripts:
#  - run: torchrun --nproc-per-node {count} train.py --tp {tp} --output {out}/model.pt
#    name: pretrain                          # optional, as are the rest
#    prepare: python make_toy_data.py {out}  # for a shell, before each run
#    steps: 5                                # updates of the weights to stop after; 0 lets it end by itself
#                                            # (unset: 5, or to its end if it is short)
#    axes: [tp]                              # tried at sizes whose product divides the count
#    resume: torchrun train.py --tp {tp} --resume {out}/model.pt  # tried on another number of devices

# Which files a change may select, in the syntax of .gitignore. No `paths` means all.
paths:
#  - tests/unit/
exclude:
#  - "tests/**/*_tpu_test.py"

# Variables for the tests, exactly as typed. PYTHONPATH is relative to the repository's root.
env:
#  DECOUPLE_GCLOUD: TRUE

# Added to the project's own pytest options.
pytest_args:
#  - -m
#  - not slow

# Seconds for the sweep. What does not fit is listed as unchecked. Confirming findings, and trying them on
# the base commit, may each take as long again.
budget: 1800

# Seconds for trying edits, to find the causing line and a fix. The search also ends when the review has
# taken three times `budget`. With 0 the review stops at the verdict, and offers no fix.
fix_budget: 900

# Seconds for one test at one count.
test_timeout: 120

# With false, every test runs at every count in a process that has collected it anew, and nothing is cached.
shortcuts: true

# Whether training on several devices is compared with one device's, and checked for drifting replicas and
# repeated data.
compare_training: true

# The levels that fail the check: error, warning, note.
fail_on: [error]

# Whether a gap fails it too, such as changed distributed code that no test ran on several devices.
fail_on_gaps: false

# Whether the service also offers a fix as a suggested change on its lines. The comment shows it either way.
suggestions: true

# Packages that get a stand-in when they are not installed. A list here replaces the default; [] turns it off.
gpu_packages:
  - apex
  - bitsandbytes
  - causal_conv1d
  - cupy
  - deep_ep
  - deep_gemm
  - flash_attn
  - flash_attn_interface
  - flashinfer
  - grouped_gemm
  - mamba_ssm
  - nvtx
  - transformer_engine
  - triton
  - xformers

# A shell command that builds the project's environment, run at the repository's root.
setup:
#  pip install -e .[test]

# Whose code the service runs unasked: `writers`, who have write access, or `everyone`, which holds only in
# the sandbox. Anyone else's commit runs once a writer approves it. For GPUs, see `gpu.auto`.
run_tests_for: writers

# People and Apps without write access whose forks run unasked in the sandbox. They can approve nothing.
# A branch of the repository itself needs no entry here, whoever pushed it.
trusted:
#  - octocat
#  - app/renovate

# The base branches whose pull requests the service reviews, such as `release/*`; none means all. The others
# get a skipped check. Read from the default branch.
branches:
#  - main

# A label that skips the review, if someone with write access adds it.
skip_label:
#  skip-ranksweep

# With true, the service reports as usual, but a check that would fail is neutral. Read from the default branch.
advisory: false

# A sweep of the whole default branch, which keeps one issue up to date. The App then needs to write issues.
schedule:
  # never, day or week.
  every: never
  # Seconds, in the place of `budget` above.
  budget: 3600

# The submodules that tests need, in the syntax of .gitignore; [] for none. The service checks them out, and
# one that is missing there or on a runner is a gap.
submodules: ["*"]

# The Git LFS files that it downloads; [] for none. Left empty, those that the code names or that lie among tests.
lfs:
#  - tests/data/

# Where the CPU review runs: `local`, on the service's host, or `actions`, in the workflow that `gpu.workflow`
# names, on a runner with the labels of `runs_on`.
executor: local
runs_on: [ubuntu-latest]
# What else that job needs. The keys are those of a pool, below.
runner:
  group:
  container:
  submodules: false
  lfs: false

gpu:
  # Added by someone with write access, it approves the pull request's head commit for the GPUs.
  label: run-multi-gpu
  # Runs that need no approval. `auto: true` takes the defaults of its keys.
  auto:
#    paths: [src/collectives/]  # the changes that need GPUs; none means any
#    authors: [writers]         # whose pull requests run: `writers` is everyone with write access; or logins
#    merge_queue: false         # whether merge groups run
  # A file in .github/workflows on the default branch.
  workflow: ranksweep.yml
  # Seconds that a dispatched job may wait for a runner.
  runner_wait: 1800
  # Seconds for trying edits on the GPUs. With 0 none is run there, and a likely fix is marked unverified.
  fix_budget: 0
  # A job goes to the smallest pool that has enough GPUs. With no pools, nothing runs on GPUs.
  pools:
#    - name: a100
#      runs_on: [self-hosted, a100-x8]  # the runners' labels
#      gpus: 8                          # on each runner
#      platform: cuda                   # or rocm
#      jobs: 1                          # at once
#      timeout: 3600                    # seconds for one job
#      group: training                  # the runner group, with `runs_on` or in its place
#      container:                       # the job runs in this; `container: IMAGE` if there are no options
#        image: nvcr.io/nvidia/pytorch:25.09-py3
#        options: --gpus all --shm-size=8g
#      submodules: false                # whether to check them out, recursively
#      lfs: false                       # whether to download Git LFS files

# More suites for the GPUs: any command that writes JUnit XML. It is run once at each count.
downstream:
#  - name: dependents
#    command: ctest --test-dir build --output-junit junit.xml
#    junit: build/junit.xml    # a glob, from the repository's root; not needed if it writes $RANKSWEEP_JUNIT
#    paths: [src/collectives/] # the changes that trigger it; none means any
#    counts: [2, 4]            # none means the `counts` above
#    timeout: 1800             # seconds at one count
