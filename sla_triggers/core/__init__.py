"""SLAs, deadlines, the judge, alerts and the record. Nothing here imports Airflow, reads a clock or does I/O."""
