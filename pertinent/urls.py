from django.urls import include, path

from pertinent.operations import views

handler400 = "annotation.views.home.bad_request"
urlpatterns = [
    path("health/", views.serve_liveness_probe, name="health"),
    path("ready/", views.serve_readiness_probe, name="ready"),
    path("metrics", views.serve_metrics, name="metrics"),
    path("", include("annotation.urls")),
    path("demo/", include("pertinent.demo.views")),
    path("", include("evaluation.urls")),
]
