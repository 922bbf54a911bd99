"""Reading a skim's simulated events into memory, with their weights as yields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from hcol.engine.skims.reading import open_skim
from hcol.study.skimming import SkimmedSample, skimmed_samples


@dataclass(frozen=True)
class SimulatedEvents:
    files: Mapping[str, Sequence[str]]
    samples: Mapping[str, SkimmedSample]

    @classmethod
    def of(cls, out: Path, folder: str) -> "SimulatedEvents":
        return cls(open_skim(out / folder).fileset(), skimmed_samples(out))

    def count(self, role: str) -> int:
        return sum(each.events_selected for each in self.samples.values() if each.role == role)

    def fingerprint(self) -> Any:
        """Each part is named by all that decides its rows."""
        return [
            (sample.role, sample.scale(), [Path(path).name for path in self.files[name]])
            for name, sample in self.samples.items()
            if sample.role != "data"
        ]

    def read(
        self,
        role: str,
        columns: Sequence[str],
        keep: Callable[[np.ndarray], np.ndarray],
    ) -> dict[str, np.ndarray]:
        """Columns, `event_hash` and `weight`, signed and per fb⁻¹, where the hash passes `keep`.

        They are in the order of their hashes, so that the order of the files changes nothing.
        """
        parts: dict[str, list[np.ndarray]] = {
            name: [] for name in (*columns, "weight", "event_hash")
        }
        for name, sample in self.samples.items():
            for path in self.files[name] if sample.role == role else ():
                with pq.ParquetFile(path) as file:
                    table = file.read(list(parts), use_threads=False)
                rows = keep(table["event_hash"].to_numpy())
                for column, values in parts.items():
                    values.append(table[column].to_numpy()[rows])
                parts["weight"][-1] = parts["weight"][-1].astype(float) * sample.scale()
        order = np.argsort(np.concatenate(parts["event_hash"]), kind="stable")
        return {column: np.concatenate(parts.pop(column))[order] for column in list(parts)}
