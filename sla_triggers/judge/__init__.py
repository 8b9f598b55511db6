"""Evidence in; outcomes, alerts and the next moment to look out."""
