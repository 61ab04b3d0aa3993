"""Strings, dictionaries and growing buffers, in threads and in a forked child."""

import hashlib
import json
import os
import random
import zlib
from concurrent.futures import ThreadPoolExecutor


def digest(seed: int) -> str:
    generator = random.Random(seed)
    table: dict[str, list[int]] = {}
    buffer = bytearray()
    for step in range(20000):
        key = str(generator.randrange(3000))
        if table.pop(key, None) is None:
            table[key] = [step] * generator.randrange(40)
        buffer += key.encode() * generator.randrange(30)
    text = json.dumps(json.loads(json.dumps(table)), sort_keys=True)
    return hashlib.sha256(zlib.compress(buffer) + text.encode()).hexdigest()


with ThreadPoolExecutor(4) as pool:
    print(*pool.map(digest, range(4)), flush=True)
if os.fork() == 0:
    print(digest(4))
else:
    print("child:", os.wait()[1])
