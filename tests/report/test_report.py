import csv
import io
import re
import shutil
from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import jaxmed
from jaxmed._report import render
from jaxmed._report.answer import why_groups_do_not_add_up
from tests import shown

pytestmark = pytest.mark.slow
BROWSER = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)


@pytest.fixture(scope="module")
def browser():
    if not BROWSER:
        pytest.skip("no Chromium on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


TABLES = ("effects", "mediators", "diagnostics")
FORMULA = '=HYPERLINK("a,b")'
# Between the margins of A4 paper, in CSS pixels.
PRINTED_WIDTH = int((210 - 2 * 15) / 25.4 * 96)


@cache
def smoking():
    """With an excluded mediator, whose name is a spreadsheet's formula."""
    result = shown.two_exposures().for_exposure("smoking")
    return replace(result, mediators=with_excluded(result.mediators))


def with_excluded(table):
    table = table.reindex([*table.index, FORMULA])
    flags = dict.fromkeys(table.filter(["selected", "p_value_is_bound", "fitted"]), False)
    return table.fillna({"excluded": "constant", **flags}).astype(dict.fromkeys(flags, bool))


@cache
def compared():
    each = shown.compared().results.items()
    results = {name: replace(one, mediators=with_excluded(one.mediators)) for name, one in each}
    return jaxmed.Comparison(results, {})


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """Gives the page of a result, and every request and error that it makes."""
    written = cache(lambda make: make().report(tmp_path_factory.mktemp("page") / "report.html"))

    def open_page(make, width=1200):
        page, events = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", events.append)
        page.on("console", lambda message: events.append(message.text))
        page.goto(written(make).as_uri())
        return page, events

    return open_page


def names(section):
    return section.locator("tbody th").all_text_contents()


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, download.value.path().read_text("utf-8-sig")


def test_sorting_search_and_hostile_names(opened):
    result, (page, events) = smoking(), opened(smoking)
    answer = page.locator(".answer").inner_text()
    assert answer.startswith("There is evidence that the effect of smoking on <b>fev1")
    section = page.get_by_label("Mediators", exact=True)
    assert names(section) == result.ranked().index[:15].tolist()
    assert set(names(section)[:3]) == set(shown.HOSTILE)

    for ascending in (True, False):
        section.get_by_role("button", name="alpha").click()
        by_alpha = result.mediators["alpha"].sort_values(ascending=ascending)
        assert names(section) == by_alpha.index[:15].tolist()
    section.get_by_role("button", name="Show more").click()
    assert len(names(section)) == 60
    section.get_by_role("searchbox").fill("m17-")
    assert sorted(names(section)) == ["M17-1", "M17-2", "M17-3"]
    section.get_by_role("searchbox").fill("<img")
    assert names(section) == [shown.HOSTILE[1]]

    groups = page.get_by_label("Groups", exact=True)
    groups.get_by_role("searchbox").fill("<img")
    assert names(groups) == ["M1"]
    members = groups.locator("details").inner_text().removeprefix("Members").strip().split("; ")
    assert members[0] == shown.HOSTILE[1] and sorted(members[1:]) == ["M1-2", "M1-3"]

    assert page.evaluate("window.hacked") is None
    assert page.locator("img:not([src^='data:image/svg']), b").count() == 0
    assert events == [page.url]


@pytest.mark.parametrize("make", [smoking, compared])
def test_a_search_says_why_a_mediator_was_excluded(opened, make):
    section = opened(make)[0].get_by_label("Mediators", exact=True)
    section.get_by_role("searchbox").fill("hyperlink")
    cells = section.locator("tbody tr > *").all_text_contents()
    assert cells == [FORMULA, "Excluded before the analysis: constant."]


def test_tables_and_figures_download(opened):
    result, (page, events) = smoking(), opened(smoking)
    name, text = downloaded(page, page.locator("[data-file='mediators.csv']"))
    table = pd.read_csv(io.StringIO(text), index_col=0)
    assert name == "mediators.csv" and table.at[f"'{FORMULA}", "excluded"] == "constant"
    columns, expected = ["contribution", "q_value", "selected"], result.ranked().drop(FORMULA)
    assert table.index[:-1].tolist() == expected.index.tolist()
    found = table[columns][:-1].to_numpy(float)
    np.testing.assert_allclose(found, expected[columns].to_numpy(float), rtol=1e-5)

    _, text = downloaded(page, page.locator("[data-file='agrema.csv']"))
    _, *items = csv.reader(io.StringIO(text))
    assert len(items) == 25 and "300 samples" in items[16][2] and not items[15][2]

    name, text = downloaded(page, page.locator("[data-file='contributions.svg']"))
    picture = ElementTree.fromstring(text)
    assert name == "contributions.svg" and "</script><script>" in "".join(picture.itertext())
    assert not {node.tag.split("}")[-1] for node in picture.iter()} & {"script", "img"}
    n_shown = page.locator(".table, figure").count()
    assert page.locator(".download").count() == n_shown and events == [page.url]


@pytest.mark.parametrize("make", [smoking, shown.two_exposures, shown.sampled, compared])
def test_the_page_fits_a_phone_and_a_sheet_of_paper(opened, make):
    page, events = opened(make, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    tables = "[...document.querySelectorAll('.scroll')]"
    assert page.evaluate(f"{tables}.every(table => table.scrollWidth <= table.clientWidth)")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator(".searchable tbody tr").count() >= 15
    unlabelled = """cells => cells.filter(cell => {
        const heading = cell.closest('table').tHead.rows[0].cells[cell.cellIndex].textContent;
        return getComputedStyle(cell, '::before').content !== JSON.stringify(heading);
    }).length"""
    assert page.locator("td:not([colspan])").evaluate_all(unlabelled) == 0

    page.emulate_media(media="print")
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 1000})
    edges = "parts => parts.map(part => part.getBoundingClientRect().right)"
    edges = page.locator("th, td, img").evaluate_all(edges)
    assert min(edges) > 0 and max(edges) <= PRINTED_WIDTH + 0.5
    assert page.locator(".download:visible, input:visible").count() == 0
    assert events == [page.url]


def test_it_prints_on_a4(opened):
    printed = opened(compared)[0].pdf(prefer_css_page_size=True, page_ranges="1")
    size = re.search(rb"/MediaBox \[0 0 (\S+) (\S+)\]", printed).groups()
    assert [float(points) / 72 * 25.4 for points in size] == pytest.approx([210, 297], abs=0.5)


@pytest.mark.parametrize("make", [smoking, shown.sampled, compared])
def test_every_column_of_findings_is_in_its_key(opened, make):
    page, _ = opened(make)
    for section in page.locator(".searchable").all():
        terms = [
            re.sub(r"( \(.*)?:$", "", term) for term in section.locator("dt").all_inner_texts()
        ]
        assert terms == section.locator("thead th").all_inner_texts()[1:]
    labels = page.locator("th, .answer, figcaption").all_inner_texts()
    assert "select" not in " ".join(labels).lower()


def test_a_comparison_opens_with_agreement_and_shows_a_shared_estimate_once(opened):
    comparison, (page, _) = compared(), opened(compared)
    assert comparison.sharing == ("hima", "hilma", "hdmm")
    assert page.locator("h1 + p").inner_text().startswith("The methods agree that there is evid")
    estimates = page.locator(".table", has=page.locator("[data-file='estimates.csv']"))
    assert names(estimates)[0] == "shared by 3 methods"
    assert [name.split(",")[0] for name in names(estimates)[1:]] == list(comparison.sharing)
    summary = comparison.summary()
    assert summary.startswith("The methods agree") and "any method ran: 1 mediator." in summary

    hilma, hdmt = (comparison.results[name] for name in ("hilma", "hdmt"))
    doubts = {
        "hilma": replace(hilma, p_value=0.4),
        "hdmt": replace(hdmt, mediators=hdmt.mediators.assign(selected=False)),
    }
    summary = " ".join(jaxmed.Comparison(comparison.results | doubts, {}).summary().split())
    assert "evidence from hdmm, but not from hilma" in summary and "none is found by all" in summary


def test_puzzling_figures_are_explained():
    result = smoking()
    effects = result.effects.copy()
    effects.loc["direct"], effects.loc["proportion_mediated"] = (-1, -3, 1), (1.5, 0.5, 3)
    effects.loc["a_later_row"] = 1
    view = replace(result, effects=effects, p_value=0.5)._repr_html_()
    for words in ("the direct effect, -1, works against it", "unconfirmed", "a_later_row"):
        assert words in view
    members = result.tables["members"]
    partly = replace(result, effects=2 * effects, tables={**result.tables, "members": members[5:]})
    assert "5 mediators are in no group" in why_groups_do_not_add_up(partly)


def test_levels_stand_side_by_side_with_their_reference():
    names = {"smoking": "x[heavy]", "score": "x[light]"}
    result = shown.two_exposures()
    levels = replace(
        result,
        **{part: getattr(result, part).rename(names, level=0) for part in TABLES},
        tables={name: table.rename(names, level=0) for name, table in result.tables.items()},
        study={**result.study, "exposure": [*names.values()], "design": {"reference": {"x": "no"}}},
    )
    headings = re.findall("<thead>.*", levels._repr_html_())[0]
    assert re.findall(r">([^<]+)</th>", headings) == ["Effect", "x: heavy vs no", "x: light vs no"]


@pytest.mark.parametrize("make", [smoking, shown.two_exposures, shown.sampled, compared])
def test_a_notebook_shows_tables(make):
    view = make()._repr_html_()
    assert view.count("<table>") >= 3 and "&lt;/script&gt;" in view
    assert not re.search("<script|<img|<b>|<style", view)


def test_a_genome_s_report_is_small():
    result, p = shown.two_exposures().for_exposure("smoking"), 850_000
    rng = np.random.default_rng(0)
    table = result.mediators.iloc[rng.integers(20, 120, p)].set_axis(
        [f"cg{j:08}" for j in range(p)]
    )
    table = table.assign(
        alpha=rng.normal(size=p), beta=rng.normal(size=p), p_value=rng.uniform(size=p)
    )
    page = render(replace(result, mediators=table, tables={}))
    assert len(page.encode()) < 10e6
    assert "the strongest 20,000 of 850,000" in page


def test_warnings_come_first_and_no_file_is_replaced_unasked(tmp_path):
    result = replace(shown.sampled(), warnings=("It did not converge.",))
    text = result.report(tmp_path / "r.html").read_text(encoding="utf-8")
    parts = [
        "It did not converge.",
        'class="answer"',
        "Diagnostics</h2>",
        "done to the data",
        "Causal assumptions",
        "Song et al.",
        "seed=0",
        "Versions",
    ]
    assert sorted(parts, key=text.index) == parts
    with pytest.raises(jaxmed.InputError, match="exists"):
        result.report(tmp_path / "r.html")
