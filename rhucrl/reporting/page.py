"""A page as data, and its rendering into one self-contained HTML file."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import jinja2
from markupsafe import Markup

from rhucrl.reporting.statistics import Estimate
from rhucrl.reporting.tables import Table
from rhucrl.reporting.text import format_number, sanitize_text

NO_TABLE = Table(())


@dataclass(frozen=True)
class Media:
    """A figure or video. `files` are copies of it beside the page, by their format."""

    title: str
    caption: str
    content: bytes
    media_type: str = "image/svg+xml"
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str = ""
    table: Table = NO_TABLE
    media: Sequence[Media] = ()
    listing: str = ""  # shown as it is, in a fixed-width font
    collapsed: bool = False
    warning: bool = False


@dataclass(frozen=True)
class Headline:
    name: str
    value: Estimate | str
    caption: str


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
    headlines: Sequence[Headline] = ()
    files: Sequence[str] = ()  # beside the page

    def to_html(self) -> bytes:
        """Sections with nothing in them are left out."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("rhucrl.reporting"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=lambda value: value if isinstance(value, Markup) else sanitize_text(value),
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["number"] = format_number
        environment.tests["estimate"] = lambda value: isinstance(value, Estimate)
        sections = [s for s in self.sections if s.table.rows or s.media or s.listing]
        return environment.get_template("page.html").render(page=self, sections=sections).encode()
