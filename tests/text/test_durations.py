import re
from datetime import timedelta

import pendulum
import pytest

from sla_triggers.text.durations import parse_duration, parse_rendered_duration


@pytest.mark.parametrize(
    "typed",
    ["90m", "1h30m", " 1H 30M ", "1.5 Hours", "1 hour, 30 mins", "1 hr and 30 minutes", "5400 s", "PT1H30M", "pt90m",
     "1h\N{NO-BREAK SPACE}30m", timedelta(minutes=90), pendulum.duration(minutes=90)],
)  # fmt: skip
def test_spellings_of_ninety_minutes(typed):
    assert parse_duration("sla", typed) == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        (90, '"90m" for minutes'),
        ("90", '"90s" for seconds'),
        ("06:30", '"6h30m" for a duration, or deadline="06:30"'),
        ("0s", "positive"),
        ("-5m", "positive"),
        (timedelta(seconds=-1), "positive"),
        ("P1M", "PT30M"),
        ("99999999999999999999d", "at most 3650 days"),
        *(
            (typed, '"1h30m"')
            for typed in ("1h30", "1,5h", "2 months", "500ms", "", "P", "soon", True, float("nan"), [])
        ),
    ],
)
def test_refusals_name_the_argument_the_value_and_the_fix(typed, fix):
    with pytest.raises(ValueError, match=f"^sla={re.escape(repr(typed))} .*{re.escape(fix)}"):
        parse_duration("sla", typed)


@pytest.mark.parametrize("duration", [timedelta(hours=2), timedelta(days=3, seconds=1.5)])
def test_a_timedelta_printed_by_a_template(duration):
    assert parse_rendered_duration("sla", f" {duration}\n") == duration
