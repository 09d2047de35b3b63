"""Jinja template rendering."""

from pathlib import Path
from typing import Any

import jinja2


def render_template(path: Path, /, **values: Any) -> str:
    """Render the template at `path` with every value escaped. It can include files from its own and this directory."""
    loader = jinja2.FileSystemLoader([path.parent, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(path.name).render(values)
