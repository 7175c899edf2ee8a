"""Print the SHA-256 of every file under a directory, as `sha256sum` would.

    python examples/hash_tree.py DIRECTORY

Memory use is constant in the file count: the walk blocks whenever the queue is full, and each
worker prints its own line. Lines come in the order in which files finish. Links are not followed.
"""

import argparse
import hashlib
import os
import sys
import threading
from collections.abc import Iterator

from verified_pool import ArrayBlockingQueue, BlockPolicy, ThreadPoolExecutor, interrupted

CHUNK_SIZE = 1 << 16

output_lock = threading.Lock()
failed = threading.Event()


def report_error(error: OSError) -> None:
    failed.set()
    sys.stderr.write(f"hash_tree: {error}\n")


def walk_files(directory: bytes) -> Iterator[bytes]:
    # Not os.walk, which lists a whole directory at once.
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from walk_files(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    yield entry.path
    except OSError as error:
        report_error(error)


def format_line(path: bytes, digest: str) -> bytes:
    escaped = path.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    return b"%s%s  %s\n" % (b"" if escaped == path else b"\\", digest.encode(), escaped)


def print_hash(path: bytes) -> None:
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while chunk := file.read(CHUNK_SIZE):
                if interrupted():  # Ctrl-C does not have to wait for a huge file
                    return
                digest.update(chunk)
        with output_lock:
            sys.stdout.buffer.write(format_line(path, digest.hexdigest()))
    except OSError as error:
        report_error(error)


def main() -> int:
    parser = argparse.ArgumentParser(description="Print the SHA-256 of every file under a directory.")
    parser.add_argument("directory")
    directory = os.fsencode(parser.parse_args().directory)
    with ThreadPoolExecutor(4, queue=ArrayBlockingQueue(64), rejection_policy=BlockPolicy()) as pool:
        for path in walk_files(directory):
            pool.execute(print_hash, path)
    return int(failed.is_set())


if __name__ == "__main__":
    sys.exit(main())
