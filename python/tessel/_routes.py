"""The routes by which the extension serves warm calls. _torch_routes.py adds them."""

from collections.abc import Callable, Sequence
from typing import Any

from ._arrays import Value, View
from ._native import launcher
from ._signature import Signature
from ._variants import Layouts

Form = tuple[tuple[Any, ...], dict[str, Any]]  # a call's positional and keyword arguments

# Returns the outputs, or None, with nothing queued, if no route takes the call or anything is wrong with it.
try_launch: Callable[[list[object], tuple[Any, ...], dict[str, Any]], Any] = (
    launcher.try_launch if launcher else lambda routes, inputs, keywords: None
)
try_launch_list: Callable[[list[object], tuple[Any, ...], dict[str, Any]], Any] = (
    launcher.try_launch_list if launcher else lambda routes, inputs, keywords: None
)


class Routes(list[object]):
    """Newest first. A call that the extension declines for a reason of its own must not add its route twice."""

    def __init__(self) -> None:
        self.descriptions: list[object] = []

    def forget(self) -> None:
        self.descriptions, self[:] = [], []


def describe(signature: Signature, values: Sequence[Value]) -> tuple[dict[str, int], Layouts]:
    """What decides which module suits a call."""
    values = signature.folded(values)
    sizes = signature.solve([value.shape if isinstance(value, View) else () for value in values])
    return sizes, tuple(value.layout() for value in values if isinstance(value, View))
