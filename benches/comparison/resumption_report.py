"""The results of `failover` as Markdown tables."""

import statistics

from .report import ABSENT, THREE_NODES, number, table, target
from .resumption import Case, Idle, Results

LEGEND = (
    "Milliseconds from the fault until every partition has acknowledged an acks=all write. The "
    "target is for the worst trial. The last two columns are medians: the same writes with no "
    "fault, and the CPU time that the probe used."
)


def tables(results: Results) -> str:
    parts = [THREE_NODES]
    if cases := [case for case in results.cases if case.trials]:
        what = ["Broker", "Partitions", "Fault", "Victim", "Trials"]
        figures = ["Median", "Worst", "Target, at most", "No fault", "Probe CPU"]
        parts += [LEGEND, table([*what, *figures], map(_case_row, cases))]
    if results.idle:
        header = ["Idle Ringwater: partitions", "TCP payload, B/s", "Packets/s", "CPU, of one core"]
        parts.append(table(header, map(_idle_row, results.idle)))
    return "\n\n".join(parts)


def _case_row(case: Case) -> list[str]:
    times, ceiling = [trial.milliseconds for trial in case.trials], case.ceiling_ms
    return [
        case.product,
        number(case.partitions),
        case.fault.title,
        case.victim,
        *map(number, [len(times), statistics.median(times), max(times)]),
        target(ceiling, max(times) > ceiling) if ceiling else ABSENT,
        number(statistics.median(trial.unharmed_ms for trial in case.trials)),
        number(statistics.median(trial.probe_cpu_ms for trial in case.trials)),
    ]


def _idle_row(idle: Idle) -> list[str]:
    figures = [idle.partitions, idle.bytes_per_second, idle.packets_per_second]
    return [*map(number, figures), f"{idle.cores:.2%}"]
