"""MWAA and Composer, through their providers' real hooks, against a stand-in."""

import trustme


def across_a_tokens_end(stand_in):
    first = stand_in.ask()
    stand_in.token = None
    assert (first, stand_in.ask()) == (True, True)
    return stand_in.paths()


def test_mwaa(stand_in):
    extra = {"environment": "prod", "region_name": "eu-west-1", "verify": stand_in.ca_file}
    extra |= {"endpoint_url": stand_in.url, "config_kwargs": {"inject_host_prefix": False}}
    stand_in.connect(conn_type="aws", host=None, login="static-key", password="static-secret", extra=extra)
    assert across_a_tokens_end(stand_in) == ["prod", "login", "v2", "v2", "prod", "login", "v2"]


def test_composer(stand_in, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", stand_in.ca_file)
    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"type": "service_account", "project_id": "project", "client_email": "monitor@example.com"}
    account |= {"private_key": key, "token_uri": f"{stand_in.url}/google"}
    extra = {"url": stand_in.host, "verify": stand_in.ca_file, "keyfile_dict": account}
    stand_in.connect(conn_type="google_cloud_platform", host=None, extra=extra)
    assert across_a_tokens_end(stand_in) == ["google", "v2", "v2", "google", "v2"]
