"""`train` and `load`, and the tasks that they know by name."""

import inspect
import json
import linecache
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from medai_nb.errors import RunError, SettingsError, suggest
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import read_machine
from medai_nb.presets import NOTEBOOKS
from medai_nb.presets.your_data import QUESTIONS
from medai_nb.runs.folder import SavedRun, naming_damage
from medai_nb.runs.predictor import Predictor
from medai_nb.tasks.base import Task

if TYPE_CHECKING:
    from medai_nb.runs.run import Run

TaskLike = Task | type[Task] | str | Path


def train(
    data_dir: str | Path = "", task: TaskLike = "your_data", callbacks: Sequence[Any] = (), **parameters: Any
) -> "Run":
    """Do all that a notebook does, and return the run: `train("photos", epochs=5).scores`.

    `task` is a notebook's name, a `Task`, or a notebook or Python file that defines one. It may also be the parameter
    of that name, such as "regression". `callbacks` are fastai's, and `parameters` are the notebook's.
    """
    from medai_nb.runs.run import Run

    if task in QUESTIONS:
        task, parameters = "your_data", parameters | {"task": task}
    chosen = find_task(task)
    run = Run(*chosen.for_data(chosen.settings(data_dir=data_dir, **parameters).started()), callbacks=callbacks)
    print(run.check)
    run.fit()
    run.publish()
    run.submit()
    print(run.summary())
    return run


def load(
    run_dir: str | Path, task: TaskLike | None = None, *, device: str | None = None, precision: str | None = None
) -> Predictor:
    """Open a run folder for prediction: `load(run_dir).predict(paths_or_folder)`. It needs no network.

    A run names no code. If your own `Task` or an edited notebook trained it, give that as `task`.
    """
    run = SavedRun(run_dir)
    with naming_damage(run.folder):
        if run.kind not in set(NOTEBOOKS) and task is None:
            raise RunError(f"{run_dir} is a run of {run.kind!r}, which this medai_nb does not have.")
        if task is None and (own := run.config.get("needs_task")):
            raise RunError(f"{run_dir} was trained by a Task of your own, {own}. Give it as `task`, or as --task FILE.")
    chosen = find_task(run.kind if task is None else task)
    if chosen.settings_class.notebook != run.kind:
        raise RunError(f"{run_dir} is a run of {run.kind}, and this task is one of {chosen.settings_class.notebook}.")
    from medai_nb.training.devices import choose_device

    with naming_damage(run.folder):
        if variant := chosen.variants.get(run.config["identity"].get("task")):
            chosen = variant()
        return Predictor(run, chosen, choose_device(read_machine(device=device, precision=precision)))


def find_task(task: TaskLike) -> Task:
    """A file is run, so give only your own. If it defines several tasks, name one: `tasks.py:Bones`."""
    if isinstance(task, Task):
        return task
    if isinstance(task, type) and issubclass(task, Task):
        return task()
    if not isinstance(task, str | Path):
        raise SettingsError(f"{task!r} is no Task. To train a network, subclass YourData and return it from `model`.")
    if str(task) in NOTEBOOKS:
        return _task_in(import_module(f"medai_nb.{task}"))
    if not (parts := re.fullmatch(r"(.+\.(?:py|ipynb))(?::(\w+))?", str(task))):
        raise SettingsError(f"There is no notebook {str(task)!r}. {suggest(str(task), NOTEBOOKS)}")
    if not (file := Path(parts[1]).expanduser()).is_file():
        raise SettingsError(f"{file} does not exist.")
    return _task_in(_module_of(file), parts[2])


def _task_in(module: ModuleType, name: str | None = None) -> Task:
    defined = {
        own: value
        for own, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Task) and value.__module__ == module.__name__
    }
    variants = {variant for one in defined.values() for variant in one.variants.values()}
    usable = [value for value in defined.values() if not inspect.isabstract(value) and value not in variants]
    found = [value for own, value in defined.items() if own == name] if name else usable
    if len(found) != 1:
        which = (
            f"Add one of these after a colon: {', '.join(defined)}." if defined else "In a notebook, export its cell."
        )
        raise SettingsError(f"{module.__file__} does not define exactly one such Task. {which}")
    return found[0]()


def _module_of(file: Path) -> ModuleType:
    """A Python file, or a notebook's `#| export` cells, without those that read data and train."""
    source = file.read_text(encoding="utf-8")
    if file.suffix == ".ipynb":
        cells = ("".join(cell["source"]) for cell in json.loads(source)["cells"] if cell["cell_type"] == "code")
        source = "\n\n".join(cell for cell in cells if re.match(r"\s*#\s*\|\s*export", cell)) + "\n"
    module = ModuleType(f"medai_task_{fingerprint(source)}")
    module.__file__, name = str(file), f"{file}:{module.__name__}"
    linecache.cache[name] = len(source), None, source.splitlines(True), name  # for tracebacks and for keys
    sys.modules[module.__name__] = module
    exec(compile(source, name, "exec"), vars(module))
    return module
