"""Figures, times and addresses, as pages write them."""

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup

from models.fields import decimal_string
from planyard.text import count, printable

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"))


def shown(value: object) -> object:
    """Applied to all that a template prints."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def usd(amount: Decimal | str) -> str:
    """A turn can cost a fraction of a cent, so small amounts keep four places."""
    amount = Decimal(amount)
    places = 4 if abs(amount) < 1 and amount != round(amount, 2) else 2
    return f"{'-' * (amount < 0)}${abs(amount):,.{places}f}"


def duration(seconds: float) -> str:
    for size, unit in _UNITS:
        if seconds >= size * 1.5:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.{int(0 < seconds < 10)}f} s"


def when(moment: datetime) -> Markup:
    age = (datetime.now(UTC) - moment).total_seconds()
    if abs(age) >= 7 * 86_400:
        words = f"{moment.day} {moment:%b %Y}"
    elif age < -1:
        words = f"in {duration(-age)}"
    else:
        words = "just now" if age < 90 else f"{duration(age)} ago"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        moment.isoformat(timespec="seconds"), f"{moment:%Y-%m-%d %H:%M:%S %Z}", words
    )


def percent(part: Decimal | int, whole: Decimal | int | None) -> float:
    """Kept within 0 and 100, for drawing."""
    return round(min(max(float(part / whole) * 100, 0), 100), 2) if whole and whole > 0 else 0


def web_address(url: str | None) -> str | None:
    """A ticket's address is other people's text, and could be a script."""
    return url if url and url.lower().startswith(("https://", "http://")) else None


def link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


FILTERS: dict[str, Callable[..., Any]] = {
    "usd": usd,
    "exact": decimal_string,
    "counted": count,
    "duration": duration,
    "when": when,
    "percent": percent,
    "web_address": web_address,
}
