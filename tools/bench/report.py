"""Prints Markdown as the figures come, and last the targets."""


class Report:
    def __init__(self):
        self._targets = []

    def table(self, title, *columns):
        print(f"\n### {title}\n")
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        print("|", " | ".join(map(number, cells)), "|", flush=True)

    def target(self, what, figures, *, at_least=None, at_most=None, unit=""):
        """The worst of the figures must meet it."""
        low, high = min(figures), max(figures)
        met = low >= at_least if at_most is None else high <= at_most
        wanted = f"at least {at_least}" if at_most is None else f"at most {at_most}"
        measured = " to ".join(dict.fromkeys(map(number, (low, high))))
        self._targets.append((what, wanted + unit, measured + unit, "yes" if met else "**no**"))

    def close(self):
        self.table("Targets", "What", "Target", "Measured", "Met")
        for target in self._targets:
            self.row(*target)


def number(value):
    if isinstance(value, str):
        return value
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
