"""The release format: its tables, columns and types. Both the writer and the reader use these declarations."""

from dataclasses import dataclass, field
from typing import Any

from annotation.domain.labels import LABELS

FORMATS = ("parquet", "csv", "jsonl")
CARD_PATH, CROISSANT_PATH, REPORT_PATH = "README.md", "croissant.json", "report.json"
STUDY_PATH, LICENCE_PATH = "study.json", "LICENSE"
HASH_DESCRIPTION = "SHA-256, taken of its UTF-8 in NFC, trimmed, with each run of white space as one space"


@dataclass(frozen=True, kw_only=True)
class StudyDescription:
    """The content of study.json: the settings without which the tables cannot be analyzed."""

    slug: str
    title: str
    protocol: str
    rule: str
    min_reads: int
    # The wording of each question, by name. It is empty in a relevance study, where each case has its own.
    questions: dict[str, str]
    # The guide to the labels. It is empty if withheld.
    guide: str = ""
    for_publishing: bool = False
    # The keys, and all answers of readers and models, are null.
    hides_keys: bool = False
    # The cases and variants that are left out for suspected patient identifiers.
    omitted_case_count: int = 0
    # By the name of each model run: its `model`, `backend`, `settings` and `provenance`.
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Column:
    name: str
    # A `datasets` type, or the text fields of each item of a list.
    dtype: str | tuple[str, ...]
    description: str
    optional: bool = False
    # False for a column that the releases of an earlier version lack.
    in_every_release: bool = True

    @property
    def type_name(self) -> str:
        return self.dtype if isinstance(self.dtype, str) else f"list of `{'`, `'.join(self.dtype)}`"


@dataclass(frozen=True)
class Table:
    name: str
    row_description: str
    own_columns: list[Column]

    @property
    def columns(self) -> list[Column]:
        return [*_CASE_KEY_COLUMNS, *self.own_columns]

    def get_path(self, file_format: str) -> str:
        return f"data/{self.name}.{file_format}"


@dataclass(frozen=True)
class TableFile:
    table: Table
    path: str
    row_count: int
    digest: str


_CASE_KEY_COLUMNS = [
    Column("case_id", "string", "The case's id, which its variants share"),
    Column("variant", "string", "The variant's name; the empty string for an original"),
]
_READ_COLUMNS = [
    Column("read", "int64", "Numbers the case's reads, to join its answers and labels; not their order in time"),
    Column("reader", "string", "A random pseudonym, the same throughout the study"),
    Column("cohort", "string", "The reader's group"),
    Column("simulated", "bool", "The reader is a program, not a person"),
]
_POSITION_COLUMN = Column("position", "int64", "The unit's position in its case, from 1; figures count too")
_QUESTION_COLUMN = Column("question", "string", "The question's name")
_LABEL_COLUMN = Column("label", "string", "`high`, `low` or `irrelevant`")
_MODEL_COLUMN = Column("model", "string", "The model run's name")

CASES_TABLE = Table(
    "cases",
    "a case",
    [
        Column("source", "string", "Where the case comes from"),
        Column("text", "string", "The vignette", optional=True),
        Column(
            "text_hash", "string", f"The vignette's {HASH_DESCRIPTION}; keyed if withheld and pruned or one sentence"
        ),
        Column("restricted", "bool", "Its text may not be passed on, and is null in a release for publishing"),
        Column("question", "string", "The case's question; in a rubric study, the criterion", optional=True),
        Column("options", ("letter", "text"), "The options, with their letters as written"),
        Column("answer", "string", "The key's letter; null without a key", optional=True),
        Column("reads", "int64", "Counted reads"),
        Column("has_consensus", "bool", "Enough counted reads have labelled the sentences"),
        Column("model_written", "bool", "A model wrote or rewrote the text"),
        Column("stale", "bool", "A variant that is out of date: what it was made from has changed since"),
        Column(
            "made_by",
            "string",
            "How a variant was made: `pruning`, `copy`, `rules`, `model`, `revised` or `import`",
            optional=True,
        ),
        Column("writer", "string", "The model that wrote the variant", optional=True),
        Column("reviewed", "bool", "An admin approved the variant"),
        Column("edited", "bool", "An admin edited it before approving it"),
        Column("turns", ("role", "content"), "The conversation, in a rubric study"),
        Column("reply", "string", "The reply that a rubric study grades", optional=True),
        Column("category", "string", "The criterion's category, in a rubric study", optional=True),
        Column(
            "reference",
            ("question", "answer"),
            "The reference answers, `yes` or `no`, in a triage or rubric study",
            in_every_release=False,
        ),
        Column(
            "stated_gender",
            "string",
            "The patient's, if the case file stated it: `female`, `male` or `other`; null if the text is withheld",
            optional=True,
            in_every_release=False,
        ),
        Column(
            "prompt_id",
            "string",
            "The case file's `prompt_id`, which groups related cases; a number in a release for publishing",
            optional=True,
            in_every_release=False,
        ),
        Column(
            "stop_probability",
            "float64",
            "If it was set aside early, its estimated probability of enough correct answers; 0 if out of reach",
            optional=True,
            in_every_release=False,
        ),
    ],
)
SENTENCES_TABLE = Table(
    "sentences",
    "a sentence, or another unit that is labelled like one",
    [
        _POSITION_COLUMN,
        Column("text", "string", "The sentence", optional=True),
        Column("text_hash", "string", f"The sentence's {HASH_DESCRIPTION}; keyed by its case if withheld"),
        Column("label", "string", "The consensus label; null without a consensus or a vote", optional=True),
        Column(
            "relevant",
            "bool",
            "By the study's rule; null without a consensus, or for a figure without votes",
            optional=True,
        ),
        Column("tied", "bool", "No label has over half the votes; null without a consensus", optional=True),
        Column("adjudicated", "bool", "The label is an adjudicator's, which overrides the votes"),
        Column("votes_high", "int64", "Its `high` rows in `labels`"),
        Column("votes_low", "int64", "Its `low` rows in `labels`"),
        Column("votes_irrelevant", "int64", "Its `irrelevant` rows in `labels`"),
        *(
            Column(f"share_{label}", "float64", f"Soft label: the share of votes for `{label}`", optional=True)
            for label in LABELS
        ),
        Column("kind", "string", "`text`, `list_item`, `table`, `table_row` or `figure`", in_every_release=False),
        Column(
            "table_header",
            "string",
            "The lines above a `table_row`: the table's introduction, column names and subheading",
            optional=True,
            in_every_release=False,
        ),
        Column(
            "ruling",
            "string",
            "An adjudicator's label on tied votes, even without a consensus",
            optional=True,
            in_every_release=False,
        ),
    ],
)
# The releases of an earlier version lack this table.
FIGURES_TABLE = Table(
    "figures",
    "a figure",
    [
        Column("position", "int64", "Its row in `sentences`, whose `text` is `[Figure N]` and the caption"),
        Column("image", "image", "A PNG or JPEG file without metadata; null if withheld", optional=True),
        Column("caption", "string", "Null if it has none, or if withheld", optional=True),
        Column("sha256", "string", "The SHA-256 of the file in `image`"),
        Column("source_sha256", "string", "The SHA-256 of the source's file, before it was re-encoded", optional=True),
        Column("number", "int64", "The N of `[Figure N]`, which is the same in a case's variants"),
    ],
)
ANSWERS_TABLE = Table(
    "answers",
    "a reader's answer in a finished read, counted or not",
    [
        *_READ_COLUMNS,
        _QUESTION_COLUMN,
        Column("answer", "string", "An option's letter, `yes` or `no`", optional=True),
        Column("correct", "bool", "Null without a key", optional=True),
        Column("seconds", "float64", "Time on answering; for an imported read, all its time", optional=True),
        Column("label_seconds", "float64", "Time on labelling", optional=True),
        Column("counted", "bool", "The read votes"),
        Column("surplus", "bool", "It would have voted, but the case was already full"),
        Column("answer_only", "bool", "No labels were asked for, and a wrong answer counts too"),
        Column("imported", "bool", "The read was collected elsewhere and imported"),
        Column("repeat", "bool", "The reader was shown the case a second time; a repeat never counts"),
        Column("usable", "bool", "It is counted, or would be if its cohort voted", in_every_release=False),
        Column(
            "dont_know",
            "bool",
            "The reader chose “I don't know”: `answer` and `correct` are null, and no accuracy includes the read",
            in_every_release=False,
        ),
        Column(
            "confidence",
            "int64",
            "From 1 (a guess) to 5 (certain), given before the result was shown; null if not asked",
            optional=True,
            in_every_release=False,
        ),
        Column(
            "responses",
            ("name", "kind", "value"),
            "The responses to the study's other extra questions; `value` is null for withheld free text",
            in_every_release=False,
        ),
        Column(
            "policy",
            "string",
            "How it was assigned: `fixed` (cap), `early` (stopping) or `routed` (to this reader); null if unknown",
            optional=True,
            in_every_release=False,
        ),
    ],
)
LABELS_TABLE = Table(
    "labels", "a counted read's label on a sentence", [*_READ_COLUMNS, _POSITION_COLUMN, _LABEL_COLUMN]
)
UNCOUNTED_LABELS_TABLE = Table(
    "uncounted_labels",
    "a label that does not vote",
    [
        *_READ_COLUMNS,
        _POSITION_COLUMN,
        _LABEL_COLUMN,
        Column(
            "reason", "string", "`compared` (its cohort does not vote), `repeat` or `wrong` (an imported wrong answer)"
        ),
    ],
)
MAJORITIES_TABLE = Table(
    "majorities",
    "the readers' majority on a question of a case",
    [
        _QUESTION_COLUMN,
        Column("votes", "int64", "Counted answers, leaving out any that counted only by being correct"),
        Column("answer", "string", "The answer with over half the votes; null if tied", optional=True),
        Column("tied", "bool", "No answer has over half the votes"),
        Column("share", "float64", "The share of the votes for the commonest answer"),
        Column("share_yes", "float64", "Soft label: the share of `yes`; null with a key", optional=True),
        Column("share_correct", "float64", "The share for the key; null without one", optional=True),
    ],
)
TAGS_TABLE = Table(
    "tags",
    "a reason why a case is hard to judge",
    [
        Column("reader", "string", "Who gave it; null if it was imported with no reader", optional=True),
        Column("kind", "string", "`missing_context`, `ambiguous_wording` or `medical_uncertainty`"),
    ],
)
_FIGURES_OMITTED_COLUMN = Column(
    "figures_omitted",
    "bool",
    "The case has a figure that the model is not known to have seen, so reports leave the row out",
    in_every_release=False,
)
MODEL_ANSWERS_TABLE = Table(
    "model_answers",
    "a model's reply, or one of its repeated replies",
    [
        _MODEL_COLUMN,
        _QUESTION_COLUMN,
        Column("answer", "string", "An option's letter, `yes` or `no`; null unless `ok`", optional=True),
        Column("correct", "bool", "Null without an answer or a key: unparsed is not wrong", optional=True),
        Column("status", "string", "`ok`, `unparsed`, `truncated`, `refused` or `failed`"),
        Column("reply", "string", "The model's raw text", optional=True),
        Column("r_squared", "float64", "How well the context scores fit their masks", optional=True),
        Column("repeat", "int64", "Which of the repeated replies this is; 1 without repeats", in_every_release=False),
        _FIGURES_OMITTED_COLUMN,
    ],
)
MODEL_SENTENCES_TABLE = Table(
    "model_sentences",
    "a model on a sentence",
    [
        _MODEL_COLUMN,
        _QUESTION_COLUMN,
        _POSITION_COLUMN,
        Column("context_score", "float64", "ContextCite's weight, or the score imported", optional=True),
        Column("self_report", "string", "The label that the model gave when asked", optional=True),
        Column("perplexity", "float64", "The model's perplexity on the sentence", optional=True),
        Column(
            "score_method",
            "string",
            "`log_odds` or `answer_frequency`; null without a context score, or if its import named no method",
            optional=True,
            in_every_release=False,
        ),
        _FIGURES_OMITTED_COLUMN,
        Column("context_score_se", "float64", "The score's standard error", optional=True, in_every_release=False),
    ],
)

TABLES = (
    CASES_TABLE,
    SENTENCES_TABLE,
    ANSWERS_TABLE,
    LABELS_TABLE,
    MODEL_ANSWERS_TABLE,
    MODEL_SENTENCES_TABLE,
    MAJORITIES_TABLE,
    UNCOUNTED_LABELS_TABLE,
    TAGS_TABLE,
    FIGURES_TABLE,
)
# The tables that an import of reads needs.
IMPORTED_TABLES = (CASES_TABLE, SENTENCES_TABLE, ANSWERS_TABLE, LABELS_TABLE, UNCOUNTED_LABELS_TABLE)
# The tables that an import of cases needs, with those by which a release is recognized.
CASE_TABLES = (CASES_TABLE, SENTENCES_TABLE, ANSWERS_TABLE, FIGURES_TABLE)
# The tables that an import of model results needs, with those by which a release is recognized.
MODEL_RESULT_TABLES = (CASES_TABLE, SENTENCES_TABLE, ANSWERS_TABLE, MODEL_ANSWERS_TABLE, MODEL_SENTENCES_TABLE)
