"""Pertinent's Python API. It needs no site and no database, and each name is imported on first use."""

lazy from annotation.domain.exceptions import InvalidInputError
lazy from evaluation.benchmark.context_scores import ContextScores, compute_context_scores
lazy from evaluation.benchmark.model_evaluation import evaluate_model
lazy from evaluation.benchmark.release import Release, load_release
lazy from evaluation.benchmark.report import Report, ReportSection, compute_report
lazy from evaluation.benchmark.scored_case import ScoredCase
lazy from evaluation.datasets.model_results import ModelResults

__all__ = [
    "ContextScores",
    "InvalidInputError",
    "ModelResults",
    "Release",
    "Report",
    "ReportSection",
    "ScoredCase",
    "compute_context_scores",
    "compute_report",
    "evaluate_model",
    "load_release",
]
