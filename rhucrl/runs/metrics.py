"""One seed's metrics: metrics.jsonl is the record, and TensorBoard events mirror it."""

from pathlib import Path

from rhucrl.runs import events
from rhucrl.runs.files import to_json, write_text
from rhucrl.settings.run import TrainSettings

Row = dict[str, float]


class MetricsLog:
    """Holds `rows` in memory, and after `open_files` also in the seed's directory."""

    def __init__(self, directory: Path, rows: list[Row]) -> None:
        self.rows = rows
        self._directory, self._path = directory, directory / "metrics.jsonl"
        self._is_open = False

    def open_files(self, settings: TrainSettings, seed: int) -> None:
        """Rewrite the files from `rows`, so that what a killed run logged never appears twice."""
        if self._is_open:
            return
        self._directory.mkdir(exist_ok=True)
        write_text(self._path, "".join(map(to_json, self.rows)))
        events.start_session(self._directory, settings, seed)
        events.write_rows(self._directory, self.rows)
        self._is_open = True

    def add_row(self, metrics: Row) -> None:
        row = {key: value if type(value) is int else float(value) for key, value in metrics.items()}
        self.rows.append(row)
        if self._is_open:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(to_json(row))
            events.write_rows(self._directory, [row])
