import json
from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser
from pt2bench.jobs.nightly import Confirmation, judge
from pt2bench.jobs.run import run_session
from pt2bench.report.verdicts import format_verdicts, night_markdown
from pt2bench.results.store import NIGHTLY_SUMMARY, write_whole


def main(argv: Sequence[str]) -> int:
    parser = Parser("nightly")
    add = parser.add_argument
    add("--summary", type=Path, metavar="FILE", help="also write the Markdown summary here")
    add("--verdict", type=Path, metavar="FILE", help="also write the JSON verdict here")
    add("--confirm-all", action="store_true", help="pair every row, not only the suspects")
    add("--baseline-python", metavar="PYTHON", help="has the baseline's libraries, if they differ")
    add("--rebuild-stack", action="store_true", help="or install those with pip when needed")
    parser.add_budget()
    parser.add_results()
    parser.add_format()
    request, options = parser.parse_request(argv)
    how = Confirmation(
        options.budget, options.confirm_all, options.baseline_python, options.rebuild_stack
    )
    night = judge(run_session(request, options.results), request, how)
    summary, verdict = night_markdown(night.to_dict()), json.dumps(night.to_dict(), indent=1)
    write_whole(night.run.folder / NIGHTLY_SUMMARY, summary + "\n")
    for file, text in ((options.summary, summary), (options.verdict, verdict)):
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text + "\n")
    printed = {"json": verdict, "csv": format_verdicts(night.verdicts, "csv")}
    print(printed.get(options.format, summary))
    return int(night.outcome == "regression")
