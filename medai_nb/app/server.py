"""The REST API, for any run that predicts from a single image."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ConfigDict, Field, create_model

from medai_nb import __version__
from medai_nb.app.advice import DISCLAIMER, assessment
from medai_nb.app.guards import MAX_UPLOAD_MB, guard, is_loopback, read_upload
from medai_nb.data.images import read_image
from medai_nb.data.inputs import Upload
from medai_nb.data.metadata import OLDEST, SEXES, SITES
from medai_nb.errors import MedaiError, SettingsError
from medai_nb.inference.saved import DEMO_NOTE, SavedRun
from medai_nb.recipes import explain_file, load

STATIC = Path(__file__).with_name("static")
SHORTEST_TOKEN = 16
IMAGE_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": f"The image file itself, up to {MAX_UPLOAD_MB} MB.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class Facts(BaseModel):
    """What a melanoma run reads. Each may be left out."""

    model_config = ConfigDict(extra="forbid")

    age: float | None = Field(None, ge=0, le=OLDEST, description="In years.")
    sex: str = Field("", description=" or ".join(SEXES))
    site: str = Field("", description=", ".join(SITES))
    skin_type: str = Field("", description="Fitzpatrick type, 1 to 6.")


Body = Annotated[bytes, Depends(read_upload)]


def _own_facts(names: list[str]) -> Any:
    """The query parameters of a run on someone's own metadata. They stay text, as in a table."""
    fields: Any = {f"fact{number}": (str, Field("", alias=name)) for number, name in enumerate(names)}
    return create_model("Facts", __config__=ConfigDict(extra="forbid"), **fields)


def create_app(run_dir: str | Path, token: str = "") -> FastAPI:
    run = SavedRun(run_dir)
    if run.kind == "rsna_pe":
        raise SettingsError("A CT run reads whole series, not single images. Use medai_nb.load(run).predict(folder).")
    model, is_skin = load(run_dir), run.kind == "melanoma"
    own_facts = list(model.facts) if run.kind == "your_data" else []
    GivenFacts: Any = Annotated[_own_facts(own_facts) if own_facts else Facts, Query()]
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

    def metadata(facts: BaseModel) -> list[pd.DataFrame]:
        return [pd.DataFrame([facts.model_dump(by_alias=True)])] if is_skin or own_facts else []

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
        """What this run is, and which photos and facts it takes."""
        skin = {"photo_kind": run.ensemble["photo_kind"], "sexes": list(SEXES), "sites": list(SITES)} if is_skin else {}
        return {"kind": run.kind, "note": DEMO_NOTE * run.demo, "disclaimer": DISCLAIMER} | skin | {"facts": own_facts}

    @app.post("/api/predict", openapi_extra=IMAGE_BODY)
    async def predict(body: Body, facts: GivenFacts) -> dict[str, Any]:
        """The row that medai_nb.load(run).predict gives for this image."""
        table = await on(predicting, lambda: model.predict(Upload.of(body), *metadata(facts)))
        return table.to_dict("records")[0]

    @app.post("/api/explain", openapi_extra=IMAGE_BODY, response_class=Response)
    async def explain(body: Body, facts: GivenFacts) -> Response:
        """A JPEG that shows, by LIME, which regions speak for the likeliest class. It can take a minute."""
        picture = await on(explaining, lambda: explain_file(model, Upload.of(body), *metadata(facts)).plot().encode())
        return Response(picture, media_type="image/jpeg")

    if is_skin:
        from medai_nb.melanoma import skin_type_of, typology_angle

        @app.post("/api/assess", openapi_extra=IMAGE_BODY)
        async def assess(body: Body, facts: GivenFacts) -> dict[str, Any]:
            """A risk level and the likeliest diagnoses; or, if the photo cannot be judged, advice and no verdict."""
            return assessment(await predict(body, facts), run.ensemble)

        @app.post("/api/skin-tone", openapi_extra=IMAGE_BODY)
        async def skin_tone(body: Body) -> dict[str, Any]:
            """The typology angle of a portrait's middle, and its skin type; null and empty if unknown."""
            angle = await on(predicting, lambda: typology_angle(read_image(Upload.of(body), min_side=256)))
            return {"ita": angle, "skin_type": skin_type_of(angle)}

    return app


def serve(run_dir: str | Path, host: str = "127.0.0.1", port: int = 8000, token: str = "") -> None:
    """Run until interrupted. No request is logged."""
    import uvicorn

    if (token or not is_loopback(host)) and (len(token) < SHORTEST_TOKEN or not token.isascii()):
        raise SettingsError(
            f"Serving at {host} needs a token: set MEDAI_TOKEN to {SHORTEST_TOKEN} or more ASCII characters, such as "
            "the output of python -c 'import secrets; print(secrets.token_urlsafe())'."
        )
    app = create_app(run_dir, token)
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"[{host}]" if ":" in host else host
        print(f"Serving at http://{address}:{listener.getsockname()[1]}/ (the API is described at /docs)", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
