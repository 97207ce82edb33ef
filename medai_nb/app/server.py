"""The REST API, for any run that predicts from a single image."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ConfigDict, Field, create_model

from medai_nb import __version__
from medai_nb.api import TaskLike, load
from medai_nb.app.guards import MAX_UPLOAD_MB, guard, is_loopback, read_upload
from medai_nb.errors import MedaiError, SettingsError
from medai_nb.io.paths import Upload
from medai_nb.report.advice import DISCLAIMER
from medai_nb.runs.folder import DEMO_NOTE
from medai_nb.tasks.base import Service

STATIC = Path(__file__).with_name("static")
SHORTEST_TOKEN = 16
IMAGE_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": f"The image file itself, up to {MAX_UPLOAD_MB} MB.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


Body = Annotated[bytes, Depends(read_upload)]


def _query_model(fields: Mapping[str, str]) -> Any:
    """The metadata as query parameters. They stay text, as in a table, and each may be left out."""
    own: Any = {
        f"field{number}": (str, Field("", alias=name, description=meaning))
        for number, (name, meaning) in enumerate(fields.items())
    }
    return create_model("Metadata", __config__=ConfigDict(extra="forbid"), **own)


def create_app(run_dir: str | Path, token: str = "", task: TaskLike | None = None) -> FastAPI:
    model = load(run_dir, task)
    run, fields = model.run, model.task.metadata_fields(model.ensemble)
    if not model.task.reads_single_files:
        raise SettingsError("A CT run reads whole series, not single images. Use medai_nb.load(run).predict(folder).")
    Metadata: Any = Annotated[_query_model(fields), Query()]
    # The stock documentation page fetches scripts from another site, and telemetry would see the requests.
    silent: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
    app = FastAPI(title=f"medai_nb: {run.kind}", version=__version__, docs_url=None, redoc_url=None, telemetry=silent)
    app.description = DISCLAIMER
    app.middleware("http")(guard(token))
    app.mount("/static", StaticFiles(directory=STATIC))
    # One at a time, since the network uses every core. A slow explanation has a queue of its own.
    predicting, explaining = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def on(queue: ThreadPoolExecutor, work: Callable[[], Any]) -> Any:
        return await asyncio.wrap_future(queue.submit(work))

    def as_options(metadata: BaseModel) -> dict[str, Any]:
        return {"metadata": pd.DataFrame([metadata.model_dump(by_alias=True)])} if fields else {}

    def answer(image: Upload, metadata: BaseModel) -> dict[str, Any]:
        return model.task.reply(model.predict(image, **as_options(metadata)))

    @app.exception_handler(MedaiError)
    def name_the_cause(request: Request, error: MedaiError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    @app.get("/", include_in_schema=False)
    def page() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    def documentation() -> FileResponse:
        return FileResponse(STATIC / "docs.html")

    @app.get("/api/model")
    def describe() -> dict[str, Any]:
        """What this run is, and which metadata it takes."""
        about = {"kind": run.kind, "note": DEMO_NOTE if run.demo else "", "disclaimer": DISCLAIMER}
        return about | {"facts": list(fields)} | model.task.describe(model.ensemble)

    @app.post("/api/predict", openapi_extra=IMAGE_BODY)
    async def predict(body: Body, metadata: Metadata) -> dict[str, Any]:
        """The row that medai_nb.load(run).predict gives for this image. Rows of boxes come as the list `boxes`."""
        return await on(predicting, lambda: answer(Upload.of(body), metadata))

    @app.post("/api/explain", openapi_extra=IMAGE_BODY, response_class=Response)
    async def explain(body: Body, metadata: Metadata) -> Response:
        """A JPEG that shows which regions speak for the predicted class."""
        picture = await on(explaining, lambda: model.explain(Upload.of(body), **as_options(metadata)).plot().encode())
        return Response(picture, media_type="image/jpeg")

    def add_service(name: str, service: Service) -> None:
        @app.post(f"/api/{name}", name=name, description=service.__doc__, openapi_extra=IMAGE_BODY)
        async def endpoint(body: Body, metadata: Metadata) -> dict[str, Any]:
            image = Upload.of(body)
            return await on(predicting, lambda: service(image, lambda: answer(image, metadata), run.ensemble))

    for name, service in model.task.services.items():
        add_service(name, service)
    return app


def serve(
    run_dir: str | Path, host: str = "127.0.0.1", port: int = 8000, token: str = "", task: TaskLike | None = None
) -> None:
    """Run until interrupted. No request is logged."""
    import uvicorn

    if (token or not is_loopback(host)) and (len(token) < SHORTEST_TOKEN or not token.isascii()):
        raise SettingsError(
            f"Serving at {host} needs a token: set MEDAI_TOKEN to {SHORTEST_TOKEN} or more ASCII characters, such as "
            "the output of python -c 'import secrets; print(secrets.token_urlsafe())'."
        )
    app = create_app(run_dir, token, task)
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"[{host}]" if ":" in host else host
        print(f"Serving at http://{address}:{listener.getsockname()[1]}/ (the API is described at /docs)", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
