"""What is printed is only text, and what is finished is kept."""

import re
from pathlib import Path

import pytest

import jaxmed
from jaxmed._cli.output import analyse_and_report
from tests.studies import ROLES, tables

SAMPLES, MEDIATORS = tables()


@pytest.fixture(scope="module")
def result():
    return jaxmed.single(data=SAMPLES, mediators=MEDIATORS, **ROLES)


def kept_after(analyse, out):
    with pytest.raises(jaxmed.JaxmedError) as raised:
        analyse_and_report(analyse, out, False)
    return Path(re.search(r"saved in (.*)\.$", str(raised.value))[1])


def test_another_run_takes_the_folder_first(result, tmp_path):
    def analyse():
        jaxmed.single(data=SAMPLES, mediators=MEDIATORS[["m1"]], **ROLES).save(tmp_path / "out")
        return result

    folder = kept_after(analyse, tmp_path / "out")
    assert folder.parent == tmp_path and (folder / "report.html").exists()
    assert jaxmed.load(folder).mediators.equals(result.mediators)
    assert len(jaxmed.load(tmp_path / "out").mediators) == 1


@pytest.mark.parametrize("failing", ["rendering", "writing"])
def test_the_tables_outlive_the_report(failing, result, tmp_path, monkeypatch):
    write = Path.write_bytes

    def write_all_but_pages(path, content):
        if path.suffix == ".html":
            raise OSError(28, "No space left on device")
        return write(path, content)

    if failing == "writing":
        monkeypatch.setattr(Path, "write_bytes", write_all_but_pages)
    else:
        monkeypatch.setattr("jaxmed._report.render", lambda _: 1 / 0)
    assert kept_after(lambda: result, tmp_path / "out") == tmp_path / "out"
    assert jaxmed.load(tmp_path / "out").effects.equals(result.effects)


def test_names_cannot_command_the_terminal():
    escape = "\x1b]0;title\x07\x9b2J\u202e"
    study = jaxmed.prepare(
        data=SAMPLES.add_suffix(escape),
        mediators=MEDIATORS.add_suffix(escape),
        exposure=f"x{escape}",
        outcome=f"y{escape}",
    )
    found = jaxmed.compare(study, methods=["single"])
    for text in (study.summary(), found.results["single"].summary(), found.summary()):
        assert text.replace("\n", "").isprintable() and r"\x1b]0;title" in text
