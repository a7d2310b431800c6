"""Replays the conformance corpus against a pulkdb binary, when the corpus lies beside the repository.

`corpus-floor` holds the percentage that must pass, error messages included. It only rises.
Arguments after the binary choose another store than the one in memory.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from support import REPOSITORY
from support.server import Server

replay = REPOSITORY.parent / "shared/conformance/replay.py"
if not replay.exists():
    print(f"skipped: there is no {replay}")
    sys.exit()

floor = Path(__file__).with_name("corpus-floor").read_text().strip()
with TemporaryDirectory() as directory:
    store = sys.argv[2:] or ["--storageEngine", "inMemory"]
    server = Server(Path(sys.argv[1]), Path(directory), *store, replica_set=True)
    try:
        command = [sys.executable, str(replay), "--port", str(server.port), "--messages", "--min", floor]
        status = subprocess.run(command, timeout=1500, check=False).returncode
    finally:
        server.stop()
sys.exit(status)
