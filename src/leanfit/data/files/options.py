"""What the user says about a file, and what training remembers about each column."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from leanfit.errors import DataError


@dataclass(frozen=True)
class ReadOptions:
    """Answers to what a file leaves open. `None` means: work it out from the file."""

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DataError(f"--decimal is '.' or ',', not {self.decimal!r}.")


@dataclass(frozen=True)
class ColumnFormat:
    """How a column was read. A field is `None` where the column showed nothing either way."""

    kind: Literal["number", "date", "text"]
    decimal: str | None = None
    thousands: bool = False
    unit: str | None = None
    day_first: bool | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: object) -> "ColumnFormat":
        if not (
            isinstance(data, dict)
            and data.keys() <= {field.name for field in fields(cls)}
            and data.get("kind") in ("number", "date", "text")
            and data.get("decimal") in (None, ".", ",")
            and isinstance(data.get("thousands", False), bool)
            and isinstance(data.get("unit"), str | None)
            and isinstance(data.get("day_first"), bool | None)
        ):
            raise DataError(f"This is not a column format: {data!r:.200}")
        return cls(**data)
