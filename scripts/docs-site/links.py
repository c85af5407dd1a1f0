"""Checks the relative links and anchors of the Markdown files outside docs/. MkDocs checks those inside.

Run it from the repository's root. It exits with 1 if a link is broken.
"""

import subprocess
import sys
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from anchors import Anchors
from hooks import RUSTDOC_ATTRIBUTES
from markdown import markdown  # type: ignore[import-untyped]


class Page(HTMLParser):
    """The links and anchors of a Markdown file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.anchors: set[str] = set()
        text = RUSTDOC_ATTRIBUTES.sub(r"\1", path.read_text(encoding="utf-8"))
        extensions = ["tables", "toc", "pymdownx.superfences"]
        self.feed(markdown(text, extensions=extensions, extension_configs={"toc": {"slugify": Anchors()}}))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if value and name in ("href", "src"):
                self.links.append(value)
            elif value and name == "id":
                self.anchors.add(value)


@cache
def read(path: Path) -> Page:
    return Page(path)


def fault(source: Path, link: str) -> str | None:
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return None
    target = (source.parent / unquote(url.path) if url.path else source).resolve()
    if not target.is_relative_to(Path.cwd()):
        return "it leaves the repository"
    if not target.exists():
        return "there is no such file"
    if target.is_dir():
        target /= "README.md"
    elif target.suffix != ".md":
        return None
    if url.fragment and not (target.exists() and unquote(url.fragment) in read(target).anchors):
        return "there is no such heading"
    return None


def main() -> int:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.md", ":!docs"]
    names = subprocess.check_output(command, text=True).split("\0")
    sources = [Path(name) for name in names if Path(name).is_file()]
    status = 0
    for source in sources:
        for link in read(source).links:
            if reason := fault(source, link):
                print(f"{source}: the link {link} is broken: {reason}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
