"""The pages, and the card provider's webhook."""

from datetime import timedelta

from django import forms
from django.conf import settings
from django.db import connection, transaction
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path
from django.utils.crypto import constant_time_compare
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from pydantic import BaseModel, ValidationError

from sagalab.coordinator import Key, QuestionUnanswered, SyncClient
from sagalab.shared import SagalabError

from .contracts import CHARGE, RENT_CENTS, ChangePlan, Charged, Leave, Plan, Terms
from .leases import outbox
from .models import Lease
from .workflows import Leasing, Months

client = SyncClient()

DEPOSIT_CARDS = {"webhook": "pays, by webhook", "3ds": "is never approved", "expired": "declines"}
RENT_CARDS = {"good": "pays", "charges-then-500": "pays, and answers 500", "expired": "declines"}


class SignUp(forms.Form):
    customer = forms.CharField(max_length=100)
    plan = forms.ChoiceField(choices={plan: plan for plan in RENT_CENTS})
    deposit_card = forms.ChoiceField(choices=DEPOSIT_CARDS)
    rent_card = forms.ChoiceField(choices=RENT_CARDS)
    seconds_in_a_month = forms.IntegerField(initial=10, min_value=1, max_value=31 * 24 * 3600)


def sign_up(request: HttpRequest) -> HttpResponse:
    form = SignUp(request.POST if request.method == "POST" else None)
    if not form.is_valid():
        newest = Lease.objects.order_by("-signed")[:50]
        return render(request, "sign_up.html", {"form": form, "leases": newest})
    given = form.cleaned_data
    customer, month = given.pop("customer"), timedelta(seconds=given.pop("seconds_in_a_month"))
    with transaction.atomic():
        lease = Lease.objects.create(customer=customer, plan=given["plan"])
        outbox.start(connection, Leasing, Terms(month=month, **given), id=lease.pk)
    return redirect("lease", lease.pk)


def show(request: HttpRequest, id: str) -> HttpResponse:
    lease = get_object_or_404(Lease, pk=id)
    try:
        saga, is_unconfirmed = client.get(Leasing, id, timeout_s=2), False
    except SagalabError:
        saga, is_unconfirmed = None, True
    # The row learns of a cancel only when all is undone, and never of a terminate.
    state = lease.state
    if saga and saga.status in ("cancelling", "terminating", "terminated"):
        state = saga.status
    page = {"lease": lease, "saga": saga, "state": state, "is_unconfirmed": is_unconfirmed}
    page |= {"is_over": state in ("ended", "cancelled", "terminated"), "plans": RENT_CENTS}
    return render(request, "lease.html", page)


@require_POST
def change_plan(request: HttpRequest, id: str, plan: Plan) -> HttpResponse:
    lease, quote = get_object_or_404(Lease, pk=id), None
    if plan not in RENT_CENTS:
        raise Http404
    try:
        if lease.state == "active":
            quote = client.ask(Months, Key(lease=id), ChangePlan(plan=plan))
    except QuestionUnanswered:
        pass
    except SagalabError:
        return render(request, "answer.html", {"lease": lease, "is_unknown": True}, status=503)
    return render(request, "answer.html", {"lease": lease, "quote": quote})


@require_POST
def leave(request: HttpRequest, id: str) -> HttpResponse:
    with transaction.atomic():
        match get_object_or_404(Lease, pk=id).state:
            case "active":
                outbox.send(connection, Months, Key(lease=id), Leave(), message_id="leave")
            case "new" | "awaiting the deposit":
                outbox.cancel(connection, Leasing, id, "the customer has withdrawn")
    return redirect("lease", id)


class Notice(BaseModel):
    key: str
    id: str


@csrf_exempt
@require_POST
def card_webhook(request: HttpRequest, secret: str) -> HttpResponse:
    # This provider signs nothing, so the address is the proof.
    if not constant_time_compare(secret, settings.WEBHOOK_SECRET):
        raise Http404
    try:
        notice = Notice.model_validate_json(request.body)
        client.record(CHARGE, notice.key, Charged(id=notice.id))
    except ValidationError as error:
        return JsonResponse({"error": str(error)}, status=400)
    except SagalabError as error:  # A 5xx has the provider send it again.
        return JsonResponse({"error": str(error)}, status=503)
    return JsonResponse({})


urlpatterns = [
    path("", sign_up, name="sign-up"),
    path("leases/<slug:id>", show, name="lease"),
    path("leases/<slug:id>/plan/<slug:plan>", change_plan, name="change-plan"),
    path("leases/<slug:id>/leave", leave, name="leave"),
    path("webhooks/cards/<slug:secret>", card_webhook),
]
