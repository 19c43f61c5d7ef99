"""Turns a Page into one file that needs no network."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from commscope.base.version import __version__
from commscope.reports.html.components.caveats import affected
from commscope.reports.html.components.palette import colour_classes
from commscope.reports.html.components.parts import Page, clean

_FOLDER = Path(__file__).parent / "assets"
_TIMELINE_SCRIPTS = [f"timeline/{name}.js" for name in ("model", "details", "paint", "lanes", "timeline", "routes")]


def render_page(page: Page) -> str:
    specs: dict[str, list[dict[str, Any]]] = {"charts": [], "trees": []}

    def register(sort: str, spec: dict[str, Any]) -> int:
        specs[sort].append(spec)
        return len(specs[sort]) - 1

    styles = Markup(_asset("report.css") + _asset("explore.css") + colour_classes())
    body = _template().render(page=page, register=register, affected=affected, styles=styles, version=__version__)
    own = [
        "words.js",
        "controls.js",
        *(_TIMELINE_SCRIPTS if page.timelines else ()),
        *["tree.js"] * bool(specs["trees"]),
    ]
    # Scripts come last and plotly after our own, so that the answer is on screen before its 5 MB are parsed.
    scripts = [*map(_asset, own), *([_plotly(), _asset("charts.js")] if specs["charts"] else ())]
    data = {**specs, "timelines": page.timelines}
    return "".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n',
            f'<meta http-equiv="Content-Security-Policy" content="{_policy(scripts)}">\n',
            body,
            *(f'\n<script type="application/json" id="{id}">{_json(value)}</script>' for id, value in data.items()),
            *(piece for script in scripts for piece in ("\n<script>", script, "</script>")),
            "\n</body>\n</html>\n",
        ]
    )


def load_assets() -> None:
    """What is slow to load and the same for every page."""
    _template()
    _digest(_plotly())


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_finalize, optimized=False
    )
    return environment.from_string(_asset("page.j2"))


def _json(value: object) -> str:
    """With no "<", nothing in the data can end its element."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")


def _finalize(value: object) -> object:
    """Every string that the template prints comes through here, before it is escaped."""
    return clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _asset(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


@cache
def _plotly() -> str:
    """With plain line ends, as a browser hashes a script."""
    from plotly.offline import get_plotlyjs

    code: str = get_plotlyjs()
    return code.replace("\r\n", "\n") if "\r" in code else code


@cache
def _digest(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _policy(scripts: list[str]) -> str:
    """Nothing may be fetched, and only these scripts may run. Heat maps are drawn as data: images."""
    allowed = " ".join(f"'sha256-{_digest(script)}'" for script in scripts)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:; "
        "base-uri 'none'; form-action 'none'"
    )
