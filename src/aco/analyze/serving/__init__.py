"""Requests, tokens and engine steps of an LLM server. docs/internals/serving.md has the rules."""
