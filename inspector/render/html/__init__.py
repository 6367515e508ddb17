"""The viewer as HTML that needs no kernel and no network."""

from inspector.render.html.documents import asset, cell, page
from inspector.render.html.payload import payload
from inspector.render.html.view import PANES, View

__all__ = ["PANES", "View", "asset", "cell", "page", "payload"]
