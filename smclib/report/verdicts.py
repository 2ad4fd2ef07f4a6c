"""Each claim, the paper's figure for it, ours, and the verdict."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from smclib.files import BUNDLED, resource
from smclib.plans import yaml_files
from smclib.plans.profile import Contrast, Profile
from smclib.report import contrasts, paper, stats
from smclib.report.formats import Table
from smclib.report.frames import LOWER_IS_BETTER, is_official, scale


def claims() -> list[Contrast]:
    return [Contrast(**claim) for claim in yaml_files.read(resource("params", "shared", "claims.yaml"))]


def _runs(frame: pd.DataFrame, arm: str, where: dict[str, tuple[float, float]]) -> pd.DataFrame:
    for key, (low, high) in where.items():
        frame = frame[frame[key].between(low, high)]
    return frame[frame.arm == arm]


def _papers_figure(claim: Contrast, runs: pd.DataFrame) -> str:
    if claim.paper or runs.empty:
        return claim.paper
    a, b = (paper.reported(runs.role.iloc[0], arm) for arm in (claim.a, claim.b))
    if a is None or b is None:
        return ""
    gains = a["mean"] - b["mean"]
    return f"{gains.median() if claim.most_models else gains.mean():+.2f}; ahead on {(gains > 0).sum()} of 6 models"


def judge(frame: pd.DataFrame, claims: Sequence[Contrast], primary: bool = False) -> pd.DataFrame:
    """A row for each claim. Primary contrasts are one family, and are held to the stricter test."""
    runs = [frame[frame.experiment == claim.experiment] for claim in claims]
    differences = [
        contrasts.difference(
            _runs(part, c.a, c.where | c.where_a), _runs(part, c.b, c.where | c.where_b), c.metric, c.most_models
        )
        for c, part in zip(claims, runs, strict=True)
    ]
    rows, adjusted = [], stats.holm([difference.estimate.p for difference in differences])
    for claim, part, difference, holm_p in zip(claims, runs, differences, adjusted, strict=True):
        row: dict[str, Any] = {"claim": claim.claim, "metric": claim.metric, "paper": _papers_figure(claim, part)}
        row |= {"ours": difference.text(), **difference.estimate._asdict()}
        row |= {"models": difference.a.model.nunique(), "diverged": sum(difference.diverged)}
        confirmed, wider = not primary, {}
        if primary and difference.estimate.n > 1:
            low, high = difference.resampled()
            confirmed = holm_p < stats.LEVEL and low * high > 0
            wider = {"holm_p": holm_p, "resampled_low": low, "resampled_high": high}
        verdict, own_protocol = difference.verdict(confirmed), claim.paper == "" and not primary and _is_protocol(part)
        if verdict == "consistent" and own_protocol and row["models"] == 6:
            verdict = "reproduced"
        rows.append(row | wider | {"lower_is_better": claim.metric in LOWER_IS_BETTER, "verdict": verdict})
    return pd.DataFrame(rows)


def _is_protocol(runs: pd.DataFrame) -> bool:
    """Whether these are the very runs that the bundled `paper` profile asks for."""
    if runs.empty or not is_official(runs):
        return False
    return set(runs.id) <= {cell.run.id for cell in Profile(str(BUNDLED / "params" / "paper.yaml")).cells}


def table(judged: pd.DataFrame, frame: pd.DataFrame, title: str) -> Table:
    shown = []
    for row in judged.to_dict("records"):
        cells = {"Claim": row["claim"]} | ({"The paper's": row["paper"] or "–"} if judged.paper.any() else {})
        cells["Ours [95% interval]"] = row["ours"] or "–"
        cells["n"] = str(row["n"]) + (f" ({row['diverged']} runs diverged)" if row["diverged"] else "")
        if frame.model.nunique() > 2:
            cells["Models"] = row["models"]
        if "holm_p" in row:
            known = pd.notna(row["holm_p"])
            interval = stats.interval(row["resampled_low"], row["resampled_high"])
            cells["Seeds and test images resampled"] = interval if known else "–"
            cells["Holm's p"] = f"{row['holm_p']:.2g}" if known else "–"
        shown.append(cells | {"Verdict at this scale": row["verdict"]})
    note = f"{scale(frame)} Differences are at the last epoch unless the claim names another, paired over n seeds."
    return Table(title, pd.DataFrame(shown), judged.drop(columns="ours", errors="ignore"), note)
