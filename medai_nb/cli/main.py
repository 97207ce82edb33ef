"""The `medai` command. Each command imports what it needs only when it runs, so that --help is instant."""

import argparse
import errno
import math
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from medai_nb import __version__
from medai_nb.errors import ANSWER_INDENT, MedaiError
from medai_nb.presets import NOTEBOOKS

COMMON_PARAMETERS = "data_dir, out_dir, preset, fold, id_column, label_column, group_column, arch, epochs, device"
FULL_DISK = ". Free some space, or set cache_dir or out_dir, and run the same command again: finished work is kept."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """0 on success, 1 for a fault in the input, 2 for a wrong command line, and 130 when interrupted."""
    parser = _Parser(prog="medai", description="Train, check, apply and share the models of the medai_nb notebooks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_add_run, _add_new, _add_check, _add_predict, _add_evaluate, _add_explain, _add_export, _add_serve):
        add(commands)
    _add_fuse(commands)
    _add_pseudo_label(commands)
    options = vars(parser.parse_args(arguments))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            said = options.pop("command")(**options)
        if said and os.environ.get("RANK", "0") == "0":
            print(said)
    except (MedaiError, OSError) as error:
        _complain(f"{error}{FULL_DISK}" if os.strerror(errno.ENOSPC) in str(error) else str(error))
        return 1
    except KeyboardInterrupt:
        _complain("interrupted")
        return 130
    return 0


def _complain(message: str) -> None:
    """One line, and below it any lines to paste."""
    print("medai:", re.sub(f"\n(?!{ANSWER_INDENT}-p )", " ", message), file=sys.stderr)


def _command(commands: Any, name: str, purpose: str, example: str) -> argparse.ArgumentParser:
    description = f"{purpose[0].upper()}{purpose[1:]}."
    return commands.add_parser(name, help=purpose, description=description, epilog=f"example: medai {name} {example}")


def _add_parameters(parser: argparse.ArgumentParser, *flags: str) -> None:
    """Each of the `flags` is a parameter that is common enough to have an option of its own."""
    pairs: dict[str, Any] = {"dest": "parameters", "action": "append", "default": []}
    for name in flags:
        meaning = {"id": "names each image or exam", "label": "holds the label", "group": "names the patient"}[name]
        pair = partial(lambda name, value: (f"{name}_column", value), name)
        parser.add_argument(f"--{name}-column", type=pair, metavar="NAME", help=f"the column that {meaning}", **pairs)
    parser.add_argument("-p", nargs=2, metavar=("NAME", "VALUE"), help="a notebook parameter; repeat for more", **pairs)


def _add_hardware(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="auto, cpu, cuda, cuda:N or mps (auto)")
    parser.add_argument("--precision", help="auto, float32, bfloat16 or float16 (auto)")


def _add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", metavar="FILE", help="your edited notebook, or the .py file of your own Task")


def _add_new(commands: Any) -> None:
    def new(name: str, output: Path | None) -> str:
        from medai_nb.cli.notebooks import copy_notebook

        return copy_notebook(name, output)

    parser = _command(commands, "new", "copy a notebook into the working folder, to make it your own", "your_data")
    parser.add_argument("name", metavar="NAME", help=", ".join(NOTEBOOKS))
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the copy (NAME.ipynb)")
    parser.set_defaults(command=new)


def _add_run(commands: Any) -> None:
    def run(name: str, parameters: list[tuple[str, str]], output: Path | None) -> None:
        from medai_nb.cli.run import run_notebook

        run_notebook(name, dict(parameters), output)

    parser = _command(
        commands, "run", "train by running a notebook; the same command resumes", "your_data -p data_dir photos"
    )
    parser.add_argument("name", metavar="NAME", help=f"{', '.join(NOTEBOOKS)}, or an .ipynb file of your own")
    _add_parameters(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="also save the executed notebook")
    parser.epilog = (
        f"Common parameters: {COMMON_PARAMETERS}. Without data_dir it runs on generated data. {parser.epilog}"
    )
    parser.set_defaults(command=run)


def _add_check(commands: Any) -> None:
    def check(data: Path, parameters: list[tuple[str, str]], layout: str | None, strict: bool, json: bool) -> str:
        from medai_nb.cli.check import check_data
        from medai_nb.files import as_json

        found = check_data(data, dict(parameters), layout)
        print(as_json(found.as_json()).rstrip() if json else found)
        if found.faults or (strict and found.warnings):
            raise MedaiError(f"{data} has {len(found.faults)} fault(s) and {len(found.warnings)} warning(s).")
        return "" if json else f"No faults, and {len(found.warnings)} warning(s)."

    parser = _command(commands, "check", "list a data set's faults, copies, leaks and shortcuts", "photos")
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder, or a table of labels in it")
    _add_parameters(parser, "id", "label", "group")
    parser.add_argument("--layout", choices=("images", "xray", "ct", "series"), help="if the guess is wrong")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--json", action="store_true", help="print what was found and decided as JSON")
    parser.set_defaults(command=check)


def _add_predict(commands: Any) -> None:
    def predict(fractions: list[float] | None, budget: float | None, **options: Any) -> str:
        from medai_nb.cli.predict import predict_files

        cascade = {name: value for name, value in (("fractions", fractions), ("budget", budget)) if value is not None}
        return predict_files(cascade=cascade, **options)

    parser = _command(commands, "predict", "apply a run to new images or CT exams", "my_run new_photos -o answers.csv")
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files, or folders at any depth")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="FILE",
        help="a .csv, .tsv or .xlsx file; for boxes also COCO .json",
    )
    whole = parser.add_mutually_exclusive_group()
    whole.add_argument("--submission", action="store_true", help="the competition's format; INPUT may be its folder")
    whole.add_argument("--skip-unreadable", action="store_true", help="name faulty files and go on without them")
    parser.add_argument("--metadata", type=Path, metavar="TABLE", help="a row per image, for models that read metadata")
    cascade = parser.add_mutually_exclusive_group()
    cascade.add_argument(
        "--fractions", nargs="+", type=_share, metavar="F", help="CT: the share that each member reads"
    )
    cascade.add_argument("--budget", type=_weight, metavar="SECONDS", help="CT: the time for second opinions")
    _add_hardware(parser)
    _add_task(parser)
    parser.set_defaults(command=predict)


def _add_evaluate(commands: Any) -> None:
    def evaluate(parameters: list[tuple[str, str]], renames: list[tuple[str, str]], **options: Any) -> str:
        from medai_nb.cli.evaluate import evaluate_run

        return evaluate_run(parameters=dict(parameters), renames=dict(renames), **options)

    example = "my_run other_hospital -o scores.json --rename sick=ill --by site"
    parser = _command(commands, "evaluate", "score a run on other labelled data", example)
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder, or a table of labels in it")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the scores as JSON, like metrics.json")
    _add_parameters(parser, "id", "label", "group")
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--rename", dest="renames", type=_pair, metavar="THEIRS=OURS", help="labels or columns", **many)
    parser.add_argument("--by", metavar="COLUMN", help="also score each value of this column", **many)
    parser.add_argument("--recalibrate", type=Path, metavar="FOLDER", help="write a copy calibrated on these data")
    _add_hardware(parser)
    _add_task(parser)
    parser.set_defaults(command=evaluate)


def _add_export(commands: Any) -> None:
    def export(**options: Any) -> str:
        from medai_nb.cli.export import export_run

        return export_run(**options)

    parser = _command(
        commands, "export", "copy a run's models alone, without ids, paths or pictures", "my_run -o model"
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="PATH", help="a new folder, or an .onnx file"
    )
    parser.add_argument("--onnx", action="store_true", help="also write the image classifiers as model.onnx")
    _add_task(parser)
    parser.set_defaults(command=export)


def _add_explain(commands: Any) -> None:
    def explain(run: Path, image: Path, output: Path, task: str | None, **options: Any) -> str:
        from medai_nb.api import load
        from medai_nb.cli.outputs import PICTURES, is_our_picture, protect

        protect(output, PICTURES, is_our_picture, [image])
        explanation = load(run, task).explain(image, **options)
        explanation.plot().save(output)
        return f"Wrote {output}. " + explanation.caption().replace("\n", "; ")

    parser = _command(
        commands, "explain", "draw which regions of an image speak for its class", "my_run a.jpg -o why.png"
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder of an image classifier")
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="the picture to write")
    parser.add_argument("--label", help="the class to explain (default: the predicted one)")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same picture (0)")
    _add_task(parser)
    parser.add_argument("--lime", action="store_true", help="use LIME, which is far slower than the heat map")
    parser.set_defaults(command=explain)


def _add_serve(commands: Any) -> None:
    def serve(**options: Any) -> str:
        from medai_nb.app.server import serve

        if not 0 <= options["port"] <= 65535:
            raise MedaiError("A port is a number from 0 to 65535.")
        with suppress(KeyboardInterrupt):
            serve(token=os.environ.get("MEDAI_TOKEN", ""), **options)
        return "Stopped."

    parser = _command(commands, "serve", "serve a run as a web page and a REST API", "my_run --port 8000")
    parser.add_argument("run_dir", type=Path, metavar="RUN", help="a run folder that predicts from single images")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free port (8000)")
    parser.add_argument("--host", default="127.0.0.1", help="another address needs a token in MEDAI_TOKEN (127.0.0.1)")
    _add_task(parser)
    parser.set_defaults(command=serve)


def _add_fuse(commands: Any) -> None:
    def fuse(**options: Any) -> str:
        from medai_nb.cli.boxes import fuse_files

        return fuse_files(**options)

    parser = _box_command(commands, "fuse", "fuse detectors' boxes, and blend them with study predictions")
    parser.add_argument(
        "--study",
        dest="study_paths",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="submissions with study rows (default: those among the files)",
    )
    parser.add_argument("--study-weights", nargs="+", type=_weight, metavar="W", help="one for each study file")
    parser.add_argument(
        "--studies",
        type=Path,
        metavar="PATH",
        help="each image's study: a table with image_id and StudyInstanceUID, or a folder of <study>/<series>/<image>",
    )
    parser.set_defaults(command=fuse)


def _add_pseudo_label(commands: Any) -> None:
    def pseudo_label(**options: Any) -> str:
        from medai_nb.cli.boxes import label_files

        return label_files(**options)

    parser = _box_command(commands, "pseudo-label", "fuse detectors' boxes into labels like train_image_level.csv")
    parser.add_argument("--none", type=_share, default=0.6, help="an image above this none probability is clear (0.6)")
    parser.add_argument("--opacity", type=_share, default=0.095, help="other images keep the boxes above this (0.095)")
    parser.add_argument(
        "--floors",
        nargs="+",
        type=_share,
        metavar="F",
        help="for each file, the confidence below which a box is left out of the none probability (0)",
    )
    parser.set_defaults(command=pseudo_label)


def _box_command(commands: Any, name: str, purpose: str) -> argparse.ArgumentParser:
    parser = _command(commands, name, purpose, "a.csv b.json --weights 2 1 -o out.csv")
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="FILE", help="a submission CSV, or COCO results as .json"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="the file to write")
    parser.add_argument("--weights", nargs="+", type=_weight, metavar="W", help="one for each file; 0 leaves it out")
    parser.add_argument("--iou", type=_share, default=0.6, help="boxes that overlap by more than this are fused (0.6)")
    parser.add_argument(
        "--skip", "--conf", type=_share, default=0.0001, help="ignore boxes below this confidence (0.0001)"
    )
    return parser


def _weight(text: str, most: float = sys.float_info.max) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= most:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0{' to 1' if most == 1 else ''}")
    return number


def _pair(text: str) -> tuple[str, str]:
    theirs, _, ours = text.rpartition("=")
    if not theirs or not ours:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form THEIRS=OURS")
    return theirs.strip(), ours.strip()


def _share(text: str) -> float:
    return _weight(text, most=1)
