"""Airflow DAGs whose triggers note how long the triggerer's event loop is held up."""

from probes import BaseOperator, manual
from stamps import CollectionProbe, LoopProbe


class Probe(BaseOperator):
    def __init__(self, *, trigger_class, **kwargs):
        super().__init__(**kwargs)
        self.trigger_class = trigger_class

    def execute(self, context):
        self.defer(trigger=self.trigger_class(), method_name="done")

    def done(self, context, event=None):
        pass


with manual("loop_probe"):
    Probe(task_id="work", trigger_class=LoopProbe)

with manual("collection_probe"):
    Probe(task_id="work", trigger_class=CollectionProbe)
