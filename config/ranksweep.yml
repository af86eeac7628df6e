# Copy this to .github/ranksweep.yml and keep the keys that you need. All are optional, and the values below
# are the defaults. The service reads the file from the base branch, so a pull request cannot loosen it.

# The device counts to compare, from 1 to 64.
counts: [1, 2, 4, 8]

# Also tried when they lie between the counts. A loud refusal only there is no finding; a silent loss is.
probe_counts: [3]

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

# Seconds for one test at one count.
test_timeout: 120

# The levels that fail the check: error, warning, note.
fail_on: [error]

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
