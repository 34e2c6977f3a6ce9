"""A Parquet file as a table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hud._installing import install_command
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
            f"{name}: Parquet needs {error.name}; install it with: {install_command('hud-eval[parquet]')}"
        ) from None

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
                    try:
                        columns[index] = _widened(batch.column(index)).to_pylist(maps_as_pydicts="strict")
                    except (KeyError, OverflowError, ValueError) as error:
                        raise TaskFileError(
                            f"{name}: the column {names[index]!r} can't be read: {error}\n"
                            f"To leave it out, pass --rename {names[index]}="
                        ) from None
                for cells in zip(*columns, strict=True):
                    body.append(Record(len(body) + 1, list(cells)))
    except TaskFileError:
        raise
    except (pyarrow.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
        raise TaskFileError(f"{name}: this can't be read as Parquet: {error}") from None
    return Table(Record(1, names), body)


def _widened(column: Any) -> Any:
    """Widen 32-bit floats by way of their shortest digits, or 0.1 would become 0.10000000149011612."""
    import pyarrow
    from pyarrow import compute

    if (as_text := _with_floats_as(pyarrow.string(), column.type)) == column.type:
        return column
    as_doubles = _with_floats_as(pyarrow.float64(), column.type)
    short = column.cast(as_text).cast(as_doubles)
    if not pyarrow.types.is_float32(column.type):
        return short
    # The shortest digits of 1073741824 are those of 1073741800.
    exact = column.cast(as_doubles)
    is_whole = compute.and_(
        compute.equal(compute.floor(exact), exact), compute.less(compute.abs(exact), 2.0**53)
    )
    return compute.if_else(is_whole, exact, short)


def _with_floats_as(other: Any, kind: Any) -> Any:
    """Return an Arrow type with `other` in place of each 32-bit float in it."""
    import pyarrow
    from pyarrow import types

    def field(it: Any) -> Any:
        return it.with_type(_with_floats_as(other, it.type))

    if types.is_struct(kind):
        return pyarrow.struct(map(field, kind))
    if types.is_map(kind):
        return pyarrow.map_(kind.key_field, field(kind.item_field))
    if types.is_list(kind):
        return pyarrow.list_(field(kind.value_field))
    if types.is_large_list(kind):
        return pyarrow.large_list(field(kind.value_field))
    if types.is_fixed_size_list(kind):
        return pyarrow.list_(field(kind.value_field), kind.list_size)
    return other if types.is_float32(kind) else kind
