"""Settings whose default, None, is replaced by a value derived from the problem."""

from typing import TYPE_CHECKING, Any

DERIVED: Any = None

if TYPE_CHECKING:  # learners read these settings only after the replacement
    type Derived[Value] = Value
else:

    class Derived:
        def __class_getitem__(cls, value_type: Any) -> Any:
            return value_type | None
