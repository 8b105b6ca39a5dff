"""A mypy plugin that speeds up the resolution of NumPy's overloaded methods.

For each overload that it rejects, mypy formats an error message and then discards it. That is
expensive for an operator such as `ndarray.__getitem__`, which has over 60 overloads, and cheap for
an anonymous callable. The plugin removes only the name from each signature. So mypy infers the same
types and reports the same errors, although a message may omit the method's name.
"""

from collections.abc import Callable

from mypy.plugin import MethodSigContext, Plugin
from mypy.types import FunctionLike


def remove_signature_name(context: MethodSigContext) -> FunctionLike:
    return context.default_signature.copy_modified(name=None)


class NumpyOverloadPlugin(Plugin):
    def get_method_signature_hook(
        self, fullname: str
    ) -> Callable[[MethodSigContext], FunctionLike] | None:
        return remove_signature_name if fullname.startswith("numpy.") else None


def plugin(version: str) -> type[Plugin]:
    return NumpyOverloadPlugin
