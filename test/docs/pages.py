"""Reads the fenced blocks, links and anchors of a Markdown page."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt


@dataclass
class Piece:
    page: Path
    line: int
    text: str
    language: str = ""

    def complaint(self, what: str) -> str:
        return f"{self.page}:{self.line}: error: {what}"

    def file_name(self) -> str | None:
        """The file that a block is, if its first line is a comment with only that name."""
        match = re.match(r"(?://|#) ([\w-]+\.\w+)\n", self.text)
        return match[1] if match else None


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.blocks: list[Piece] = []
        self.links: list[Piece] = []
        self.anchors: set[str] = set()
        tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text())
        line = 1
        for index, token in enumerate(tokens):
            line = token.map[0] + 1 if token.map else line
            before = tokens[max(index - 1, 0)]
            if token.type == "fence" and not before.content.startswith("<!-- not run: "):
                self.blocks.append(Piece(path, line + 1, token.content, token.info))
            if before.type == "heading_open" and token.children:
                title = "".join(part.content for part in token.children)
                self.anchors.add(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
            for part in token.children or []:
                if target := part.attrs.get("href") or part.attrs.get("src"):
                    self.links.append(Piece(path, line, str(target)))
                if part.type == "code_inline" and re.fullmatch(r"#f8\.\w+<\w.*>", part.content):
                    self.blocks.append(Piece(path, line, part.content, "mlir"))

    def check_links(self) -> Iterator[str]:
        """Those to other sites are not followed."""
        for link in self.links:
            name, _, anchor = link.text.partition("#")
            target = self.path.parent / name if name else self.path
            if "://" in name:
                continue
            if not target.exists():
                yield link.complaint(f"the link {link.text} leads to no file")
            elif anchor and anchor not in Page(target).anchors:
                yield link.complaint(f"the link {link.text} leads to no heading")
