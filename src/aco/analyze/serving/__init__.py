"""Requests, tokens and engine steps of a server of language models. See docs/internals/serving.md."""
