"""Small programs with the outcome that real GPUs give. Tests hold the simulation to it; `make conformance`
holds the GPUs of a machine to it."""
