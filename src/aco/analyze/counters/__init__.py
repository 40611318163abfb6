"""What hardware counters say of each kernel. docs/internals/counters.md has the formulas.

`dispatches` reads the counters, `amd` and `nvidia` apply the vendors' formulas, `kernels` adds them
up and decides each kernel's limit, and `commands` writes the command that collects them.
"""
