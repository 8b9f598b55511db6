"""All that depends on Airflow's version or uses its private names, a file per subject."""
