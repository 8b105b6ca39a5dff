"""What the site's own strict build cannot see: completeness, and the outputs that pages show."""

import re
import tomllib

import pytest

import jaxmed
from scripts.manual.pages import ROOT, examples, pages, with_outputs
from scripts.manual.running import run

PAGES = pages()
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?")


def test_the_navigation_and_the_readme_list_every_page():
    sections = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    listed = [f"docs/{page}" for section in sections for own in section.values() for page in own]
    assert sorted(listed) == sorted(set(PAGES) - {"README.md"})
    # These two kinds of page are of use only on the site.
    readable = {page for page in listed if not page.startswith(("docs/api", "docs/index"))}
    assert readable <= set(re.findall(r"\]\((docs/[\w-]+\.md)", PAGES["README.md"]))


def test_the_api_reference_has_every_public_name():
    documented = re.findall(r"^::: jaxmed\.(\S+)", "".join(PAGES.values()), re.M)
    public = {*jaxmed.__all__, *(f"datasets.{name}" for name in jaxmed.datasets.__all__)}
    assert sorted(documented) == sorted(public - {"datasets"})


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_outside_the_site_lead_to_files(name):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", (ROOT / name).read_text("utf-8"))
    assert targets and not [target for target in targets if not (ROOT / target).exists()]


def test_no_output_is_left_empty():
    empty = [name for name, text in PAGES.items() for one in examples(text) if one.output == ""]
    assert not empty, "Run scripts/refresh_outputs.py."


def test_an_output_goes_only_where_a_text_block_directly_follows_its_example():
    page = (
        "```python\na\n```\n\nWords.\n\n```text\nkept\n```\n\n```python\nb\n```\n\n```text\n{}```\n"
    )
    for old in ("", "old\n"):
        assert with_outputs(page.format(old), ["first\n", "new\n"]) == page.format("new\n")


@pytest.mark.slow
def test_the_readme_s_first_example_prints_what_it_shows():
    example = next(one for one in examples(PAGES["README.md"]) if one.language == "python")
    printed, shown = run(example, {}), example.output
    words = [NUMBER.sub("#", text).split() for text in (printed, shown)]
    assert words[0] == words[1], "Run scripts/refresh_outputs.py."
    numbers = [list(map(float, NUMBER.findall(text))) for text in (printed, shown)]
    # Another processor may round the last of three digits the other way.
    assert numbers[0] == pytest.approx(numbers[1], rel=0.011, abs=1e-4)
