"""A host name for each service on one machine, so that Airflow's job table tells them apart."""

import os


def get():
    return os.environ.get("PGAPPNAME", "localhost")
