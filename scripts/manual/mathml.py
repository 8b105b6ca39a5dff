"""A Markdown extension that renders formulas as MathML, which browsers show without a script."""

import html
import re

from latex2mathml.converter import convert
from markdown import Extension, Markdown
from markdown.postprocessors import Postprocessor

# As pymdownx.arithmatex marks them.
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)
NUMBER = re.compile(r"\\tag\{(\w+)\}")
# Left alone, a function's name touches its argument, and a bar grows to the height of its line.
FUNCTION = re.compile(r"\\(log|exp)\b")
BAR = re.compile(r"<mo[^>]*>(&#x02016;|&#x0007C;)</mo>")


def _render(formula: re.Match[str]) -> str:
    is_block, latex = formula[1] == "div", html.unescape(formula[2])
    spaced = FUNCTION.sub(r"\\operatorname{\1}", NUMBER.sub("", latex))
    mathml = convert(spaced, display="block" if is_block else "inline")
    # The converter copies a command that it does not know.
    if "\\" in mathml:
        raise ValueError(f"This formula has a command that cannot be rendered: {latex}")
    mathml = BAR.sub(r'<mo stretchy="false" lspace="0" rspace="0">\1</mo>', mathml)
    if not is_block:
        return mathml
    number = "".join(f"<span>({tag})</span>" for tag in NUMBER.findall(latex))
    return f'<div class="equation">{mathml}{number}</div>'


class _Formulas(Postprocessor):
    def run(self, text: str) -> str:
        return FORMULA.sub(_render, text)


class MathML(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.postprocessors.register(_Formulas(md), "mathml", 0)
