from collections.abc import Sequence

from pt2bench.cases import expand, parameters
from pt2bench.cli.options import Parser
from pt2bench.measure.plan import PRESETS
from pt2bench.registry import BUILT_IN, load_scenario
from pt2bench.report.formats import format_records, markdown_table
from pt2bench.report.table import wrapped


def main(argv: Sequence[str]) -> int:
    parser = Parser("list")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO|FILE.py")
    parser.add_format()
    options = parser.parse(argv)
    records = []
    for scenario in map(load_scenario, options.scenarios or BUILT_IN):
        records.append(
            {
                "scenario": scenario.name,
                "summary": scenario.summary,
                "variants": list(scenario.variants),
                "flags": [parameter.flag for parameter in parameters(scenario).values()],
                **{name: [case.name for case in expand(scenario, name, {})] for name in PRESETS},
            }
        )
    keys = list(records[0])
    if options.format == "table":
        for record in records:
            print(wrapped(f"{record['scenario']}: {record['summary']}"))
            for key in keys[2:]:
                print(wrapped(f"{key}: {', '.join(record[key])}", indent="  "))
    elif options.format == "markdown":
        lines = [[v if isinstance(v, str) else ", ".join(v) for v in r.values()] for r in records]
        print(markdown_table(keys, lines))
    else:
        print(format_records(records, keys, options.format))
    return 0
