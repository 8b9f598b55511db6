"""What Airflow tells us about runs, task instances, DAGs and schedules, and the queries that ask for it."""
