"""From records to figures, tables and verdicts. Nothing here imports torch."""
