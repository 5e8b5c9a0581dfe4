#!/usr/bin/env python3
"""Prints the ten heaviest pairs of a function and its caller.

perfpipe script --format jsonl | python3 hot_paths.py
"""

import json
import sys
from collections import Counter

weights: Counter[str] = Counter()
for line in sys.stdin:
    sample = json.loads(line)
    real = [frame for frame in sample["callchain"] if "inlined" not in frame]
    frames = real[:2] or [sample]
    path = " <- ".join(frame["sym"] or "[unknown]" for frame in frames)
    weights[path] += sample["period"]

total: int = sum(weights.values())
for path, weight in weights.most_common(10):
    print(f"{weight / total:7.2%}  {path}")
