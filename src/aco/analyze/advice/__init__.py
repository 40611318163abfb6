"""What to try, each item with its object, evidence and saving. See docs/internals/advice.md.

`sequence` lays the work out in order. `fusions`, `ceilings`, `precisions`, `waits`, `idle` and
`host` each look for some patterns, and `advise` runs them all.
"""
