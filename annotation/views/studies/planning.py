"""The planner's page, and the overview's forecast chart."""

from django.http import HttpResponse
from django.shortcuts import render

from annotation.forms.planning import PlanningForm
from annotation.models import Role
from annotation.permissions import STAFF_ROLES, StudyRequest, require_roles
from annotation.services.monitoring import forecast_chart
from annotation.services.studies import workload_estimate
from annotation.views.shortcuts import run_if_form_valid


@require_roles(Role.ADMIN)
def workload_estimate_page(request: StudyRequest) -> HttpResponse:
    form = PlanningForm(request.study, request.GET)
    planner = workload_estimate.StudyPlanner(request.study, form.get_assumptions())
    context = {"form": form, "planner": planner, "estimate": planner.estimate_workload()}
    if form.cleaned_data.get("difference") is not None:
        context["power_plan"] = run_if_form_valid(form, lambda: planner.plan_power(**form.get_power_question()))
    return render(request, "annotation/studies/workload_estimate.html", context)


@require_roles(*STAFF_ROLES)
def show_forecast_chart(request: StudyRequest) -> HttpResponse:
    forecast = forecast_chart.get_progress_forecast(request.study)
    context = {"forecast": forecast, "chart": forecast_chart.build_chart_geometry(forecast, request.study.hours_budget)}
    return render(request, f"annotation/studies/forecast.html{'#chart' if request.htmx else ''}", context)
