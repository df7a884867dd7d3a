"""The teacher's answers on disk, each committed as it arrives."""

import sqlite3
from pathlib import Path

from pipelines.teacher.prompt import Request


class AnswerCache:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._database.execute("PRAGMA journal_mode=WAL")
        self._database.execute("PRAGMA synchronous=NORMAL")
        self._database.execute(
            "CREATE TABLE IF NOT EXISTS answers"
            " (key TEXT PRIMARY KEY, request TEXT NOT NULL, answer TEXT NOT NULL)"
        )

    def get(self, request: Request) -> str | None:
        query = "SELECT answer FROM answers WHERE key = ?"
        row = self._database.execute(query, (request.key,)).fetchone()
        return row[0] if row else None

    def put(self, request: Request, answer: str) -> None:
        row = (request.key, request.json, answer)
        self._database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", row)

    def close(self) -> None:
        self._database.close()
