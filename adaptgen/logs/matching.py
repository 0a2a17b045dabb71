"""Which columns hold each signal, and which hold time."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from adaptgen.logs.names import SECONDS, bare_unit, entry, folded, stated_unit, stem_and_unit, time_unit
from adaptgen.logs.table import Table


@dataclass(frozen=True)
class Signal:
    name: str
    size: int | None
    """None for a scalar."""
    required: bool = True


@dataclass(frozen=True)
class TimeColumn:
    column: int
    unit: str
    """Empty if nothing states it. For dates, it may be their order: dmy or mdy."""
    date: int | None
    """A column of dates that goes with times of day."""


# From the closest match to the loosest: how a wanted name, and then a column's name, is spelled for comparing.
_SPELLINGS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (str.strip, lambda name: re.sub(r"\s*(\((?!\d+\))[^()]*\)|\[(?!\d+\])[^\[\]]*\])$", "", name.strip())),
    (folded, lambda name: stem_and_unit(name)[0]),
]


class Matcher:
    def __init__(self, table: Table, signals: Sequence[Signal], mapping: Mapping[str, str]) -> None:
        self.table, self.signals = table, signals
        self.mapping = {key.strip(): str(value) for key, value in mapping.items()}
        self._plain: list[dict[str, list[int]]] = [defaultdict(list) for _ in _SPELLINGS]
        self._entries: list[dict[str, list[tuple[tuple[int, ...], int]]]] = [defaultdict(list) for _ in _SPELLINGS]
        for level, (spell, spell_column) in enumerate(_SPELLINGS):
            for column, name in enumerate(table.names):
                for spelled in {spell(name), spell_column(name)} - {""}:
                    self._plain[level][spelled].append(column)
                    if parts := entry(spelled):
                        self._entries[level][parts[0]].append((parts[1], column))
        self.columns: dict[str, list[int]] = {}
        self._match_signals()

    def _match_signals(self) -> None:
        single = self._mapped_entries()
        for signal in self.signals:
            if signal.name in self.mapping:
                self.columns[signal.name] = self._mapped(signal)
            elif len(single[signal.name]) == (signal.size or 1):
                self.columns[signal.name] = [column for _, column in sorted(single[signal.name].items())]
        # A loose match never takes a column that another signal has matched more closely.
        for level in range(len(_SPELLINGS)):
            taken = self._claimed() if level else set()
            waiting = [signal for signal in self.signals if signal.name not in self.columns]
            for signal in sorted(waiting, key=lambda signal: signal.size is not None):
                others = taken if signal.size is None else taken | self._claimed()
                if found := self._named(signal.name, signal, level, others, single[signal.name]):
                    self.columns[signal.name] = found
        for signal in self.signals:
            if signal.name in self.columns:
                for position, column in single[signal.name].items():
                    self.columns[signal.name][position] = column
            elif signal.required or single[signal.name]:
                wanted = "COLUMN" if signal.size in (None, 1) else f"A,B,... with {signal.size} columns"
                raise self.table.error(
                    f"no column matches {signal.name}. {self._found()}", f"say which: --map {signal.name}={wanted}"
                )
        self.columns = {each.name: self.columns[each.name] for each in self.signals if each.name in self.columns}

    def _mapped_entries(self) -> dict[str, dict[int, int]]:
        sizes = {signal.name: signal.size for signal in self.signals}
        single: dict[str, dict[int, int]] = defaultdict(dict)
        for key, value in self.mapping.items():
            if key in sizes or key.lower() in ("t", "time"):
                continue
            parts = re.fullmatch(r"(.+)\[(\d{1,9})\]", key)
            if not parts or int(parts[2]) >= (sizes.get(parts[1]) or 0):
                known = (name + (f" ({name}[0] to {name}[{size - 1}])" if size else "") for name, size in sizes.items())
                raise self.table.error(
                    f"the mapping names {key!r}, which is not a signal", f"map one of {', '.join(known)}, or t for time"
                )
            single[parts[1]][int(parts[2])] = self._column(value, key)
        return single

    def _mapped(self, signal: Signal) -> list[int]:
        value = self.mapping[signal.name]
        if signal.size is None:
            return [self._column(value, signal.name)]
        for level in range(len(_SPELLINGS)):
            if not value.strip().isdecimal() and (found := self._named(value, signal, level, set(), {})):
                return found
        found = [self._column(part, signal.name) for part in re.split(r",(?![^(\[]*[)\]])", value)]
        if len(found) != signal.size:
            raise self.table.error(
                f"{signal.name} has {signal.size} entries, and the mapping gives {len(found)}: {value}",
                "give a column for each entry, with commas between them",
            )
        return found

    def _column(self, value: str, key: str) -> int:
        """The column that a mapping gives by name or by number."""
        for level in range(len(_SPELLINGS)):
            if found := self._named(value, Signal(key, None), level, set(), {}):
                return found[0]
        if re.fullmatch(r"\d{1,9}", value.strip()) and 1 <= int(value) <= len(self.table.names):
            return int(value) - 1
        raise self.table.error(
            f"there is no column {value!r}, which the mapping gives for {key}. {self._found()}",
            f"give a column's name, or its number from 1 to {len(self.table.names)}",
        )

    def _named(self, name: str, signal: Signal, level: int, taken: set[int], given: dict[int, int]) -> list[int]:
        name, size = _SPELLINGS[level][0](name), signal.size or 1
        plain = [column for column in self._plain[level].get(name, []) if column not in taken]
        if len(plain) > 1 and size == 1:
            raise self.table.error(
                f"{self.table.listed(plain)} match {signal.name} equally well",
                "choose one by its number: " + " or ".join(f"--map {signal.name}={each + 1}" for each in plain[:4]),
            )
        if signal.size is None or (plain and size == 1):
            return plain
        entries = sorted(each for each in self._entries[level].get(name, []) if each[1] not in taken)
        places, columns = [place for place, _ in entries], [column for _, column in entries]
        if len(set(places)) == len(places) == size and (
            len(places[0]) > 1 or (places[0][0] <= 1 and places[-1][0] - places[0][0] == size - 1)
        ):
            return columns
        if given and places:
            by_place = {place[0]: column for place, column in entries}
            rest = set(range(size)) - set(given)
            starts = [
                start for start in (0, 1) if set(by_place) - {at + start for at in given} == {at + start for at in rest}
            ]
            if len(starts) == 1:
                return [given[at] if at in given else by_place[at + starts[0]] for at in range(size)]
        # Too few may yet be completed by a looser spelling.
        if len(places) >= size or (places and level == len(_SPELLINGS) - 1):
            raise self.table.error(
                f"{signal.name} has {size} entries, which does not fit {self.table.listed(columns)}. {self._found()}",
                f"give its {size} columns in order: --map {signal.name}=A,B,...",
            )
        return []

    def _claimed(self) -> set[int]:
        return {column for columns in self.columns.values() for column in columns}

    def _found(self) -> str:
        count = len(self.table.names)
        if not any(self.table.names):
            return f"The columns have no names, so they go by their numbers, 1 to {count}"
        return f"The columns are {self.table.listed(range(count))}"

    def times(self) -> list[TimeColumn]:
        """Every column that could be the time. They must agree."""
        table, claimed = self.table, self._claimed()
        free = [column for column in range(len(table.names)) if column not in claimed]
        dates = [column for column in free if stem_and_unit(table.names[column])[0] in ("date", "datum")]
        keys = [key for key in self.mapping if key.lower() in ("t", "time") and key not in self.columns]
        if len(keys) > 1:
            raise table.error(f"the mapping gives the time twice, as {' and '.join(keys)}", "keep one")
        given = ""
        if keys:
            value = self.mapping[keys[0]]
            if folded(value) == "none" and value not in table.names:
                return []
            name, colon, unit = value.rpartition(":")
            if colon and value not in table.names:
                value, given = name, folded(unit)
                if given not in (*SECONDS, "dmy", "mdy"):
                    raise table.error(f"{unit!r} is not a unit of time", "use ns, us, ms, s, min, h or d")
            found = [self._column(value, keys[0])]
        else:
            found = [column for column in free if time_unit(table.names[column]) is not None]
            found = [column for column in found if not self._is_other_quantity(column, len(found) > 1)]
            found = [column for column in found if table.first_cell(column)] or found
            found = found or [column for column in dates if ":" in table.first_cell(column)]
        date = dates[0] if len(dates) == 1 and dates[0] not in found else None
        return [TimeColumn(column, given or self._unit(column), date) for column in found]

    def maybe_time(self) -> list[str]:
        """Unused columns whose names only hint at time, such as host_time, t_rel or LabVIEW's X_Value."""
        free = (name for column, name in enumerate(self.table.names) if column not in self._claimed())
        return [name for name in free if re.search(r"time|^t_|_t$|^x_value$|[(\[][mnuμ]?s[)\]]", folded(name))]

    def _is_other_quantity(self, column: int, rivals: bool) -> bool:
        """T is also a temperature, a torque or a thrust, and Ts a sample period."""
        name = self.table.names[column].strip()
        if not name.startswith("T") or stem_and_unit(name)[0] not in ("t", "ts", "t_s"):
            return False
        unit = self._unit(column)
        return unit not in SECONDS if unit else rivals

    def _unit(self, column: int) -> str:
        stated = (stated_unit(self.table.names[column]), bare_unit(self.table.units.get(column, "")))
        units = [unit for unit in stated if unit.strip("-=:")]
        if len({SECONDS[unit] for unit in units if unit in SECONDS}) > 1:
            name = self.table.name(column)
            raise self.table.error(
                f"{name!r} is in {units[0]} by its name, and in {units[1]} by the row of units",
                f"say which: --map 't={name}:{units[0]}'",
            )
        return units[0] if units else ""
