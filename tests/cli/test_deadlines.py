from datetime import UTC, datetime, timedelta

import pytest

from planyard.cli.deadlines import parse_deadline
from planyard.errors import Invalid


@pytest.mark.parametrize(("text", "hours"), [("8h", 8), ("1h 30m", 1.5), ("90 minutes", 1.5), ("1.5D", 36)])
def test_a_length_of_time(text, hours):
    assert abs(parse_deadline(text) - datetime.now(UTC) - timedelta(hours=hours)) < timedelta(minutes=1)


def test_a_time_of_day_is_the_next_one_and_a_date_is_taken_as_given():
    assert parse_deadline("7:00").hour == 7
    assert timedelta(0) < parse_deadline("7:00") - datetime.now(UTC) <= timedelta(hours=25)
    assert parse_deadline("2999-01-31T07:00Z") == datetime(2999, 1, 31, 7, tzinfo=UTC)


@pytest.mark.parametrize("text", ["8", "soon", "25:00", "2020-01-01", "01/02/2999"])
def test_anything_else_is_refused(text):
    with pytest.raises(Invalid, match="--deadline"):
        parse_deadline(text)
