"""A fit as one page of HTML that needs no network, and as one figure."""

from .figures import save_plot
from .page import Origin, page

__all__ = ["Origin", "page", "save_plot"]
