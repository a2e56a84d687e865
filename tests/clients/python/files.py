"""Has Kafka's DumpLogSegments read a stopped broker's files, and compares with what was sent.

Arguments: a file of "TOPIC CODEC COUNT" lines, the data directory, and the tool's command.
"""

import re
import subprocess
import sys
from pathlib import Path

from harness import check, expect

# Small partitions need have only their .log file; this one has many segments.
BACKLOG = "java-backlog"
ENTRY_PATTERNS = {
    ".index": r"^offset: \d+ position: \d+",
    ".timeindex": r"^timestamp: \d+ offset: \d+",
    ".snapshot": r"^producerId: \d+",
}
# A new JVM warns about Kafka's use of Unsafe, and the tool sees a gap before the first record of
# each later segment, also in Kafka's own files. A real gap has a second line that is not matched.
NOISE = re.compile(r"WARNING: |Non-consecutive offsets in |  -1 is followed by ")
NOISE_OR_GAP = re.compile(rf"{NOISE.pattern}|  \d+ is followed by ")


def main(manifest, data, *command):
    listed = [line.split() for line in Path(manifest).read_text().splitlines()]
    stored = [entry for entry in listed if entry[1] != "compacted"]
    files = {topic: sorted(Path(data, f"{topic}-0").glob("*")) for topic, _, _ in stored}
    paths = [path for each in files.values() for path in each if path.suffix == ".log"]
    paths += [path for path in files.get(BACKLOG, []) if path.suffix in ENTRY_PATTERNS]

    dumps = {}
    with check("DumpLogSegments reports no mismatch"):
        dumps = dump_files(command, paths, NOISE)

    def dumped(topic, suffix):
        return [dumps[path] for path in files[topic] if path.suffix == suffix]

    for topic, codec, count in stored:
        with check(f"DumpLogSegments reads {topic} as {codec}"):
            check_log("".join(dumped(topic, ".log")), codec, int(count))

    if BACKLOG in files:
        for suffix, entry in ENTRY_PATTERNS.items():
            with check(f"DumpLogSegments reads the {suffix} files of {BACKLOG}"):
                segments = len(dumped(BACKLOG, ".log"))
                assert segments >= 30, f"only {segments} segments"
                filled = sum(bool(find(entry, dump)) for dump in dumped(BACKLOG, suffix))
                # The last segment may be too short to index, and old snapshots may be dropped.
                least = 1 if suffix == ".snapshot" else segments - 1
                assert filled >= least, f"only {filled} have entries, for {segments} segments"

    for topic, _, count in (entry for entry in listed if entry not in stored):
        with check(f"DumpLogSegments finds gaps, emptied batches and tombstones in {topic}"):
            logs = sorted(Path(data, f"{topic}-0").glob("*.log"))
            check_compacted("".join(dump_files(command, logs, NOISE_OR_GAP).values()), int(count))


def dump_files(command, paths, noise):
    arguments = ["--deep-iteration", "--files", ",".join(map(str, paths))]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    complaints = [line for line in done.stderr.splitlines() if not noise.match(line)]
    expect("first complaints", "; ".join(complaints[:10]), "")
    expect("exit status", done.returncode, 0)
    _, *sections = re.split(r"^Dumping (.*)\n", done.stdout, flags=re.MULTILINE)
    return dict(zip(map(Path, sections[::2]), sections[1::2]))


def check_batches(dump, count):
    expect("damage", find(r"^.*invalid bytes.*", dump), [])
    expect("valid", set(find(r"^baseOffset: .* isvalid: (\w+)", dump)), {"true"})
    expect("count", sum(map(int, find(r"^baseOffset: .* count: (\d+)", dump))), count)


def check_compacted(dump, count):
    check_batches(dump, count)
    assert find(r"^baseOffset: .* count: 0 ", dump), "no emptied batch"
    assert find(r"^\| offset: .* valueSize: -1 ", dump), "no tombstone"
    assert int(find(r"^\| offset: (\d+)", dump)[-1]) >= count, "no gap"


def check_log(dump, codec, count):
    check_batches(dump, count)
    expect("codecs", set(find(r"^baseOffset: .* compresscodec: (\w+)", dump)), {codec})
    expect("offsets", list(map(int, find(r"^\| offset: (\d+)", dump))), list(range(count)))


def find(pattern, dump):
    return re.findall(pattern, dump, flags=re.MULTILINE)


if __name__ == "__main__":
    main(*sys.argv[1:])
