"""The largest table that is read. A larger one is refused before it takes the memory."""

from offstat.core.errors import InputError

MOST_ROWS, MOST_COLUMNS, MOST_VALUES = 200_000_000, 20_000, 2_000_000_000


def require_size(source: str, rows: int, columns: int) -> None:
    """Refuse a table of at least these dimensions, if that is past a limit."""
    for count, most, what in (
        (columns, MOST_COLUMNS, "columns"),
        (rows, MOST_ROWS, "rows"),
        (rows * columns, MOST_VALUES, "values"),
    ):
        if count > most:
            raise InputError(
                f"{source} is past the limit of {most:,} {what}. "
                "Keep only the rows and columns that you need."
            )
