# ranksweep reads this file from the base branch. Every key is optional.

# The device counts to compare. This project imports JAX.
counts: [1, 2, 4, 8]

# The tests are in tests/. A change runs those that it reaches. To leave some out:
# exclude: ["tests/slow/"]

# No list of dependencies was found. To have them installed, give a command:
# setup: uv pip install -r path/to/requirements.txt pytest

# GPU-only imports get a stand-in on CPU. This project has: scan_cuda.
# A list replaces the default one, so that is repeated at the end.
gpu_packages: [scan_cuda, apex, bitsandbytes, causal_conv1d, cupy, deep_ep, deep_gemm, flash_attn,
  flash_attn_interface, flashinfer, grouped_gemm, mamba_ssm, nvtx, transformer_engine, triton,
  xformers]

# The label runs the review on your own GPU runners.
gpu:
  label: run-multi-gpu
  pools:
    - name: a100-x4
      runs_on: ["self-hosted", "a100-x4"]
      gpus: 4  # on each runner, going by its labels
