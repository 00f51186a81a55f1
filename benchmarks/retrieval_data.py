"""The retrieval data sets that `--data` names, and the recall of one query."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError


class LabeledQuery(BaseModel):
    """A query and the notes that are relevant to it."""

    text: str
    needed: list[int]  # Indexes into `LabeledStore.notes`.


class LabeledStore(BaseModel):
    """The notes of one store, and the queries that are run against it."""

    notes: list[str]
    queries: list[LabeledQuery]

    def compute_recall(self, query: LabeledQuery, retrieved_lines: Sequence[str]) -> float:
        """Return the fraction of the notes relevant to `query` that equal one of `retrieved_lines`."""
        return float(statistics.mean(self.notes[index].strip() in retrieved_lines for index in query.needed))


type DataSets = Mapping[str, list[LabeledStore]]  # By the name of the data set.


def load_data_sets(data_directory: Path) -> DataSets:
    """Load each JSON file in `data_directory`. Raise `ValueError` if there is none, or if one is invalid."""
    paths = sorted(data_directory.glob("*.json"))
    if not paths:
        raise ValueError(f"Directory {data_directory} contains no .json file.")
    return {path.stem: _load_stores(path) for path in paths}


def _load_stores(path: Path) -> list[LabeledStore]:
    try:
        return TypeAdapter(list[LabeledStore]).validate_json(path.read_bytes())
    except ValidationError:
        raise ValueError(f"File {path} is not a JSON list of stores.") from None
