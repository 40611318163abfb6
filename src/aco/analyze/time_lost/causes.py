"""The causes into which a thread's time is divided."""

from enum import IntEnum


class Cause(IntEnum):
    CPU_CONTENTION = 0
    CPU_THROTTLING = 1
    PAGE_FAULTS = 2
    IO_WAIT = 3
    IRQ = 4
    STEAL = 5
    GC = 6
    BLOCKED = 7
    # These two are not losses: waiting for something that the program asked for, and running its
    # own code.
    WAITING = 8
    RUNNING = 9

    @property
    def key(self) -> str:
        return self.name.lower()


LOSSES = [cause for cause in Cause if cause < Cause.WAITING]
# These affect only a thread that wants a CPU, so they grow with its work.
IN_THE_WAY = [Cause.CPU_CONTENTION, Cause.CPU_THROTTLING, Cause.IRQ, Cause.STEAL]
# A slow step can also have these causes: more work than usual, or something not measured.
HOST_COMPUTE, UNEXPLAINED = "host_compute", "unexplained"
# A loss of an asyncio step, and not of its thread: another task held the loop.
EVENT_LOOP = "event_loop"
