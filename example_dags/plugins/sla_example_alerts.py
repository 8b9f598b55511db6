"""Goes in Airflow's plugins folder, since the triggerer cannot import from DAG files."""

import logging


async def page(context, team):
    # Await your own client here. Nothing may block: the event loop is shared with every other trigger.
    logging.getLogger(__name__).warning("Paging %s: %s", team, context["sla"].summary)
