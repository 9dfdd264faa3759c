"""A simulated relevance study, written directly to the database."""

import random
from collections.abc import Iterator

from annotation.domain.labels import compute_relevance_mask, count_sentence_votes
from annotation.models import Case, Read, Reader, Study
from annotation.services.studies.lifecycle import get_or_create_cohort
from evaluation.models import ModelResult

_SOURCES = ("board review", "case reports", "exam bank", "teaching file")
_VARIANT_KINDS = ("relevant", "irrelevant", "random", "repeat")
_OPTIONS = [{"letter": letter, "text": f"Option {letter}"} for letter in "ABCD"]


class StudySimulation:
    """Each sentence has a latent relevance, which readers and models observe with noise. Every key is B."""

    def __init__(self, study: Study, *, cases: int, models: int, seed: int = 0) -> None:

        self.study, self.rng = study, random.Random(seed)
        cohorts = [get_or_create_cohort(study, name) for name in ("trainees", "board-certified")]
        self.readers = Reader.objects.bulk_create(
            Reader(study=study, cohort=cohorts[index % 2], origin="simulated") for index in range(36)
        )
        self.runs = [
            study.model_runs.create(name=f"model-{index + 1}", model="simulated", backend="imported")
            for index in range(models)
        ]
        for start in range(0, cases, 500):
            families = [self._build_family(f"case-{index}") for index in range(start, min(start + 500, cases))]
            Case.objects.bulk_create(case for family_cases, _, _ in families for case in family_cases)
            Read.objects.bulk_create(read for _, reads, _ in families for read in reads)
            ModelResult.objects.bulk_create(result for _, _, results in families for result in results)

    def _sample_labels(self, relevances: list[float], noise: float) -> list[str]:
        observations = (value + self.rng.gauss(0, noise) for value in relevances)
        return ["high" if value > 0.2 else "low" if value > -0.6 else "irrelevant" for value in observations]

    def _sample_answer(self, accuracy: float) -> str:
        return "B" if self.rng.random() < accuracy else self.rng.choice("ACD")

    def _build_family(self, name: str) -> tuple[list[Case], list[Read], list[ModelResult]]:

        relevances = [self.rng.gauss(0, 1) for _ in range(self.rng.randint(4, 21))]
        lengths = (max(1, round(self.rng.gauss(16 + 2 * value, 5))) for value in relevances)
        sentences = ["Simulated " + "finding " * length for length in lengths]
        common_fields = {"study": self.study, "external_id": name, "options": _OPTIONS, "answer": "B"}
        original = Case(
            source=self.rng.choice(_SOURCES), text=" ".join(sentences), sentences=sentences, **common_fields
        )
        votes = [self._sample_labels(relevances, 0.8) for _ in range(3)]
        relevance_mask = compute_relevance_mask(count_sentence_votes(votes, len(relevances)), self.study.rule)
        derivation = {
            "relevant": [position for position, is_relevant in enumerate(relevance_mask, 1) if is_relevant],
            "stale": False,
        }
        variants = [
            Case(
                variant=kind,
                sentences=sentences[:2],
                derivation=None if kind == "repeat" else derivation,
                **common_fields,
            )
            for kind in (_VARIANT_KINDS if any(relevance_mask) and not all(relevance_mask) else ())
        ]
        reads = [(original, "B", labels) for labels in votes] + [(original, "A", [])]
        reads += [(case, self._sample_answer(0.7), []) for case in variants if case.variant in ("relevant", "repeat")]
        readers = self.rng.sample(self.readers, len(reads))
        return (
            [original, *variants],
            [self._build_read(reader, *read) for reader, read in zip(readers, reads, strict=True)],
            list(self._build_results(original, variants, relevances)),
        )

    def _build_read(self, reader: Reader, case: Case, answer: str, labels: list[str]) -> Read:

        return Read(
            case=case,
            family=case.external_id,
            reader=reader,
            cohort=reader.cohort,
            state="finished",
            answers={"answer": answer},
            correct=answer == "B",
            labels=labels,
            answer_only=bool(case.variant),
            counted=bool(case.variant or labels),
        )

    def _build_results(self, original: Case, variants: list[Case], relevances: list[float]) -> Iterator[ModelResult]:

        for index, run in enumerate(self.runs):
            common_fields = {"run": run, "question": "answer", "status": "ok"}
            yield ModelResult(
                case=original,
                answer=self._sample_answer(0.7),
                context_scores=[value + self.rng.gauss(0, 2 + index) for value in relevances],
                self_reports=self._sample_labels(relevances, 0.8 + index / 2),
                perplexities=[self.rng.lognormvariate(3, 0.7) for _ in relevances],
                **common_fields,
            )
            for case in variants[:3]:
                yield ModelResult(
                    case=case, answer=self._sample_answer(0.75 if case.variant == "relevant" else 0.5), **common_fields
                )
