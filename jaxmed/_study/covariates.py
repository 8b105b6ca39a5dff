"""From covariate columns and formulas to the columns of a regression."""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import listing
from jaxmed._study.table import Table
from jaxmed._study.variables import Variable, read_variable
from jaxmed.errors import InputError

_FORMULA_SIGN = re.compile(r"[+*:(~`]")
_BACKTICKED = re.compile(r"`([^`]*)`")
_BARE_POWER = re.compile(r"[\w.]+\s*(\*\*|\^)\s*\d+")


@dataclass(frozen=True, eq=False)
class Covariates:
    """Plain columns, and formulas with the variables that each one uses.

    `positions` are the columns of `data` that either came from.
    """

    plain: list[Variable] = field(default_factory=list)
    formulas: dict[str, list[Variable]] = field(default_factory=dict)
    positions: frozenset[int] = frozenset()

    @property
    def variables(self) -> list[Variable]:
        return [*self.plain, *(variable for used in self.formulas.values() for variable in used)]

    def take(self, rows: np.ndarray) -> "Covariates":
        return Covariates(
            [variable.take(rows) for variable in self.plain],
            {text: [v.take(rows) for v in used] for text, used in self.formulas.items()},
            self.positions,
        )


def split_names(text: str, table: Table) -> list[str]:
    """A comma-separated list, unless the whole text is a column's name."""
    if table.has(text):
        return [text]
    names: list[str] = []
    for piece in text.split(","):
        if names and names[-1].count("(") > names[-1].count(")"):
            names[-1] += f",{piece}"
        else:
            names.append(piece)
    return [name.strip() for name in names if name.strip()]


def _formula_error(formula: str, error: Exception) -> InputError:
    reason = str(error).splitlines()[0]
    return InputError(
        f"The covariate {formula!r} is neither a column nor a formula that can be evaluated: "
        f"{reason} Write formulas like 'age + I(age**2) + C(site)', with `backticks` around "
        "names that hold spaces or signs."
    )


def _names_in(expression: str) -> list[str]:
    """The data that a term computes with. Formulaic's own list misses those in bs() and poly()."""
    nodes = list(ast.walk(ast.parse(_BACKTICKED.sub("0", expression), mode="eval")))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    modules = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    data = (node for node in nodes if node not in functions and node not in modules)
    return _BACKTICKED.findall(expression) + [n.id for n in data if isinstance(n, ast.Name)]


def _formula_variables(formula: str) -> dict[str, bool]:
    """The columns that it uses, and whether it computes with each."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    # Brackets are emptied first: inside them a power is a power.
    for term in re.sub(r"\((?:[^()]|\([^()]*\))*\)", "()", formula).split("+"):
        if _BARE_POWER.fullmatch(term := term.strip()):
            raise InputError(
                f"In a formula {term} is the variable's interaction with itself, which adds "
                f"nothing. For a power write I({term.replace('^', '**')})."
            )
    names: dict[str, bool] = {}
    try:
        parsed = Formula(formula)
        if not isinstance(parsed, SimpleFormula):
            raise SyntaxError("it has more than one part.")
        for factor in (factor for part in parsed for factor in part.factors):
            if factor.eval_method is factor.EvalMethod.LOOKUP:
                names.setdefault(factor.expr, False)
            else:
                names |= dict.fromkeys(_names_in(factor.expr), True)
    except (FormulaicError, SyntaxError) as error:
        raise _formula_error(formula, error) from error
    return names


def covariates_by_name(table: Table, terms: Iterable[str]) -> Covariates:
    """Read the columns that `terms`, each a column's name or a formula, refer to."""
    plain, formulas, positions = [], {}, set()

    def read(name: str, formula: str = "", is_computed_with: bool = False) -> Variable:
        position = table.find(name)
        positions.add(position)
        is_factor = re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", formula) is not None
        label = name if formula else table.names[position]
        # Numbers stay numbers inside C(), since the formula may also compute with them.
        as_categories = is_factor and not table.is_numeric[position]
        how = {"as_categories": as_categories, "is_computed_with": is_computed_with}
        return read_variable(table, position, label, role="covariate", **how)

    for term in terms:
        if table.has(term) or not _FORMULA_SIGN.search(term):
            plain.append(read(term))
        else:
            formula = term.strip().removeprefix("~")
            formulas[formula] = [
                read(name, formula, computes)
                for name, computes in _formula_variables(formula).items()
            ]
    return Covariates(plain, formulas, frozenset(positions))


def _evaluate(formula: str, variables: list[Variable], n: int) -> Mapping[str, np.ndarray]:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    frame = pd.DataFrame({variable.name: variable.values for variable in variables}, range(n))
    try:
        with np.errstate(all="ignore"):
            # Left to itself formulaic drops rows with missing values, and misaligns the study.
            matrix = Formula(formula).get_model_matrix(frame, na_action="raise", context={})
        columns = {name: column.to_numpy(np.float64) for name, column in matrix.items()}
    except (FormulaicError, ValueError, TypeError) as error:
        raise _formula_error(formula, error) from error
    columns.pop("Intercept", None)
    if infinite := [name for name, values in columns.items() if not np.isfinite(values).all()]:
        raise InputError(
            f"The covariate {listing(infinite)} is infinite for some samples. Change the formula."
        )
    return columns


def covariate_columns(
    covariates: Covariates, n: int
) -> tuple[list[tuple[str, np.ndarray]], list[str]]:
    """Named numeric columns from complete covariates, and notes on how categories were coded."""
    columns, notes = [], []
    for variable in covariates.variables:
        if isinstance(variable.values, pd.Categorical):
            levels = variable.values.categories
            if 2 * len(levels) > n:
                raise InputError(
                    f"The covariate {variable.name!r} has {len(levels)} different values in {n} "
                    f"samples ({listing(levels, 3)}). Leave it out, or convert it to numbers."
                )
            notes.append(f"The covariate {variable.name!r} has categories {listing(levels, 8)}.")
    for variable in covariates.plain:
        values = variable.values
        if isinstance(values, pd.Categorical):
            columns += [
                (f"{variable.name}[{level}]", np.asarray(values == level, dtype=np.float64))
                for level in values.categories[1:]
            ]
        else:
            columns.append((variable.name, values))
    for formula, variables in covariates.formulas.items():
        columns += _evaluate(formula, variables, n).items()
    return columns, notes
