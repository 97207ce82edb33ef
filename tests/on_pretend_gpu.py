"""`python on_pretend_gpu.py NOTEBOOK NAME=VALUE...` runs it on the pretend GPU, and writes seen.json."""

import json
import sys
from pathlib import Path

import nbformat
import pretend_gpu
from fastai.callback.core import Callback, CancelFitException
from IPython.core.interactiveshell import InteractiveShell

from medai_nb.training import devices


class CountWaits(Callback):
    """Of the second step, with the augmentation of the third."""

    def before_batch(self):
        if self.iter == 2:
            raise CancelFitException
        pretend_gpu.record.waits.clear()


def waits_in_a_step(run, member):
    learn = run.learner(member)
    with learn.no_bar(), learn.no_logging():
        learn.fit(1, cbs=CountWaits())
    return list(pretend_gpu.record.waits)


def main(notebook, *parameters):
    devices._best_device = lambda: str(pretend_gpu.DEVICE)
    shell = InteractiveShell.instance()
    with pretend_gpu.pretending():
        for cell in nbformat.read(notebook, as_version=4).cells:
            tags = cell.metadata.get("tags", [])
            if cell.cell_type == "code" and "skip-execution" not in tags:
                shell.run_cell(cell.source, store_history=True).raise_error()
            if "parameters" in tags:  # as papermill gives them
                lines = ("{} = {!r}".format(*pair.split("=")) for pair in parameters)
                shell.run_cell("\n".join(["# Parameters", *lines]), store_history=True).raise_error()
        run = shell.user_ns["run"]
        waits = {member.name: waits_in_a_step(run, member.name) for member in run.settings.chosen}
    seen = {"device": str(run.device), "folder": str(run.folder), "waits": waits}
    Path("seen.json").write_text(json.dumps(seen | {"operators": sorted(pretend_gpu.record.operators)}))


main(*sys.argv[1:])
