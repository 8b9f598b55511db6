"""What is kept of a callback's error, with the errors that real HTTP libraries raise."""

import asyncio
import urllib.request

import aiohttp
import httpx
import pytest
import requests

from sla_triggers.cli.stack import LOOPBACK, free_port
from sla_triggers.text.masking import CallbackError, describe_error
from tests.harness.servers import Listeners


@pytest.fixture(scope="module")
def webhook():
    listeners = Listeners()
    listeners.webhook_status = 503
    yield listeners.webhook_url
    listeners.remove()


def post_with_requests(url):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, json={}, timeout=60).raise_for_status()


def post_with_httpx(url):
    httpx.post(url, json={}, trust_env=False, timeout=60).raise_for_status()


def post_with_aiohttp(url):
    async def post():
        async with aiohttp.ClientSession() as session, session.post(url, json={}) as reply:
            reply.raise_for_status()

    asyncio.run(post())


def post_with_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"{}")


def failure_of(post, url):
    with pytest.raises(Exception) as caught:
        post(f"{url}/T0/hunter2?key=hunter2")
    failure = CallbackError.of(caught.value, str)
    assert "hunter2" not in f"{failure} {failure.cause} {failure.stack}"
    return failure


@pytest.mark.parametrize(
    ("post", "error_type"),
    [
        (post_with_requests, "HTTPError"),
        (post_with_httpx, "HTTPStatusError"),
        (post_with_aiohttp, "ClientResponseError"),
        (post_with_urllib, "HTTPError"),
    ],
)
def test_a_failed_webhook_leaves_its_type_and_status_and_never_its_path(webhook, post, error_type):
    refused = failure_of(post, webhook)
    assert str(refused) == f"{error_type} (status 503)"
    assert f"in {post.__name__}" in refused.stack
    assert "status" not in str(failure_of(post, f"http://{LOOPBACK}:{free_port()}"))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("for url 'https://example.com/a/b?c=d'.", "for url 'https://example.com/***'."),
        ("HTTPS://me:p@ss@example.com:8443?key=1 said no", "HTTPS://example.com:8443/*** said no"),
        ("exceeded with url: /a/b (Caused by", "exceeded with url: /*** (Caused by"),
        ("see https://example.com.", "see https://example.com."),
        ("no file /etc/hosts", "no file /etc/hosts"),
    ],
)
def test_a_url_keeps_only_its_scheme_and_host(text, masked):
    assert describe_error(ValueError(text)) == f"ValueError: {masked}"


def test_a_callbacks_own_arguments_are_masked_in_the_log_and_absent_from_the_record():
    failure = CallbackError.of(KeyError("ops refused hunter2"), str, {"team": "ops", "auth": [{"token": "hunter2"}]})
    assert (str(failure), failure.cause) == ("KeyError", "KeyError: 'ops refused ***'")
