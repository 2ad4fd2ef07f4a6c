"""The `smc` command. Each subcommand imports what it needs, so that help comes at once."""

import json
import signal
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from smclib.errors import OutOfTime, SMCError, say
from smclib.files import is_workspace, workspace
from smclib.registry import COMPARED

if TYPE_CHECKING:
    from smclib.plans.profile import Profile
    from smclib.store import Store

_STARTED = time.time()
app = typer.Typer(
    help="Self-discipline on multiple channels: reproduce its paper, or try it on your own images.",
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False,
)  # fmt: skip

ProfileName = Annotated[str, Argument(help="smoke, demo, small, paper, or a YAML file of your own.")]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")]
Runs = Annotated[Path | None, Option(help="The folder of records and checkpoints.  [default: runs]")]
Out = Annotated[Path | None, Option(help="The folder for figures, tables and report.html.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, mps...  [default: CUDA if present, else the CPU]")]
Workers = Annotated[int | None, Option(min=1, help="Runs at a time.  [default: several a GPU, or one a core]")]
Model = Annotated[str | None, Option(help="A built-in or torchvision name, timm/NAME, or package.module:function.")]
Only = Annotated[list[str] | None, Option(help="Only this figure, table or experiment; may be repeated.")]
Models = Annotated[list[str] | None, Option("--model", help="Only this model's runs; may be repeated.")]
Epochs = Annotated[int | None, Option(help="How many epochs to train for.")]
Fresh = Annotated[bool, Option("--fresh", help="Train again, whatever records exist.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before starting more than a day's work.")]
Json = Annotated[bool, Option("--json", help="Print JSON, alone, on standard output.")]


def _settings(sets: list[str] | None, **flags: Any) -> dict[str, Any]:
    from smclib.plans.profile import parse_overrides

    return parse_overrides([*(sets or ()), *(f"{key}={value}" for key, value in flags.items() if value is not None)])


def _open(name: str, sets: list[str] | None, runs: Path | None) -> tuple["Profile", "Store"]:
    from smclib.plans.profile import Profile
    from smclib.study.folders import open_store

    profile = Profile(name, _settings(sets))
    return profile, open_store(runs, profile.name)


def _deadline(minutes: float | None) -> float | None:
    """The time at which the command must have ended, on the clock of `time.time`."""
    if minutes is not None and not minutes > 0:
        raise SMCError(f"--minutes {minutes:g}: it must be above 0")
    return None if minutes is None else _STARTED + 60 * minutes


@app.command()
def reproduce(
    profile: ProfileName = "demo",
    only: Only = None,
    models: Models = None,
    sets: Sets = None,
    out: Out = None,
    runs: Runs = None,
    fresh: Fresh = False,
    no_train: Annotated[bool, Option("--no-train", help="Draw what has records, and mark the rest.")] = False,
    no_draw: Annotated[bool, Option("--no-draw", help="Only train, as each task of a job array should.")] = False,
    minutes: Annotated[float | None, Option(help="Checkpoint and stop within this time.")] = None,
    device: Device = None,
    workers: Workers = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster.")] = None,
    yes: Yes = False,
) -> None:
    """Train a profile's runs, and draw its figures and tables."""
    from smclib.study import folders
    from smclib.study.reproduce import reproduce, select

    training = {"--fresh": fresh, "--no-draw": no_draw, "--minutes": minutes, "--workers": workers, "--ray": ray}
    for flag, value in (training | {"--device": device, "--model": models}).items():
        if value and no_train:
            raise SMCError(f"{flag} is about training, and --no-train trains nothing; choose one")
    if no_draw and out:
        raise SMCError("--out is where the figures go, and --no-draw draws none; choose one")
    if fresh and minutes:
        raise SMCError("--fresh would start each slice of --minutes over again; use an empty --runs folder instead")
    chosen, store = _open(profile, sets, runs)
    selection = select(chosen, only or (), models or ())
    folder = (out or folders.figures(chosen.name, chosen.overrides)).resolve()
    how = {"yes": yes, "fresh": fresh, "device": device, "workers": workers, "ray": ray, "deadline": _deadline(minutes)}
    if report := reproduce(chosen, store, folder, selection, not no_train, not no_draw, **how):
        print(f"Wrote the figures and tables, and {report}")


@app.command()
def plan(
    profile: ProfileName = "demo",
    only: Only = None,
    models: Models = None,
    sets: Sets = None,
    runs: Runs = None,
    as_json: Json = False,
) -> None:
    """Count a profile's runs, and estimate their cost."""
    from smclib.plans import cost
    from smclib.plans.profile import needed
    from smclib.study.reproduce import select

    chosen, store = _open(profile, sets, runs)
    cells = select(chosen, only or (), models or ()).cells
    planned = needed(cells, store)
    missing = [run for run in planned if store.get(run) is None]
    counts = {"total": len(planned), "done": len(planned) - len(missing), "missing": len(missing)}
    if as_json:
        configs = [run.config.settings() for run in planned]
        print(json.dumps({"profile": chosen.name, **counts, "seconds": cost.estimate(missing), "runs": configs}))
        return
    print(f"{chosen.name}: {chosen.summary}\n\n{'Experiment':20}{'Runs':>6}{'Missing':>9}")
    lacking = {run.id for run in missing}
    for experiment in dict.fromkeys(cell.experiment for cell in cells):
        ids = {run.id for run in needed([cell for cell in cells if cell.experiment == experiment], store)}
        print(f"{experiment:20}{len(ids):6}{len(ids & lacking):9}")
    print("\n{total} runs in all, counting shared ones once: {done} done, {missing} missing.".format(**counts))
    if missing:
        print(cost.describe(missing))


@app.command()
def train(
    data: Annotated[
        str | None, Option(help="A folder, a .csv, an .npz, or a name such as cifar10 or cifar10n-worst.")
    ] = None,
    model: Model = None,
    method: Annotated[str | None, Option(help="vanilla, smc, smc+mixup+ema... or package.module:Class.")] = None,
    epochs: Epochs = None,
    seed: Annotated[int | None, Option(help="It decides the weights, order, views and label noise.")] = None,
    sets: Sets = None,
    runs: Runs = None,
    keep: Annotated[Path | None, Option(help="Write the trained model to this file.")] = None,
    suspects: Annotated[Path | None, Option(help="Write the labels to check to this .csv file.")] = None,
    fresh: Fresh = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train one run, and print its result."""
    from smclib.practice.train import train

    settings = _settings(sets, data=data, model=model, method=method, epochs=epochs, seed=seed)
    with redirect_stdout(sys.stderr):  # a model of the user's own may print
        record = train(runs=runs, keep=keep, suspects=suspects, fresh=fresh, on=device, verbose=True, **settings)
    if as_json:
        print(json.dumps(record))
    elif record["status"] == "diverged":
        print(f"The run diverged in epoch {len(record['history'])}, and is recorded so. Try a lower lr.")
    else:
        print(f"Test accuracy at the last epoch: {record['test_accuracy']:.2f}%")
        if abs(record.get("balanced_accuracy", record["test_accuracy"]) - record["test_accuracy"]) >= 0.01:
            print(f"Balanced accuracy then, the mean over the classes: {record['balanced_accuracy']:.2f}%")
        if selected := record["selected"]:
            print(f"At the best validation epoch, {selected['epoch']}: {selected['test_accuracy']:.2f}%")
        if "labels" in record:
            from smclib.practice import by_class

            print(f"\n{by_class.table(record, 'The model').to_text()}")


@app.command()
def compare(
    path: Annotated[str, Argument(help="An image folder, a .csv table of labels or an .npz file.")],
    methods: Annotated[str, Option(help="Separated by commas.")] = ",".join(COMPARED),
    reference: Annotated[str | None, Option(help="The method to beat.  [default: the first]")] = None,
    model: Model = None,
    epochs: Epochs = None,
    seeds: Annotated[int, Option(help="How many paired seeds.")] = 5,
    trials: Annotated[int | None, Option(help="Tune each method first, with this many runs.")] = None,
    equal_compute: Annotated[bool, Option("--equal-compute", help="Scale epochs to the reference's cost.")] = False,
    keep: Annotated[bool, Option("--keep", help="Write every method's best model, not only the one to use.")] = False,
    sets: Sets = None,
    out: Out = None,
    runs: Runs = None,
    device: Device = None,
    workers: Workers = None,
    yes: Yes = False,
) -> None:
    """Compare methods on your own images."""
    from smclib.practice.compare import compare

    names = methods.replace(" ", "").strip(",").split(",")
    result = compare(
        path, names, reference=reference, seeds=seeds, trials=trials, equal_compute=equal_compute, keep=keep,
        runs=runs, out=out, on=device, workers=workers, yes=yes, **_settings(sets, model=model, epochs=epochs),
    )  # fmt: skip
    grid = result.table.shown.set_index("Method").T.rename_axis(columns=None).to_string()
    print(f"\n{grid}\n\nThe plots, each class's recall and the labels to check are in {result.report}")
    print(f"\n{result.sentence}\n\n{result.recommendation}" + f" The model is {result.model}" * bool(result.model))


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A kept model.")],
    paths: Annotated[list[Path], Argument(help="Image files, or folders to search.")],
    out: Annotated[Path, Option(help="The .csv file to write.")] = Path("predictions.csv"),
    build: Annotated[str | None, Option(help="For a model of your own: its package.module:function.")] = None,
    device: Device = None,
) -> None:
    """Name each image's class, with a kept model."""
    from smclib.practice.predict import predict

    print(f"Wrote {predict(model, paths, out, build, device):,} predictions to {out}")


@app.command()
def export(profile: ProfileName, sets: Sets = None, runs: Runs = None) -> None:
    """Add a profile's finished records to results/."""
    from smclib.study import folders

    target, found, planned = folders.export(_open(profile, sets, runs)[0], runs)
    print(f"{target} holds {found} of the profile's {planned} runs.")


@app.command()
def init(folder: Annotated[Path, Argument(help="Where to put them.")] = Path()) -> None:
    """Copy the notebooks and profiles to a folder, for editing."""
    from smclib.study import folders

    print(f"Copied {folders.init(folder)} files to {folder.resolve()}; any that were there are untouched.")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context) -> None:
    """Open JupyterLab on the notebooks. Other options go to it."""
    from smclib.study.lab import start

    if not is_workspace(workspace()):
        init(workspace())
    start(context.args)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, as for Ctrl-C, so that children are stopped
    try:
        app()
    except OutOfTime as ending:
        say(str(ending))
    except (SMCError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(1)
