"""One case with its labels and context scores, and its rendering in a notebook."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import LABELS
from annotation.domain.text import format_quoted
from evaluation.reports.notebook import render_paragraph, wrap_notebook_html

if TYPE_CHECKING:
    from evaluation.benchmark.release import Release

_POSITIVE_RGB, _NEGATIVE_RGB, _MAX_OPACITY = "11, 140, 125", "224, 140, 30", 0.5
_LEGEND = (
    "Shading is relative to a model's largest score in this case: green supports its answer, and orange opposes it."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScoredCase:
    """A case. A notebook shows its units shaded by the first column of `scores`, beside the physicians' labels."""

    title: str
    # The rows of the table `sentences`, indexed by position. Only the column `text` is required.
    sentences: pd.DataFrame
    # The context scores, indexed by position, with a column for each model.
    scores: pd.DataFrame
    question: str = ""
    # The text of each option, by letter.
    options: Mapping[str, str] = field(default_factory=dict)
    # The reply that a rubric study grades.
    reply: str = ""
    # The answer of the key, the readers' majority and each model, by a description of who gave it.
    answers: Mapping[str, str] = field(default_factory=dict)
    # The PNG or JPEG file of each figure, by position.
    images: Mapping[int, bytes] = field(default_factory=dict)

    def __repr__(self) -> str:
        units = self.sentences.filter(["text", "label"]).join(self.scores)
        return f"{self.title}\n{units.to_string(max_colwidth=80)}\n{self.question}"

    def _repr_html_(self) -> str:
        has_labels = "label" in self.sentences and bool(
            self.sentences[[f"votes_{name}" for name in LABELS]].any(axis=None)
        )
        headings = [
            '<th scope="col">#</th><th scope="col" class="left">Sentence</th>',
            '<th scope="col" class="left">Physicians</th>' * has_labels,
            *(f'<th scope="col" class="model">{escape(str(model))}</th>' for model in self.scores),
        ]
        rows = "".join(f"<tr>{row}</tr>" for row in self._iter_unit_rows(has_labels=has_labels))
        notes = [f"Sentences are shaded by {model}. {_LEGEND}" for model in self.scores.columns[:1]]
        notes += ["Votes are high / low / irrelevant, and a bold label marks a relevant sentence."] * has_labels
        return wrap_notebook_html(
            f"<h3>{escape(self.title)}</h3>",
            f'<div style="overflow-x: auto"><table><thead><tr>{"".join(headings)}</tr></thead>',
            f"<tbody>{rows}</tbody></table></div>",
            render_paragraph(" ".join(notes), "hint"),
            render_paragraph(self.reply and f"Reply: {self.reply}"),
            render_paragraph(self.question, "finding"),
            render_paragraph(" · ".join(f"{letter}. {text}" for letter, text in self.options.items())),
            f"<ul>{''.join(f'<li>{escape(f"{name}: {answer}")}</li>' for name, answer in self.answers.items())}</ul>",
        )

    def _iter_unit_rows(self, *, has_labels: bool) -> Iterator[str]:
        scores = self.scores.reindex(self.sentences.index).astype(float)
        shares = scores / scores.abs().max()
        units = self.sentences.astype(object).where(self.sentences.notna(), None).to_dict("index")
        previous_header = None
        for position, unit in units.items():
            styles = [*map(_format_shading, shares.loc[position]), ""]
            header = unit.get("table_header")
            content = f"<small>{escape(header)}</small>" if header and header != previous_header else ""
            content += escape(unit["text"]) if unit["text"] else "<small>The text is withheld.</small>"
            previous_header = header
            if image := self.images.get(position):
                media_type = "png" if image.startswith(b"\x89PNG") else "jpeg"
                content += f'<img alt="Figure" src="data:image/{media_type};base64,{base64.b64encode(image).decode()}">'
            score_cells = (
                f"<td{style}>{'–' if pd.isna(score) else f'{score:+.2f}'}</td>"
                for score, style in zip(scores.loc[position], styles, strict=False)
            )
            yield (
                f'<th scope="row">{escape(str(position))}</th><td class="unit"{styles[0]}>{content}</td>'
                f"{_render_label_cell(unit) if has_labels else ''}{''.join(score_cells)}"
            )


def build_scored_case(release: Release, case_id: str, variant: str, model_order: list[str | None]) -> ScoredCase:
    """Return a case of `release`, whose `scores` start with the models of `model_order`."""

    def select_rows(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table["case_id"] == case_id) & (table["variant"] == variant)]

    def name_judges(rows: pd.DataFrame, judges: pd.Series | str) -> pd.Series:
        suffixes = " (" + rows["question"] + ")"
        return judges + (suffixes if len(release.study.questions) > 1 else suffixes.str[:0])

    title = f"Case {case_id}" + (f", variant {variant}" if variant else "")
    if (rows := select_rows(release.cases)).empty:
        raise InvalidInputError(f"The release has no case {format_quoted(case_id)}, variant {format_quoted(variant)}.")
    case = rows.iloc[0].fillna("")
    scores = select_rows(release.model_sentences).dropna(subset="context_score")
    ranks = scores["model"].map(lambda model: [*model_order, model].index(model))
    scores = scores.assign(judge=name_judges(scores, scores["model"])).loc[ranks.sort_values(kind="stable").index]
    majorities = select_rows(release.majorities)
    replies = select_rows(release.model_answers)
    outcomes = replies["answer"].fillna(replies["status"].replace("ok", "withheld"))
    answers = {
        **({"Key": case["answer"]} if case["answer"] else {}),
        **dict(zip(name_judges(majorities, "Readers"), majorities["answer"].fillna("tied"), strict=True)),
        **outcomes.groupby(name_judges(replies, replies["model"]), sort=False).agg(", ".join),
    }
    return ScoredCase(
        title=title,
        sentences=select_rows(release.sentences).set_index("position").sort_index(),
        scores=scores.pivot(index="position", columns="judge", values="context_score")[scores["judge"].unique()],
        question=case["question"],
        options={option["letter"]: option["text"] for option in case["options"] if option["text"]},
        reply=case["reply"],
        answers=answers,
        images=select_rows(release.figures).set_index("position")["image"].dropna().to_dict(),
    )


def _format_shading(share: float) -> str:
    if pd.isna(share):
        return ""
    color = _POSITIVE_RGB if share > 0 else _NEGATIVE_RGB
    return f' style="background: rgba({color}, {abs(share) * _MAX_OPACITY:.3f})"'


def _render_label_cell(unit: dict[str, Any]) -> str:
    qualifier = " (ruling)" if unit["adjudicated"] else " (tied)" if unit["tied"] else ""
    label = escape(f"{unit['label'] or 'no consensus'}{qualifier}")
    votes = " / ".join(str(int(unit[f"votes_{name}"])) for name in LABELS)
    return f'<td class="left{" relevant" * bool(unit["relevant"])}">{label}<small>{votes}</small></td>'
