"""What users write (``Sla``, ``TimeOfDay``, ``BusinessHours``, ``Learned``, callbacks), and the plan made from it."""
