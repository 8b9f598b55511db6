"""A simulated Airflow and its timelines, for ``simulate``, backtests and the tests. Nothing else imports it."""
