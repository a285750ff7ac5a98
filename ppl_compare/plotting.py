"""The report's look, for figures of your own.

`colour`, `marker` and `title` each take a method's name, such as "dropout".

>>> with styled():
...     plt.plot(x, y, color=colour("hmc"), marker=marker("hmc"), label=title("hmc"))
"""

from ppl_compare.report.style import colour, marker, styled
from ppl_compare.report.tables import title

__all__ = ["colour", "marker", "styled", "title"]
