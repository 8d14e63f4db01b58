"""The commands and their flags. Nothing heavy is imported here."""

import argparse
import contextlib
import os
import re
from collections.abc import Callable, Sequence

import argcomplete

import fnrl
from fnrl.cli import completion
from fnrl.settings.foreign import FOREIGN_KEYS

EXAMPLES = {
    "train": ["sac-pendulum seeds=4 --out runs/sac", "agent.name=ppo env.id=CartPole-v1 train.steps=50_000"],
    "check": ["td3-pendulum env.factory=my_env:make"],
    "eval": ["runs/sac --episodes 100", "runs/sac env.kwargs.g=12 --video heavier.mp4"],
    "record": ["runs/sac --episodes 20 --noise 0.1 --out data/pendulum"],
    "list": ["", "runs"],
    "sweep": ["sac-pendulum agent.gamma=0.95,0.99 seeds=3 --out runs/gamma"],
    "benchmark": ["mujoco-100k --out runs/mujoco"],
    "search": ["sac-pendulum 'agent.actor_lr=loguniform(1e-4,1e-2)' --trials 32 --out runs/search"],
    "compare": ["runs/sac runs/td3", "runs/mujoco --by-task --latex"],
    "plot": ["runs/sac runs/td3 --out curves.png"],
    "export": ["runs/sac --format onnx --batch dynamic --out policy.onnx"],
    "import-torch": ["model.zip sb3-sac env.id=Pendulum-v1 --out runs/imported"],
    "explain": ["agent.gamma", "entropy", "learning_starts"],
    "schema": ["> fnrl.schema.json"],
    "completion": ["bash >> ~/.bashrc"],
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"fnrl {fnrl.__version__}")
        parser.exit()


def _step(text: str) -> int | str:
    with contextlib.suppress(ValueError):
        if (step := float(text.replace(",", ""))).is_integer():
            return int(step)
    return text  # `compare` says what is wrong with it


def _batch(text: str) -> int | str:
    return int(text) if text.isdecimal() else text  # `export` says what is wrong with a word


def _completed_by(action: argparse.Action, completer: Callable[..., list[str]]) -> None:
    action.completer = completer  # type: ignore[attr-defined]  # where argcomplete looks for it


def _instead_of(flag: str) -> str:
    """Other trainers take their settings as flags."""
    name = flag.lstrip("-").partition("=")[0].replace("-", "_")
    if name in FOREIGN_KEYS:
        return f"A setting is written key=value, with no dashes. {FOREIGN_KEYS[name]}"
    if "." in name or name in ("seed", "seeds"):
        return f"A setting has no dashes: write `{name}=VALUE`."
    return f"A setting is written key=value, with no dashes, and `fnrl explain {name}` finds its key."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fnrl", description="Reinforcement learning as pure JAX functions.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print fnrl's version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str, *positionals: str) -> argparse.ArgumentParser:
        subcommand = commands.add_parser(
            name,
            help=help,
            description=help,
            epilog="example:" + "".join(f"\n  fnrl {name} {words}".rstrip() for words in EXAMPLES[name]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if "file" in positionals:
            subcommand.add_argument(
                "file", metavar="FILE", help="a torch file, or a folder of agent_<i>_* files"
            )
        if "config" in positionals:
            meaning = (
                "a preset's name, a YAML file or a run folder. Without one, the keys are the whole config"
            )
            _completed_by(
                subcommand.add_argument("config", metavar="CONFIG", help=meaning), completion.configs
            )
        if "folder" in positionals:
            subcommand.add_argument("folder", metavar="DIR", help="a run folder")
        if "folders" in positionals:
            subcommand.add_argument(
                "folders",
                nargs="+",
                metavar="PATH",
                help="a method's run folder, a folder of them, a benchmark's folder, or a CSV file",
            )
        if "overrides" in positionals:
            overrides = subcommand.add_argument(
                "overrides", nargs="*", default=[], metavar="key=value", help="such as eval.episodes=5"
            )
            _completed_by(overrides, completion.overrides)
        return subcommand

    def picks_a_policy(subcommand: argparse.ArgumentParser, default: str) -> None:
        subcommand.add_argument("--seed", type=int, help=f"which of the folder's runs (default: {default})")
        subcommand.add_argument(
            "--best", action="store_true", help="the best evaluated policy, not the final one"
        )

    def compiles(subcommand: argparse.ArgumentParser) -> None:
        cache = subcommand.add_mutually_exclusive_group()
        cache.add_argument(
            "--compilation-cache",
            metavar="DIR",
            help="where compiled programs are kept for later commands (default: your cache folder)",
        )
        cache.add_argument("--no-compilation-cache", action="store_true", help="keep and reuse none")

    def may_trust(subcommand: argparse.ArgumentParser) -> None:
        trust = subcommand.add_mutually_exclusive_group()
        trust.add_argument(
            "--trust",
            action="store_true",
            default=None,
            help="call the code that a run folder names, though you did not train it",
        )
        trust.add_argument(
            "--no-trust",
            action="store_false",
            default=None,
            dest="trust",
            help="call no code that the config names",
        )

    train = command("train", "Train. The same command again resumes.", "config", "overrides")
    train.add_argument(
        "--out", metavar="DIR", help="the run folder (default: runs/<config name>-<overrides>)"
    )
    compiles(train)
    may_trust(train)
    job = train.add_argument_group("several processes", "Run the same command in each.")
    job.add_argument("--cluster", action="store_true", help="find the others through Slurm or the TPU pod")
    job.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    job.add_argument("--processes", type=int, metavar="N", help="how many there are")
    job.add_argument("--process-id", type=int, metavar="I", help="this one's number, from 0")

    may_trust(command("check", "Show what a config would do, and try its env.", "config", "overrides"))

    evaluate = command(
        "eval", "Score a run's final policy. Overrides may change the env.", "folder", "overrides"
    )
    evaluate.add_argument("--episodes", type=int, metavar="N", help="for each seed (default: eval.episodes)")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.add_argument("--video", metavar="FILE", help="record the first episode as .mp4 or .gif")
    evaluate.add_argument("--against", metavar="OTHER", help="a run folder that plays the other sides")
    evaluate.add_argument(
        "--side", metavar="PREFIX", help="with --against: how the names of DIR's agents start"
    )
    picks_a_policy(evaluate, "all")
    may_trust(evaluate)

    record = command("record", "Write a policy's play as a Minari dataset.", "folder", "overrides")
    record.add_argument("--episodes", type=int, metavar="N", required=True, help="how many to play")
    record.add_argument("--out", metavar="FOLDER", required=True, help="a new folder, for replay.data")
    record.add_argument(
        "--noise",
        type=float,
        default=0.0,
        help="sigma of the noise on a Box action in [-1, 1], or the chance of a random Discrete one",
    )
    picks_a_policy(record, "the first that did not fail")
    may_trust(record)

    listing = command("list", "List the presets, or the runs under a folder.")
    listing.add_argument("folder", metavar="DIR", nargs="?", help="a folder of runs")

    sweep = command(
        "sweep", "Train a grid, given as key=a,b,c. The same command again resumes.", "config", "overrides"
    )
    sweep.add_argument("--out", metavar="DIR", required=True, help="gets a run folder for each point")

    benchmark = command("benchmark", "Train methods on tasks, and report. The same command again resumes.")
    benchmark.add_argument(
        "file", metavar="FILE", help="a benchmark's YAML file, or the name of a built-in one"
    )
    benchmark.add_argument(
        "--out", metavar="DIR", required=True, help="gets <method>/<task> for each cell, and report/"
    )
    for shared_out in (sweep, benchmark):
        shared_out.add_argument(
            "--shard", metavar="I/N", default="0/1", help="train only share I of N, counted from 0"
        )

    search = command(
        "search",
        "Tune keys over ranges: uniform, loguniform, int, logint or choice.",
        "config",
        "overrides",
    )
    search.add_argument(
        "--trials", type=int, metavar="N", required=True, help="how many sets of values to try"
    )
    search.add_argument("--out", metavar="DIR", required=True, help="gets a run folder for each trial")
    search.add_argument(
        "--together", type=int, metavar="N", default=16, help="trials that train at a time (default: 16)"
    )
    search.add_argument(
        "--fresh-seeds", type=int, metavar="N", default=5, help="the winner's new seeds (default: 5)"
    )
    for trains_many in (sweep, benchmark, search):
        compiles(trains_many)
        may_trust(trains_many)

    def reads_a_metric(subcommand: argparse.ArgumentParser) -> None:
        subcommand.add_argument(
            "--metric",
            default="eval_return",
            metavar="KEY",
            help="any key of metrics.jsonl (default: eval_return)",
        )
        subcommand.add_argument("--task", metavar="NAME", help="take all the runs as one task, of this name")
        subcommand.add_argument(
            "--suite", metavar="NAME", help="only the tasks of mujoco, dmc, minatar or atari, on its scale"
        )
        subcommand.add_argument("--labels", nargs="+", metavar="NAME", help="the methods' names, in order")
        subcommand.add_argument(
            "--at",
            type=_step,
            metavar="STEP",
            help="score runs at this step, or each at its `end` (default: the last step that all reached)",
        )

    compare = command("compare", "Compare methods' scores, with intervals over seeds.", "folders")
    reads_a_metric(compare)
    compare.add_argument("--by-task", action="store_true", help="a row of raw scores for each task")
    formats = compare.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    formats.add_argument("--csv", action="store_true", help="print CSV in place of Markdown")
    formats.add_argument("--latex", action="store_true", help="print a LaTeX table, for booktabs")

    plot = command("plot", "Draw learning curves.", "folders")
    plot.add_argument("--out", metavar="FILE", required=True, help="a .png, .svg or .pdf")
    reads_a_metric(plot)
    plot.add_argument(
        "--x", default="step", choices=["step", "seconds", "updates"], help="the horizontal axis"
    )
    plot.add_argument("--title", help="in place of the task's name")
    plot.add_argument("--smooth", type=int, default=1, metavar="N", help="average each seed's last N values")
    plot.add_argument("--log-x", action="store_true", help="a logarithmic horizontal axis")
    plot.add_argument("--log-y", action="store_true", help="a logarithmic vertical axis")
    plot.add_argument("--all", action="store_true", help="a page of every metric of one run folder")
    plot.add_argument("--aggregate", action="store_true", help="one panel, with the IQM over all tasks")
    plot.add_argument("--profile", action="store_true", help="draw performance profiles in place of curves")

    export = command("export", "Write a policy for a program that has no fnrl.", "folder")
    export.add_argument("--format", required=True, choices=["numpy", "onnx", "stablehlo"])
    export.add_argument("--out", metavar="PATH", required=True, help="the file to write")
    export.add_argument(
        "--batch",
        type=_batch,
        metavar="N",
        help="give every array a leading axis of this size, or with `dynamic` of any",
    )
    may_trust(export)
    picks_a_policy(export, "the first that did not fail")

    imports = command("import-torch", "Turn torch weights into a run folder.", "file", "config", "overrides")
    imports.add_argument("--out", metavar="DIR", required=True, help="the run folder to make")
    imports.add_argument("--layers", metavar="FILE", help="a YAML map of layer names, for any state dict")
    imports.add_argument(
        "--vec-normalize",
        metavar="FILE",
        help="the model's VecNormalize file, or none (default: one beside it)",
    )

    explain = command("explain", "Describe a config key, or every key that mentions a word.")
    _completed_by(explain.add_argument("key", nargs="+", metavar="KEY"), completion.keys)
    command("schema", "Print the config's JSON Schema, for editors.")
    shells = command("completion", "Print the code that makes a shell complete fnrl's commands and keys.")
    shells.add_argument("shell", choices=["bash", "zsh", "fish"])
    return parser


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    argcomplete.autocomplete(parser, always_complete_options=False)  # at a tab, it answers and exits
    arguments, rest = parser.parse_known_args(argv)
    flags, takes_keys = [word for word in rest if word.startswith("-")], hasattr(arguments, "overrides")
    if flags or (rest and not takes_keys):
        hint = f". {_instead_of(flags[0])}" if takes_keys else ""
        parser.error(f"unrecognized arguments: {' '.join(rest)}{hint}")
    arguments.overrides = [*getattr(arguments, "overrides", []), *rest]  # overrides may follow a flag
    if re.match(r"[\w.]+=", getattr(arguments, "config", "")) and not os.path.exists(arguments.config):
        arguments.overrides.insert(0, arguments.config)  # the keys alone are the config
        arguments.config = {}
    return arguments
