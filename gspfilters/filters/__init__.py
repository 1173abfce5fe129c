"""Filters and filter banks: what users call."""

from typing import TYPE_CHECKING

from .._core.lazy import make_lazy_attributes

if TYPE_CHECKING:
    from .bank import FilterBank
    from .base import Result
    from .filter import Filter

__all__ = ["Filter", "FilterBank", "Result"]

__getattr__, __dir__ = make_lazy_attributes(
    __name__,
    {
        "bank": ["FilterBank"],
        "base": ["Result"],
        "filter": ["Filter"],
    },
)
