"""Summing a read's answering time and labelling time over the devices that displayed it."""

from dataclasses import dataclass

from django.utils import timezone

from annotation.models import Read
from annotation.services.assignment.claims import save_read_fields
from annotation.services.consensus import offers

# The reading page's timer pauses after this long without input.
_IDLE_TIMEOUT_SECONDS = 5 * 60
_CLOCK_DRIFT_SECONDS = 5
TIME_FIELDS = ("timers", "answer_seconds", "label_seconds")
# The timer of requests that identify none, such as those of the form without JavaScript.
DEFAULT_TIMER_ID = 0


@dataclass(frozen=True)
class TimeReport:
    """One device's cumulative active time on one phase, so a repeated or reordered report adds nothing."""

    seconds: float | None = None
    # The server time, in milliseconds, at which the device first displayed the phase. Identifies the timer.
    started_at: int = DEFAULT_TIMER_ID


EMPTY_TIME_REPORT = TimeReport()


def add_time_spent_to_read(read: Read, phase: str, report: TimeReport) -> None:
    """Update the `TIME_FIELDS` of `read`, without saving. The total never exceeds the phase's duration."""
    is_answering = phase == Read.State.ANSWERING
    field = "answer_seconds" if is_answering else "label_seconds"
    start = read.claimed_at if is_answering else read.answered_at
    if start is None:
        return
    now = timezone.now()
    end = now if read.state == phase else (is_answering and read.answered_at) or read.finished_at or now
    seconds = report.seconds
    if seconds is None or not 0 <= seconds <= (now - start).total_seconds() + _CLOCK_DRIFT_SECONDS:
        seconds = min((end - start).total_seconds(), _IDLE_TIMEOUT_SECONDS)

    timers = read.timers.setdefault(phase, {})
    if not timers and (getattr(read, field) or read.owes_labels):
        # The time was stored without timers, or labelling was reopened long after `start`.
        timers[str(DEFAULT_TIMER_ID)] = getattr(read, field) or 0
    timers[str(report.started_at)] = max(timers.get(str(report.started_at), 0), seconds)
    # The device that displayed the phase first may still be open, or offline. Until it reports, it is
    # credited with what its timer counts without input.
    unreported_seconds = min(map(int, timers)) / 1000 - start.timestamp()
    estimate = min(unreported_seconds, _IDLE_TIMEOUT_SECONDS) if unreported_seconds > _CLOCK_DRIFT_SECONDS else 0
    setattr(read, field, round(min(sum(timers.values()) + estimate, (end - start).total_seconds()), 3))


def save_read_time_spent(read: Read, phase: str, report: TimeReport) -> None:
    """Add and save a report that accompanies no other change. The caller holds the case row lock."""
    if report.seconds is None or report.started_at == DEFAULT_TIMER_ID:
        return
    if report.seconds <= read.timers.get(phase, {}).get(str(report.started_at), -1):
        return
    add_time_spent_to_read(read, phase, report)
    save_read_fields(read, *TIME_FIELDS)
    if read.state not in Read.UNFINISHED:
        offers.increment_revisions([read.case_id])
