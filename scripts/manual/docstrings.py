"""A Griffe extension that adapts the docstrings, which are written for help(), to the site."""

import re
from typing import Any

import griffe

PAGE = re.compile(r"\bdocs/([\w-]+\.md)")
# NumPy's style reads "name : text" as a type, unless a description follows on a line of its own.
ONE_LINE_ENTRY = re.compile(r"^(\w+) : (.+\.|.+[,;]\n    .+|.+ of\n    .+)$", re.M)
ENTRIES_AND_PROSE = re.compile(r"\A(.*?)(Attributes\n-+\n.*?)\n\n((?!\w+\n-).*)\Z", re.S)


class ForTheSite(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring is None:
            return
        text = ONE_LINE_ENTRY.sub(r"\1\n    \2", obj.docstring.value)
        # Prose after a list of attributes would be read as more of them.
        text = ENTRIES_AND_PROSE.sub(r"\1\3\n\n\2", text)
        obj.docstring.value = PAGE.sub(r"[\g<0>](\1)", text)
