"""aco against a real vLLM on the CPU. `make bench-vllm` runs it."""
