"""What runs in Airflow's API server: the page, and the route through which a monitor reads."""
