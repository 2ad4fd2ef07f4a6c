"""Which of the compared methods to use."""

import pandas as pd

from smclib.report import contrasts


def ranking(frame: pd.DataFrame, val_metric: str) -> list[str]:
    """The arms that finished a run, best first by their mean on validation."""
    means = frame.groupby("arm", sort=False)[val_metric].mean().dropna()
    return list(means.sort_values(ascending=False, kind="stable").index)


def recommendation(frame: pd.DataFrame, metric: str, val_metric: str) -> tuple[str, str]:
    """The cheapest arm that no other beats by the verdict on `metric`, and the reason in words."""
    ranked = ranking(frame, val_metric)
    best, passes = ranked[0], frame.groupby("arm").passes.mean()
    order = f"By validation, the methods rank: {', '.join(f'{n}. {arm}' for n, arm in enumerate(ranked, start=1))}."
    if frame.seed.nunique() == 1:
        return best, f"{order} Use {best}, though one seed cannot show that it is the best."

    def is_beaten(arm: str) -> bool:
        return any(contrasts.between(frame, arm, other, metric).verdict() == contrasts.WORSE for other in ranked)

    # Costs that differ only by the rounding of epochs count as equal, and then the rank decides.
    cheapest_first = sorted(ranked, key=lambda arm: round(passes[arm] / passes.min(), 1))
    chosen = next((arm for arm in cheapest_first if not is_beaten(arm)), best)
    if chosen == best:
        return chosen, f"{order} Use {chosen}."
    gap = contrasts.between(frame, chosen, best, metric).text()
    return chosen, f"{order} Use {chosen}: it is the cheapest that no other is shown to beat ({gap} against {best})."
