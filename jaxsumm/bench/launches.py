"""Count the kernels and copies that a compiled GPU program launches, from its optimised HLO."""

import re
from functools import cache

# These only name or regroup buffers.
_LAUNCH_NOTHING = frozenset(
    ["after-all", "bitcast", "constant", "get-tuple-element", "parameter", "partition-id", "tuple"]
)
_HEADING = re.compile(r"(?P<entry>ENTRY )?%?(?P<name>\S+) .*\{$")
_OPERATION = re.compile(r"\s+(?:ROOT )?\S+ = .*? (?P<name>[a-z][\w-]*)\(")
_CALLED = re.compile(r"\b(?:body|condition|to_apply|(?:true|false)_computation|branch_computations)=(\{.*?\}|[^,\s]+)")
_TRIPS = re.compile(r'"known_trip_count":\s*\{"n":\s*"(\d+)"')


def count_launches(hlo: str, open_trips: int = 1) -> int:
    """A branch counts as its dearest side, and a loop once for each trip: `open_trips`, if the data decide them."""
    computations: dict[str, list[str]] = {}
    for line in hlo.splitlines():
        if heading := _HEADING.match(line):
            lines = computations["ENTRY" if heading["entry"] else heading["name"]] = []
        elif computations:
            lines.append(line)

    @cache
    def of_computation(name: str) -> int:
        return sum(of_line(found["name"], line) for line in computations[name] if (found := _OPERATION.match(line)))

    def of_line(operation: str, line: str) -> int:
        if operation not in ("while", "conditional", "call"):
            return int(operation not in _LAUNCH_NOTHING)
        called = [of_computation(name) for names in _CALLED.findall(line) for name in re.findall(r"[\w.-]+", names)]
        if operation != "while":
            return max(called)
        return sum(called) * (int(trips[1]) if (trips := _TRIPS.search(line)) else open_trips)

    return of_computation("ENTRY")
