"""For each cause of lost time: the class that it stands for, what it is, and what to try."""

from typing import NamedTuple


class Remedy(NamedTuple):
    class_: str
    meaning: str
    # None where the advice package says what to try, since it can name the kernels or the code.
    action: str | None = None


REMEDIES = {
    "launch": Remedy(
        "launch-bound", "short gaps before kernels that the host had not yet launched"
    ),
    "sync": Remedy("launch-bound", "the host's returns from synchronising calls"),
    "transfer": Remedy("transfer-bound", "copies, and copying calls, that no kernel overlaps"),
    "communication": Remedy("communication-bound", "collectives that no other kernel overlaps"),
    "host_compute": Remedy("cpu-bound", "host work in gaps of 1 ms or more"),
    "cpu_contention": Remedy(
        "cpu-bound",
        "waiting for a CPU",
        "Give the program CPUs of its own, or run fewer threads.",
    ),
    "cpu_throttling": Remedy(
        "cpu-bound",
        "the cgroup's CPU quota",
        "Raise the CPU quota, or run no more threads than it allows.",
    ),
    "page_faults": Remedy(
        "memory-bound",
        "page faults on the host",
        "Reuse buffers instead of allocating them, and keep the working set in memory.",
    ),
    "io_wait": Remedy(
        "io-bound", "waiting for storage", "Read ahead on another thread, or cache in memory."
    ),
    "irq": Remedy(
        "cpu-bound", "interrupts", "Steer interrupts away from the CPUs that the program uses."
    ),
    "steal": Remedy("cpu-bound", "the hypervisor", "Move to an instance with dedicated CPUs."),
    "gc": Remedy(
        "cpu-bound",
        "garbage collection",
        "Call `gc.freeze()` after start-up, or raise the collector's thresholds.",
    ),
    "blocked": Remedy(
        "cpu-bound",
        "waiting for a lock or the GIL",
        "Move the thread that holds the lock or the GIL to another process.",
    ),
    "event_loop": Remedy(
        "event-loop-bound",
        "waiting for the event loop, which another task held",
        "Move the call that holds the loop to a thread (`asyncio.to_thread`), or make it await. "
        "The slowest steps name it.",
    ),
    "thermal_throttling": Remedy(
        "thermal-throttle",
        "a clock lowered by heat",
        "Improve the GPU's cooling: check its fans, airflow and inlet temperature.",
    ),
    "power_throttling": Remedy(
        "power-throttle",
        "a clock lowered by the power limit",
        "Raise the power cap if the board allows it, or use a lower precision.",
    ),
    "compute_kernels": Remedy("compute-bound", "kernels that arithmetic limits"),
    "other_kernels": Remedy("device-bound", "kernels that either arithmetic or memory may limit"),
    "memory_kernels": Remedy("memory-bound", "memory-bound kernels"),
}


def losses_behind(class_: str) -> list[str]:
    """The causes of lost time that give a class. The kernels' own time is no loss."""
    return [
        cause
        for cause, remedy in REMEDIES.items()
        if remedy.class_ == class_ and not cause.endswith("_kernels")
    ]
