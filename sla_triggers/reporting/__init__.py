"""Reads watchers' records: as a table, CSV, JSON, HTML, and a page in the Airflow UI."""
