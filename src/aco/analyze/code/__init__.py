"""The Python code that steps ran, from samples of their stacks.

`samples` reads the tables, with `stacks` for the frames. `profile` adds up any chosen samples. The
other modules choose samples to answer one question each. docs/internals/code.md has the rules.
"""
