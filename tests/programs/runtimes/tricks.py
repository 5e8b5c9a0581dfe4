"""What has misled other profilers. Usage: tricks.py TRICK"""
import ctypes
import multiprocessing
import os
import sys
import time


def spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def in_forked() -> None:
    spin(0.15)


def in_spawned() -> None:
    spin(0.15)


def workers() -> None:
    for worker in (
        multiprocessing.get_context("fork").Process(target=in_forked),
        multiprocessing.get_context("spawn").Process(target=in_spawned),
    ):
        worker.start()
        worker.join()


def called_by_c(_: int) -> int:
    spin(0.03)
    return 0


def c_threads() -> None:
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    start = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(called_by_c)
    for _ in range(6):
        libc.pthread_create(ctypes.byref(thread), None, start, None)
        libc.pthread_join(thread, None)


def deep(depth: int = 900) -> None:
    deep(depth - 1) if depth else spin(0.2)


def even(source: str) -> None:
    exec(source, {"spin": spin})


def odd(source: str) -> None:
    exec(source, {"spin": spin})


def reused() -> None:
    """Each function is freed before the next is made, at the same address."""
    for number in range(200):
        name = f"made_{number % 2}_{number:03}"
        (odd if number % 2 else even)(f"def {name}(): spin(0.002)\n{name}()\ndel {name}")


def größe_名前() -> None:
    spin(0.1)


def nap() -> None:
    time.sleep(0.05)


def naps() -> None:
    spin(0.1)
    for _ in range(6):
        nap()


def forever() -> None:
    spin(0.1)
    print("ready", os.getpid(), file=sys.stderr, flush=True)
    spin(1000)


if __name__ == "__main__":
    for trick in sys.argv[1:]:
        {"wide": größe_名前}.get(trick, globals().get(trick, sys.exit))()
