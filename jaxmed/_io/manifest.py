"""The JSON file that describes a saved result, and vouches for its tables and for itself."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxmed.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "result.json"
# A list stands for any number of its one entry, a tuple for alternatives, and `str` for any key.
_STUDY = {
    "exposure": (str, [str]),
    "outcome": str,
    "covariates": [str],
    "n_samples": (int, None),
    "n_mediators": int,
}
_RESULT = {
    "files": {str: str},
    "method": str,
    "p_value": (float, int, None),
    "p_value_is_bound": bool,
    "study": _STUDY,
    "settings": dict,
    "versions": {str: str},
    "warnings": [str],
    "notes": [str],
    "tables": dict,
}
_SCAN = {
    "files": {str: str},
    "scanned": [[str]],
    "settings": dict,
    "table": dict,
    "mediators": dict,
}
_COMPARISON = {"files": {str: str}, "compared": [str], "refusals": {str: str}}


def checksum(content: bytes) -> str:
    # Version control may change line ends, which changes no number.
    return hashlib.sha256(content.replace(b"\r", b"")).hexdigest()


def _to_json(value: Any) -> Any:
    """Strict JSON has no infinity or NaN, so they become {"$float": "inf"} and the like."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    return value


def _from_json(entry: dict[str, Any]) -> Any:
    return float(entry["$float"]) if entry.keys() == {"$float"} else entry


def _own_checksum(manifest: Mapping[str, Any]) -> str:
    """Of the values, so that a tool may lay the file out anew."""
    return checksum(json.dumps(_to_json(manifest), sort_keys=True).encode())


def with_manifest(files: dict[str, bytes], entries: Mapping[str, Any]) -> dict[str, bytes]:
    """Every file by name, the manifest last."""
    manifest = {
        "format": "jaxmed-result",
        "format_version": FORMAT_VERSION,
        **entries,
        "files": {name: checksum(content) for name, content in files.items()},
    }
    manifest["checksum"] = _own_checksum(manifest)
    text = json.dumps(_to_json(manifest), indent=2, ensure_ascii=False, allow_nan=False)
    return files | {MANIFEST: f"{text}\n".encode()}


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, tuple):
        return any(_fits(value, one) for one in form)
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
    if isinstance(form, dict) and isinstance(value, dict):
        forms = dict.fromkeys(value, form[str]) if str in form else form
        return all(key in value and _fits(value[key], own) for key, own in forms.items())
    return value is None if form is None else type(value) is form


def _damage(manifest: dict[str, Any]) -> str | None:
    forms = _COMPARISON if "compared" in manifest else _SCAN if "scanned" in manifest else _RESULT
    for key, form in forms.items():
        if key not in manifest:
            return f"it has no entry {key!r}"
        if not _fits(manifest[key], form):
            return f"its entry {key!r} is not as jaxmed writes it"
    # Version 0.1.0 wrote no checksum of the manifest.
    rest = {key: value for key, value in manifest.items() if key != "checksum"}
    if "checksum" in manifest and manifest["checksum"] != _own_checksum(rest):
        return "it was changed after it was saved"
    return None


def damaged(folder: Path, problem: object) -> InputError:
    return InputError(f"{folder / MANIFEST} is damaged: {problem}. Restore it, or run again.")


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes(), object_hook=_from_json)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"{folder} is not a saved jaxmed result: {MANIFEST} cannot be read ({error})."
        ) from error
    if not isinstance(manifest, dict) or manifest.get("format") != "jaxmed-result":
        raise InputError(f"{path} was not written by jaxmed. Choose another folder.")
    if manifest.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{folder} holds a result of format version {manifest.get('format_version')!r}, and "
            f"this jaxmed knows only version {FORMAT_VERSION}. Upgrade jaxmed to use that folder."
        )
    if problem := _damage(manifest):
        raise damaged(folder, problem)
    return manifest
