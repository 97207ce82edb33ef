"""`medai run`: a notebook as a program."""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from medai_nb import errors
from medai_nb.cli.notebooks import notebook_file
from medai_nb.cli.outputs import is_executed_notebook, protect
from medai_nb.cli.settings import settings_class
from medai_nb.errors import MedaiError, SettingsError


def run_notebook(name: str, parameters: Mapping[str, str], output: Path | None) -> None:
    if not (name.endswith(".ipynb") and (file := Path(name)).is_file()):
        file = notebook_file(name)
        settings_class(file.stem[3:]).of(**parameters).require_writable_folders()  # before the kernel starts
    if output:
        if output.suffix != ".ipynb":
            raise SettingsError("-o names the executed notebook, an .ipynb file. For the run folder, use -p out_dir.")
        protect(output, [".ipynb"], is_executed_notebook, [file, *notebook_file("your_data").parent.glob("0*.ipynb")])
        output.parent.mkdir(parents=True, exist_ok=True)
    import nbformat
    import papermill

    notebook = nbformat.read(file, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(run.summary())"))
    speaks = os.environ.get("RANK", "0") == "0"  # under torchrun, the others would only repeat the first
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with _own_kernel() as manager:
        try:
            papermill.execute_notebook(
                notebook,
                str(output).replace("{", "{{").replace("}", "}}") if output and speaks else None,
                parameters=dict(parameters),  # as text: the settings know each one's type
                progress_bar=False,
                request_save_on_cell_execute=False,
                stdout_file=sys.stdout if speaks else io.StringIO(),
                stderr_file=sys.stderr if speaks else io.StringIO(),
                kernel_manager_class=manager,
            )
        except papermill.PapermillExecutionError as error:
            if hasattr(errors, error.ename) or error.ename.endswith(("OSError", "PermissionError")):
                raise MedaiError(error.evalue) from None
            hint = "" if output else " To see the traceback, add -o out.ipynb."
            raise MedaiError(f"{error.ename} in cell {error.exec_count}: {error.evalue}{hint}") from None
        except RuntimeError as error:
            raise MedaiError(f"{error}. If memory ran out, lower batch_size or image_size, and run again.") from None


@contextmanager
def _own_kernel() -> Iterator[Any]:
    """A manager that starts this very Python, whichever kernels are installed, and where it can without a network port.

    Ctrl-C kills the kernel, which loses no finished work. Raised inside papermill, it would tear its sockets apart.
    """
    from jupyter_client.kernelspec import KernelSpec
    from jupyter_client.manager import AsyncKernelManager

    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"]
    quiet = {"TORCH_CPP_LOG_LEVEL": "ERROR"} | ({} if sys.stderr.isatty() else {"TQDM_DISABLE": "1"})
    processes: list[Any] = []
    interrupted = threading.Event()

    def stop(*_: Any) -> None:
        interrupted.set()
        for process in processes:
            process.kill()

    class OwnKernel(AsyncKernelManager):
        kernel_spec = KernelSpec(argv=command, language="python", env=quiet)

        def __init__(self, **options: Any):
            sockets = {"transport": "ipc", "ip": str(Path(private, "kernel"))} if os.name == "posix" else {}
            super().__init__(**options, **sockets)

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            await super().start_kernel(**options)
            processes.append(self.provisioner.process)  # type: ignore[union-attr]
            if interrupted.is_set():
                stop()

        async def _async_interrupt_kernel(self) -> None:
            """Shutting down begins with an interrupt, which an idle kernel now and then complains of."""

    with ExitStack() as cleanup:
        private = cleanup.enter_context(TemporaryDirectory(prefix="medai-"))
        if threading.current_thread() is threading.main_thread():
            cleanup.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, stop))
        try:
            yield OwnKernel
        finally:
            if interrupted.is_set():
                raise KeyboardInterrupt
