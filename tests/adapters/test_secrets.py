"""Redaction, against this Airflow's own masker. The end-to-end tests do it with a real connection's password."""

import pytest

from sla_triggers.adapters.secrets import masker, redact
from sla_triggers.text.masking import describe_error


@pytest.fixture
def secret():
    masker()._secrets_masker().add_mask("correct-horse-battery")
    return "correct-horse-battery"


def test_a_secret_that_airflow_knows_is_masked(secret):
    assert describe_error(ValueError(f"{secret} is wrong"), redact) == "ValueError: *** is wrong"


def test_a_secret_is_masked_before_a_long_error_is_cut(secret):
    text = describe_error(ValueError("x" * 480 + secret + "y" * 100), redact)
    assert (len(text), secret[:6] in text) == (500, False)


def test_an_error_is_fit_for_postgresqls_json():
    assert describe_error(ValueError("a\0b\ud800"), redact) == "ValueError: a b?"
