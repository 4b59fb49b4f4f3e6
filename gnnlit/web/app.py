"""The FastAPI application: its routes, static files and error handlers."""

import mimetypes
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from gnnlit.errors import GnnlitError
from gnnlit.web.responses import ErrorDetail, JsonResponse
from gnnlit.web.routes import browsing, lists, queries, review
from gnnlit.web.security import SecurityMiddleware
from gnnlit.web.service import RunService

PAGE_DIRECTORY = Path(__file__).with_name("page")


def create_app(service: RunService, token: str | None = None) -> FastAPI:
    """Create the application that serves the API under /api and the page at /.

    Args:
        service: Executes the requests.
        token: The bearer token that API requests must send, if any.
    """
    app = FastAPI(
        title="gnnlit",
        summary="Query a trained run, and review its proposals.",
        version=version("gnnlit"),
        docs_url=None,  # Swagger UI and ReDoc would load scripts from another site
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            GnnlitError: _handle_user_error,
            RequestValidationError: _handle_validation_error,
        },
    )
    app.state.service = service
    app.add_middleware(SecurityMiddleware, token=token)
    for router in (queries.router, lists.router, browsing.router, review.router):
        app.include_router(
            router,
            prefix="/api",
            responses={"4XX": {"model": ErrorDetail, "description": "The request is refused."}},
            # This only documents the token in the OpenAPI schema. The middleware checks it.
            dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
        )
    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may map it to text/plain
    app.mount("/page", StaticFiles(directory=PAGE_DIRECTORY))
    app.add_api_route("/", _get_index_page, include_in_schema=False)
    return app


def _get_index_page() -> FileResponse:
    return FileResponse(PAGE_DIRECTORY / "index.html")


async def _handle_user_error(_: Request, error: GnnlitError) -> JsonResponse:
    """Respond with status 400 and the message of `error`."""
    # The rows of a request reach the Python API as a data frame, which its messages name.
    return JsonResponse({"detail": str(error).replace("the data frame", "the request")}, 400)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JsonResponse:
    """Respond with status 400 and the path and message of the first invalid field."""
    first_error = error.errors()[0]
    if first_error["type"] == "json_invalid" or isinstance(first_error.get("input"), bytes):
        detail = "Send valid JSON, with 'Content-Type: application/json'."
    else:
        field_path = ".".join(map(str, first_error["loc"][1:] or first_error["loc"]))
        detail = f"{field_path}: {first_error['msg']}. /openapi.json describes each request."
    return JsonResponse({"detail": detail}, 400)
