"""
The keywords of ``Sla`` at the top of a monitor or of its file, which are defaults for its SLAs.

One file mixes SLAs of several kinds. So a default passes over the SLAs for which it has no meaning: ``days_off`` is
about runs, and leaves an asset's SLA as it is. An SLA that gives a key as null does without its default.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from sla_triggers.spec.choices import IfFailed, Since
from sla_triggers.spec.limits import MAX_SLAS
from sla_triggers.spec.sla import RECIPIENT_KEYWORDS, Sla, assets_of, map_entries, parse_within, sla_entries
from sla_triggers.text.errors import Refusal, as_keyword, as_list, refusal

#: These decide the kind of an SLA, so they are filled in first.
_KIND = ("within", "deadline", "dag", "watch", "since")
#: Two SLAs cannot share a name. The monitor's task fills in the labels and the recipients, as a watcher does.
_NOT_FILLED_IN = ("name", "labels", *RECIPIENT_KEYWORDS)
DEFAULT_KEYWORDS = (*_KIND, *(field.name for field in fields(Sla) if field.name not in (*_KIND, *_NOT_FILLED_IN)))


def monitored_slas(declared: object, keywords: Mapping[str, Any]) -> list[Sla]:
    """Return the SLAs of a monitor's ``sla=``, with the defaults that are among the monitor's own keywords."""
    if not 0 < (count := len(as_list(declared))) <= MAX_SLAS:
        fix = "Split them over several monitors or files" if count else "Give at least one"
        raise Refusal(f"The monitor has {count:,} SLAs, and takes from 1 to {MAX_SLAS:,}. {fix}.", ("sla",))
    if keywords.get("within") is not None and keywords.get("deadline") is not None:
        raise refusal("deadline", keywords["deadline"], "is a default beside within", "Keep one of the two")
    slas = with_defaults(map_entries(_as_sla, sla_entries(declared)), keywords, declared)
    for keyword, default in _parsed_defaults(keywords).items():
        if not any(getattr(sla, keyword) is not None or _has_meaning(keyword, default, sla) for sla in slas):
            raise refusal(keyword, keywords[keyword], "has no meaning for any SLA of this monitor", f"Drop {keyword}")
    return slas


def with_defaults(slas: Sequence[Sla], keywords: Mapping[str, Any], declared: object) -> list[Sla]:
    """:param declared: The same SLAs as they were written, where a null can still be told from an absent key."""
    defaults = _parsed_defaults(keywords)
    nulls = {id(sla): null_keys(entry) for sla, entry in zip(slas, as_list(declared), strict=True)}

    def filled_in(sla: Sla) -> Sla:
        unwanted = nulls[id(sla)]
        for keyword, default in defaults.items():
            if keyword not in unwanted and getattr(sla, keyword) is None and _has_meaning(keyword, default, sla):
                sla = replace(sla, **{keyword: default})
        return sla

    return map_entries(filled_in, slas)


def null_keys(entry: object) -> set[str]:
    return {as_keyword(key) for key, value in entry.items() if value is None} if isinstance(entry, Mapping) else set()


def _as_sla(entry: object) -> Sla:
    if isinstance(entry, str) and re.match(r"[A-Za-z_]+:\S", entry):
        raise refusal("sla", entry, "is text, and not keys with values", "Put a space after the colon of each key")
    return entry if isinstance(entry, Sla) else Sla(None if entry is None else parse_within("sla", entry))


def _parsed_defaults(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Each is parsed by itself, since two that exclude each other can be meant for different SLAs."""
    given = [keyword for keyword in DEFAULT_KEYWORDS if keywords.get(keyword) is not None]
    return {keyword: getattr(Sla(**{keyword: keywords[keyword]}), keyword) for keyword in given}


def _has_meaning(keyword: str, default: Any, sla: Sla) -> bool:
    is_time_of_day, is_about_assets = sla.deadline is not None, bool(assets_of(sla))
    is_freshness = sla.since == Since.LAST_UPDATE or (is_about_assets and not is_time_of_day)
    match keyword:
        case "within" | "during":
            return not is_time_of_day
        case "deadline":
            return sla.within is None
        case "watch":
            return not (sla.dag and any(target.is_asset for target in default))
        case "since":
            return not is_time_of_day and (default == Since.LAST_UPDATE or not is_about_assets)
        case "dag" | "until" | "if_skipped":
            return not is_about_assets
        case "if_failed":
            return not is_freshness and not (is_about_assets and default == IfFailed.IGNORE)
        case "lookback" | "every_run":
            return is_time_of_day
        case "days_off":
            return not (is_about_assets or is_freshness)
        case "in_backfills":
            return not (is_time_of_day or is_freshness or sla.since == Since.SCHEDULED_START)
        case "alert_after":
            return not is_freshness
    return True
