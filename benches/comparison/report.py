"""Results as Markdown tables, and as data for JSON."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from .brokers import RINGWATER
from .footprint import Measure
from .speed import Result

Footprints = dict[str, dict[Measure, float]]
ABSENT = "-"
# Above this share of its core, the generator may be what limits a run.
SATURATED = 0.95
THREE_NODES = (
    "Three nodes share one core, and their CPU is added up. Topics have three replicas and "
    "min.insync.replicas=2. Three JVMs on one core is hard on Kafka."
)


def speed_tables(results: Sequence[Result]) -> str:
    products = sorted(results[0].by_product, reverse=True)
    ratios = table(
        ["Workload", "Unit", *products, "Ratio", "Target"],
        (_ratio_row(result, products) for result in results),
    )
    costs = table(
        ["Workload", "Broker", "Broker CPU", "Records per CPU-second", "Generator CPU"],
        (_cost_row(result, product) for result in results for product in products),
    )
    legend = "Medians, with the lowest and highest run. A ratio above 1 is in Ringwater's favour."
    if results[0].cell.nodes > 1:
        legend += f" {THREE_NODES}"
    return f"{legend}\n\n{ratios}\n\n{costs}"


def speed_line(result: Result) -> str:
    """One row of the table, for while the others are still to come."""
    return " | ".join(_ratio_row(result, sorted(result.by_product, reverse=True)))


def speed_data(results: Sequence[Result]) -> list[dict[str, object]]:
    return [
        {
            "workload": result.cell.workload,
            "mode": result.cell.mode.title,
            "nodes": result.cell.nodes,
            "unit": result.cell.unit,
            "ratio": result.ratio,
            "target": result.cell.target,
            "brokers": {
                product: {"median": series.median(result.cell.figure), **asdict(series)}
                for product, series in result.by_product.items()
            },
        }
        for result in results
    ]


def footprint_table(results: Footprints) -> str:
    def row(measure: Measure) -> list[str]:
        is_missed = RINGWATER in results and results[RINGWATER][measure] > measure.ceiling
        figures = (number(figures[measure]) for figures in results.values())
        return [measure.title, measure.unit, *figures, target(measure.ceiling, is_missed)]

    measures = next(iter(results.values()))
    return table(["Measure", "Unit", *results, "Target, at most"], map(row, measures))


def footprint_data(results: Footprints) -> list[dict[str, object]]:
    return [
        {"broker": product, **asdict(measure), "figure": figure}
        for product, figures in results.items()
        for measure, figure in figures.items()
    ]


def _ratio_row(result: Result, products: Sequence[str]) -> list[str]:
    cell, ratio = result.cell, result.ratio
    return [
        str(cell),
        cell.unit,
        *(median_and_spread([*map(cell.figure, result.by_product[it].runs)]) for it in products),
        f"{ratio:.2f}" if ratio else ABSENT,
        target(cell.target, ratio is not None and ratio < cell.target) if cell.target else ABSENT,
    ]


def _cost_row(result: Result, product: str) -> list[str]:
    series = result.by_product[product]
    return [
        str(result.cell),
        series.broker,
        f"{series.median(lambda run: run.broker_cores):.0%}",
        number(series.median(lambda run: run.records_per_cpu_second)),
        generator_cpu(series.median(lambda run: run.generator_cores)),
    ]


def median_and_spread(figures: Sequence[float]) -> str:
    median, low, high = map(number, [statistics.median(figures), min(figures), max(figures)])
    return f"{median} ({low} to {high})"


def generator_cpu(cores: float) -> str:
    return f"{cores:.0%}" + (", **saturated**" if cores > SATURATED else "")


def target(figure: float, is_missed: bool) -> str:
    return f"{figure:g}, **missed**" if is_missed else f"{figure:g}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown, padded so that it reads well in a terminal too."""
    body = list(rows)
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * width for width in widths]
    padded = (map(str.ljust, row, widths) for row in [header, rule, *body])
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)
