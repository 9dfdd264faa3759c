"""Imported only by the fork server, whose children then start in milliseconds. It must open no connection or thread."""

import gc

import django

from pertinent.workers.job_process import ignore_stop_signals
lazy from annotation.jobs.registry import import_task_modules

ignore_stop_signals()
django.setup()
import_task_modules()
# A child's garbage collector would otherwise scan these objects, and copy their memory pages.
gc.freeze()
