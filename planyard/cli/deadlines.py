"""A deadline, as people type one."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from planyard.errors import Invalid

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def parse_deadline(text: str) -> datetime:
    """A length of time, the next such time of day, or a date and time. Local time unless it says otherwise."""
    now, text = datetime.now().astimezone(), text.strip()
    if re.fullmatch(r"(\d{1,5}(\.\d+)? ?[smhd][a-z]* ?)+", text, re.IGNORECASE):
        lengths = re.findall(r"([\d.]+) ?([smhd])", text.lower())
        return now + sum((timedelta(**{_UNITS[unit]: float(amount)}) for amount, unit in lengths), timedelta())
    with suppress(ValueError):
        if re.fullmatch(r"\d\d?:\d\d", text):
            today = datetime.combine(now.date(), time.fromisoformat(text.zfill(5)))
            return (today if today.astimezone() > now else today + timedelta(days=1)).astimezone()
        if (moment := datetime.fromisoformat(text).astimezone()) > now:
            return moment
        raise Invalid(f"--deadline: {text} has passed.")
    raise Invalid(f"--deadline: '{text}' should be like 8h, 90m, 07:00 or 2027-01-31T07:00.")
