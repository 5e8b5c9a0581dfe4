"""Does a fixed amount of ordinary work, twenty calls deep, and prints how many seconds that took."""
import json
import sys
import time


def score(word: str) -> int:
    return len(word) * ord(word[0])


def work(depth: int, turns: int) -> None:
    if depth > 0:
        return work(depth - 1, turns)
    for _ in range(turns):
        words = json.loads(json.dumps(["the", "quick", "brown", "fox"] * 50))
        sum(score(word) for word in sorted(words))


start = time.perf_counter()
work(20, int(sys.argv[1]))
print(time.perf_counter() - start)
