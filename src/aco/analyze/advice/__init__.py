"""What to try, each item with its object, evidence and saving. See docs/internals/advice.md.

`sequence` lays the work out in order. `fusions`, `products`, `precisions`, `waits` and `idle` each
look for some patterns, and `advise` runs them all.
"""
