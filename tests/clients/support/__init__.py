"""What the parts share: installing clients, starting servers and running programs."""

from pathlib import Path

CLIENTS = Path(__file__).resolve().parents[1]
PROGRAMS = CLIENTS / "programs"
REPOSITORY = CLIENTS.parents[1]
