"""How each kind of session is recorded and read. Code asks for a trait, not for a kind's name.

A program's first step loads this, so it imports nothing.
"""

# Why a benchmarked session has no stacks. Nothing is missing from it.
NO_PYTHON_CODE = "aco run times a runtime, and no Python code"


class Policy:
    """The traits of one kind of session. Each is false unless the table below sets it."""

    # A program's own session, with no owner and no planned end. Its recorders start in the
    # background, hand their records to aco-collect, and trace kernels only in windows.
    always_on = False
    # It lasts for a `with` block in the program, which then goes back to its own session.
    lasts_for_block = False
    # Its owner is an aco command, which starts new processes for it and records no steps itself.
    made_by_command = False
    # That command observes an unmodified program. It samples the whole process tree, and gives
    # the program environment variables that load the GPU tracers.
    wraps_program = False
    # Its processes are being benchmarked, so aco disturbs them as little as it can.
    benchmarked = False
    # The probes record each OS event, not only totals for each thread.
    every_os_event = False
    # Each step waits for its GPU, as ONNX Runtime does, so its host time is its whole time.
    steps_wait_for_gpu = False
    # It was made from other tools' files, so its clock, pids and host are not this machine's.
    imported = False
    # aco-collect wrote it.
    made_by_daemon = False
    # It is one of a series that covers a service without a break. A step may end in the next one.
    rolling = False
    # It copies the worst moments of a process that other sessions already cover.
    excerpt = False

    def __init__(self, **traits: bool) -> None:
        for name, value in traits.items():
            getattr(Policy, name)  # Raises for a misspelt trait.
            setattr(self, name, value)


# One entry for each `Kind` in metadata.py.
POLICIES = {
    "process": Policy(always_on=True),
    "recording": Policy(lasts_for_block=True, every_os_event=True),
    "program": Policy(made_by_command=True, wraps_program=True, every_os_event=True),
    "run": Policy(made_by_command=True, benchmarked=True, steps_wait_for_gpu=True),
    "import": Policy(imported=True),
    "rolling": Policy(made_by_daemon=True, rolling=True),
    "incident": Policy(made_by_daemon=True, excerpt=True),
}


def policy_of(kind: str) -> Policy:
    """The traits of a kind. One that a later release of aco added has none."""
    return POLICIES.get(kind) or Policy()
