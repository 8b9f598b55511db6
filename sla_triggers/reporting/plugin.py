from airflow.plugins_manager import AirflowPlugin


class SlaPlugin(AirflowPlugin):
    name = "sla_triggers"
