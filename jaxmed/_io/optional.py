"""The libraries that only some file formats need."""

import importlib
from types import ModuleType

from jaxmed.errors import InputError


def optional_module(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"This file format needs {package}: pip install {package}") from error
