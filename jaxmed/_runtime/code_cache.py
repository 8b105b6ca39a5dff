"""Compiled kernels on disk, so that a later process neither traces nor compiles them.

JAX's own cache is one setting for the whole process, which a library must not change.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental import serialize_executable
from jax.stages import Compiled

from jaxmed._runtime import xla

MOST_BYTES = 500e6
# Read at import, so that an upgrade beneath a running process cannot mislabel its kernels.
_SOURCE = hashlib.sha256(
    b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()


def cache_folder() -> Path | None:
    """A folder that only this user can write to, since it holds code; None if there is none.

    Whoever turns JAX's cache off, or gives it a folder, gets what JAX then does.
    """
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return None
    root = platformdirs.user_cache_path("jaxmed")
    try:
        for each in (root, root / "kernels"):
            each.mkdir(0o700, parents=True, exist_ok=True)
            if os.name == "posix" and (
                each.stat().st_uid != os.getuid() or each.stat().st_mode & 0o077
            ):
                return None
    except OSError:
        return None
    return root / "kernels"


def place_of(description: str, device: Any) -> Path | None:
    """The file for a kernel. Its name covers everything that the compiler's output depends on."""
    if (folder := cache_folder()) is None:
        return None
    settings = (sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS"))
    identity = (description, _SOURCE, sys.version, xla.compiler_identity(device), settings)
    return folder / hashlib.sha256(repr(identity).encode()).hexdigest()


def read(file: Path, device: Any) -> Compiled | None:
    """None for a file that is missing, or fails its checksum."""
    try:
        content = zlib.decompress(file.read_bytes())
        os.utime(file)
    except (OSError, zlib.error):
        return None
    xla.register_linear_algebra()
    code, in_tree, out_tree = pickle.loads(content)
    return serialize_executable.deserialize_and_load(
        code, in_tree, out_tree, device.client, [device]
    )


def write(file: Path, program: Compiled) -> None:
    """A full disk, or a program that calls back into Python, only means that it is not kept."""
    with suppress(OSError, ValueError, NotImplementedError, pickle.PickleError, AttributeError):
        content = zlib.compress(pickle.dumps(serialize_executable.serialize(program)), 1)
        descriptor, temporary_path = tempfile.mkstemp(dir=file.parent)
        try:
            with os.fdopen(descriptor, "wb") as temporary_file:
                temporary_file.write(content)
            Path(temporary_path).replace(file)
        finally:
            Path(temporary_path).unlink(missing_ok=True)
        _remove_least_used(file.parent)


def _remove_least_used(folder: Path) -> None:
    kept_bytes = 0
    for file in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        if (kept_bytes := kept_bytes + file.stat().st_size) > MOST_BYTES:
            Path(file).unlink(missing_ok=True)
