"""The viewer as HTML that needs no kernel and no network."""

from inspector.render.html.documents import cell, page
from inspector.render.html.view import View

__all__ = ["View", "cell", "page"]
