"""ppl-compare report"""

from ppl_compare.api.result import load
from ppl_compare.cli import options as o
from ppl_compare.report.terminal import print_summary
from ppl_compare.store import files
from ppl_compare.store.folder import Folder


def report(folder: o.RunFolder) -> None:
    """Redraw a stored run's page and figures, without fitting."""
    from ppl_compare.report.page import write_report

    result, target = load(folder), Folder(folder)
    with target.claimed(), files.reading(target.summary, (LookupError, TypeError)):
        with target.replacing(whole=False) as new:
            write_report(result, new)
        print_summary(result.summary)
    print(f"Report: {target.report}")
