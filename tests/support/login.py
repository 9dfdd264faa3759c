"""Helpers for password login, session timestamps and TOTP."""

import base64
import re
import time

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.contrib.auth import get_user
from django.test import Client

from annotation.services.accounts.sessions import ACTIVE_AT_KEY, SIGNED_IN_AT_KEY

PASSWORD = "a long and quiet ward round"


def set_test_password(user):
    user.set_password(PASSWORD)
    user.save()
    return user


def sign_in_with_password(user, password=PASSWORD):
    """Return a new client that has submitted the login form."""
    client = Client()
    client.post("/accounts/login/", {"login": user.email, "password": password})
    return client


def is_signed_in(client):
    return get_user(client).is_authenticated


def get_request_path(response):
    return response.request["PATH_INFO"]


def advance_session_clock(client, minutes):
    session = client.session
    for key in (SIGNED_IN_AT_KEY, ACTIVE_AT_KEY):
        session[key] -= minutes * 60
    session.save()


def generate_totp_code(key):
    return TOTP(base64.b32decode(key), 6, SHA1(), 30).generate(int(time.time())).decode()


def enable_mfa(client):
    """Activate TOTP, and return its secret and the recovery codes."""
    key = re.search(r'id="totp-key">(\w+)', client.get("/accounts/two-step/on/").text)[1]
    response = client.post("/accounts/two-step/on/", {"code": generate_totp_code(key)}, follow=True)
    return key, re.search(r'id="recovery-codes">([^<]+)', response.text)[1].split()


def submit_mfa_code(client, code):
    return client.post("/accounts/login/code/", {"code": code}, follow=True)
