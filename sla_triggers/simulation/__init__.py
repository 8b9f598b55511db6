"""A pretend Airflow and its timelines, for ``simulate`` and the tests. No other part knows of it."""
