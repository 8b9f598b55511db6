"""Shows what watchers and monitors have recorded: as a table, CSV, JSON, HTML, or a page in the Airflow UI."""
