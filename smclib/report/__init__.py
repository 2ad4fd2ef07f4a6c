"""From records to figures, tables and verdicts."""
