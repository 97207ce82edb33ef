"""`medai run`: a notebook as a program."""

import io
import logging
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from medai_nb import errors
from medai_nb.commands import protect, settings_of
from medai_nb.errors import MedaiError, SettingsError

PACKAGE = Path(__file__).parents[1]


def notebook_file(name: str) -> Path:
    """In a wheel the notebooks are inside the package, and in a checkout beside it."""
    return next(
        file for place in (PACKAGE, PACKAGE.parent) for file in (place / "nbs").glob(f"[0-9][0-9]_{name}.ipynb")
    )


def run_notebook(name: str, parameters: Mapping[str, str], output: Path | None) -> None:
    name = re.sub(r"^\d\d_|\.ipynb$", "", name).replace("-", "_")
    settings_of(name, **parameters)  # a wrong parameter stops here, before the kernel starts
    if output:
        protect(output, notebook_file(name).parent.glob("0*.ipynb"))
        if output.suffix != ".ipynb":
            raise SettingsError("-o names the executed notebook, an .ipynb file. For the run folder, use -p out_dir.")
        output.parent.mkdir(parents=True, exist_ok=True)
    import nbformat
    import papermill

    notebook = nbformat.read(notebook_file(name), as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(run.summary())"))
    speaks = os.environ.get("RANK", "0") == "0"  # under torchrun, the others would only repeat the first
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with TemporaryDirectory(prefix="medai-") as private:
        try:
            papermill.execute_notebook(
                notebook,
                str(output).replace("{", "{{").replace("}", "}}") if output and speaks else None,
                parameters=dict(parameters),  # as text: the settings know each one's type
                progress_bar=False,
                request_save_on_cell_execute=False,
                stdout_file=sys.stdout if speaks else io.StringIO(),
                stderr_file=sys.stderr if speaks else io.StringIO(),
                kernel_manager_class=_kernel_manager(Path(private)),
            )
        except papermill.PapermillExecutionError as error:
            expected = hasattr(errors, error.ename) or error.ename.endswith(("OSError", "PermissionError"))
            where = f"{error.ename} in cell {error.exec_count}: " * (not expected)
            hint = " To see the traceback, add -o out.ipynb." * (not expected and not output)
            raise MedaiError(f"{where}{error.evalue}{hint}") from None
        except RuntimeError as error:
            raise MedaiError(f"{error}. If memory ran out, lower batch_size or image_size, and run again.") from None


def _kernel_manager(private: Path) -> Any:
    """Starts this very Python, whichever kernels the user has installed, and where it can without a network port."""
    from jupyter_client.kernelspec import KernelSpec
    from jupyter_client.manager import AsyncKernelManager

    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"]
    quiet = {"TORCH_CPP_LOG_LEVEL": "ERROR"} | ({} if sys.stderr.isatty() else {"TQDM_DISABLE": "1"})
    spec = KernelSpec(argv=command, language="python", env=quiet)
    sockets = {"transport": "ipc", "ip": str(private / "kernel")} if os.name == "posix" else {}

    class OwnKernel(AsyncKernelManager):
        kernel_spec = spec

        def __init__(self, **options: Any):
            super().__init__(**options, **sockets)

    return OwnKernel
