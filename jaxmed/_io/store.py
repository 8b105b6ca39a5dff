"""Saving and loading results: plain CSV and JSON, written whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jaxmed._io.manifest import MANIFEST, checksum, damaged, read_manifest, with_manifest
from jaxmed._io.result_tables import decode_table, encode_table
from jaxmed._results.comparison import Comparison
from jaxmed._results.result import Result
from jaxmed._results.scan import Scan
from jaxmed.errors import InputError

REPORT = "report.html"
STANDARD_TABLES = ("effects", "mediators", "diagnostics")
COMPARED_TABLES = ("effects", "mediators", "agreement")
SCAN_TABLES = {"table": "effects.csv", "mediators": "mediators.csv"}
_PLAIN_FIELDS = ("method", "p_value", "p_value_is_bound", "study", "settings", "versions")


def _result_files(result: Result, beside: Mapping[str, bytes]) -> dict[str, bytes]:
    files = dict(beside)

    def add(file_name: str, table: Any) -> dict[str, Any]:
        files[file_name], description = encode_table(table)
        return {"file": file_name, **description}

    entries = {
        **{name: getattr(result, name) for name in (*_PLAIN_FIELDS, "rules", "warnings", "notes")},
        **{name: add(f"{name}.csv", getattr(result, name)) for name in STANDARD_TABLES},
        "tables": {
            name: add(f"table_{quote(name, safe='')}.csv", table)
            for name, table in result.tables.items()
        },
    }
    return with_manifest(files, entries)


def _unchanged_files(folder: Path, manifest: Mapping[str, Any]) -> dict[str, bytes]:
    """The files of a saved result that are still as jaxmed wrote them."""
    checksums = manifest.get("files", {})
    # Going by the folder's listing keeps a manifest from naming a file outside it.
    present = (path for path in folder.iterdir() if path.name in checksums and path.is_file())
    contents = {path.name: path.read_bytes() for path in present}
    return {name: data for name, data in contents.items() if checksum(data) == checksums[name]}


def check_destination(
    folder: str | PathLike[str], *, overwrite: bool, file_names: Iterable[str] = ()
) -> list[str]:
    """Refuse a folder that a result cannot safely go into. Return the files it would replace."""
    folder = Path(folder).expanduser()
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"Cannot save into {folder}: {existing} is a file. Choose a folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot save into {folder}: no permission to write in {existing}.")
    ours: list[str] = []
    if os.path.lexists(folder / MANIFEST):
        ours = [MANIFEST, *_unchanged_files(folder, read_manifest(folder))]
        if not overwrite:
            raise InputError(
                f"{folder} already holds a result. Choose another folder, or replace it with "
                "overwrite=True (--overwrite)."
            )
    for name in (*(f"{table}.csv" for table in STANDARD_TABLES), *file_names):
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(
                f"Saving would replace {folder / name}, which jaxmed did not write or which was "
                "edited since. Choose another folder, or move that file."
            )
    return ours


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Rename every file or none, and none onto a file that another run has just made."""
    done = []
    try:
        for source, target in moves:
            target.touch(exist_ok=False)
            done.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(done):
            if source.exists():
                target.unlink()
            else:
                target.rename(source)
        raise


def _write(files: dict[str, bytes], folder: Path, overwrite: bool) -> None:
    replaced = check_destination(folder, overwrite=overwrite, file_names=files)
    is_new = not folder.exists()
    staging = (folder.parent if is_new else folder) / f".jaxmed-{secrets.token_hex(6)}"
    try:
        staging.mkdir(parents=True)
        for name, content in files.items():
            (staging / name).write_bytes(content)
        if is_new:
            staging.rename(folder)
        else:
            # The manifest leaves first and arrives last, so a mixture never loads.
            _move_all(
                [(folder / name, staging / f"{name}.old") for name in replaced]
                + [(staging / name, folder / name) for name in files]
            )
    except OSError as error:
        raise InputError(f"Cannot save into {folder}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _comparison_files(comparison: Comparison, beside: dict[str, bytes]) -> dict[str, bytes]:
    tables = {f"{name}.csv": encode_table(getattr(comparison, name))[0] for name in COMPARED_TABLES}
    entries = {"compared": list(comparison.results), "refusals": comparison.refusals}
    return with_manifest(beside | tables, entries)


def _scan_files(scan: Scan, beside: dict[str, bytes]) -> dict[str, bytes]:
    files, entries = dict(beside), {"scanned": list(scan.results), "settings": scan.settings}
    for name, file_name in SCAN_TABLES.items():
        files[file_name], description = encode_table(getattr(scan, name))
        entries[name] = {"file": file_name, **description}
    return with_manifest(files, entries)


def save(
    result: Result | Comparison | Scan,
    folder: str | PathLike[str],
    *,
    overwrite: bool = False,
    beside: Mapping[str, bytes] | None = None,
) -> None:
    """Write `result`, and any files `beside` it. Only an earlier result's own are ever replaced."""
    folder, beside = Path(folder).expanduser(), dict(beside or {})
    if isinstance(result, Result):
        _write(_result_files(result, beside), folder, overwrite)
        return
    is_scan = isinstance(result, Scan)
    parts = {
        folder / str(number if is_scan else name): _result_files(one, {})
        for number, (name, one) in enumerate(result.results.items(), 1)
    }
    if isinstance(result, Scan):
        parts[folder] = _scan_files(result, beside)
    else:
        parts[folder] = _comparison_files(result, beside)
    for path, files in parts.items():
        check_destination(path, overwrite=overwrite, file_names=files)
    for path, files in parts.items():
        _write(files, path, overwrite)


def _saved_table(folder: Path, files: Mapping[str, bytes], description: dict[str, Any]) -> Any:
    if description["file"] not in files:
        raise InputError(
            f"{folder / description['file']} is missing, or was changed after it was saved "
            "(a spreadsheet rounds numbers and alters names). Restore it, or run again."
        )
    return decode_table(files[description["file"]], description)


def load_scan(folder: str | PathLike[str]) -> Scan:
    """Read back what `Scan.save` or `jaxmed scan --out` wrote.

    Returns
    -------
    Scan
        It has the tables, and the result of each pair that was analysed in full.

    Examples
    --------
    >>> jaxmed.scan(**jaxmed.simulate.two_exposures().arguments).save("scanned")
    >>> len(jaxmed.load_scan("scanned").table)
    2
    """
    folder = Path(folder).expanduser()
    manifest = read_manifest(folder)
    if "scanned" not in manifest:
        raise InputError(f"{folder} holds no scan. Read it with jaxmed.load or load_comparison.")
    files, pairs = _unchanged_files(folder, manifest), enumerate(manifest["scanned"], 1)
    return Scan(
        **{name: _saved_table(folder, files, manifest[name]) for name in SCAN_TABLES},
        results={(first, second): load(folder / str(number)) for number, (first, second) in pairs},
        settings=manifest["settings"],
    )


def load_comparison(folder: str | PathLike[str]) -> Comparison:
    """Read back what `Comparison.save` or `jaxmed compare --out` wrote.

    Returns
    -------
    Comparison
        It has each method's result.

    Examples
    --------
    >>> jaxmed.compare(jaxmed.simulate.example(), methods="single").save("compared")
    >>> list(jaxmed.load_comparison("compared").results)
    ['single']
    """
    folder = Path(folder).expanduser()
    manifest = read_manifest(folder)
    if "compared" not in manifest:
        raise InputError(
            f"{folder} holds one method's result or a scan. Read it with jaxmed.load or load_scan."
        )
    results = {name: load(folder / Path(name).name) for name in manifest["compared"]}
    return Comparison(results, manifest["refusals"])


def load(folder: str | PathLike[str]) -> Result:
    """Read back a result that `Result.save` or `jaxmed run --out` wrote.

    Returns
    -------
    Result
        Every number, name and column type is as it was saved.

    Examples
    --------
    >>> jaxmed.mediate(jaxmed.simulate.example()).save("results")
    >>> jaxmed.load("results").method
    'mediate'
    """
    folder = Path(folder).expanduser()
    manifest = read_manifest(folder)
    if "compared" in manifest:
        raise InputError(
            f"{folder} holds a comparison. Name the folder of one method inside it, or use"
            " jaxmed.load_comparison."
        )
    if "scanned" in manifest:
        raise InputError(
            f"{folder} holds a scan. Name one of the numbered folders inside it, or use"
            " jaxmed.load_scan."
        )
    table = partial(_saved_table, folder, _unchanged_files(folder, manifest))
    try:
        result = Result(
            **{name: manifest[name] for name in _PLAIN_FIELDS},
            rules=dict(manifest.get("rules", {})),
            warnings=tuple(manifest["warnings"]),
            notes=tuple(manifest["notes"]),
            **{name: table(manifest[name]) for name in STANDARD_TABLES},
            tables={name: table(entry) for name, entry in manifest["tables"].items()},
        )
        # Without a checksum, this is what shows that the tables are described as they were saved.
        if "checksum" not in manifest:
            result.summary()
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise damaged(folder, f"it does not describe its tables ({error!r})") from error
    return result
