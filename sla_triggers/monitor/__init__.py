"""A monitor: the deadlines of many DAGs and assets, and the evidence from Airflow's metadata."""
