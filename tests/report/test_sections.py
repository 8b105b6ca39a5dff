"""The report and its methods text for interactions, subgroups, further outcomes and cohorts."""

import re

import pytest

import jaxmed
from jaxmed._report import render
from tests.methods.test_extensions import analysed
from tests.methods.test_interactions import opposed
from tests.results.test_meta import cohort
from tests.stored_study import text_of

pytestmark = pytest.mark.slow
COUNTS = {"family": "poisson", "outcome": "visits", "person_time": "years"}


@pytest.mark.parametrize(
    ("arguments", "said", "unsaid"),
    [
        (COUNTS, r"offset log\(years\).*negative binomial.*rate ratios", "Firth"),
        (
            {"family": "cox", "outcome": "entry,time,died", "strata": "site"},
            "under risk at entry.*3 strata of site.*Cox",
            "Restricted mean",
        ),
        (
            {"family": "binomial", "outcome": "case", "strata": "set"},
            "100 matched sets.*conditional logistic.*rare",
            "prevalence",
        ),
        ({"moderator": "sex"}, "sex changed every alpha.*at 0 and 1", "numeric"),
        ({"interaction": True, "controlled_at": 0}, "four parts.*held at 0", "their means"),
        (COUNTS | {"method": "single"}, "negative binomial.*score test", "orthogonal"),
    ],
)
def test_the_methods_text_and_the_page(arguments, said, unsaid):
    result = analysed(**arguments)
    text, page = text_of(result), render(result)
    assert re.search(said, text) and unsaid not in text
    assert ("As a ratio" in page) == ("family" in arguments)
    assert ("Subgroups by sex" in page) == ("moderator" in arguments)


def test_both_arms_open_the_answer():
    page = render(jaxmed.mediate(**opposed()))
    parts = ["among the exposed, and", "the part through the mediators", "<h2>Interaction</h2>"]
    assert sorted(parts, key=page.index) == parts


def test_a_meta_analysis_describes_itself_and_not_one_study():
    page = render(jaxmed.meta({"<b>north": cohort(1), "south": cohort(2)}, model="random"))
    assert "from 2 cohorts" in page and "DerSimonian R" in page and "&lt;b&gt;north" in page
    assert "Replicated mediators: m" in page and "No clusters were given" not in page
