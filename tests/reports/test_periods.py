from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planyard.errors import Invalid
from planyard.reports.periods import days_of

TODAY = date(2027, 1, 2)


@pytest.mark.parametrize(
    ("spellings", "first", "last"),
    [
        (["2026-12", "2026/12", "12/2026", "Dec 2026", " december 2026", "Last Month"], "2026-12-01", "2026-12-31"),
        (["2026-12-05", "20261205", "5 Dec 2026", "December 5th, 2026", "2026/12/5"], "2026-12-05", "2026-12-05"),
        (["25/12/2026", "12/25/2026", "25.12.2026"], "2026-12-25", "2026-12-25"),
        (["Q4 2026", "2026-Q4", "last quarter"], "2026-10-01", "2026-12-31"),
        (["2026", "last year"], "2026-01-01", "2026-12-31"),
        (["this week", "2026-W53"], "2026-12-28", "2027-01-03"),
        (["last 7 days"], "2026-12-27", "2027-01-02"),
        (["yesterday"], "2027-01-01", "2027-01-01"),
    ],
)
def test_dates_are_read_as_people_type_them(spellings, first, last):
    expected = (date.fromisoformat(first), date.fromisoformat(last) + timedelta(days=1))
    assert {text: days_of(text, TODAY) for text in spellings} == dict.fromkeys(spellings, expected)


@pytest.mark.parametrize("text", ["03/04/2026", "1.2.2026", "december", "12/05", "26-12-05"])
def test_an_ambiguous_date_is_refused(text):
    with pytest.raises(Invalid, match="ambiguous"):
        days_of(text, TODAY)


@pytest.mark.parametrize("text", ["2026-13", "2026-02-30", "soon", "last 0 days", "2026-12-05T13:00", "-"])
def test_what_is_no_date_is_refused(text):
    with pytest.raises(Invalid):
        days_of(text, TODAY)


@given(st.dates(date(1970, 1, 1), date(2200, 1, 1)), st.sampled_from(["%Y-%m-%d", "%d %B %Y", "%b %d, %Y"]))
def test_any_day_reads_back(day, layout):
    assert days_of(day.strftime(layout), TODAY) == (day, day + timedelta(days=1))
