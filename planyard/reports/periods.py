"""Dates as people type them. Each means a stretch of days, and one that could mean two is refused."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from models.finance import Dates
from planyard.errors import Invalid

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_DAY = timedelta(days=1)
_EXAMPLES = "2026-12-05, 2026-12, 5 Dec 2026, Q4 2026, last month or last 30 days"

# The first day, and the day after the last.
Days = tuple[date, date]


@dataclass(frozen=True)
class Span:
    start: datetime | None = None
    # Not included.
    end: datetime | None = None


def zone_named(name: str) -> ZoneInfo:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    if known := next((zone for zone in available_timezones() if zone.lower() == name.lower().replace(" ", "_")), None):
        return ZoneInfo(known)
    raise Invalid(f"tz: '{name}' is not a time zone. Give a name such as Europe/Berlin.")


def span_of(dates: Dates, zone: tzinfo = UTC) -> Span:
    if dates.period and (dates.start or dates.end):
        raise Invalid("Give either a period, or from and to.")
    today, first, last = datetime.now(zone).date(), dates.period or dates.start, dates.period or dates.end
    span = Span(
        midnight(days_of(first, today)[0], zone) if first else None,
        midnight(days_of(last, today)[1], zone) if last else None,
    )
    if span.start and span.end and span.start >= span.end:
        raise Invalid(f"'{first}' is after '{last}'.")
    return span


def month_named(text: str) -> date:
    first, after = days_of(text, datetime.now(UTC).date())
    if (first, after) != months_from(first.year, first.month):
        raise Invalid(f"'{text}' is not one whole month. Write it like 2026-12 or 'last month'.")
    return first


def midnight(day: date, zone: tzinfo = UTC) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)


def months_from(year: int, month: int, count: int = 1) -> Days:
    first = year * 12 + month - 1
    return date(first // 12, first % 12 + 1, 1), date((first + count) // 12, (first + count) % 12 + 1, 1)


def days_of(text: str, today: date) -> Days:
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|t00:00(:00)?z?$| of\b", "", text.strip().lower()))
    with suppress(ValueError, OverflowError):
        days = _relative(words, today) or _absolute(text, words)
        if days and 1970 <= days[0].year < 9000:
            return days
    raise Invalid(f"'{text}' is not a date that can be read. Write it like {_EXAMPLES}.")


def _relative(words: list[str], today: date) -> Days | None:
    match words:
        case ["today"] | ["now"]:
            return today, today + _DAY
        case ["yesterday"]:
            return today - _DAY, today
        case ["last" | "past", count, "days"] if count.isdigit() and int(count):
            return today - (int(count) - 1) * _DAY, today + _DAY
        case ["this" | "last" | "previous" as which, "week"]:
            monday = today - (today.weekday() + 7 * (which != "this")) * _DAY
            return monday, monday + 7 * _DAY
        case ["this" | "last" | "previous" as which, "month" | "quarter" | "year" as unit]:
            size = _MONTHS_IN[unit]
            return months_from(today.year, (today.month - 1) // size * size + 1 - size * (which != "this"), size)
    return None


def _absolute(text: str, words: list[str]) -> Days | None:
    named = [
        number for word in words for number, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word)
    ]
    years = [int(word) for word in words if word.isdigit() and len(word) == 4]
    numbers = [int(word) for word in words if word.isdigit() and len(word) < 3]
    others = [word for word in words if not word.isdigit()]
    if len(words) == 1 and len(words[0]) == 8 and not others:
        return _one_day(date.fromisoformat(words[0]))
    if not years and (named or len(numbers) > 1):
        raise Invalid(f"'{text}' is ambiguous without a four-digit year. Write it like {_EXAMPLES}.")
    if len(years) != 1 or len(years) + len(numbers) + len(others) < len(words):
        return None
    match others, named, numbers:
        case [], [], []:
            return months_from(years[0], 1, 12)
        case ["q"], [], [1 | 2 | 3 | 4 as quarter]:
            return months_from(years[0], 3 * quarter - 2, 3)
        case ["w"], [], [week]:
            return date.fromisocalendar(years[0], week, 1), date.fromisocalendar(years[0], week, 7) + _DAY
        case ([_], [month], []) | ([], [], [month]) if 1 <= month <= 12:
            return months_from(years[0], month)
        case [_], [month], [day]:
            return _one_day(date(years[0], month, day))
        case [], [], [first, second]:
            if len(words[0]) == 4 or second > 12 or first == second:
                return _one_day(date(years[0], first, second))
            if first > 12:
                return _one_day(date(years[0], second, first))
            readings = f"{date(years[0], second, first)} or {date(years[0], first, second)}"
            raise Invalid(f"'{text}' is ambiguous: write {readings}, whichever you mean.")
    return None


def _one_day(day: date) -> Days:
    return day, day + _DAY
