"""Joining restricted text and figures back into a copy of a published release. Needs no study and no database."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import batched, chain
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from annotation.domain import hashing, protocols, release_schema, units
from annotation.domain.exceptions import InvalidInputError
from annotation.parsers.case_file import parse_case_drafts
from annotation.parsers.parsed_case import CaseDraft
from annotation.parsers.record_mapping import MappingOptions
from annotation.parsers.release_reader import CaseIdentity, ReleaseReader, ReleaseRow, is_case_text_withheld
from annotation.parsers.release_study import read_dataset_card, read_study_description
from evaluation.datasets.checksums import write_and_hash_json_file, write_and_hash_text_file, write_sha256sums_file
from evaluation.datasets.figure_join import FigureJoiner
from evaluation.datasets.formats import IMAGE_BATCH_SIZE, TABLE_WRITERS
from evaluation.datasets.text_hashes import (
    derive_sentence_hash_key,
    get_vignette_hash_key,
    hash_normalized_text,
    iter_splits_by_prefix_hash,
)
from evaluation.perturbations.pruning import REPEAT

_RowBatches = Iterator[Sequence[ReleaseRow]]
_JOINED_CARD_TEXT = """\
# A release with its text joined back

`pertinent join_text` added text and figures that the release's authors may not republish. **Do not pass this copy on.**
The release's own card describes the tables. A `text` or `image` that is still null was not found in the source.
"""


@dataclass
class JoinSummary:
    joined_count: int = 0
    # By source, the number of cases and variants that still have no text.
    missing_counts: Counter[str] = field(default_factory=Counter)
    key_mismatch_ids: list[str] = field(default_factory=list)


def restore_withheld_release_text(
    release: ReleaseReader, drafts: list[CaseDraft], figures: FigureJoiner, output_directory: Path
) -> JoinSummary:
    cases = [row for _, row in release.read_rows(release_schema.CASES_TABLE, null_text=None)]
    sentences = defaultdict(list, release.read_sentences(null_text=None))
    # An earlier join may have restored a family's text and not its figures.
    families = {case_id for case_id, _ in figures.withheld_rows}
    if not (incomplete_cases := [case for case in cases if is_case_text_withheld(case) or case["case_id"] in families]):
        raise InvalidInputError("Every case of this release has its text already.")
    index = SourceCaseIndex(drafts, cases, is_rubric=read_study_description(release).protocol == protocols.RUBRIC)
    if not (matches := _match_withheld_cases_to_source(incomplete_cases, sentences, index)):
        raise InvalidInputError("No restricted case of the release has the same text as a case of the source.")
    summary = JoinSummary()
    for case in incomplete_cases:
        identity = case["identity"]
        draft = matches.get(identity)
        if draft and identity in figures.withheld_rows:
            family = (draft, matches.get((case["case_id"], ""), draft))
            captions = {reference.caption for member in family for reference in member.figure_references}
            keys = {key for member in family for key in _get_candidate_hash_keys(member)}
            figures.restore_case_figures(identity, sentences[identity], captions, keys)
        if not is_case_text_withheld(case):
            continue
        if draft:
            if case["answer"] not in (None, draft.answer) and not case["variant"]:
                summary.key_mismatch_ids.append(case["case_id"])
            _restore_withheld_case_text(case, sentences[identity], draft)
            summary.joined_count += 1
        else:
            summary.missing_counts[case["source"]] += 1
    batches: dict[str, _RowBatches] = {"cases": iter([cases]), "sentences": iter([list(chain(*sentences.values()))])}
    if figures.joined_count:
        batches["figures"] = batched(figures.iter_joined_rows(), IMAGE_BATCH_SIZE, strict=False)
    _write_release_with_text(release, output_directory, batches)
    return summary


def require_empty_output_directory(output_directory: Path) -> None:
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InvalidInputError(f"{output_directory} already exists and is not an empty directory.")


def parse_source_dataset_cases(
    release: ReleaseReader, path: Path, options: MappingOptions, answer_base: int | None, figures: FigureJoiner
) -> list[CaseDraft]:
    """Parse `path` as `import_cases` does, skipping invalid rows, which cannot have been in the study."""
    protocol = read_study_description(release).protocol
    parsed = parse_case_drafts(protocol, path, answer_base=answer_base, on_image=figures.add_image_file, **options)
    if not parsed.valid:
        raise InvalidInputError(f"{path.name} has no valid case. {min(parsed.problems)}")
    return [draft for _, draft in parsed.valid]


def _match_withheld_cases_to_source(
    cases: list[ReleaseRow], sentences: dict[CaseIdentity, list[ReleaseRow]], index: SourceCaseIndex
) -> dict[CaseIdentity, CaseDraft]:
    matches: dict[CaseIdentity, CaseDraft] = {}
    for case in sorted(cases, key=lambda case: bool(case["variant"])):
        rows = _filter_text_rows(sentences[case["identity"]])
        hashes, has_rows = [row["text_hash"] for row in rows], any(row.get("kind") == units.TABLE_ROW for row in rows)
        original = matches.get((case["case_id"], ""))
        if (
            draft := original
            and _rebuild_variant_from_original(original, case, hashes)
            or index.find_draft(case, hashes, has_rows=has_rows)
        ):
            matches[case["identity"]] = draft
    return matches


def _filter_text_rows(sentences: list[ReleaseRow]) -> list[ReleaseRow]:
    return [row for row in sentences if row.get("kind") != units.FIGURE]


def _restore_withheld_case_text(case: ReleaseRow, sentences: list[ReleaseRow], draft: CaseDraft) -> None:
    case.update(text=draft.text, options=draft.options, turns=draft.turns, restricted=draft.not_for_redistribution)
    case.update(question=draft.question or None, reply=draft.reply or None)
    # Keep the release's answer key, since the study may have corrected it.
    case.update(answer=case["answer"] or draft.answer or None, category=case["category"] or draft.category or None)
    for row, unit in zip(_filter_text_rows(sentences), units.get_case_units(draft), strict=True):
        row.update(text=unit.text, **{"table_header": unit.header} if unit.header else {})


def _write_release_with_text(
    release: ReleaseReader, output_directory: Path, replaced_rows: dict[str, _RowBatches]
) -> None:
    """Atomically write a copy of `release` in which the tables of `replaced_rows` are replaced."""
    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_directory.parent, prefix=".pertinent-") as temporary_directory:
        staging_directory, (front_matter, _) = Path(temporary_directory, "new"), read_dataset_card(release)
        (staging_directory / "data").mkdir(parents=True)
        study = asdict(read_study_description(release))
        checksums = write_and_hash_json_file(staging_directory, release_schema.STUDY_PATH, study)
        for table in release_schema.TABLES:
            path = table.get_path(release.format)
            if table.name in replaced_rows:
                rows = next(replaced_rows[table.name])
                # The card declares the columns of the version that made the release.
                stored = replace(table, own_columns=[column for column in table.own_columns if column.name in rows[0]])
                with TABLE_WRITERS[release.format](stored, staging_directory / path) as append_rows:
                    for batch in chain([rows], replaced_rows[table.name]):
                        append_rows([tuple(row[column.name] for column in stored.columns) for row in batch])
            elif (release.directory / path).is_file():
                shutil.copyfile(release.directory / path, staging_directory / path)
            else:
                continue
            checksums[path] = hashing.hash_file(staging_directory / path)
            # `datasets` keys its cache on the front matter, and would otherwise load the cached tables without text.
            front_matter = front_matter.replace(hashing.hash_file(release.directory / path), checksums[path])
        checksums |= write_and_hash_text_file(
            staging_directory, release_schema.CARD_PATH, f"---\n{front_matter}\n---\n\n{_JOINED_CARD_TEXT}"
        )
        write_sha256sums_file(staging_directory, checksums)
        if output_directory.exists():
            output_directory.rmdir()
        staging_directory.rename(output_directory)


class SourceCaseIndex:
    """Matches a case that was published as hashes to its text in the source file.

    Releases made by 0.1.0 have unkeyed hashes, so each comparison also tries the empty key.
    """

    def __init__(self, drafts: Iterable[CaseDraft], cases: Iterable[ReleaseRow], *, is_rubric: bool) -> None:
        family_counts = Counter(digest for digest, _ in {(case["text_hash"], case["case_id"]) for case in cases})
        # A rubric study grades many replies to each conversation.
        self._unique_hashes = set() if is_rubric else {digest for digest, count in family_counts.items() if count == 1}
        self._drafts_by_hash: dict[str, list[CaseDraft]] = defaultdict(list)
        # For each id in the source, the forms that a release may use: the id itself, or one of its hashes.
        self._published_ids: dict[str, set[str]] = defaultdict(set)
        for parsed_draft in drafts:
            for draft in _iter_candidate_splits(parsed_draft, family_counts.keys()):
                for key in ("", derive_sentence_hash_key(draft, 1)):
                    self._drafts_by_hash[hash_normalized_text(draft.text, key)].append(draft)
                id_hashes = (hash_normalized_text(draft.external_id, key) for key in _get_candidate_hash_keys(draft))
                self._published_ids[draft.external_id].update([draft.external_id, *id_hashes])

    def find_draft(self, case: ReleaseRow, hashes: list[str], *, has_rows: bool = False) -> CaseDraft | None:
        """Return the source case that matches `case`, split into the text units that `hashes` identify.

        Questions and replies have no hash, and several can share a vignette. So either the id must also match,
        or the vignette must be unique in both the source and the release, with the same answer key.
        """
        letters = [option["letter"] for option in case["options"]]
        drafts = (_restore_padding_options(draft, letters) for draft in self._drafts_by_hash.get(case["text_hash"], ()))
        candidates = [draft for draft in drafts if [option["letter"] for option in draft.options] == letters]
        is_unique = len(candidates) == 1 and case["text_hash"] in self._unique_hashes
        if matches := [draft for draft in candidates if case["case_id"] in self._published_ids[draft.external_id]]:
            matches = [draft for draft in matches if draft.variant == case["variant"]]
        elif is_unique and case["answer"] in (None, candidates[0].answer):
            matches = candidates
        if len({repr((draft.question, draft.options, draft.reply)) for draft in matches}) != 1:
            return None
        for key in (derive_sentence_hash_key(matches[0], len(hashes)), ""):
            if text_units := _split_by_sentence_hashes(matches[0], hashes, key, has_rows=has_rows):
                return replace(matches[0], **units.get_unit_fields(text_units))
        return None


def _iter_candidate_splits(draft: CaseDraft, text_hashes: Container[str]) -> Iterator[CaseDraft]:
    """Yield `draft` and, unless its vignette is in `text_hashes`, each other split of its row whose vignette is.

    The version that made the release may have kept line numbers, or started the question elsewhere.
    """
    yield draft
    if hash_normalized_text(draft.text) in text_hashes:
        return
    for text, remainder in iter_splits_by_prefix_hash(draft.unsplit_text, text_hashes):
        # Any other remainder is part of a longer vignette.
        question, ending = ("".join(part.split()).lstrip("0123456789.)") for part in (draft.question, remainder))
        if ending.startswith(question) or question.endswith(ending):
            yield replace(draft, text=text, question=remainder or draft.question)


def _restore_padding_options(draft: CaseDraft, letters: list[str]) -> CaseDraft:
    """Restore the padding that the release has as options, since its readers may have chosen it."""
    padding = [{"letter": letter, "text": "n/a"} for letter in draft.unused_option_letters.intersection(letters)]
    return replace(draft, options=sorted(draft.options + padding, key=itemgetter("letter"))) if padding else draft


def _get_candidate_hash_keys(draft: CaseDraft) -> list[str]:
    """Return the keys of `draft` as several sentences, as one sentence, and in an unkeyed release."""
    return [derive_sentence_hash_key(draft, 2), derive_sentence_hash_key(draft, 1), ""]


def _split_by_sentence_hashes(draft: CaseDraft, hashes: list[str], key: str, *, has_rows: bool) -> list[units.Unit]:
    """Split `draft.text` to match `hashes`, or return []. An admin may have changed the importer's split."""
    source_units = units.build_units(draft.sentences)
    source_units = units.split_tables_into_rows(source_units) if has_rows else source_units
    if [hash_normalized_text(unit.text, key) for unit in source_units] == hashes:
        return source_units
    table_rows = [(hash_normalized_text(unit.text, key), unit) for unit in source_units if unit.kind == units.TABLE_ROW]
    sentences, remaining_text = [], draft.text
    for expected_hash in hashes:
        # A table's header lines are in the text, but in no unit.
        if match := next((item for item in table_rows if item[0] == expected_hash), None):
            table_rows.remove(match)
            sentences.append(match[1])
            remaining_text = remaining_text.partition(match[1].text)[2]
            continue
        ends = range(1, len(remaining_text) + 1)
        end = next((end for end in ends if hash_normalized_text(remaining_text[:end], key) == expected_hash), None)
        if end is None:
            return []
        sentences.append(units.Unit(units.TEXT, remaining_text[:end].strip()))
        remaining_text = remaining_text[end:]
    return sentences


def _rebuild_variant_from_original(original: CaseDraft, case: ReleaseRow, hashes: list[str]) -> CaseDraft | None:
    """Rebuild a pruned or repeat variant from `original`, or return None if the hashes do not match."""
    pruned = case["made_by"] == "pruning"
    if not pruned and case["variant"] != REPEAT:
        return None
    for key in (derive_sentence_hash_key(original, len(original.sentences)), ""):
        units_by_hash = {hash_normalized_text(unit.text, key): unit for unit in units.get_case_units(original)}
        if units_by_hash.keys() >= set(hashes):
            fields = units.get_unit_fields(kept_units := [units_by_hash[digest] for digest in hashes])
            draft = replace(original, text=units.join_unit_text(kept_units), turns=[], **fields) if pruned else original
            vignette_hash = hash_normalized_text(draft.text, get_vignette_hash_key(key, len(hashes), pruned=pruned))
            return draft if draft.sentences == fields["sentences"] and vignette_hash == case["text_hash"] else None
    return None
