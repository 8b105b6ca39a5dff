"""What `mediate` and PS5 both add to their findings: the tests of interaction and moderation."""

from dataclasses import replace

import pandas as pd

from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.varying.interaction import Detection, Options
from jaxmed._models.varying.moderation import Subgroups, fit_moderation
from jaxmed._numerics.tails import as_p_value
from jaxmed._results.findings import Findings

IGNORED = (
    "A test finds that the exposure changes the mediators' effects (p = {:.2g}), which"
    " interaction=False leaves out of the model. The effects mix those of both arms."
)


def with_modifiers(each: list[Findings], detection: Detection, options: Options) -> list[Findings]:
    study = detection.study
    surface = None if study.moderator is None else fit_moderation(detection)

    def completed(index: int, found: Findings) -> Findings:
        tables, tests = dict(found.tables), {"interaction": detection.log_p[index]}
        if surface is not None:
            subgroups = Subgroups(study, surface, index)
            tables["moderation"], tests["moderation"] = subgroups.effects(options.confidence)
            tables["moderated_mediators"] = subgroups.mediators(options.confidence, options.fdr)
        p_values = as_p_value(list(tests.values()))
        tables["tests"] = pd.DataFrame({"p_value": p_values}, pd.Index(list(tests), name="test"))
        is_ignored = options.interaction is False and p_values[0] <= ESTIMATOR.interaction_level
        warnings = [*found.warnings, *(surface.each[index].warnings if surface else ())]
        return replace(
            found,
            tables=tables,
            notes=[*found.notes, *[IGNORED.format(p_values[0])] * bool(is_ignored)],
            warnings=list(dict.fromkeys(warnings)),
        )

    return [completed(*pair) for pair in enumerate(each)]
