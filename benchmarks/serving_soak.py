"""Mixed, cancelled and malformed requests. As a script: 2,000 to the server on a port, and its memory meanwhile.

python -m benchmarks.serving_soak 8000
"""

import json
import random
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

FORMATS = ["pcm", "wav", "mp3", "opus", "flac", "aac"]


def send(port, number, most_frames):
    """Returns the status, or "left"."""
    chance = random.Random(number)
    frames, kind = chance.randint(1, most_frames), number % 8
    body = {"input": f"Caller {number} says " + "more " * chance.randint(0, min(most_frames, 40)), "max_frames": frames}
    body |= {"response_format": chance.choice(FORMATS), "voice": chance.choice(["alloy", "vivian", "ryan"])}
    body |= chance.choice([{}, {}, {"stream_format": "sse"}, {"stream": False}, {"speed": 1.3}, {"sample_rate": 16000}])
    changes = {0: {"min_frames": 500, "max_frames": 500, "stream": True}, 2: {"language": "klingon"}}
    data = json.dumps(body | changes.get(kind, {})).encode()
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        stated = {"Content-Length": "999999"} if kind == 4 else {}
        connection.request("POST", "/v1/audio/speech", data[:-9] if kind == 3 else data, stated)
        if kind == 1:
            return "left"
        response = connection.getresponse()
        if kind == 0 and response.status == 200:
            return "left"
        response.read()
        return response.status


def soak(port, count, callers, frames, first=0):
    with ThreadPoolExecutor(callers) as pool:
        return Counter(pool.map(lambda number: send(port, number, frames), range(first, first + count)))


def megabytes(port):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        found = re.findall(r"^\w+_(resident|gpu)_memory_bytes (\S+)", connection.getresponse().read().decode(), re.M)
    return {place: round(float(size) / 1e6) for place, size in found}


if __name__ == "__main__":
    port = int(sys.argv[1])
    print(0, megabytes(port))
    for done in range(0, 2000, 250):
        outcomes = soak(port, 250, callers=16, frames=40, first=done)
        print(done + 250, megabytes(port), dict(outcomes), flush=True)
