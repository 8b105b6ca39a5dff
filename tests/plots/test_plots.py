from dataclasses import replace
from itertools import combinations

import nibabel
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import jaxmed
from jaxmed import plots
from tests import shown
from tests.methods.test_extensions import analysed
from tests.results.test_meta import cohort

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
OF_SAMPLERS = ("traces", "ranks", "four_groups")


def smoking():
    return shown.two_exposures().for_exposure("smoking")


def assert_text_fits(figure):
    assert isinstance(figure, Figure)
    FigureCanvasAgg(figure).draw()
    texts = [*figure.legends, *figure.texts]
    for axis in figure.axes:
        texts += [axis.title, *axis.texts]
        for along in (axis.xaxis, axis.yaxis) * axis.axison:
            low, high = sorted(along.get_view_interval())
            ticks = (tick for tick in along.get_major_ticks() if low <= tick.get_loc() <= high)
            texts += [
                along.label,
                *(tick.label1 for tick in ticks if not tick.label1.get_rotation()),
            ]
    boxes = [
        t.get_window_extent()
        for t in texts
        if t.get_visible() and getattr(t, "get_text", t.get_visible)()
    ]
    for box in boxes:
        assert figure.bbox.padded(1).count_contains(box.corners()) == 4
    assert not any(a.padded(-1).overlaps(b.padded(-1)) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("kind", plots.KINDS)
@pytest.mark.slow
def test_no_text_overlaps_or_is_cut_off(kind):
    make = dict.fromkeys(OF_SAMPLERS, shown.sampled) | {
        "forest": lambda: jaxmed.meta([cohort(1), cohort(2)]),
        "subgroups": lambda: analysed(moderator="sex"),
    }
    assert_text_fits(make.get(kind, smoking)().plot(kind))


def test_plots_of_several_results():
    assert_text_fits(shown.compared().plot())
    assert_text_fits(shown.two_exposures().plot("exposures"))
    for draw in (plots.histograms, plots.slices):
        figure = draw(shown.two_exposures())
        assert_text_fits(figure)
        assert [text.get_text() for text in figure.legends[0].texts] == [
            "only smoking: 1",
            "only score: 1",
            "both: 2",
        ]


def test_manhattan_shows_every_pip_and_the_permuted_ones():
    result = shown.sampled()
    lines = {line.get_label(): line.get_ydata() for line in result.plot("manhattan").axes[0].lines}
    np.testing.assert_array_equal(lines.pop("outcome permuted"), result.mediators["pip_permuted"])
    assert sorted(np.concatenate(list(lines.values()))) == sorted(result.mediators["pip"])


def test_plots_name_their_findings_and_their_scale():
    pathway = "Pyrimidine metabolism, {} containing"
    long = [
        pathway.format("uracil"),
        pathway.format("cytidine"),
        *("x" * 99 + c * 2 + "y" * 99 for c in "ab"),
    ]
    result = smoking()
    names = dict(zip(result.ranked().index, long, strict=False))
    result = replace(result, mediators=result.mediators.rename(names))
    figure = result.plot("contributions")
    assert_text_fits(figure)
    labels = [text.get_text().replace("\n", " ") for text in figure.axes[0].get_yticklabels()]
    assert labels[:2] == long[:2] and len(set(labels)) == len(labels)
    assert "units of <b>fev1; per unit of smoking" in figure.axes[0].get_xlabel().replace("\n", " ")
    for kind in ("manhattan", "paths"):
        figure = result.plot(kind)
        assert_text_fits(figure)
        named = {text.get_text().replace("\n", " ") for text in figure.axes[0].texts}
        assert len(named) == result.mediators["selected"].sum() and named >= set(long[:2])


def test_a_plot_that_does_not_apply_says_why():
    for result, kind, message in (
        (smoking(), "traces", "needs a sampler"),
        (shown.sampled(), "qq", "needs p_value"),
        (shown.two_exposures(), "effects", "Choose the exposure"),
        (smoking(), "manhatan", "Did you mean 'manhattan'"),
    ):
        with pytest.raises(jaxmed.InputError, match=message):
            result.plot(kind)


def test_a_statistic_as_a_map_on_an_atlas(tmp_path):
    regions, affine = np.arange(24, dtype=np.int16).reshape(2, 3, 4) % 4, np.diag([2.0, 2, 3, 1])
    nibabel.Nifti1Image(regions, affine).to_filename(tmp_path / "atlas.nii.gz")
    result, labels = smoking(), {"M0": 3, "M5": 1}
    result.to_nifti(tmp_path / "atlas.nii.gz", labels, "p_value").to_filename(tmp_path / "p.nii")
    image = nibabel.load(tmp_path / "p.nii")
    expected = np.array(
        [np.nan, result.groups.at["M5", "p_value"], np.nan, result.groups.at["M0", "p_value"]]
    )
    np.testing.assert_array_equal(image.get_fdata(), expected[regions])
    np.testing.assert_array_equal(image.affine, affine)
    for wrong, message in (({"M0": 1, "M5": 1}, "share a label"), ({"M0": 9}, "no voxel")):
        with pytest.raises(jaxmed.InputError, match=message):
            result.to_nifti(tmp_path / "atlas.nii.gz", wrong)
