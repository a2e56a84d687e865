"""The quorum's results as Markdown tables, and as data for JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict

from . import commits, failover, saturation
from .report import ABSENT, generator_cpu, median_and_spread, number, table, target


def commits_tables(results: Sequence[commits.Result]) -> str:
    ratios = table(
        ["Commits of 1 KB", "Unit", *results[0].by_product, "Ratio", "Target"],
        map(_ratio_row, results),
    )
    latencies = ["p50, µs", "p99, µs", "p99.9, µs"]
    costs = ["Server CPU", "Commits per CPU-second", "Generator CPU"]
    details = table(
        ["Servers", "Connections x in flight", "Commits/s", *latencies, *costs],
        (_detail_row(series) for result in results for series in result.by_product.values()),
    )
    legend = "Medians, with the lowest and highest run. A ratio above 1 is in Ringwater's favour."
    return f"{commits.PATHS}\n\n{legend}\n\n{ratios}\n\n{details}"


def commits_data(results: Sequence[commits.Result]) -> list[dict[str, object]]:
    return [{"ratio": result.ratio, **asdict(result)} for result in results]


def failover_table(results: Sequence[failover.Result]) -> str:
    def row(result: failover.Result) -> list[str]:
        times, ceiling = (
            [it.milliseconds for it in result.rounds],
            failover.CEILINGS_MS[result.fault],
        )
        figures = map(number, [len(times), min(times), statistics.median(times), max(times)])
        return [result.fault.title, *figures, target(ceiling, max(times) > ceiling)]

    header = ["Rounds", "Best, ms", "Median, ms", "Worst, ms", "Target, at most"]
    return table(["From the leader's fault until a commit", *header], map(row, results))


def saturation_table(result: saturation.Result) -> str:
    times = result.change_milliseconds
    targeted = {"Elections": result.elections, "Brokers fenced": result.fencings}
    others = {
        "Cores 0 and 1, busy": " and ".join(f"{share:.0%}" for share in result.cores_busy),
        "The three nodes' CPU, of one core": f"{result.node_cores:.0%}",
        "Produced, MB/s": number(result.produced_bytes / 1e6 / result.seconds),
        "Failures of the load generator": number(result.load_failures),
        "Topic creations and deletions": number(len(times)),
        "Of those, failed": number(result.failed_changes),
        "Their median time, ms": number(statistics.median(times)),
        "Their worst time, ms": number(max(times)),
        "Most disk used, GB": number(result.most_disk_bytes / 1e9),
    }
    return table(
        [f"Saturated for {result.seconds:.0f} s", "Measured", "Target"],
        [
            *([title, number(count), target(0, count > 0)] for title, count in targeted.items()),
            *([title, figure, ABSENT] for title, figure in others.items()),
        ],
    )


def _ratio_row(result: commits.Result) -> list[str]:
    workload, ratio, least = result.workload, result.ratio, result.workload.target
    figures = ([*map(workload.figure, series.runs)] for series in result.by_product.values())
    return [
        workload.title,
        workload.unit,
        *map(median_and_spread, figures),
        f"{ratio:.2f}" if ratio else ABSENT,
        target(least, ratio is not None and ratio < least) if least else ABSENT,
    ]


def _detail_row(series: commits.Series) -> list[str]:
    per_second = series.median(lambda run: run.per_second)
    server_cores = series.median(lambda run: run.server_cores)
    return [
        series.servers,
        str(series.shape),
        number(per_second),
        number(series.median(lambda run: run.p50_us)),
        number(series.median(lambda run: run.p99_us)),
        number(series.median(lambda run: run.p999_us)),
        f"{server_cores:.0%}",
        number(per_second / server_cores) if server_cores else ABSENT,
        generator_cpu(series.median(lambda run: run.generator_cores)),
    ]
