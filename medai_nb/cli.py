"""The `medai` command. Each command imports what it needs only when it runs, so that --help is instant."""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from medai_nb import __version__
from medai_nb.errors import MedaiError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="medai", description="Tools from the medai_nb notebooks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_add_explain, _add_fuse, _add_pseudo_label, _add_serve):
        add(commands)
    options = vars(parser.parse_args(arguments))
    try:
        print(options.pop("command")(**options))
    except (MedaiError, OSError) as error:
        print("medai:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 1
    return 0


def _add_explain(commands: Any) -> None:
    def explain(run: Path, image: Path, output: Path, **options: Any) -> str:
        from medai_nb.recipes import explain_file, load

        if (
            output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf", ".svg")
            or output.resolve() == image.resolve()
        ):
            raise MedaiError("The output must be a .png, .jpg, .pdf or .svg file, and not the image itself.")
        explanation = explain_file(load(run), image, **options)
        explanation.plot().save(output)
        return f"Wrote {output}. " + explanation.caption().replace("\n", "; ")

    parser = commands.add_parser("explain", help="draw which regions of an image speak for its class (LIME)")
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder of an image classifier")
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="the picture to write")
    parser.add_argument("--label", help="the class to explain (default: the predicted one)")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same picture (0)")
    parser.set_defaults(command=explain)


def _add_serve(commands: Any) -> None:
    def serve(**options: Any) -> str:
        from medai_nb.app.server import serve

        if not 0 <= options["port"] <= 65535:
            raise MedaiError("A port is a number from 0 to 65535.")
        with suppress(KeyboardInterrupt):
            serve(token=os.environ.get("MEDAI_TOKEN", ""), **options)
        return "Stopped."

    parser = commands.add_parser("serve", help="serve a run as a web page and a REST API")
    parser.add_argument("run_dir", type=Path, metavar="RUN", help="a run folder that predicts from single images")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free port (8000)")
    parser.add_argument("--host", default="127.0.0.1", help="another address needs a token in MEDAI_TOKEN (127.0.0.1)")
    parser.set_defaults(command=serve)


def _add_fuse(commands: Any) -> None:
    def fuse(**options: Any) -> str:
        from medai_nb.box_commands import fuse_files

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
        from medai_nb.box_commands import label_files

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
    parser = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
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
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0{' to 1' * (most == 1)}")
    return number


def _share(text: str) -> float:
    return _weight(text, most=1)


if __name__ == "__main__":
    sys.exit(main())
