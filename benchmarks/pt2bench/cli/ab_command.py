import sys
from collections.abc import Sequence

from pt2bench.cli.options import Parser
from pt2bench.jobs.ab import run_ab
from pt2bench.measure.plan import make_plan
from pt2bench.processes.sides import SideSpec
from pt2bench.report.verdicts import format_verdicts
from pt2bench.results.rows import FAILURES
from pt2bench.verdicts.compare import any_regression


def main(argv: Sequence[str]) -> int:
    parser = Parser("ab")
    kinds = "a git ref, a folder or a Python interpreter"
    parser.add_argument("--base", required=True, metavar="SIDE", help=kinds)
    parser.add_argument("--head", metavar="SIDE", help="default: the working tree")
    parser.add_budget()
    parser.add_format()
    parser.add_results("accepted for symmetry; a live comparison stores nothing")
    request, options = parser.parse_request(argv)
    base = SideSpec.parse(options.base)
    head = SideSpec.parse(options.head) if options.head else SideSpec()
    comparison = run_ab(base, head, request, make_plan(request), options.budget)
    for side, versions in zip(("base", "head"), comparison.versions, strict=True):
        print(f"{side}: {', '.join(map(' '.join, versions.items()))}", file=sys.stderr)
    print(format_verdicts(comparison.verdicts, options.format))
    # A failure on both sides is no regression, but it is a finding, unless it was declared.
    failing = any(v.head in FAILURES and v.verdict == "inconclusive" for v in comparison.verdicts)
    return int(any_regression(comparison.verdicts) or failing)
