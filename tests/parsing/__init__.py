"""Tests that import Airflow to build DAGs, with none running."""
