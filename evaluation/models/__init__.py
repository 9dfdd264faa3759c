# ruff: noqa: F401
from evaluation.models.releases import Publication, Release
from evaluation.models.runs import ModelResult, ModelRun
from evaluation.models.variants import RewriteCheck, UnmadeVariant, Writer
