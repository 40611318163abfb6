"""A program that puts a seccomp filter on all its threads, in the middle of a step."""

import ctypes
import platform
import struct
import time

import aco

# seccomp, and then process_vm_readv, ptrace, memfd_create, sched_setattr and sched_getattr.
SECCOMP, *FATAL = {
    "x86_64": (317, 310, 101, 319, 314, 315),
    "aarch64": (277, 270, 117, 279, 274, 275),
}[platform.machine()]
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
KILL_PROCESS, ALLOW = 0x80000000, 0x7FFF0000
NO_NEW_PRIVS, SET_MODE_FILTER, TSYNC = 38, 1, 1


def confine():
    rules = [(LOAD, 0, 0, 0)]
    for number in FATAL:
        rules += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, KILL_PROCESS)]
    rules.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    assert libc.prctl(NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert libc.syscall(SECCOMP, SET_MODE_FILTER, TSYNC, program) == 0


def confined():
    time.sleep(0.5)


with aco.trace("request"):
    time.sleep(0.1)
    confine()
    confined()
