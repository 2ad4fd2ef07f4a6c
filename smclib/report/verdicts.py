"""Each claim, the paper's figure for it, ours, and the verdict."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from smclib.files import BUNDLED, resource
from smclib.plans import yaml_files
from smclib.plans.profile import Contrast, Profile
from smclib.report import contrasts, frames, stats, tables
from smclib.report.contrasts import BETTER, UNTESTED, WORSE
from smclib.report.formats import Table, markdown

MEANINGS = {
    "reproduced": "the claim holds in the paper's own protocol, on the paper's own data and models",
    "consistent": "the claim holds in these runs, which are not the paper's own protocol",
    "contradicted": "the method is worse than its rival in so many comparisons that the claim fails in these runs",
    "inconclusive": "the runs neither establish the claim nor rule it out",
    "not tested": "no pair of runs has records",
}


def claims(source: str = "SMC") -> list[Contrast]:
    """The claims of SMC's paper or of SoftTarget's, or our own for Relabel."""
    return [Contrast(**claim) for claim in yaml_files.read(resource("params", "shared", "claims.yaml"))[source]]


def _runs(frame: pd.DataFrame, arm: str, where: dict[str, tuple[float, float]]) -> pd.DataFrame:
    frame = frame[frame.arm == arm]
    for key, (low, high) in where.items():
        frame = frame[frame.reindex(columns=[key])[key].between(low, high)]
    return frame


def _papers_figure(claim: Contrast, runs: pd.DataFrame) -> str:
    if claim.paper or runs.empty or not claim.experiment.startswith("table"):
        return claim.paper
    a, b = (tables.reported(runs.role.iloc[0], arm)["mean"] for arm in (claim.a, claim.b))
    gains = (a - b).dropna()
    gains = gains[gains.index.isin(claim.models or gains.index)]
    return f"{_range(gains, claim.metric)}; ahead on {(gains > 0).sum()} of {len(gains)}" if len(gains) else ""


def _range(values: pd.Series, metric: str) -> str:
    return " to ".join(dict.fromkeys(contrasts.signed(value, metric) for value in (values.min(), values.max())))


def _is_protocol(claim: Contrast, runs: pd.DataFrame) -> bool:
    """Whether these are the very runs that the bundled `paper` profile has for one of the paper's own experiments."""
    if not claim.experiment.startswith(("table", "figure")) or not frames.is_official(runs):
        return False
    cells = Profile(str(BUNDLED / "params" / "paper.yaml")).select([claim.experiment])
    return set(runs.id) == {cell.run.id for cell in cells}


def judge(frame: pd.DataFrame, claims: Sequence[Contrast], primary: bool = False) -> pd.DataFrame:
    """A row for each claim. Its `comparisons` are a DataFrame, with a row for each model and setting that it covers.

    Primary contrasts are one family, so their p-values are adjusted together.
    """
    experiments = [frame[frame.experiment == claim.experiment] for claim in claims]
    found = [_compare(claim, runs) for claim, runs in zip(claims, experiments, strict=True)]
    adjusted = iter(stats.holm([difference.estimate.p for _, each in found for difference in each.values()]))
    rows = []
    for claim, runs, (used, differences) in zip(claims, experiments, found, strict=True):
        judged = []
        for place, difference in differences.items():
            holm = {"holm_p": next(adjusted)} if primary else {}
            verdict = difference.verdict(*holm.values())
            judged.append({"place": place, **difference.estimate._asdict(), **holm, "verdict": verdict})
        comparisons = pd.DataFrame(judged, columns=["place", *stats.Estimate._fields, "holm_p", "verdict"])
        row = {"claim": claim.claim, "metric": claim.metric, "paper": _papers_figure(claim, runs)}
        used = used[used.status != "missing"]
        models = ", ".join(frames.label("model", model) for model in used.model.unique())
        row["tested_on"] = f"{models} on {frames.subject(used)}" if len(used) else "–"
        means = comparisons["mean"].dropna()
        row["ours"] = _range(means, claim.metric) if len(means) else "–"
        if len(differences) == 1:
            row["ours"] = next(iter(differences.values())).text()
        row |= _tally(claim, comparisons)
        if row["verdict"] == "consistent" and _is_protocol(claim, runs):
            row["verdict"] = "reproduced"
        rows.append(row | {"comparisons": comparisons})
    return pd.DataFrame(rows)


def _compare(claim: Contrast, runs: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, contrasts.Difference]]:
    """The runs that bear on a claim, and their differences. Other models stand in only if it has none of its own."""
    if runs.model.isin(claim.models).any():
        runs = runs[runs.model.isin(claim.models)]
    a, b = _runs(runs, claim.a, claim.where | claim.where_a), _runs(runs, claim.b, claim.where | claim.where_b)
    used = pd.concat([a, b])
    pairs, keys = contrasts.pairs(a, b, claim.where_a | claim.where_b), frames.varying(used)
    return used, {contrasts.place(pair, keys): contrasts.difference(*pair, claim.metric) for pair in pairs}


def _tally(claim: Contrast, comparisons: pd.DataFrame) -> dict[str, Any]:
    """A claim needs every comparison to come out better, or more than half of them if it says "most"."""
    total, counts = len(comparisons), comparisons.verdict.value_counts()
    better, worse = counts.get(BETTER, 0), counts.get(WORSE, 0)
    needed = total // 2 + 1 if claim.most_models else total
    if counts.get(UNTESTED, 0) == total:
        verdict = "not tested"
    elif better >= needed:
        verdict = "consistent"
    else:
        verdict = "contradicted" if total - worse < needed else "inconclusive"
    sign = -1 if claim.metric in frames.LOWER_IS_BETTER else 1
    tally = {"ahead": (sign * comparisons["mean"] > 0).sum(), "better": better, "worse": worse}
    return tally | {"with_records": (comparisons.n > 0).sum(), "planned": total, "verdict": verdict}


def table(judged: pd.DataFrame, frame: pd.DataFrame, title: str) -> Table:
    shown, several = [], len(judged) and judged.planned.max() > 1
    for row in judged.itertuples():
        cells = {"Claim": row.claim}
        if judged.paper.any():
            cells |= {"The paper's": row.paper or "–", "Tested with": row.tested_on}
        cells["Ours [95% interval]"] = row.ours
        cells["Seeds"] = " or ".join(str(n) for n in sorted(set(row.comparisons.n)) if n) or "0"
        if several:
            lacking = f" ({row.planned - row.with_records} more lack records)" * (row.with_records < row.planned)
            cells["Ahead on"] = f"{row.ahead} of {row.with_records}{lacking}" if row.with_records else "–"
            cells["Better, worse"] = f"{row.better}, {row.worse}" if row.with_records else "–"
        if row.comparisons.holm_p.notna().any():
            cells["Holm's p"] = f"{row.comparisons.holm_p.max():.2g}" if row.with_records else "–"
        shown.append(cells | {"Verdict": row.verdict})
    note = f"{frames.scale(frame)} Differences are paired by seed, at the last epoch unless the claim names another."
    if several:
        note += (
            " A claim is one comparison for each model or setting that it covers; with several, ours is their range."
            " Ahead counts those whose mean favours the claim. Better and worse count those that the rule decides."
        )
    numbers = [row.comparisons.assign(claim=row.claim, claim_verdict=row.verdict) for row in judged.itertuples()]
    numbers = [each.set_index("claim").reset_index() for each in numbers if len(each)]
    return Table(title, pd.DataFrame(shown), pd.concat(numbers) if numbers else pd.DataFrame(), note)


def conclusion(primary: pd.DataFrame, papers: pd.DataFrame) -> str:
    """The verdicts in a few lines of Markdown, with what their words mean."""
    counts = papers.verdict.value_counts()
    tally = ", ".join(f"{counts[word]} {word}" for word in MEANINGS if word in counts)
    lines = [
        "SMC-2 trains a classifier to agree with its own earlier output on another view of each image. Vanilla is"
        " training on the labels alone. Differences are in points of test accuracy, with their 95% intervals.",
    ]
    if len(primary):
        lines.append("\n**The primary contrasts, which the profile fixed beforehand**\n")
        lines += [f"- {markdown(row.claim)}: {row.verdict}, {row.ours}." for row in primary.itertuples()]
    lines.append(f"\n**Of the paper's {len(papers)} claims, these runs leave {tally}.**\n")
    for word in ("reproduced", "consistent", "contradicted"):
        decided = papers[papers.verdict == word].itertuples()
        lines += [f"- {markdown(row.claim)}: {word}, {row.ours}, with {markdown(row.tested_on)}." for row in decided]
    lines += ["\n**What the verdicts mean**\n", *(f"- *{word}*: {meaning}." for word, meaning in MEANINGS.items())]
    needs = "A claim holds if the method is better in every comparison that it covers, or in most where it says so."
    return "\n".join([*lines, f"\n{contrasts.RULE} {needs}\n"])
