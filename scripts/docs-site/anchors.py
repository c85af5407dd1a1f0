"""Gives headings the anchors that GitHub gives them, so that one link works there and on the site."""

import re


class Anchors:
    """The anchors of one page. It is the `slugify` of Markdown's `toc` extension."""

    def __init__(self) -> None:
        self.taken: set[str] = set()

    def __call__(self, heading: str, separator: str) -> str:
        plain = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", separator)
        anchor = plain
        repeats = 0
        while anchor in self.taken:
            repeats += 1
            anchor = f"{plain}-{repeats}"
        self.taken.add(anchor)
        return anchor
