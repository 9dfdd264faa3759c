from django.urls import include, path

from annotation.accounts import admin
from annotation.identifiers.views import review_identifiers
from annotation.views import accounts, reading, site

read_step_patterns = [
    path("answer/", reading.submit_answer, name="answer"),
    path("labels/", reading.save_labels, name="save_labels"),
    path("submit/", reading.submit_labels, name="submit"),
    path("skip/", reading.skip_read, name="skip"),
    path("undo-skip/", reading.undo_skip, name="undo_skip"),
    path("time/", reading.report_time, name="report_time"),
    path("flag/", reading.flag_read, name="flag"),
    path("tag/", reading.tag_read, name="tag"),
]

urlpatterns = [
    path("", site.home, name="home"),
    path("health/", site.health, name="health"),
    path("ready/", site.readiness_probe, name="ready"),
    path("metrics", site.metrics, name="metrics"),
    path("accounts/", include("annotation.accounts.urls")),
    path("admin/", admin.site.urls),
    path("join/<str:token>/", accounts.invitation_page, name="invitation"),
    path("", include("annotation.people.urls")),
    path("", include("annotation.setup.urls")),
    path("studies/<slug:study>/queue/identifiers/", review_identifiers, name="review_identifiers"),
    path("studies/<slug:study>/read/", reading.read_page, name="read"),
    path("studies/<slug:study>/read/feedback/", reading.show_feedback, name="practice_feedback"),
    path("studies/<slug:study>/read/<uuid:token>/", include(read_step_patterns)),
]
