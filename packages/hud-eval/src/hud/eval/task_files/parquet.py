"""A Parquet file as a table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hud.eval.common.errors import TaskFileError
from hud.eval.task_files.contents import check_size
from hud.eval.task_files.tables import ABSENT, Record, Table

_BATCH_ROWS = 1024
_MOST_ROWS = 10_000_000


def read_parquet(path: Path, name: str, is_left_out: Callable[[str], bool]) -> Table:
    """Read a file's rows, numbered from 1. A column that is left out stays empty."""
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ModuleNotFoundError as error:
        raise TaskFileError(
            f"{name}: Parquet needs {error.name}; install it with: pip install 'hud-eval[parquet]'"
        ) from None

    def values_of(column: Any) -> Any:
        if pyarrow.types.is_float32(column.type):
            # By way of its shortest digits, or 0.1 would become 0.10000000149011612.
            column = column.cast("string").cast("float64")
        return column.to_pylist(maps_as_pydicts="strict")

    body: list[Record] = []
    try:
        # Buffering ahead would start threads that never end.
        with (
            path.open("rb") as stream,
            ParquetFile(stream, pre_buffer=False, page_checksum_verification=True) as file,
        ):
            if file.metadata.num_rows > _MOST_ROWS:
                raise TaskFileError(f"{name}: this has more than {_MOST_ROWS:,} rows; split it")
            names, size = file.schema_arrow.names, 0
            kept = [index for index, it in enumerate(names) if not is_left_out(it)]
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                check_size(size := size + batch.select(kept).nbytes, name)
                columns = [[ABSENT] * len(batch)] * len(names)
                for index in kept:
                    columns[index] = values_of(batch.column(index))
                for cells in zip(*columns, strict=True):
                    body.append(Record(len(body) + 1, list(cells)))
    except TaskFileError:
        raise
    except (pyarrow.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
        raise TaskFileError(f"{name}: this can't be read as Parquet: {error}") from None
    return Table(Record(1, names), body)
