"""The engine steps of vLLM and SGLang in an imported trace, and the load of each."""
