"""A melanoma run behind `medai serve`: its speed, and how often photos of something else are turned away.

python -m benchmarks.app_checks RUN LESION_PHOTO [FOLDER_OF_OTHER_PHOTOS]
"""

import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from medai_nb.io.images import list_images


def main(run: str, lesion: str, others: str = "") -> None:
    command = [sys.executable, "-m", "medai_nb.cli", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = re.findall(r"http://[\d.:]+", server.stdout.readline())[0]
            measure(httpx.Client(base_url=address, timeout=120, trust_env=False), Path(lesion).read_bytes(), others)
        finally:
            server.terminate()


def measure(client: httpx.Client, lesion: bytes, others: str) -> None:
    def seconds(_: int) -> float:
        started = time.perf_counter()
        client.post("/api/predict", content=lesion).raise_for_status()
        return time.perf_counter() - started

    print(f"median of 30 photos, one at a time: {1000 * statistics.median(map(seconds, range(30))):.0f} ms")
    with ThreadPoolExecutor(8) as clients:
        print(f"answered, of 200 requests from 8 clients: {len(list(clients.map(seconds, range(200))))}")
    if others:
        files = list_images(others)
        files = files[:: max(1, len(files) // 100)]
        refused = sum("risk" not in client.post("/api/assess", content=file.read_bytes()).json() for file in files)
        print(f"other photos turned away: {refused} of {len(files)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
