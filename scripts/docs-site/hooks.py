"""MkDocs hooks that make a page read on the site as it does on GitHub."""

import re
from typing import Any

from anchors import Anchors

# What follows the language in a fence such as "```rust,no_run". It is for rustdoc, and Markdown would see no fence.
RUSTDOC_ATTRIBUTES = re.compile(r"^( *```rust),.*$", re.MULTILINE)
CELL = re.compile(r"<td\b.*?</td>")


def on_page_markdown(markdown: str, config: Any, **_: object) -> str:
    config.mdx_configs["toc"]["slugify"] = Anchors()
    return RUSTDOC_ATTRIBUTES.sub(r"\1", markdown)


def on_page_content(html: str, **_: object) -> str:
    """A table's cell writes a pipe with a backslash. GitHub drops that in code too."""
    return CELL.sub(lambda cell: cell[0].replace("\\|", "|"), html)
