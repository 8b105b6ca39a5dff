"""Dates as people write them."""

import re

import numpy as np
import pandas as pd

from jaxmed.errors import InputError

DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d{4}|\d\d)"
    r"|\d\d?[-/. ]+(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[-/. ]+(\d{4}|\d\d))"
    r"([ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


def are_dates(cells: list[str]) -> bool:
    return bool(cells) and all(map(DATE.fullmatch, cells))


def as_days(cells: list[str], where: str) -> np.ndarray:
    """Days since 1970, and NaN for an empty cell. Dates with dots always have the day first."""
    parts = [re.findall(r"\d+|[A-Za-z]+", cell)[:3] for cell in cells if cell]
    month = "%m" if parts[0][1].isdigit() else "%b"
    year = "%Y" if len(parts[0][2]) == 4 else "%y"
    orders = [f"%d {month} {year}"]
    if len(parts[0][0]) == 4:
        orders = ["%Y %m %d"]
    elif month == "%m" and "." not in next(filter(None, cells))[:3]:
        orders.append(f"%m %d {year}")
    text = pd.Series([f"{first} {second[:3]} {third}" for first, second, third in parts])
    readings = [pd.to_datetime(text, format=order, errors="coerce") for order in orders]
    complete = [dates for dates in readings if dates.notna().all()]
    if not complete or not complete[0].equals(complete[-1]):
        example = next(filter(None, cells))
        problem = "could have the day or the month first" if complete else "follow no one format"
        raise InputError(
            f"The dates in {where}, such as {example!r}, {problem}. Write them as 2020-02-01."
        )
    days = np.full(len(cells), np.nan)
    days[[bool(cell) for cell in cells]] = (complete[0] - pd.Timestamp(0)).dt.days
    return days
