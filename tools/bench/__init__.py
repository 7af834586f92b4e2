"""The benchmark behind docs/reference/performance.md. Run it with scripts/bench."""
