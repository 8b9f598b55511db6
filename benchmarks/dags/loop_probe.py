"""An Airflow DAG whose trigger notes each time that the triggerer's event loop is held up."""

from probes import BaseOperator, manual
from stamps import LoopProbe


class Probe(BaseOperator):
    def execute(self, context):
        self.defer(trigger=LoopProbe(), method_name="execute")


with manual("loop_probe"):
    Probe(task_id="work")
