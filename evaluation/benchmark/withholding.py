"""What publishing has taken from a release's report: a statement of each loss, and why a statistic is missing."""

import re
from collections.abc import Collection
from typing import Any, cast

from annotation.domain import protocols
from annotation.domain.text import format_count
from evaluation.benchmark.release import Release
from evaluation.datasets.anonymization import MERGED_GROUP_NAME, MIN_GROUP_SIZE
from evaluation.datasets.redaction import ANSWER_KEY_PATTERN
from evaluation.statistics.schema import Report

_TEXT_REASON = "This needs text that the release withholds."
_KEYS_REASON = "This needs answers or keys that the release withholds."
_TEXT_KEY_PATTERN = "words|surface|embeddings|wording|by_gender|quality|by_quality"
_TEXT_LOSSES = {
    protocols.RELEVANCE: "Sentence lengths leave those cases out, and disputes are not predicted from the text.",
    protocols.TRIAGE: "Their patients' gender is unknown, and disputes are not predicted from the text.",
    protocols.RUBRIC: (
        "Reply quality leaves those cases out, their categories of over three words are pooled, "
        "and disputes are neither predicted from the text nor split by the criterion's wording."
    ),
}


def mark_withheld_statistics(report: Report, release: Release, added_models: Collection[str]) -> Report:
    """Return `report` with the key `withheld`, if `release` is for publishing. `added_models` are not its own."""
    if not release.study.for_publishing:
        return report
    losses, total = {}, release.describe_case_count()
    if count := release.is_text_withheld.sum():
        losses["text"] = f"The text of {count:,} of {total} is withheld. {_TEXT_LOSSES[release.protocol]}"
        for block in report["disagreement"].values():
            for name in ("surface", "embeddings"):
                missing = {"auc": None, "auc_interval": None, "auc_reason": _TEXT_REASON}
                block["prediction"][name] = {"items": 0} | missing
            if "wording" in block["by"]:
                block["by"]["wording"] = {"groups": None, "groups_reason": _TEXT_REASON}
        if count == len(release.cases):
            report = _replace_reasons(report, _TEXT_KEY_PATTERN, _TEXT_REASON)
    if release.study.hides_keys:
        losses["answers"] = (
            "The answers of readers and of the release's models are withheld, so they have no accuracy or flip rate."
        )
        report["reads"] |= {"correct": None, "correct_reason": _KEYS_REASON}
        exempt_models = () if release.is_key_withheld.any() else added_models
        report = _replace_reasons(report, ANSWER_KEY_PATTERN, _KEYS_REASON, exempt_models)
    if count := release.is_key_withheld.sum():
        losses["keys"] = f"The keys of {count:,} of {total} are withheld, so no answer to them is graded."
    if count := release.study.omitted_case_count:
        losses["cases"] = f"Suspected patient identifiers kept {format_count(count, 'case')} out of every statistic."
    losses["readers"] = (
        f"Cohorts of under {MIN_GROUP_SIZE} readers are pooled as “{MERGED_GROUP_NAME}”, or left out if they do not "
        "vote. Nothing is split by specialty or case metadata."
    )
    return report | Report(withheld=losses)


def _replace_reasons(report: Report, pattern: str, reason: str, exempt_keys: Collection[str] = ()) -> Report:
    """Give `reason` to each missing statistic at or under a key that matches `pattern`, but not under `exempt_keys`."""
    is_match = re.compile(pattern).fullmatch

    def replace_in_block(block: dict[str, Any], is_withheld: bool) -> dict[str, Any]:
        replaced = dict(block)
        for key, value in block.items():
            name = str(key).removesuffix("_reason")
            if isinstance(value, dict) and key not in exempt_keys:
                replaced[key] = replace_in_block(value, is_withheld or bool(is_match(name)))
            elif name != key and isinstance(value, str) and (is_withheld or is_match(name)):
                is_missing = block.get(name.removesuffix("_interval")) is None
                replaced[key] = reason if is_missing else value
        return replaced

    return cast(Report, replace_in_block(dict(report), False))
