"""A program whose stacks are all known, and that times itself. Usage: known.py SECONDS

may: <module>;main;timed;Shop.price;multiply
may: <module>;main;timed;Shop.tax;divide
may: <module>;main;timed;consume;produce;multiply
may: <module>;main;timed;reorder;weigh;divide
may: <module>;main;timed;serve;answer;multiply
may: <module>;main;timed;descend;descend;descend;descend;divide
may: <module>;Shop
may: background;divide
"""
import asyncio
import random
import sys
import threading
import time
from typing import Callable, Dict, Iterator, List

spent: Dict[str, float] = {}


def multiply(count: int) -> int:
    total = 0
    for number in range(count):
        total += number * number % 7 * number * number % 11  # The hot line.
    return total


def divide(count: int) -> int:
    total = 0
    for number in range(count):
        total += number // 3
    return total


class Shop:
    def price(self) -> None:
        multiply(6000)

    def tax(self) -> None:
        for _ in range(400):
            divide(5)


def produce() -> Iterator[int]:
    for _ in range(200):
        yield multiply(10)


def consume() -> None:
    sum(produce())


def weigh(number: int) -> int:
    return divide(number % 9)


def reorder() -> None:
    sorted(range(500), key=weigh)


async def answer() -> None:
    for _ in range(3):
        multiply(500)
        await asyncio.sleep(0)


def serve() -> None:
    loop.run_until_complete(answer())


def descend(depth: int = 3) -> None:
    descend(depth - 1) if depth else divide(3000)


def background() -> None:
    divide(300_000)


def timed(function: Callable[..., None]) -> None:
    start = time.thread_time()
    function()
    spent[function.__qualname__] = spent.get(function.__qualname__, 0) + time.thread_time() - start


def main() -> None:
    shop, thread = Shop(), threading.Thread(target=background)
    tasks: List[Callable[..., None]] = [shop.price, shop.tax, consume, reorder, serve, descend]
    print("ready", file=sys.stderr, flush=True)
    thread.start()
    thread.join()
    while time.thread_time() < float(sys.argv[1]):
        # A fixed order could fall in step with the samples.
        for function in random.choices(tasks, k=len(tasks)):
            timed(function)
    for name, seconds in spent.items():
        print(name, seconds)


loop = asyncio.new_event_loop()
main()
